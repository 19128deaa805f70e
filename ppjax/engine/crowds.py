"""All the agents of a tile of replicates: the interface, and its form for a chain."""

import abc
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax

from ppjax.core.streams import Purpose, Streams, draw_each
from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.protocol import Chain, Context
from ppjax.model.learners.protocol import Learner

Keep: TypeAlias = Callable[[PyTree, PyTree], PyTree]


class CrowdState(NamedTuple):
    agents: PyTree
    statistic: PyTree = None


class Crowd(abc.ABC):
    """θ always has the replicates on its first axis; each crowd lays out its own state."""

    @abc.abstractmethod
    def init(self, streams: Streams, theta: PyTree) -> CrowdState: ...

    @abc.abstractmethod
    def draw_rounds(self, streams: Streams) -> PyTree:
        """Noise for `move`, with leading axes [step, round]."""

    @abc.abstractmethod
    def move(self, state: CrowdState, theta: PyTree, noise: PyTree, context: Context, keep: Keep) -> CrowdState:
        """One round. `keep(new, old)` picks what is stored, so that a round can be void at no extra cost."""

    def draw_samples(self, streams: Streams) -> PyTree:
        """Noise for `sample`, with a leading axis of steps."""
        return None

    @abc.abstractmethod
    def sample(self, state: CrowdState, noise: PyTree, k: Array) -> PyTree:
        """The learner's data, with leading axes [batch, replicate]."""

    @abc.abstractmethod
    def by_replicate(self, agents: PyTree) -> PyTree:
        """The agents' states, with leading axes [replicate, agent]."""

    @abc.abstractmethod
    def laid_out(self, agents: PyTree) -> PyTree:
        """The inverse of `by_replicate`."""


class Copies(Crowd):
    """Independent copies of a chain, one for each sample of a round, as [copy, replicate, …]."""

    def __init__(self, chain: Chain, learner: Learner) -> None:
        self.chain, self.learner = chain, learner
        self.count = learner.batch * learner.learner_steps

    def init(self, streams: Streams, theta: PyTree) -> CrowdState:
        states = streams.states(Purpose.START, self.count)
        return CrowdState(draw_each(lambda key: self.chain.init(key, theta), states))

    def draw_rounds(self, streams: Streams) -> PyTree:
        return draw_each(self.chain.draw, streams.states(Purpose.AGENT, self.learner.agent_rounds, self.count))

    def move(self, state: CrowdState, theta: PyTree, noise: PyTree, context: Context, keep: Keep) -> CrowdState:
        step = jax.vmap(lambda *args: self.chain.checked_step(*args, context))  # type: ignore[call-arg]
        return CrowdState(keep(jax.vmap(step, (0, None, 0))(state.agents, theta, noise), state.agents))

    def sample(self, state: CrowdState, noise: PyTree, k: Array) -> PyTree:
        batch, turn = self.learner.batch, (k - 1) % self.learner.learner_steps
        unread = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, turn * batch, batch), state.agents)
        return jax.vmap(jax.vmap(self.chain.sample))(unread)

    def by_replicate(self, agents: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), agents)

    laid_out = by_replicate
