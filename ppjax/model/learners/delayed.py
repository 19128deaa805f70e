"""News of a deployment that reaches the agents late."""

from typing import NamedTuple

import numpy as np

from ppjax.core import rows, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require_count
from ppjax.model.agents.protocol import Population
from ppjax.model.learners.protocol import Capabilities, Learner
from ppjax.model.problem import Problem


class DelayedState(NamedTuple):
    inner: PyTree
    pending: PyTree  # the last `delay` deployments, that of step k in row k mod `delay`


class Delayed(Learner):
    """Any learner, whose agents respond to what it deployed some steps ago; at first, to θ_0.

    Args:
        learner: The learner.
        delay: The number of steps.
        batch: It is taken from `learner`.
        learner_steps: It is taken from `learner`.
        agent_rounds: It is taken from `learner`.
    """

    learner: Learner
    delay: int = static()

    def check(self) -> None:
        if not isinstance(inner := self.learner, Learner):
            raise PPJaxError(f"Delayed takes a pp.Learner, not {type(inner).__name__}")
        vars(self)["delay"] = require_count("delay", self.delay, most=10**6)
        vars(self).update(batch=inner.batch, learner_steps=inner.learner_steps, agent_rounds=inner.agent_rounds)

    @property
    def capabilities(self) -> Capabilities:
        return self.learner.capabilities

    def validate(self, problem: Problem) -> None:
        self.learner.validate(problem)
        if self.capabilities.census and not isinstance(problem.agents, Population):
            raise PPJaxError("exact RRM reads D(θ), and would not see the delay; use a batch")

    def init(self, problem: Problem, theta: PyTree, k: Array) -> DelayedState:
        first = self.learner.deployment(inner := self.learner.init(problem, theta, k))
        return DelayedState(inner, trees.copies(first, self.delay))

    def draw(self, problem: Problem, key: Array) -> PyTree:
        return self.learner.draw(problem, key)

    def deploy(self, problem: Problem, state: DelayedState, noise: PyTree, k: Array) -> PyTree:
        return rows.row(state.pending, k % self.delay)

    def step(self, problem: Problem, state: DelayedState, samples: PyTree, noise: PyTree, k: Array) -> DelayedState:
        pending = rows.with_row(state.pending, k % self.delay, self.learner.deploy(problem, state.inner, noise, k))
        return DelayedState(self.learner.step(problem, state.inner, samples, noise, k), pending)

    def iterate(self, state: DelayedState) -> PyTree:
        return self.learner.iterate(state.inner)

    def deployment(self, state: DelayedState) -> PyTree:
        return self.learner.deployment(state.inner)

    def traced_fields(self, k: Array) -> dict[str, PyTree]:
        return self.learner.traced_fields(k)

    def deployments(self, steps: np.ndarray) -> np.ndarray:
        return self.learner.deployments(steps)
