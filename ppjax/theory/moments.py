"""The mean and covariance of a linear recursion whose pull is scaled by the step size."""

from typing import Any, NamedTuple

import jax
import numpy as np

from ppjax.core import trees
from ppjax.core.trees import Array
from ppjax.model.learners.sa import SA
from ppjax.tracing import compiling


class Moments(NamedTuple):
    mean: Any
    covariance: Any


class Linear(NamedTuple):
    """u ← (still + γ·pulled)·u + γ·pushed + (−γξ, 0, ξ), where ξ has covariance `noise`."""

    still: Any
    pulled: Any
    pushed: Any
    noise: Any

    def step(self, gamma: Any) -> tuple[Any, Moments]:
        """One step's matrix, and what the step adds."""
        xp = trees.namespace(gamma)
        entry = xp.array([-1.0, 0, 0]) * gamma + xp.array([0, 0, 1.0])
        return self.still + gamma * self.pulled, Moments(
            gamma * self.pushed, xp.kron(xp.outer(entry, entry), self.noise)
        )


def _apply(matrix: Any, added: Moments, state: Moments) -> Moments:
    return Moments(matrix @ state.mean + added.mean, matrix @ state.covariance @ matrix.T + added.covariance)


@np.errstate(all="ignore")  # an unstable recursion is meant to overflow
def leap(linear: Linear, gamma: float, state: Moments, count: int) -> Moments:
    """`count` steps of one size, by repeated squaring."""
    matrix, added = linear.step(gamma)
    while count:
        if count & 1:
            state = _apply(matrix, added, state)
        matrix, added, count = matrix @ matrix, _apply(matrix, added, added), count >> 1
    return state


@compiling.jit(compiling.RUNS_LONG)
def step_by_step(linear: Linear, learner: SA, start: Moments, stops: Any) -> Moments:
    """The moments at each of `stops`, with every step's own size."""

    def step(k: Array, state: Moments) -> Moments:
        return _apply(*linear.step(learner.gamma(k)), state)

    def to_stop(carry: tuple[Moments, Array], stop: Array) -> tuple[tuple[Moments, Array], Moments]:
        state = jax.lax.fori_loop(carry[1] + 1, stop + 1, step, carry[0])
        return (state, stop), state

    return jax.lax.scan(to_stop, (start, stops[0] * 0), stops)[1]
