"""How many replicates share a tile, and how many steps share a block of noise."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeVar

import jax

from ppjax.core import subsets, trees
from ppjax.engine.outline import Outline
from ppjax.model.agents.protocol import Population
from ppjax.model.experiment import Experiment

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Layout:
    """A way to run an experiment. No choice here changes the draws."""

    lanes: int  # replicates side by side in a tile
    block: int  # steps whose noise is drawn together
    native: bool  # whether to compile a block's steps into one CPU function
    sparse: bool = False  # whether a round picks out the active agents, or sweeps over all
    step_axis: int = 0  # of a block of noise, which is drawn in vectors along its last axis
    reversible: bool = False  # whether it is to be differentiated
    unrolled: bool = False  # whether to spell out a block's steps, so that a GPU needs no word from the host
    passes: int = 1  # tiles that the runner starts together, and runs one after another

    @property
    def replicates(self) -> int:
        return self.lanes * self.passes

    @property
    def alone(self) -> bool:
        """One replicate in native code, which has only its rows to vectorise along."""
        return self.native and self.lanes == 1


@dataclasses.dataclass(frozen=True)
class Footprint:
    """The bytes that one replicate needs."""

    state: int  # kept between steps
    touched: int  # read or written in one step
    noise: int  # drawn for one step
    row: int  # of one agent, where a few are picked out of many; 0 where a round sweeps over all


@dataclasses.dataclass(frozen=True)
class _Budget:
    state: int
    touched: int
    noise: int
    lanes: int
    block: int


# A CPU tile should stay in cache. A GPU tile should be as wide as an 8 GB card allows, since a
# step costs the same few kernel launches at any width.
_CPU = _Budget(state=1 << 20, touched=24 << 10, noise=128 << 10, lanes=1024, block=256)
_SPARSE = dataclasses.replace(_CPU, state=2 << 20)  # a step touches little of it
_ROOMY = _Budget(state=16 << 20, touched=96 << 10, noise=128 << 10, lanes=1024, block=256)
_GPU = _Budget(state=2 << 30, touched=128 << 20, noise=256 << 20, lanes=1 << 20, block=64)

_WIDEST_VECTORISED_ROW = 7 * 8  # bytes; the CPU compiler shuffles no longer rows into vectors
_FEWEST_LANES = 3  # that hide enough latency to beat one
_NARROW = 16  # lanes; the CPU compiler spells out loops over so few, so draws are vectorised over steps instead
_BUNDLE = 8 << 20  # bytes of state in the tiles that start together
_BUNDLES_EACH = 5  # at least, so that a slow worker holds up little
_GPU_BLOCK = 16 << 10  # bytes that one replicate touches in a block
_BRIEF = 4 << 20  # bytes touched in a replicate's whole run; under this, starting a tile is most of its cost


def footprint(experiment: Experiment, outline: Outline) -> Footprint:
    learner, agents = experiment.learner, experiment.problem.agents
    state, noise, sample, own_state, own_noise = map(
        trees.nbytes, (*outline.agent[:3], outline.state.learner, outline.learner_noise)
    )
    row = max(state, sample)
    if isinstance(agents, Population):
        size, active = agents.size, agents.active or agents.size
        # Sweeping is several times faster for each agent, unless its row is long, but it needs a mask made.
        sweeps = active == size or (active > 40 and 4 * active >= size and row <= 256)
        moving = size if sweeps else active
        subset = subsets.scratch_bytes(size, active, in_turn=jax.default_backend() == "cpu") + sweeps * size
        indices = 8 * learner.batch + (active < size) * learner.agent_rounds * subset
    else:
        size = moving = learner.batch * learner.learner_steps
        indices = 0
    return Footprint(
        state=size * state + own_state,
        touched=(moving + learner.batch) * row + own_state,
        noise=moving * learner.agent_rounds * noise + indices + own_noise,
        row=max(row, 1) * (moving < size),
    )


def choose_layout(
    needs: Footprint, replicates: int, workers: int = 1, steps: float = math.inf, platform: str | None = None
) -> Layout:
    """The layout for `replicates` shared evenly between `workers`, who start each tile from the host."""
    if (platform or jax.default_backend()) != "cpu":
        # The host is asked once a block, but each save runs a whole one, so only light steps get long blocks.
        block = min(max(_GPU_BLOCK // max(needs.touched, 1), 32), 256)
        layout = _fit(dataclasses.replace(_GPU, block=block), needs, replicates, workers, native=False)
        return dataclasses.replace(layout, unrolled=True)
    if steps * needs.touched < _BRIEF:
        return _fit(dataclasses.replace(_CPU, state=_ROOMY.state), needs, replicates, workers, native=True)
    if not needs.row:
        return _fit(_CPU, needs, replicates, workers, native=True)
    layout = _fit(_SPARSE, needs, replicates, workers, native=True)
    if needs.row > _WIDEST_VECTORISED_ROW or layout.lanes < _FEWEST_LANES:
        return _fit(_SPARSE, needs, 1, 1, native=True)  # lanes that fill no vectors only crowd the cache
    return layout


def in_passes(layout: Layout, needs: Footprint, replicates: int, workers: int) -> Layout:
    """Bundle small tiles, since the host takes as long to start one as a core does to take thousands of steps."""
    each = math.ceil(replicates / (workers * layout.lanes))
    most = min(each // _BUNDLES_EACH, _BUNDLE // max(layout.lanes * needs.state, 1), _CPU.lanes // layout.lanes)
    nearly_even = (passes for passes in range(most, 1, -1) if -each % passes <= each / 50)
    return dataclasses.replace(layout, passes=next(nearly_even, 1))


def choose_reversible_layout(needs: Footprint, replicates: int) -> Layout:
    """Derivatives run as ordinary kernels, whose start-up cost only a wide tile can hide."""
    layout = _fit(_ROOMY if jax.default_backend() == "cpu" else _GPU, needs, replicates, 1, native=False)
    return dataclasses.replace(layout, block=min(layout.block, 64), reversible=True)


def natively_if_possible(run: Callable[[Layout], T], layout: Layout) -> T:
    """Native code is an experimental request, which another XLA may refuse where this one does not."""
    try:
        return run(layout)
    except jax.errors.JaxRuntimeError:
        if not layout.native:
            raise
        return run(dataclasses.replace(layout, native=False))


def _fit(budget: _Budget, needs: Footprint, replicates: int, workers: int, native: bool) -> Layout:
    widest = min(budget.lanes, budget.state // max(needs.state, 1), budget.touched // max(needs.touched, 1))
    tiles = workers * math.ceil(replicates / (workers * power_of_two_below(widest)))
    lanes = math.ceil(replicates / tiles)
    if lanes > _NARROW:
        lanes = 8 * math.ceil(lanes / 8)  # whole vector registers
    block = power_of_two_below(min(budget.block, budget.noise // max(lanes * needs.noise, 1)))
    steps_last = lanes <= _NARROW <= block and needs.noise <= 128
    return Layout(lanes, block, native, sparse=needs.row > 0, step_axis=-steps_last)


def power_of_two_below(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)
