"""The protocol for learners."""

from typing import NamedTuple

import numpy as np

from ppjax.core.node import Node, static
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require_count
from ppjax.model.problem import Problem

_MOST_PER_ROUND = 10**7


class Capabilities(NamedTuple):
    """How a learner differs from one that deploys one θ and sees a batch."""

    by_node: bool = False  # its deployment and its samples have a first axis of nodes
    census: bool = False  # in place of a batch from a population, it sees a `Census` of everyone
    constraints: bool = False  # it obeys the problem's `constraints`


class Learner(Node):
    """One replicate's learner. Subclasses give `step`, and whatever else differs from the defaults.

    Each update sees `batch` fresh samples. The agents take `agent_rounds` rounds before every
    `learner_steps` updates. In every method, k is the number of the coming update, from 1.
    """

    batch: int = static(default=1, kw_only=True)
    learner_steps: int = static(default=1, kw_only=True)
    agent_rounds: int = static(default=1, kw_only=True)

    def check(self) -> None:
        for name in ("batch", "learner_steps", "agent_rounds"):
            vars(self)[name] = require_count(name, getattr(self, name), most=_MOST_PER_ROUND)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities()

    def validate(self, problem: Problem) -> None:
        """Raise `PPJaxError` if this learner cannot work on `problem`. Called before a run."""

    def init(self, problem: Problem, theta: PyTree, k: Array) -> PyTree:
        """The state, given the first θ."""
        return theta

    def draw(self, problem: Problem, key: Array) -> PyTree:
        """The noise for one update. It sees neither θ nor the state, so it is made in blocks."""
        return None

    def deploy(self, problem: Problem, state: PyTree, noise: PyTree, k: Array) -> PyTree:
        """The model that the agents respond to before update k."""
        return self.deployment(state)

    def step(self, problem: Problem, state: PyTree, samples: PyTree, noise: PyTree, k: Array) -> PyTree:
        """The state after update k. `samples` has a leading axis of length `batch`."""
        raise NotImplementedError

    def iterate(self, state: PyTree) -> PyTree:
        """θ_k, the model that is reported."""
        return state

    def deployment(self, state: PyTree) -> PyTree:
        """What is deployed, apart from any probing noise."""
        return self.iterate(state)

    def traced_fields(self, k: Array) -> dict[str, PyTree]:
        """One call of each function that this learner was given, so that a message can say which has changed."""
        return {}

    def deployments(self, steps: np.ndarray) -> np.ndarray:
        """How many models the agents have been shown by each of `steps`."""
        return -(-steps // self.learner_steps)
