"""The sweep points that run in the same jobs: one, or on a GPU as many as fill it."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np

from ppjax.engine.layout import Footprint
from ppjax.engine.task import Task
from ppjax.runner.devices import Calls, place_tasks
from ppjax.runner.job import Job, Pace, in_tiles
from ppjax.storage.records import Record


@dataclasses.dataclass
class Crew:
    calls: Calls
    stops: np.ndarray
    needs: Footprint
    keeps_state: bool
    tasks: list[Task] = dataclasses.field(default_factory=list)
    members: list[Record] = dataclasses.field(default_factory=list)

    @property
    def is_full(self) -> bool:
        return len(self.tasks) == self.calls.points

    def add(self, task: Task, members: list[Record]) -> None:
        # The next point's factory may fill the user's arrays anew, before or while these replicates run.
        self.tasks.append(jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, task))
        self.members += members

    def send_off(self) -> Iterator[Job]:
        """Jobs for those who have been added, which leaves room for others."""
        calls, members = self.calls, self.members
        task, self.tasks, self.members = place_tasks(self.tasks, calls.layout, calls.mesh), [], []
        pace = Pace(calls.points * calls.replicates * self.needs.state)
        for tile in [members] if calls.layout.points else in_tiles(members, calls.replicates):
            yield Job(task, calls, tile, self.stops, pace, self.keeps_state)
