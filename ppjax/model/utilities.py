"""Built-in utilities. Any function `utility(x, base, y, theta)` that returns a scalar works as well."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.node import Node, static
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require, require_non_negative
from ppjax.model.losses import class_scores, of_class


class _CostlyMoves(Node):
    eps: Scalar
    weights: Any = dataclasses.field(default=None, kw_only=True)  # of each column in the cost, if not 1

    def check(self) -> None:
        require_non_negative("eps", self.eps)
        require("weights", self.weights, "finite and above 0", lambda weight: weight > 0)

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
    """U_q = ⟨θ, x⟩ − ‖x − x̄‖²/(2ε). Every agent gains from a higher score. `weights` scale each column's cost."""

    def slope(self, y: Array, theta: PyTree) -> Array:
        return theta


class ClassUtility(LinearGain):
    """U_q for several classes: ⟨θ_c, x⟩ − ‖x − x̄‖²/(2ε), where c is the `wanted` class, or else the agent's own."""

    wanted: int | None = static(default=None, kw_only=True)

    def slope(self, y: Array, theta: PyTree) -> Array:
        return of_class(theta, y) if self.wanted is None else theta[self.wanted]


class LogisticUtility(_CostlyMoves):
    """U_lg = y⟨θ, x⟩ − log(1 + exp⟨θ, x⟩) − ‖x − x̄‖²/(2ε). Agents gain from being classified rightly."""

    def __call__(self, x: Array, base: Array, y: Array, theta: PyTree) -> Array:
        score = trees.dot(theta, x)
        return y * score - jnp.logaddexp(score, 0) - self.cost(x, base)


class SoftmaxUtility(_CostlyMoves):
    """U_lg for several classes: log softmax(θx)_y − ‖x − x̄‖²/(2ε)."""

    def __call__(self, x: Array, base: Array, y: Array, theta: PyTree) -> Array:
        return of_class(jax.nn.log_softmax(class_scores(theta, x)), y) - self.cost(x, base)
