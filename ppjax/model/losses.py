"""Built-in losses. Any function `loss(theta, z)` that returns a scalar works as well."""

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.node import Node, as_floats
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require_non_negative


class _Penalised(Node):
    l2: PyTree = 0.0

    def check(self) -> None:
        vars(self)["l2"] = as_floats(self.l2)
        require_non_negative("l2", self.l2)

    def penalty(self, theta: PyTree) -> Array:
        return sum((jnp.sum(self.l2 / 2 * leaf**2) for leaf in jax.tree.leaves(theta)), jnp.zeros(()))


class SquaredLoss(_Penalised):
    """ℓ = ‖z − θ‖²/2 for a sample shaped like θ, and (⟨θ, x⟩ − y)²/2 for a pair z = (x, y).

    Either way (l2/2)·‖θ‖² is added; `l2` may hold a weight for each entry of θ.
    """

    def __call__(self, theta: PyTree, z: PyTree) -> Array:
        if isinstance(z, tuple) == isinstance(theta, tuple):
            return trees.squared_distance(z, theta) / 2 + self.penalty(theta)
        x, y = z
        return (trees.dot(theta, x) - y) ** 2 / 2 + self.penalty(theta)


class LogisticLoss(_Penalised):
    """ℓ = log(1 + exp⟨θ, x⟩) − y⟨θ, x⟩ + (l2/2)·‖θ‖², for z = (x, y) with y in {0, 1}.

    `l2` may hold a weight for each entry of θ; a zero leaves an intercept unpenalised.
    """

    def __call__(self, theta: PyTree, z: PyTree) -> Array:
        x, y = z
        score = trees.dot(theta, x)
        return jnp.logaddexp(score, 0) - y * score + self.penalty(theta)

    def predict(self, theta: PyTree, x: PyTree) -> Array:
        return trees.dot(theta, x) > 0
