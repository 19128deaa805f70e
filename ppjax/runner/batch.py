"""A fixed number of replicates of every sweep point: planned, run and put together."""

import contextvars
import dataclasses
import functools
import logging
import math
import sys
from collections.abc import Callable, Collection, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

import jax
import numpy as np
from tqdm import tqdm

from ppjax.analysis import attractors
from ppjax.analysis.costs import costs
from ppjax.analysis.diagnostics import Ending, explain, other_stable_points
from ppjax.analysis.results import Result
from ppjax.analysis.solving import Solution
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.names import Named, by_name, from_names
from ppjax.core.trees import PyTree
from ppjax.engine.layout import Layout, slow_run_notes, with_best_layout, with_points
from ppjax.engine.limits import check_fits
from ppjax.engine.outline import outline
from ppjax.engine.preparation import Prepared, prepare, with_nearest
from ppjax.engine.task import Saved, Task
from ppjax.model.experiment import Experiment
from ppjax.runner import devices, hosts, sharing
from ppjax.runner.crew import Crew
from ppjax.runner.devices import Calls
from ppjax.runner.job import Job
from ppjax.runner.points import Point, Points
from ppjax.runner.workers import run_jobs
from ppjax.storage.checkpoints import Checkpoints
from ppjax.storage.records import Ledger, Record
from ppjax.tracing.compiling import signature
from ppjax.tracing.fingerprints import digest

_MOST_KEPT_STATE = 2 << 30  # bytes of final states, which let a run be extended with more steps


@dataclasses.dataclass
class _Planned:
    """What is remembered of a sweep point once its data have been let go."""

    shapes: Saved
    spent: dict[str, np.ndarray]
    target: PyTree
    entries: int  # of each replicate's end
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
    is_pilot: bool = False  # if so, it has draws and records of its own, and nothing to say

    def __post_init__(self) -> None:
        self.request, self.grid, self.mesh = self.points.request, self.points.grid, devices.local_mesh()
        if self.is_pilot:
            self.note = lambda text: None
        self.planned: dict[int, _Planned] = {}
        self.targets: dict[int, list[PyTree]] = {}  # of the points whose replicates end at several stable points
        self.crews: dict[Hashable, Crew] = {}  # those of several points, by what these have in common

    def run(self, progress: bool) -> Result:
        endings = self._run(range(len(self.points)), progress)
        for number, ending in endings.items():
            experiment, known = functools.partial(self._experiment, number), functools.partial(self._known, number)
            if (points := other_stable_points(ending, experiment, known)) and ending.ends is not None:
                self.note(self.grid.about(number, attractors.in_words(points, ending.ends)))
                self.targets[number] = points
        endings |= self._run(self.targets, progress)
        for number, ending in endings.items():
            for text in explain(ending, functools.partial(self._experiment, number)):
                self.note(self.grid.about(number, text))
        results = [ending.result for ending in endings.values()]
        stacked = jax.tree.map(lambda *leaves: _stacked(leaves).reshape(self.grid.shape + leaves[0].shape), *results)
        return dataclasses.replace(stacked, axes=self.grid.axes, **self.points.names)

    def _run(self, numbers: Collection[int], progress: bool) -> dict[int, Ending]:
        if not numbers:
            return {}
        total = self.replicates * sum(int(self.points.steps[number][-1]) - self.request.start for number in numbers)
        options = {"unit": "step", "unit_scale": True, "delay": 1, "leave": False, "smoothing": 0.1}
        quiet = not (progress and hosts.is_first())
        with tqdm(total=total, disable=quiet, mininterval=0.2 if sys.stderr.isatty() else 10, **options) as bar:
            run_jobs(self._jobs(numbers, bar), self.workers, self.ledger, bar.update)
        if hosts.count() > 1 and isinstance(self.ledger, Checkpoints):
            stops = {self._filed_as(number): np.unique(self.points.steps[number]) for number in numbers}
            sharing.meet_in_folder(self.ledger, stops, self.replicates)
        return {number: self._collect(number) for number in numbers}

    def _point(self, number: int) -> Point:
        task, sketch = self.points[number]
        task = task._replace(seed=~task.seed) if self.is_pilot else task
        if number in self.targets:
            sketch = outline(task := with_nearest(task, self.targets[number]))
        return Point(task, sketch)

    def _experiment(self, number: int) -> Experiment:
        return self._point(number).task.experiment

    def _known(self, number: int) -> AbstractContextManager[None]:
        return self._point(number).outline.known()

    def _filed_as(self, number: int) -> int:
        """A pilot, and errors from other targets, are recorded as points of their own, past the sweep's last."""
        places = sorted((np.round(attractors.vector(it), 7) + 0.0).tolist() for it in self.targets.get(number, ()))
        return number + len(self.points) * (self.is_pilot + 2 * bool(places) * (1 + int(digest(places)[:8], 16)))

    def _jobs(self, numbers: Collection[int], bar: tqdm) -> Iterator[Job]:
        for number in numbers:
            if (crew := self._plan(number, bar)) and crew.is_full:
                yield from crew.send_off()
        for crew in (crew for crew in self.crews.values() if crew.tasks):
            yield from crew.send_off()

    def _plan(self, number: int, bar: tqdm) -> Crew | None:
        """The crew that takes this process's share of what is left to run at one sweep point."""
        point, steps, start = self._point(number), self.points.steps[number], self.request.start
        stops, shapes = np.unique(steps), point.outline.saved
        if self.planned and trees.types(by_name(shapes)) != trees.types(by_name(self.planned[0].shapes)):
            raise PPJaxError(self.grid.about(number, "a metric has another shape than at the first sweep point"))
        unfinished = self.ledger.unfinished(Record(self._filed_as(number), range(self.replicates), start), stops)
        if number == 0 and any(record.state is not None for record in unfinished):
            logging.getLogger("ppjax").info("going on from the checkpoints of an earlier run")
        crew = self.crews.get(kind := (point.code, signature(point.task), stops.tobytes()))
        with point.outline.known(), ThreadPoolExecutor(1) as helper:  # the solver and the loop compile side by side
            compile_calls = functools.partial(self._compile, point)
            compiling = unfinished and not crew and helper.submit(contextvars.copy_context().run, compile_calls)
            prepared = self._prepare(number, point.task)
        spans = [Record(number, record.replicates, start) for record in unfinished]
        spent, target = costs(point.task.experiment.learner, steps), prepared.task.target
        target = None if point.task.experiment.problem.target_moves else target
        self.planned[number] = _Planned(shapes, spent, target, point.task.end_size, prepared.solution, spans)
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
        each_host = math.ceil(self.replicates / parts)
        alike = math.ceil(self.points.alike[point.code] * parts / hosts.count())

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

    def _collect(self, number: int) -> Ending:
        planned, filed_as = self.planned[number], self._filed_as(number)
        stops, repeats = np.unique(planned.spent["steps"], return_inverse=True)
        records = self.ledger.finished(filed_as, self.replicates, stops)
        saved = _joined(records, planned.shapes, len(stops), self.replicates)
        ends = None if any(record.ends is None for record in records) else np.zeros((self.replicates, planned.entries))
        for record in records if ends is not None else ():
            ends[record.replicates.start : record.replicates.stop] = record.ends  # type: ignore[index]
        if hosts.count() > 1 and not isinstance(self.ledger, Checkpoints) and ends is not None:
            sharing.exchange([*saved.values(), ends[None]], planned.unfinished, number, len(self.points))
            # Every process now knows these replicates, so a later batch is planned alike by all.
            whole = Record(filed_as, range(self.replicates), int(stops[-1]), tuple(stops.tolist()), saved, ends=ends)
            self.ledger.records.add(whole)
        if len(stops) < len(repeats):
            saved = {name: leaf[repeats] for name, leaf in saved.items()}
        values, finite = from_names(saved, self.planned[0].shapes)
        result = Result(values, finite, planned.spent, tuple(self.request.stops.tolist()), unit=self.request.per)
        return Ending(result, ends, planned.target, planned.solution)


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
