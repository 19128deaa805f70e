"""Lending with delayed impact (Liu, Dean, Rolf, Simchowitz and Hardt, 2018)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ppjax.core.errors import PPJaxError
from ppjax.core.node import as_floats
from ppjax.core.trees import Array, ArrayLike, Scalar
from ppjax.core.validation import require, require_non_negative
from ppjax.model.agents.protocol import Context, Population, per_agent


class Borrowers(Population):
    """People with credit scores, who borrow if their score is at least the threshold θ, and then repay or default.

    A sample is ([score], y), where y is what the lender expects to make on a loan of 1.

    Args:
        scores: Each one's first score.
        repayment: A function that gives the probability of repaying at a score.
        bounds: The least and the greatest score.
        interest: What the lender makes on a loan of 1 that is repaid.
        rise: What repaying adds to the score.
        fall: What default takes from it.

    References:
        Liu, Dean, Rolf, Simchowitz and Hardt, 2018.
    """

    scores: ArrayLike
    repayment: Callable[[Array], Array]
    bounds: tuple[Scalar, Scalar]
    interest: Scalar = 1.0
    rise: Scalar = 1.0
    fall: Scalar = 1.0

    def check(self) -> None:
        vars(self)["scores"] = per_agent(as_floats(self.scores))
        require("scores and bounds", (self.scores, self.bounds))
        require_non_negative("interest, rise and fall", (self.interest, self.rise, self.fall))
        super().check()

    def init(self, key: Array, theta: Array) -> Array:
        return self.scores

    def draw(self, key: Array) -> Array:
        return jax.random.uniform(key)

    def step(self, state: Array, theta: Array, noise: Array, context: Context) -> Array:
        if jnp.shape(theta):
            raise PPJaxError(f"for borrowers θ is one threshold, but it has shape {theta.shape}")
        after_loan = state + jnp.where(noise < self.repayment(state), self.rise, -self.fall)
        return jnp.where(state >= theta, jnp.clip(after_loan, *self.bounds), state)

    def sample(self, state: Array) -> tuple[Array, Array]:
        return state[None], (1 + self.interest) * self.repayment(state) - 1
