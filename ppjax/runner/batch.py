"""A fixed number of replicates of every sweep point: planned, run and put together."""

import dataclasses
import itertools
import logging
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from tqdm import tqdm

from ppjax.analysis.costs import costs, steps_within
from ppjax.analysis.diagnostics import explain
from ppjax.analysis.equilibria import Solution
from ppjax.analysis.results import Result
from ppjax.core.errors import PPJaxError
from ppjax.engine.layout import Footprint, Layout, choose_layout, footprint, in_passes, natively_if_possible
from ppjax.engine.limits import check_fits, saved_shapes
from ppjax.engine.preparation import Prepared, prepare, unsolved_task
from ppjax.engine.tile import Saved, Task
from ppjax.runner import devices, hosts
from ppjax.runner.job import Job, Pace
from ppjax.runner.request import Request
from ppjax.runner.workers import run_jobs
from ppjax.storage.checkpoints import Checkpoints, Ledger
from ppjax.storage.records import Record, cover, in_groups

_MOST_KEPT_STATE = 2 << 30  # bytes of final states, which let a run be extended with more steps


@dataclasses.dataclass
class _Point:
    """What is remembered of a sweep point once its data have been let go."""

    shapes: Saved
    spent: dict[str, np.ndarray]
    solution: Solution | None
    owners: dict[int, int]  # the process that runs each tile, by the tile's first replicate


@dataclasses.dataclass
class Batch:
    request: Request
    replicates: int
    ledger: Ledger
    workers: int
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        self.grid, self.mesh = self.request.grid, devices.local_mesh()
        self.points: list[_Point] = []
        self.turns = itertools.cycle(range(jax.process_count()))
        # Hosts may differ, but all must cut the replicates into the same tiles.
        threads, cards = hosts.gather(np.array([self.workers, self.mesh.size])).T
        self.all_workers, self.most_devices = int(threads @ cards), int(cards.max())

    def run(self, progress: bool) -> Result:
        saves = [self._steps(number) for number in range(len(self.grid.points))]
        total = self.replicates * sum(int(steps[-1]) - self.request.start for steps in saves)
        options = {"unit": "step", "unit_scale": True, "delay": 1, "leave": False, "smoothing": 0.1}
        quiet = not (progress and hosts.is_first())
        with tqdm(total=total, disable=quiet, mininterval=0.2 if sys.stderr.isatty() else 10, **options) as bar:

            def report(job: Job, steps: int) -> None:
                bar.update(steps * sum(min(job.layout.replicates, self.replicates - tile.first) for tile in job.tiles))

            jobs = (job for number, steps in enumerate(saves) for job in self._plan(number, steps, bar))
            run_jobs(jobs, self.workers, self.ledger, report)
        results = [self._collect(number) for number in range(len(self.points))]
        for number, (result, point) in enumerate(zip(results, self.points, strict=True)):
            for text in explain(result, point.solution, lambda: self.grid.build(number).problem):  # noqa: B023
                self.note(self.grid.about(number, text))
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves).reshape(self.grid.shape + leaves[0].shape), *results)
        return dataclasses.replace(stacked, axes=self.grid.axes)

    def _steps(self, number: int) -> np.ndarray:
        """The update at which a point makes each save. In another unit than steps, some may repeat."""
        if self.request.per == "steps":
            return self.request.stops
        return steps_within(self.grid.build(number).learner, self.request.per, self.request.stops)

    def _compile(self, task: Task, layout: Layout) -> Layout:
        """Compile once, rather than in every worker."""

        def compiled(layout: Layout) -> Layout:
            placed, tile = devices.place(task, self.mesh, devices.SHARED), Record(0, 0, layout, self.request.start)
            Job(placed, [tile], self.mesh, np.array([tile.done]), Pace(), keeps_state=False).compile()
            return layout

        with jax.enable_x64(True):
            return natively_if_possible(compiled, layout)

    def _prepare(self, number: int, stops: np.ndarray) -> tuple[Prepared, Layout, Footprint]:
        request, count = self.request, len(self.grid.points)
        task = unsolved_task(self.grid.build(number), request.seed, request.metrics)
        needs = footprint(task.experiment)
        # Many points keep the workers busy by themselves, and wider tiles are faster.
        sharers = self.all_workers if count < 8 * self.all_workers else self.most_devices
        layout = choose_layout(needs, self.replicates, sharers, steps=int(stops[-1]) - request.start)
        layout = in_passes(layout, needs, self.replicates, sharers)
        check_fits(task, needs, layout, count * len(request.stops) * request.replicates, self.workers)

        with ThreadPoolExecutor(1) as helper:  # the solver and the loop compile side by side
            compiling = helper.submit(self._compile, task, layout)
            prepared = prepare(task)
            if (failure := prepared.failure()) and count == 1:
                raise PPJaxError(failure)
            for text in ([failure] if failure else []) + prepared.concerns():
                self.note(self.grid.about(number, text))
            return prepared, compiling.result(), needs

    def _plan(self, number: int, steps: np.ndarray, bar: tqdm) -> Iterator[Job]:
        """This process's share of what is left to run at one sweep point."""
        request, stops = self.request, np.unique(steps)
        prepared, layout, needs = self._prepare(number, stops)
        task = prepared.task
        point = _Point(saved_shapes(task), costs(task.experiment.learner, steps), prepared.solution, {})
        if self.points and point.shapes != self.points[0].shapes:
            raise PPJaxError(self.grid.about(number, "a metric has another shape than at the first sweep point"))
        self.points.append(point)

        tiles = cover(number, self.ledger.points[number].values(), layout, request.start, stops, self.replicates)
        mine = []
        for tile in tiles:
            finished = len(tile.steps) == len(stops)
            point.owners[tile.first] = 0 if finished else next(self.turns)
            if not finished and point.owners[tile.first] == hosts.rank():
                mine.append(tile)
        width = {tile.first: min(tile.layout.replicates, self.replicates - tile.first) for tile in tiles}
        remaining = sum(width[tile.first] * (int(stops[-1]) - tile.done) for tile in mine)
        bar.total -= self.replicates * (int(stops[-1]) - request.start) - remaining
        if number == 0 and any(tile.state is not None for tile in mine):
            logging.getLogger("ppjax").info("going on from the checkpoints of an earlier run")

        all_states = len(self.grid.points) * self.replicates * needs.state
        keeps_state = isinstance(self.ledger, Checkpoints) and all_states <= _MOST_KEPT_STATE
        task, pace = devices.place(task, self.mesh, devices.SHARED), Pace()
        return (Job(task, group, self.mesh, stops, pace, keeps_state) for group in in_groups(mine, self.mesh.size))

    def _collect(self, number: int) -> Result:
        point, records = self.points[number], self.ledger.points[number]
        stops, repeats = np.unique(point.spent["steps"], return_inverse=True)
        shapes, structure = jax.tree.flatten(point.shapes)
        leaves = [np.zeros((len(stops), self.replicates, *leaf.shape[1:]), leaf.dtype) for leaf in shapes]
        owners = np.zeros(self.replicates, int)
        for first, owner in point.owners.items():
            owners[first:] = owner
            if owner == hosts.rank():
                for whole, part in zip(leaves, records[first].restricted(stops).saved, strict=True):
                    whole[:, first : first + part.shape[1]] = part[:, : self.replicates - first]
        if jax.process_count() > 1:
            leaves = [hosts.gather(leaf)[owners, :, np.arange(self.replicates)].swapaxes(0, 1) for leaf in leaves]
            # Every process now knows these replicates, so a later batch is planned alike by all.
            whole_point = Layout(self.replicates, block=1, native=False)
            records.clear()
            records[0] = Record(number, 0, whole_point, int(stops[-1]), tuple(stops.tolist()), tuple(leaves))
        if len(stops) < len(repeats):
            leaves = [leaf[repeats] for leaf in leaves]
        saved: Saved = jax.tree.unflatten(structure, leaves)
        return Result(*saved, point.spent, tuple(self.request.stops.tolist()), unit=self.request.per)
