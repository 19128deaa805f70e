"""The protocol for learners."""

from typing import NamedTuple

import numpy as np

from ppjax.core import random, trees
from ppjax.core.node import Node, static
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require_count
from ppjax.model.problem import Problem

_MOST_PER_ROUND = 10**7


class Capabilities(NamedTuple):
    """How a learner differs from one that deploys one θ and sees a batch. Its property `capabilities` returns this.

    Attributes:
        by_node: Its deployment and its samples have a first axis of nodes.
        census: In place of a batch from a population, it sees a `Census` of everyone.
        constraints: It obeys the problem's `constraints`.
    """

    by_node: bool = False
    census: bool = False
    constraints: bool = False


class Learner(Node):
    """The base of learners, each of which is written for one replicate and one update.

    A subclass lists its fields as a dataclass does, and gives `step`, and whatever else differs from the defaults. In
    every method, k is the number of the coming update, from 1.

    Args:
        batch: The number of fresh samples that an update sees.
        learner_steps: The number of updates between the agents' moves.
        agent_rounds: The number of rounds that the agents then take.

    Examples:
        >>> import jax
        >>> import ppjax as pp
        >>> class SignDescent(pp.Learner):
        ...     rate: float
        ...
        ...     def step(self, problem, state, samples, noise, k):
        ...         return state - self.rate * jax.numpy.sign(jax.grad(problem.batch_loss)(state, samples))
        >>> experiment = pp.presets.gaussian(sigma=0, learner=SignDescent(0.5))
        >>> print(pp.simulate(experiment, 0, steps=2, metrics="theta").values["theta"][:, 0])
        [0.  0.5 1. ]
    """

    batch: int = static(default=1, kw_only=True)
    learner_steps: int = static(default=1, kw_only=True)
    agent_rounds: int = static(default=1, kw_only=True)

    def check(self) -> None:
        for name in ("batch", "learner_steps", "agent_rounds"):
            vars(self)[name] = require_count(name, getattr(self, name), most=_MOST_PER_ROUND)

    @property
    def capabilities(self) -> Capabilities:
        """How it differs from a learner that deploys one θ and sees a batch."""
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


def noise_like_theta(problem: Problem, key: Array) -> Array:
    """A standard normal number for each entry of θ, as one vector."""
    return random.normal(key, trees.flatten(problem.theta0).shape)
