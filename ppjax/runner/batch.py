"""A fixed number of replicates of every sweep point: planned, run and put together."""

import contextvars
import dataclasses
import functools
import logging
import math
import sys
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from tqdm import tqdm

from ppjax.analysis.costs import costs
from ppjax.analysis.diagnostics import explain
from ppjax.analysis.equilibria import Solution
from ppjax.analysis.results import Result
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.names import Named, by_name, from_names
from ppjax.engine.layout import Layout, slow_run_notes, with_best_layout, with_points
from ppjax.engine.limits import check_fits
from ppjax.engine.preparation import Prepared, prepare
from ppjax.engine.task import Saved, Task
from ppjax.runner import devices, hosts, sharing
from ppjax.runner.crew import Crew
from ppjax.runner.devices import Calls
from ppjax.runner.job import Job
from ppjax.runner.points import Point, Points
from ppjax.runner.workers import run_jobs
from ppjax.storage.checkpoints import Checkpoints
from ppjax.storage.records import Ledger, Record
from ppjax.tracing.compiling import signature

_MOST_KEPT_STATE = 2 << 30  # bytes of final states, which let a run be extended with more steps


@dataclasses.dataclass
class _Planned:
    """What is remembered of a sweep point once its data have been let go."""

    shapes: Saved
    spent: dict[str, np.ndarray]
    solution: Solution | None
    unfinished: list[Record]  # when the batch began, without their values


@dataclasses.dataclass
class Batch:
    points: Points
    replicates: int
    ledger: Ledger
    workers: int
    note: Callable[[str], None]
    engines: list[str]  # those that have run, which it adds to

    def __post_init__(self) -> None:
        self.request, self.grid, self.mesh = self.points.request, self.points.grid, devices.local_mesh()
        self.planned: list[_Planned] = []
        self.crews: dict[Hashable, Crew] = {}  # those of several points, by what these have in common

    def run(self, progress: bool) -> Result:
        total = self.replicates * sum(int(steps[-1]) - self.request.start for steps in self.points.steps)
        options = {"unit": "step", "unit_scale": True, "delay": 1, "leave": False, "smoothing": 0.1}
        quiet = not (progress and hosts.is_first())
        with tqdm(total=total, disable=quiet, mininterval=0.2 if sys.stderr.isatty() else 10, **options) as bar:
            run_jobs(self._jobs(bar), self.workers, self.ledger, bar.update)
        if hosts.count() > 1 and isinstance(self.ledger, Checkpoints):
            sharing.meet_in_folder(self.ledger, list(map(np.unique, self.points.steps)), self.replicates)
        results = [self._collect(number) for number in range(len(self.points))]
        for number, (result, planned) in enumerate(zip(results, self.planned, strict=True)):
            for text in explain(result, planned.solution, lambda: self.points[number].task.experiment.problem):  # noqa: B023
                self.note(self.grid.about(number, text))
        stacked = jax.tree.map(lambda *leaves: _stacked(leaves).reshape(self.grid.shape + leaves[0].shape), *results)
        return dataclasses.replace(stacked, axes=self.grid.axes)

    def _jobs(self, bar: tqdm) -> Iterator[Job]:
        for number in range(len(self.points)):
            if (crew := self._plan(number, bar)) and crew.is_full:
                yield from crew.send_off()
        for crew in (crew for crew in self.crews.values() if crew.tasks):
            yield from crew.send_off()

    def _plan(self, number: int, bar: tqdm) -> Crew | None:
        """The crew that takes this process's share of what is left to run at one sweep point."""
        point, steps, start = self.points[number], self.points.steps[number], self.request.start
        stops, shapes = np.unique(steps), point.outline.saved
        if self.planned and trees.types(by_name(shapes)) != trees.types(by_name(self.planned[0].shapes)):
            raise PPJaxError(self.grid.about(number, "a metric has another shape than at the first sweep point"))
        unfinished = self.ledger.unfinished(Record(number, range(self.replicates), start), stops)
        if number == 0 and any(record.state is not None for record in unfinished):
            logging.getLogger("ppjax").info("going on from the checkpoints of an earlier run")
        crew = self.crews.get(kind := (point.code, signature(point.task), stops.tobytes()))
        with point.outline.known(), ThreadPoolExecutor(1) as helper:  # the solver and the loop compile side by side
            compile_calls = functools.partial(self._compile, point)
            compiling = unfinished and not crew and helper.submit(contextvars.copy_context().run, compile_calls)
            prepared = self._prepare(number, point.task)
        spans = [Record(number, record.replicates, start) for record in unfinished]
        self.planned.append(_Planned(shapes, costs(point.task.experiment.learner, steps), prepared.solution, spans))
        if compiling:
            calls, obstacle = compiling.result()
            for text in slow_run_notes(obstacle, len(self.points) * self.replicates * (int(stops[-1]) - start)):
                self.note(text)
            self.engines += {calls.layout.engine} - set(self.engines)
            all_states = len(self.points) * self.replicates * point.needs.state
            crew = Crew(
                calls, stops, point.needs, isinstance(self.ledger, Checkpoints) and all_states <= _MOST_KEPT_STATE
            )
            self.crews |= {kind: crew} if calls.layout.points else {}

        mine = sharing.share(unfinished, number, len(self.points), hosts.rank())
        bar.total += sum(len(record.replicates) * (int(stops[-1]) - record.done) for record in mine)
        bar.total -= self.replicates * (int(stops[-1]) - start)
        if crew and mine:
            crew.add(prepared.task, mine)
        return crew

    def _compile(self, point: Point) -> tuple[Calls, str | None]:
        count, request, needs = len(self.points), self.request, point.needs
        parts = sharing.sharers(count, hosts.count())  # into which the hosts cut a point
        each_host, alike = (
            math.ceil(self.replicates / parts),
            math.ceil(self.points.alike[point.code] * parts / hosts.count()),
        )

        def attempt(layout: Layout) -> Calls:
            layout = with_points(layout, needs, self.replicates, alike, trees.nbytes(point.task), self.mesh.size)
            check_fits(needs, layout, count * len(request.stops) * request.replicates, self.workers)
            return devices.compile_calls(point.task, layout, self.mesh, request.start)

        sharers = self.mesh.size * sharing.sharers(count // hosts.count(), self.workers)
        return with_best_layout(attempt, request.engine, point.outline, needs, each_host, sharers)

    def _prepare(self, number: int, task: Task) -> Prepared:
        prepared = prepare(task)
        if (failure := prepared.failure()) and len(self.points) == 1:
            raise PPJaxError(failure)
        for text in ([failure] if failure else []) + prepared.concerns():
            self.note(self.grid.about(number, text))
        return prepared

    def _collect(self, number: int) -> Result:
        planned = self.planned[number]
        stops, repeats = np.unique(planned.spent["steps"], return_inverse=True)
        saved = _joined(
            self.ledger.finished(number, self.replicates, stops), planned.shapes, len(stops), self.replicates
        )
        if hosts.count() > 1 and not isinstance(self.ledger, Checkpoints):
            sharing.exchange(saved, planned.unfinished, number, len(self.points))
            # Every process now knows these replicates, so a later batch is planned alike by all.
            self.ledger.records.add(
                Record(number, range(self.replicates), int(stops[-1]), tuple(stops.tolist()), saved)
            )
        if len(stops) < len(repeats):
            saved = {name: leaf[repeats] for name, leaf in saved.items()}
        values, finite = from_names(saved, self.planned[0].shapes)
        return Result(values, finite, planned.spent, tuple(self.request.stops.tolist()), unit=self.request.per)


def _joined(records: list[Record], shapes: Saved, stops: int, replicates: int) -> Named:
    """A GPU's one tile is large, and needs no copy."""
    if [record.replicates for record in records] == [range(replicates)]:
        return {name: np.require(records[0].saved[name], requirements="W") for name in by_name(shapes)}
    saved = {name: np.zeros((stops, replicates, *it.shape), it.dtype) for name, it in by_name(shapes).items()}
    for record in records:
        for name, leaf in saved.items():
            leaf[:, record.replicates.start : record.replicates.stop] = record.saved[name]
    return saved


def _stacked(leaves: tuple[np.ndarray, ...]) -> np.ndarray:
    return np.stack(leaves) if len(leaves) > 1 else leaves[0]
