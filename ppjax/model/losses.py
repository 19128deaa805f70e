"""Built-in losses. Any function `loss(theta, z)` that returns a scalar works as well."""

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node, as_floats, static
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
    r"""The loss for estimating a mean, or for least squares.

    $$\ell = \tfrac12 \|z - \theta\|^2 \quad \text{or} \quad \ell = \tfrac12 (\langle \theta, x \rangle - y)^2$$

    The first is for a sample shaped like θ, and the second for a pair z = (x, y).

    Args:
        l2: Adds (l2/2)·‖θ‖². It may hold a weight for each entry of θ.

    Examples:
        >>> import ppjax as pp
        >>> print(pp.SquaredLoss(l2=2)(1.0, 4.0))
        5.5
    """

    def __call__(self, theta: PyTree, z: PyTree) -> Array:
        if isinstance(z, tuple) == isinstance(theta, tuple):
            return trees.squared_distance(z, theta) / 2 + self.penalty(theta)
        x, y = z
        return (trees.dot(theta, x) - y) ** 2 / 2 + self.penalty(theta)


class LogisticLoss(_Penalised):
    r"""The loss of logistic regression, for z = (x, y) with y in {0, 1}. It accepts x where ⟨θ, x⟩ > 0.

    $$\ell = \log(1 + e^{\langle \theta, x \rangle}) - y \langle \theta, x \rangle$$

    Args:
        l2: Adds (l2/2)·‖θ‖². It may hold a weight for each entry of θ, and a zero leaves an intercept unpenalised.

    Examples:
        >>> import numpy as np
        >>> import ppjax as pp
        >>> print(f"{pp.LogisticLoss()(np.zeros(2), (np.ones(2), 1)):.4f}")  # log 2
        0.6931
    """

    def __call__(self, theta: PyTree, z: PyTree) -> Array:
        x, y = z
        score = trees.dot(theta, x)
        return jnp.logaddexp(score, 0) - y * score + self.penalty(theta)

    def score(self, theta: PyTree, x: PyTree) -> Array:
        return trees.dot(theta, x)

    def predict(self, theta: PyTree, x: PyTree) -> Array:
        return self.score(theta, x) > 0


class SoftmaxLoss(_Penalised):
    r"""The loss for several classes, with θ as [class, feature] and y in 0, 1, …

    $$\ell = -\log \operatorname{softmax}(\theta x)_y$$

    Adding a number to every class changes no prediction, so an unpenalised column's mean over the classes is pulled to
    0.

    Args:
        l2: Adds (l2/2)·‖θ‖². It may hold a weight for each feature.
        classes: The classes' names, for tables and plots.
        positive: The number of the class that counts as acceptance.
    """

    classes: tuple[str, ...] | None = static(default=None, kw_only=True)
    positive: int | None = static(default=None, kw_only=True)

    def check(self) -> None:
        super().check()
        vars(self)["classes"] = None if self.classes is None else tuple(map(str, self.classes))

    def __call__(self, theta: PyTree, z: PyTree) -> Array:
        x, y = z
        drift = jnp.sum((self.l2 == 0) * theta.mean(0) ** 2) / 2
        return -of_class(jax.nn.log_softmax(class_scores(theta, x)), y) + self.penalty(theta) + drift

    def predict(self, theta: PyTree, x: PyTree) -> Array:
        return jnp.argmax(class_scores(theta, x))


def class_scores(theta: Array, x: Array) -> Array:
    if jnp.ndim(theta) != 2 or jnp.shape(theta)[1:] != jnp.shape(x):
        raise PPJaxError(f"θ must be [classes, {jnp.size(x)}] for several classes, but has shape {trees.shapes(theta)}")
    return theta @ x


def of_class(values: Array, y: Array) -> Array:
    """`values[y]`, for a y that may be a float."""
    return (np.arange(len(values), dtype=float) == y).astype(float) @ values
