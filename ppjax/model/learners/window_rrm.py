"""Retraining on the data of past deployments too."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core import rows, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require_count
from ppjax.model import quadratic
from ppjax.model.agents.protocol import Population
from ppjax.model.distributions.embedded import Embedded
from ppjax.model.learners.rrm import RRM
from ppjax.model.problem import Census, Problem


class HistoryState(NamedTuple):
    theta: PyTree
    history: PyTree  # each step's evidence, in a ring; or with no window, the sum of their losses as a quadratic
    taken: Array


class WindowRRM(RRM):
    """`RRM` on an equal mixture of the last few steps' data, which converges under larger shifts.

    Args:
        window: The number of steps. With None it is all of them, which needs a loss that is quadratic in θ.

    References:
        Khorsandi et al., 2024.
    """

    window: int | None = static(default=2, kw_only=True)

    def check(self) -> None:
        super().check()
        if self.window is not None:
            vars(self)["window"] = require_count("window", self.window, most=10**6)

    def validate(self, problem: Problem) -> None:
        super().validate(problem)
        if self._reads_law(problem) and isinstance(problem.distribution("exact RRM"), Embedded):
            raise PPJaxError("an exact window remembers only its own deployments, so a player needs a batch")
        if self.window is None:
            quadratic.require_quadratic(problem, "retraining on all of history", "set a window")

    def init(self, problem: Problem, theta: PyTree, k: Array) -> HistoryState:
        if self.window is None:
            return HistoryState(theta, quadratic.zero(theta), jnp.int64(0))
        evidence = self.evidence(problem, theta, self._blank_samples(problem))
        return HistoryState(theta, trees.copies(evidence, self.window), jnp.int64(0))

    def step(self, problem: Problem, state: HistoryState, samples: PyTree, noise: None, k: Array) -> HistoryState:
        new, taken, window = self.evidence(problem, state.theta, samples), state.taken + 1, self.window
        if window is None:
            history = trees.add(
                state.history, quadratic.of(lambda model: self.fit(problem, model, new), problem.theta0)
            )
        else:  # the first step fills the ring, as the loss may be undefined on blank rows
            history = trees.where(state.taken == 0, new, rows.with_row(state.history, state.taken % window, new))

        def mean_fit(model: PyTree) -> Array:
            if window is None:
                return history.at(model, problem.theta0) / taken
            fits = jax.vmap(self.fit, (None, None, 0))(problem, model, history)
            return jnp.where(jnp.arange(window) < taken, fits, 0).sum() / jnp.minimum(taken, window)

        return HistoryState(self.refit(problem, mean_fit, state.theta, k), history, taken)

    def iterate(self, state: HistoryState) -> PyTree:
        return state.theta

    def _blank_samples(self, problem: Problem) -> PyTree:
        blank = trees.zeros_like(jax.eval_shape(lambda: problem.example()))
        if self.exact and isinstance(problem.agents, Population):
            return Census(trees.copies(blank, problem.agents.size), jnp.zeros(problem.agents.size))
        return trees.copies(blank, self.batch)
