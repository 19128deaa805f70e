"""What every kind of crowd does."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from ppjax.core.streams import Streams
from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.protocol import Context
from ppjax.model.outline import OneAgent

# Given a new value and the old one, picks what is stored. A round can then be void at no extra cost.
type Keep = Callable[[PyTree, PyTree], PyTree]


class Standing(NamedTuple):
    """A crowd's state."""

    agents: PyTree  # with a first axis of agents
    statistic: PyTree = None  # the population's mean of `Population.statistic`
    odds: PyTree = None  # sums of `Population.presence`, to sample by


class Seen(NamedTuple):
    samples: PyTree
    anyone: Array | None = None  # whether there was anybody to sample, if there may not be


class Crowd(Protocol):
    def init(self, streams: Streams, theta: PyTree) -> Standing: ...

    def draw_rounds(self, streams: Streams) -> PyTree:
        """The noise of a step's rounds, which lie along its first axis."""

    def move(self, standing: Standing, theta: PyTree, noise: PyTree, context: Context, keep: Keep) -> Standing: ...

    def draw_samples(self, streams: Streams) -> PyTree: ...

    def sample(self, standing: Standing, noise: PyTree, k: Array) -> Seen: ...

    def foresee(self, agents: PyTree, draws: PyTree, later: PyTree) -> PyTree:
        """`draws` of rounds and samples, which ask for the rows that the `later` ones will read."""

    def like(self, ones: Iterator[OneAgent]) -> tuple[Standing, PyTree]:
        """A state and samples of the right shapes, made cheaply from one agent of each kind."""
