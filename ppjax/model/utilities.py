"""Built-in utilities. Any function `utility(x, base, y, theta)` that returns a scalar works as well."""

import dataclasses

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.node import Node, static
from ppjax.core.trees import Array, ArrayLike, PyTree, Scalar
from ppjax.core.validation import require_non_negative, require_positive
from ppjax.model.losses import class_scores, of_class


class _CostlyMoves(Node):
    eps: Scalar
    weights: ArrayLike = dataclasses.field(default=None, kw_only=True)  # of each column in the cost, if not 1

    def check(self) -> None:
        require_non_negative("eps", self.eps)
        require_positive("weights", self.weights)

    def cost(self, x: Array, base: Array) -> Array:
        """Σ wⱼ(xⱼ − x̄ⱼ)²/(2ε). At ε = 0 it is huge but finite, so that agents stay put without NaNs."""
        squares = (x - base) ** 2
        return jnp.sum(squares if self.weights is None else self.weights * squares) / (2 * (self.eps + 1e-100))


class LinearGain(_CostlyMoves):
    """A gain that is linear in x, so that the best response has a closed form."""

    def __call__(self, x: Array, base: Array, y: Array, theta: PyTree) -> Array:
        return trees.dot(self.slope(y, theta), x) - self.cost(x, base)

    def slope(self, y: Array, theta: PyTree) -> Array:
        raise NotImplementedError

    def peak(self, y: Array, theta: PyTree) -> Array:
        """The best shift, with every column free."""
        return (self.eps if self.weights is None else self.eps / self.weights) * self.slope(y, theta)


class QuadraticUtility(LinearGain):
    r"""The paper's U_q: every agent gains from a higher score, and its best response is x̄ + εθ.

    $$U = \langle \theta, x \rangle - \frac{\|x - \bar x\|^2}{2 \varepsilon}$$

    Args:
        eps: ε, which is how cheap it is to move. At 0, nobody does.
        weights: Each column's weight in the cost, if it is not 1.

    Examples:
        >>> import ppjax as pp
        >>> print(pp.QuadraticUtility(eps=0.5)(x=2.0, base=1.0, y=0, theta=3.0))
        5.0

    References:
        Li and Wai, *State Dependent Performative Prediction with Stochastic Approximation*, 2022.
    """

    def slope(self, y: Array, theta: PyTree) -> Array:
        return theta


class ClassUtility(LinearGain):
    r"""`QuadraticUtility` for several classes: an agent gains from a higher score for a class c.

    $$U = \langle \theta_c, x \rangle - \frac{\|x - \bar x\|^2}{2 \varepsilon}$$

    Args:
        eps: ε, which is how cheap it is to move.
        weights: Each column's weight in the cost, if it is not 1.
        wanted: The class c that everyone wants. By default, each wants its own.
    """

    wanted: int | None = static(default=None, kw_only=True)

    def slope(self, y: Array, theta: PyTree) -> Array:
        return of_class(theta, y) if self.wanted is None else theta[self.wanted]


class LogisticUtility(_CostlyMoves):
    r"""The paper's U_lg: agents gain from being classified rightly. The best response is found numerically.

    $$
    U = y \langle \theta, x \rangle - \log(1 + e^{\langle \theta, x \rangle}) - \frac{\|x - \bar x\|^2}{2 \varepsilon}
    $$

    Args:
        eps: ε, which is how cheap it is to move. At 0, nobody does.
        weights: Each column's weight in the cost, if it is not 1.

    References:
        Li and Wai, *State Dependent Performative Prediction with Stochastic Approximation*, 2022.
    """

    def __call__(self, x: Array, base: Array, y: Array, theta: PyTree) -> Array:
        score = trees.dot(theta, x)
        return y * score - jnp.logaddexp(score, 0) - self.cost(x, base)


class SoftmaxUtility(_CostlyMoves):
    r"""`LogisticUtility` for several classes: agents gain from being classified rightly.

    $$U = \log \operatorname{softmax}(\theta x)_y - \frac{\|x - \bar x\|^2}{2 \varepsilon}$$

    Args:
        eps: ε, which is how cheap it is to move.
        weights: Each column's weight in the cost, if it is not 1.
    """

    def __call__(self, x: Array, base: Array, y: Array, theta: PyTree) -> Array:
        return of_class(jax.nn.log_softmax(class_scores(theta, x)), y) - self.cost(x, base)
