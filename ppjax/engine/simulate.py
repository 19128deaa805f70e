"""The pure entry point."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.analysis.costs import costs
from ppjax.analysis.diagnostics import explain
from ppjax.analysis.metrics import Metrics
from ppjax.analysis.results import Result
from ppjax.core.errors import PPJaxError, PPJaxWarning
from ppjax.core.names import Named, by_name, from_names
from ppjax.core.precision import entry_point, to_numpy, under_transformation
from ppjax.core.trees import Array
from ppjax.core.validation import require_count
from ppjax.engine.derivatives import evaluate_with_derivatives
from ppjax.engine.layout import (
    Footprint,
    Layout,
    choose_layout,
    choose_reversible_layout,
    footprint,
    natively_if_possible,
)
from ppjax.engine.limits import MOST_REPLICATES, check_fits
from ppjax.engine.loop import advance, join_saves
from ppjax.engine.outline import Outline, outline
from ppjax.engine.preparation import prepare, unsolved_task
from ppjax.engine.reversible import advance_reversibly
from ppjax.engine.saving import saved_steps
from ppjax.engine.task import Saved, State, Task
from ppjax.engine.tile import Tile
from ppjax.model.experiment import Experiment
from ppjax.tracing import compiling

_STOPS = 128  # saved steps are padded to a multiple of this, so that a longer run does not recompile


@entry_point
def simulate(
    experiment: Experiment,
    key: Any,
    *,
    steps: int,
    replicates: int = 1,
    save_at: Iterable[int] | None = None,
    metrics: Metrics = (),
    start: int = 0,
) -> Result:
    """Run independent replicates up to update number `steps`, on one core or one GPU.

    `jit`, `vmap`, `grad` and `jvp` pass through it. `key` is a JAX key or an integer seed.
    Results are saved at `save_at`, by default about ten steps to a decade. `metrics` names what
    to save besides the squared error. `start` is the number of updates counted as already done.
    """
    stops = saved_steps(steps, save_at, start)
    start, replicates = int(start), require_count("replicates", replicates, most=MOST_REPLICATES)
    task = unsolved_task(experiment, key, metrics)
    sketch = outline(task)
    with sketch.known():
        return _simulate(task, sketch, stops, start, replicates)


def _simulate(task: Task, sketch: Outline, stops: np.ndarray, start: int, replicates: int) -> Result:
    experiment, needs = task.experiment, footprint(task.experiment, sketch)
    layout = choose_layout(needs, replicates)
    check_fits(sketch, needs, layout, len(stops) * replicates)
    prepared = prepare(task)

    def result(saved: Named, notes: Iterable[str] = ()) -> Result:
        values, finite = from_names(saved, sketch.saved)
        return Result(
            values,
            finite,
            costs(experiment.learner, stops),
            tuple(stops.tolist()),
            notes=tuple(notes),
        )

    if under_transformation():
        return result(_transformable(prepared.task, layout, needs, replicates, start, tuple(stops.tolist())))

    if failure := prepared.failure():
        raise PPJaxError(failure)
    # Padding costs memory in proportion to the replicates, so only small runs get it.
    padded = np.pad(stops, (0, -len(stops) % _STOPS if replicates <= 2**14 else 0))
    saved = to_numpy(
        natively_if_possible(
            lambda it: _compiled_forward(prepared.task, it, replicates, start, padded, len(stops)), layout
        )
    )
    saved = jax.tree.map(lambda leaf: leaf[: len(stops)], saved)
    notes = [*prepared.concerns(), *explain(result(saved), prepared.solution, lambda: experiment.problem)]
    for note in notes:
        warnings.warn(note, PPJaxWarning, stacklevel=4)
    return result(saved, notes)


def _over_tiles(run: Callable[[Tile, State], Saved], task: Task, layout: Layout, replicates: int, start: Any) -> Named:
    def one_tile(first: Array) -> Saved:
        tile = Tile(task, layout, first)
        return run(tile, tile.init(jnp.int64(start)))

    tiles = jax.lax.map(one_tile, layout.lanes * jnp.arange(math.ceil(replicates / layout.lanes)))
    return {name: leaf[:, :replicates] for name, leaf in by_name(join_saves(tiles)).items()}


def _forward(task: Task, layout: Layout, replicates: int, start: Any, stops: Any, count: Any) -> Named:
    def run(tile: Tile, state: State) -> Saved:
        return advance(tile, state, jnp.int64(start), jnp.asarray(stops), count)[1]

    return _over_tiles(run, task, layout, replicates, start)


_compiled_forward = compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2))(_forward)


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2, 3, 4, 5))
def _transformable(
    task: Task, layout: Layout, needs: Footprint, replicates: int, start: int, steps: tuple[int, ...]
) -> Named:
    stops = np.array(steps)
    reversibly = functools.partial(advance_reversibly, start=start, stops=stops, needs=needs)
    return evaluate_with_derivatives(
        lambda: _forward(task, layout, replicates, start, stops, len(stops)),
        lambda: _over_tiles(reversibly, task, choose_reversible_layout(needs, replicates), replicates, start),
    )
