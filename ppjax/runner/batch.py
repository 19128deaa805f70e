"""A fixed number of replicates of every sweep point: planned, run and put together."""

import contextvars
import dataclasses
import functools
import itertools
import logging
import sys
from collections.abc import Callable, Iterator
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
from ppjax.core.names import by_name, from_names
from ppjax.engine.layout import Footprint, Layout, slow_run_notes, with_best_layout
from ppjax.engine.limits import check_fits
from ppjax.engine.preparation import Prepared, prepare
from ppjax.engine.task import Saved, Task
from ppjax.runner import devices, hosts
from ppjax.runner.devices import Calls
from ppjax.runner.job import Job, Pace, in_tiles
from ppjax.runner.points import Point, Points
from ppjax.runner.workers import run_jobs
from ppjax.storage.checkpoints import Checkpoints
from ppjax.storage.records import Ledger, Record

_MOST_KEPT_STATE = 2 << 30  # bytes of final states, which let a run be extended with more steps


@dataclasses.dataclass
class _Planned:
    """What is remembered of a sweep point once its data have been let go."""

    shapes: Saved
    spent: dict[str, np.ndarray]
    solution: Solution | None
    # The processes that run some replicates. The first has all the others.
    owners: list[tuple[range, int]] = dataclasses.field(default_factory=list)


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
        self.turns = itertools.cycle(range(jax.process_count()))
        # Hosts may differ, but all must cut the replicates into the same tiles.
        threads, cards = hosts.gather(np.array([self.workers, self.mesh.size])).T
        self.all_workers, self.most_devices = int(threads @ cards), int(cards.max())

    def run(self, progress: bool) -> Result:
        total = self.replicates * sum(int(steps[-1]) - self.request.start for steps in self.points.steps)
        options = {"unit": "step", "unit_scale": True, "delay": 1, "leave": False, "smoothing": 0.1}
        quiet = not (progress and hosts.is_first())
        with tqdm(total=total, disable=quiet, mininterval=0.2 if sys.stderr.isatty() else 10, **options) as bar:
            jobs = (job for number in range(len(self.points)) for job in self._plan(number, bar))
            run_jobs(jobs, self.workers, self.ledger, bar.update)
        results = [self._collect(number) for number in range(len(self.points))]
        for number, (result, planned) in enumerate(zip(results, self.planned, strict=True)):
            for text in explain(result, planned.solution, lambda: self.points[number].task.experiment.problem):  # noqa: B023
                self.note(self.grid.about(number, text))
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves).reshape(self.grid.shape + leaves[0].shape), *results)
        return dataclasses.replace(stacked, axes=self.grid.axes)

    def _plan(self, number: int, bar: tqdm) -> Iterator[Job]:
        """This process's share of what is left to run at one sweep point."""
        point, steps, start = self.points[number], self.points.steps[number], self.request.start
        stops, needs, shapes = np.unique(steps), point.needs, point.outline.saved
        if self.planned and trees.types(by_name(shapes)) != trees.types(by_name(self.planned[0].shapes)):
            raise PPJaxError(self.grid.about(number, "a metric has another shape than at the first sweep point"))
        unfinished = self.ledger.unfinished(Record(number, range(self.replicates), start), stops)
        if number == 0 and any(record.state is not None for record in unfinished):
            logging.getLogger("ppjax").info("going on from the checkpoints of an earlier run")
        with point.outline.known(), ThreadPoolExecutor(1) as helper:  # the solver and the loop compile side by side
            compile_calls = functools.partial(self._compile, point, needs)
            compiling = unfinished and helper.submit(contextvars.copy_context().run, compile_calls)
            prepared = self._prepare(number, point.task)
        self.planned.append(planned := _Planned(shapes, costs(point.task.experiment.learner, steps), prepared.solution))
        bar.total -= self.replicates * (int(stops[-1]) - start)
        if not compiling:
            return

        calls, obstacle = compiling.result()
        for text in slow_run_notes(obstacle, len(self.points) * self.replicates * (int(stops[-1]) - start)):
            self.note(text)
        self.engines += {calls.layout.engine} - set(self.engines)
        shares = [
            (share, next(self.turns)) for share in in_tiles(unfinished, calls.layout.replicates * self.most_devices)
        ]
        mine = [share for share, owner in shares if owner == hosts.rank()]
        planned.owners += [(record.replicates, owner) for share, owner in shares if owner for record in share]
        bar.total += sum(len(record.replicates) * (int(stops[-1]) - record.done) for share in mine for record in share)

        all_states = len(self.points) * self.replicates * needs.state
        keeps_state = isinstance(self.ledger, Checkpoints) and all_states <= _MOST_KEPT_STATE
        # The CPU would share the user's arrays, which the next point's factory may fill anew while these jobs run.
        own = jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, prepared.task)
        task, pace = devices.place(own, self.mesh, devices.SHARED), Pace(calls.replicates * needs.state)
        for share in mine:
            yield from (Job(task, calls, tile, stops, pace, keeps_state) for tile in in_tiles(share, calls.replicates))

    def _compile(self, point: Point, needs: Footprint) -> tuple[Calls, str | None]:
        count, request = len(self.points), self.request

        def attempt(layout: Layout) -> Calls:
            check_fits(point.outline, needs, layout, count * len(request.stops) * request.replicates, self.workers)
            return devices.compile_calls(point.task, layout, self.mesh, request.start)

        # Many points keep the workers busy by themselves, and wider tiles are faster.
        sharers = self.all_workers if count < 8 * self.all_workers else self.most_devices
        return with_best_layout(attempt, request.engine, point.outline, needs, self.replicates, sharers)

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
        shapes = by_name(planned.shapes)
        saved = {name: np.zeros((len(stops), self.replicates, *it.shape), it.dtype) for name, it in shapes.items()}
        for record in self.ledger.finished(number, self.replicates, stops):
            for name, leaf in saved.items():
                leaf[:, record.replicates.start : record.replicates.stop] = record.saved[name]
        if jax.process_count() > 1:
            owners = np.zeros(self.replicates, int)
            for span, owner in planned.owners:
                owners[span.start : span.stop] = owner
            if (hosts.gather(owners) != owners).any():
                raise PPJaxError("the hosts chose different engines, and so shared the work wrongly; use engine=scan")
            whose = owners, slice(None), np.arange(self.replicates)
            saved = {name: hosts.gather(leaf)[whose].swapaxes(0, 1) for name, leaf in saved.items()}
            # Every process now knows these replicates, so a later batch is planned alike by all.
            self.ledger.records.add(
                Record(number, range(self.replicates), int(stops[-1]), tuple(stops.tolist()), saved)
            )
        if len(stops) < len(repeats):
            saved = {name: leaf[repeats] for name, leaf in saved.items()}
        values, finite = from_names(saved, self.planned[0].shapes)
        return Result(values, finite, planned.spent, tuple(self.request.stops.tolist()), unit=self.request.per)
