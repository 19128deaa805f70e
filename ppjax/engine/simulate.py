"""The pure entry point."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.analysis import attractors
from ppjax.analysis.costs import costs
from ppjax.analysis.diagnostics import Ending, explain, other_stable_points
from ppjax.analysis.metrics import Metrics
from ppjax.analysis.results import Result
from ppjax.core.errors import PPJaxError, warn
from ppjax.core.names import Named, by_name, from_names
from ppjax.core.precision import entry_point, to_numpy, under_transformation
from ppjax.core.trees import Array, PyTree, Seed, is_traced
from ppjax.core.validation import require_count
from ppjax.engine.derivatives import simulate_with_derivatives
from ppjax.engine.layout import (
    Footprint,
    Layout,
    footprint,
    require_engine,
    reversible_layout,
    slow_run_notes,
    with_best_layout,
)
from ppjax.engine.limits import MOST_REPLICATES, check_fits
from ppjax.engine.outline import Outline, outline
from ppjax.engine.preparation import prepare, unsolved_task, with_nearest
from ppjax.engine.replicate import Replicate
from ppjax.engine.reversible import advance_reversibly
from ppjax.engine.saving import saved_steps
from ppjax.engine.task import Task
from ppjax.engine.tile import Tile
from ppjax.kernel.packing import unpack
from ppjax.model.experiment import Experiment
from ppjax.tracing import compiling

_STOPS = 128  # saved steps are padded to a multiple of this, so that a longer run does not recompile


@entry_point
def simulate(
    experiment: Experiment,
    key: Seed,
    *,
    steps: int,
    replicates: int = 1,
    save_at: Iterable[int] | None = None,
    metrics: Metrics = (),
    start: int = 0,
    engine: str = "auto",
    first: int | Array | None = None,
) -> Result:
    """Run independent replicates as a pure function, on one core or one GPU.

    `jit`, `vmap`, `grad` and `jvp` pass through it; under those, turn on `jax.enable_x64(True)` first.

    Args:
        experiment: The problem and its learner.
        key: A JAX key or an integer seed.
        steps: The number of the last update.
        replicates: The number of independent runs.
        save_at: The steps to save besides the last. By default, 0 and about ten to a decade.
        metrics: What to save besides the squared error: names, or a dictionary of names and functions of a `Snapshot`.
        start: The number of updates counted as done already, which shifts the step sizes.
        engine: "kernel", "scan", or "auto" for the faster. They make the same draws.
        first: The number of the first replicate, if it is not 0, so that several calls can share out one run.

    Returns:
        A `Result` of NumPy arrays, or of tracers under a transformation.

    Examples:
        >>> import ppjax as pp
        >>> result = pp.simulate(pp.presets.gaussian(), 0, steps=1000, replicates=64, save_at=[0])
        >>> result.values["mse"].shape
        (2, 64)
        >>> print(f"{result.mse[0]:.2f}")  # (10/0.9)², from θ_0 = 0
        123.46
    """
    stops = saved_steps(steps, save_at, start)
    start, replicates = int(start), require_count("replicates", replicates, most=MOST_REPLICATES)
    if first is not None and not is_traced(first):
        first = require_count("first", first, least=0)
    outcome = run_task(unsolved_task(experiment, key, metrics)._replace(first=first), stops, start, replicates, engine)
    for note in outcome.result.notes:
        warn(note)
    return outcome.result


class Outcome(NamedTuple):
    result: Result
    stable_points: list[PyTree]  # that the errors are measured from, if not just the one found from θ_0


def run_task(task: Task, stops: np.ndarray, start: int, replicates: int, engine: str) -> Outcome:
    """Solve for an `unsolved_task`'s target, and run it."""
    experiment, sketch = task.experiment, outline(task)
    described = functools.partial(dataclasses.replace, **task.names())
    with sketch.known():
        ending, notes = _simulate(task, sketch, stops, start, replicates, require_engine(engine))
        if under_transformation():
            return Outcome(described(ending.result, notes=tuple(notes)), [])
        if not (points := other_stable_points(ending, lambda: experiment, sketch.known)):
            return Outcome(described(ending.result, notes=(*notes, *explain(ending, lambda: experiment))), [])
    assert ending.ends is not None
    result = run_task(with_nearest(task, points), stops, start, replicates, engine).result
    return Outcome(described(result, notes=(attractors.in_words(points, ending.ends), *result.notes)), points)


def _simulate(
    task: Task, sketch: Outline, stops: np.ndarray, start: int, replicates: int, engine: str
) -> tuple[Ending, list[str]]:
    experiment, needs = task.experiment, footprint(task.experiment, sketch)
    prepare_once = functools.cache(lambda: prepare(task))  # once the run is known to fit

    def attempt(layout: Layout) -> Ending:
        check_fits(needs, layout, len(stops) * replicates)
        prepared, ends = prepare_once(), None
        if under_transformation():
            saved = _transformable(prepared.task, layout, replicates, needs, start, tuple(stops.tolist()))
        elif failure := prepared.failure():
            raise PPJaxError(failure)
        else:
            # Padding costs memory in proportion to the replicates, so only small runs get it.
            padded = np.pad(stops, (0, -len(stops) % _STOPS if replicates <= 2**14 else 0))
            saved, (ends,) = to_numpy(_forward(prepared.task, layout, replicates, start, padded, len(stops)))
        values, finite = from_names({name: leaf[: len(stops)] for name, leaf in saved.items()}, sketch.saved)
        result = Result(values, finite, costs(experiment.learner, stops), tuple(stops.tolist()), engine=layout.engine)
        return Ending(result, ends, prepared.task.target, prepared.solution)

    ending, obstacle = with_best_layout(attempt, engine, sketch, needs, replicates)
    notes = slow_run_notes(obstacle, replicates * (int(stops[-1]) - start))
    return ending, notes + ([] if under_transformation() else prepare_once().concerns())


def _over_tiles(run: Callable[..., PyTree], layout: Layout, replicates: int, start: Any, replicate: Any) -> PyTree:
    """`run(tile, state)` for one tile after another, as [stop, replicate, …]."""

    def one_tile(first: Array) -> PyTree:
        tile = Tile(replicate, layout, first)
        return run(tile, tile.init(jnp.int64(start)))

    tiles = jax.lax.map(one_tile, layout.replicates * jnp.arange(math.ceil(replicates / layout.replicates)))
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf.swapaxes(0, 1), 1, 3)[:, :replicates], tiles)


def _saves(tile: Tile, state: PyTree, start: Any, stops: Any, count: Any) -> PyTree:
    return tile.advance(state, jnp.int64(start), jnp.asarray(stops), count)[1]


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2))
def _forward(task: Task, layout: Layout, replicates: int, start: Any, stops: Any, count: Any) -> tuple[Named, Array]:
    def run(tile: Tile, state: PyTree) -> tuple[Named, Array]:
        state, saved = tile.advance(state, jnp.int64(start), jnp.asarray(stops), count)
        return by_name(saved), jax.vmap(task.end)(unpack(state))[None]

    return _over_tiles(run, layout, replicates, start, Replicate(task))


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2, 3, 4, 5))
def _transformable(
    task: Task, layout: Layout, replicates: int, needs: Footprint, start: int, steps: tuple[int, ...]
) -> Named:
    forward = functools.partial(_saves, start=start, stops=np.array(steps), count=len(steps))
    reversibly = functools.partial(advance_reversibly, start=start, stops=np.array(steps), needs=needs)
    return simulate_with_derivatives(
        task,
        functools.partial(_over_tiles, forward, layout, replicates, start),
        functools.partial(_over_tiles, reversibly, reversible_layout(needs, replicates), replicates, start),
        in_kernel=layout.engine == "kernel",
    )
