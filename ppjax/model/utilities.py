"""Built-in utilities. Any function `utility(x, base, y, theta)` that returns a scalar works as well."""

import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.node import Node
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require_non_negative


class _CostlyMoves(Node):
    eps: Scalar

    def check(self) -> None:
        require_non_negative("eps", self.eps)

    def cost(self, x: Array, base: Array) -> Array:
        """‖x − x̄‖²/(2ε). At ε = 0 it is huge but finite, so that agents stay put without NaNs."""
        return jnp.sum((x - base) ** 2) / (2 * (self.eps + 1e-100))


class QuadraticUtility(_CostlyMoves):
    """U_q = ⟨θ, x⟩ − ‖x − x̄‖²/(2ε). Every agent gains from a higher score."""

    def __call__(self, x: Array, base: Array, y: Array, theta: PyTree) -> Array:
        return trees.dot(theta, x) - self.cost(x, base)


class LogisticUtility(_CostlyMoves):
    """U_lg = y⟨θ, x⟩ − log(1 + exp⟨θ, x⟩) − ‖x − x̄‖²/(2ε). Agents gain from being classified rightly."""

    def __call__(self, x: Array, base: Array, y: Array, theta: PyTree) -> Array:
        score = trees.dot(theta, x)
        return y * score - jnp.logaddexp(score, 0) - self.cost(x, base)
