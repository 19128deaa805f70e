"""Which engine runs a task, how many replicates share a tile, and how many steps share a block of noise."""

import dataclasses
import math
from collections.abc import Callable

import jax

from ppjax.core import machine, subsets, trees
from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.recent import Recent
from ppjax.engine.outline import Outline
from ppjax.kernel.ir import UNROLLED, Unsupported
from ppjax.kernel.memory import WARP
from ppjax.model.agents.protocol import Population
from ppjax.model.experiment import Experiment

ENGINES = "auto", "kernel", "scan"
SAVES_HELD = 64  # the most that are on a device at once


@dataclasses.dataclass(frozen=True)
class Layout:
    """A way to run an experiment. No choice here changes the draws."""

    replicates: int  # in a tile, which is what one compiled call runs
    block: int  # steps whose noise is drawn together
    lanes: int = 0  # replicates in each of the kernel's vectors; 0 for the scan engine
    scattered: bool = False  # whether a step touches only some of the agents, which decides how the kernel keeps them
    unrolled: bool = False  # whether to spell out a block's steps, so that a GPU needs no word from the host
    threads: bool = False  # whether the kernel's lanes are a warp of a GPU's threads
    points: int = 0  # of a sweep that share one call, a tile each; 0 if a call has one task

    @property
    def engine(self) -> str:
        return "kernel" if self.lanes else "scan"


@dataclasses.dataclass(frozen=True)
class Footprint:
    """The bytes that one replicate needs."""

    state: int  # kept between steps
    touched: int  # read or written in one step
    noise: int  # drawn for one step
    row: int  # of one agent, or of its sample
    model: int  # of θ
    saved: int  # at one save
    scattered: bool  # whether a step touches only some of the agents


@dataclasses.dataclass(frozen=True)
class _Budget:
    state: int
    touched: int
    noise: int
    replicates: int
    block: int


# A CPU tile should stay in cache, and yet hide the cost of starting each of XLA's operations. A GPU tile should be
# as wide as an 8 GB card allows, since a step costs the same few launches at any width.
_CPU = _Budget(state=16 << 20, touched=96 << 10, noise=128 << 10, replicates=1024, block=64)
_GPU = _Budget(state=2 << 30, touched=128 << 20, noise=256 << 20, replicates=1 << 20, block=64)
_GPU_BLOCK = 16 << 10  # bytes that one replicate touches in a block

_LARGEST_MODEL = 8 * 512  # bytes; past this a step is mostly matrix products, which XLA's libraries do better
_LINEAR_ROWS = 8  # a linear model is as long as a row for each class, and the kernel gains up to about so many
_TILE_STATE, _TILE_REPLICATES = 1 << 20, 4096  # a kernel's tile passes through the cache at every save
_BLOCK_NOISE = 32 << 10  # bytes, to stay in the first cache
_LONGEST_ROW = 8 * (UNROLLED + 1)  # bytes of features and a label that the kernel still spells out
_SHORT_STEP = 64  # bytes touched, as by a scalar chain and its learner
_LONG_RUN = 10**7  # replicate-steps

_obstacles = Recent[tuple[str, Layout], str](256)  # finding one takes a whole trace


def footprint(experiment: Experiment, outline: Outline) -> Footprint:
    learner, kinds = experiment.learner, experiment.problem.agents.kinds_of_agents()
    touched, noise = trees.nbytes(outline.state.learner), trees.nbytes(outline.learner_noise)
    widest, scattered = 0, False
    for (agents, count), one in zip(kinds, outline.agents, strict=True):
        row = max(trees.nbytes(one.state), trees.nbytes(one.sample))
        size = moving = learner.batch * learner.learner_steps
        read, indices = learner.batch, 0
        if isinstance(agents, Population):
            size, moving, graph = agents.size, agents.active or agents.size, agents.graph_of_neighbours()
            read = (size if learner.capabilities.census else read) + (
                moving * graph.sources.size // size if graph else 0
            )
            indices = 8 * learner.batch + (moving < size) * learner.agent_rounds * subsets.scratch_bytes(size, moving)
        touched += count * (moving + read) * row
        noise += count * (moving * learner.agent_rounds * trees.nbytes(one.noise) + indices)
        widest, scattered = max(widest, row), scattered or moving < size
    return Footprint(
        state=trees.nbytes((outline.state.learner, outline.state.agents, outline.state.odds)),
        touched=touched,
        noise=noise,
        row=widest,
        model=trees.nbytes(experiment.problem.theta0),
        saved=trees.nbytes(outline.saved),
        scattered=scattered,
    )


def require_engine(engine: str) -> str:
    if engine not in ENGINES:
        raise unknown("engine", engine, ENGINES)
    return engine


def with_best_layout[T](
    attempt: Callable[[Layout], T], engine: str, outline: Outline, needs: Footprint, replicates: int, workers: int = 1
) -> tuple[T, str | None]:
    """`attempt(layout)`, and what prevented the kernel, if that was tried in vain."""
    obstacle = None
    is_small = needs.model <= max(_LARGEST_MODEL, _LINEAR_ROWS * needs.row * needs.scattered)
    # The kernel has not yet run on a real GPU, so there it has to be asked for.
    if engine == "kernel" or (engine == "auto" and on_cpu() and is_small):
        layout = (kernel_layout if on_cpu() else thread_layout)(needs, replicates, workers)
        key = outline.trace.program.fingerprint.digest, layout
        try:
            if not (obstacle := _obstacles.get(key)):
                return attempt(layout), None
        except Unsupported as error:
            obstacle = _obstacles.put(key, f"the kernel engine cannot take {error}")
        if engine == "kernel":
            raise PPJaxError(f"{obstacle}; use engine=auto or scan")
    return attempt(scan_layout(needs, replicates, workers)), obstacle


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def slow_run_notes(obstacle: str | None, replicate_steps: int) -> list[str]:
    if obstacle and replicate_steps >= _LONG_RUN:
        return [f"{obstacle}, so the slower scan engine runs; engine=scan hides this note"]
    return []


def kernel_layout(needs: Footprint, replicates: int, workers: int = 1) -> Layout:
    """For `replicates` shared evenly between `workers`."""
    lanes = _lanes(needs, replicates, workers)
    most = max(min(_TILE_STATE // max(needs.state, 1), _TILE_REPLICATES) // lanes, 1)
    block = power_of_two_below(min(64, _BLOCK_NOISE // max(lanes * needs.noise, 1)))
    return Layout(lanes * _even_share(math.ceil(replicates / lanes), most, workers), block, lanes, needs.scattered)


def thread_layout(needs: Footprint, replicates: int, devices: int = 1) -> Layout:
    warps = _even_share(math.ceil(replicates / WARP), max(_on_card(_bytes_on_card(needs)) // WARP, 1), devices)
    return Layout(WARP * warps, 1, WARP, needs.scattered, threads=True)


def with_points(layout: Layout, needs: Footprint, replicates: int, points: int, data: int, devices: int) -> Layout:
    """For `points` that run the same code, each with `data` bytes of its own. Small ones fill a GPU only together."""
    each = WARP * math.ceil(replicates / WARP)
    room = layout.threads and _on_card(_bytes_on_card(needs) + data // each) // each
    if min(points, room) < 2:
        return layout
    return dataclasses.replace(layout, replicates=each, points=_even_share(points, room, devices))


def _on_card(size: int) -> int:
    """How many replicates of `size` bytes a call takes. Three calls may be under way, with their padding."""
    return min(machine.device_memory() // 8 // size, _GPU.replicates)


def _bytes_on_card(needs: Footprint) -> int:
    return needs.state + SAVES_HELD * needs.saved


def _lanes(needs: Footprint, replicates: int, workers: int) -> int:
    each = math.ceil(replicates / workers)
    if each <= 2 or needs.row > _LONGEST_ROW:
        return 1  # and LLVM fills its vectors along the arrays
    # A short step waits on its own results, unless several vectors hide that.
    is_short = needs.touched <= _SHORT_STEP and replicates >= 64
    return min(32 if is_short else 8, 2 * power_of_two_below(each - 1))


def scan_layout(needs: Footprint, replicates: int, workers: int = 1) -> Layout:
    return _fit(_CPU, needs, replicates, workers) if on_cpu() else unrolled_layout(needs, replicates, workers)


def unrolled_layout(needs: Footprint, replicates: int, workers: int = 1) -> Layout:
    needs = dataclasses.replace(needs, state=_bytes_on_card(needs))
    # The host is asked once a block, but each save runs a whole one, so only light steps get long blocks.
    block = min(max(_GPU_BLOCK // max(needs.touched, 1), 32), 256)
    return dataclasses.replace(_fit(dataclasses.replace(_GPU, block=block), needs, replicates, workers), unrolled=True)


def reversible_layout(needs: Footprint, replicates: int) -> Layout:
    return _fit(_CPU if on_cpu() else _GPU, needs, replicates, 1)


def _fit(budget: _Budget, needs: Footprint, replicates: int, workers: int) -> Layout:
    widest = min(budget.replicates, budget.state // max(needs.state, 1), budget.touched // max(needs.touched, 1))
    width = _even_share(replicates, power_of_two_below(widest), workers)
    width = 8 * math.ceil(width / 8) if width > 16 else width  # whole vector registers
    return Layout(width, power_of_two_below(min(budget.block, budget.noise // max(width * needs.noise, 1))))


def _even_share(count: int, most: int, workers: int) -> int:
    return math.ceil(count / (workers * math.ceil(count / (workers * most))))


def power_of_two_below(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)
