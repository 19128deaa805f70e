"""Users who leave a model that serves them badly (Hashimoto, Srivastava, Namkoong and Liang, 2018)."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require, require_non_negative
from ppjax.model.agents.protocol import Context, Population, per_agent


def _halved_exponent(loss: Array) -> Array:
    return jnp.exp(-loss / 2)


class Retention(Population):
    """Each row of `data` stands for a number n of users, at first `sizes`: n ← staying(loss(θ, row))·n + arrivals.

    By default a share exp(−loss/2) stays. The learner samples the rows by n. `sizes` and `arrivals` may be `PerAgent`.
    """

    data: Any
    loss: Callable[[PyTree, PyTree], Array]
    arrivals: Scalar = 1.0
    sizes: Scalar = 1.0
    staying: Callable[[Array], Array] = _halved_exponent

    def check(self) -> None:
        vars(self)["data"] = per_agent(self.data)
        require("data", self.data)
        require_non_negative("sizes and arrivals", (self.sizes, self.arrivals))
        super().check()

    def init(self, key: Array, theta: PyTree) -> Array:
        return self.sizes

    def step(self, state: Array, theta: PyTree, noise: None, context: Context) -> Array:
        return self.staying(self.loss(theta, self.data)) * state + self.arrivals

    def presence(self, state: Array) -> Array:
        return jnp.abs(state)  # never negative, but the search for jumps tries states that are

    def sample(self, state: Array) -> PyTree:
        return self.data
