"""Replicates on their way to the last step, a compiled call at a time."""

import dataclasses
import math
import time
from collections.abc import Iterable

import jax
import numpy as np

from ppjax.core.errors import PPJaxError
from ppjax.core.names import Named
from ppjax.engine.task import Task
from ppjax.runner.devices import Calls
from ppjax.storage.records import Record

_SECONDS_PER_CALL = 0.05, 1.0  # between chances to report progress, save or stop
_SECONDS_PER_BYTE = 1e-8  # of state, which a call may have to lay out anew


@dataclasses.dataclass
class Pace:
    """How many steps fit in a call. The jobs of one sweep point learn it together."""

    state_bytes: int = 0
    steps: int = 16

    def learn(self, steps: int, seconds: float) -> None:
        speed_up = min(np.clip(_SECONDS_PER_BYTE * self.state_bytes, *_SECONDS_PER_CALL) / seconds, 32)
        if steps >= self.steps or speed_up < 1:
            self.steps = math.ceil(max(steps, 1) * speed_up)


class Job:
    """The `members`, which lie within `calls.replicates` of the first, side by side. Other lanes run idle.

    They may have stopped at different steps, in any tiling. The job starts where the last of them is,
    and each of the others joins when the job reaches it.
    """

    def __init__(
        self, task: Task, calls: Calls, members: list[Record], stops: np.ndarray, pace: Pace, keeps_state: bool = True
    ) -> None:
        self.keeps_state = keeps_state  # at the end, so that the run can be extended
        self.calls, self.stops, self.pace = calls, stops, pace
        self.point, self.first = members[0].point, members[0].replicates.start
        self.where = task, calls.layout, calls.mesh, self.first + calls.layout.replicates * np.arange(calls.mesh.size)
        self.waiting = sorted(members, key=lambda member: member.done)
        self.done, self.written = self.waiting[0].done, len(self.waiting[0].steps)
        self.joined: list[range] = []
        self.saved: Named = {}
        self.state: Named | None = None

    @property
    def finished(self) -> bool:
        return self.written == len(self.stops)

    def advance(self) -> int:
        """Make one call, and say how many replicate-steps it took."""
        self._take_in_arrivals()
        due = self.stops[self.written : self.written + self.calls.slots]
        pause = min(self.done + self.pace.steps, int(due[-1]), *(member.done for member in self.waiting[:1]))
        reached = int(np.searchsorted(due, pause, side="right"))
        stops = np.full(self.calls.slots, pause)
        stops[:reached] = due[:reached]

        began, count = time.perf_counter(), int(np.searchsorted(stops, pause)) + 1
        self.state, saved = jax.block_until_ready(self.calls.advance(*self.where, self.state, self.done, stops, count))
        for name, leaf in saved.items() if reached else ():
            self._saves(name, leaf)[self.written : self.written + reached] = np.asarray(leaf)[:reached]
        steps, self.done, self.written = pause - self.done, pause, self.written + reached
        self.pace.learn(steps, time.perf_counter() - began)
        return steps * sum(map(len, self.joined))

    def records(self, with_state: bool) -> list[Record]:
        """Of those that have joined."""
        whole = Record(
            self.point,
            range(self.first, self.first + self.calls.replicates),
            self.done,
            tuple(self.stops[: self.written].tolist()),
            {name: leaf[: self.written] for name, leaf in self.saved.items()},
            self.calls.to_host(self.state) if with_state and self.state else None,
        )
        return [whole.within(span.start, span.stop) for span in _merged(self.joined)]

    def _take_in_arrivals(self) -> None:
        if self.state is None:
            self.state = self.calls.start(*self.where, self.done)
        arrivals = [member for member in self.waiting if member.done == self.done]
        self.waiting = self.waiting[len(arrivals) :]
        self.joined += [member.replicates for member in arrivals]
        if not (stored := [member for member in arrivals if member.state is not None]):
            return
        state = self.calls.to_host(self.state)
        for member in stored:
            lanes = slice(member.replicates.start - self.first, member.replicates.stop - self.first)
            if _shapes(member.state or {}) != _shapes(state):
                raise PPJaxError("the checkpoints hold a state that does not fit this experiment; use a new folder")
            for name, leaf in (member.state or {}).items():
                state[name][lanes] = leaf
            for name, leaf in member.saved.items():
                self._saves(name, leaf)[: len(leaf), lanes] = leaf
        self.state = self.calls.from_host(state, self.state)

    def _saves(self, name: str, like: np.ndarray) -> np.ndarray:
        if name not in self.saved:
            self.saved[name] = np.zeros((len(self.stops), self.calls.replicates, *like.shape[2:]), like.dtype)
        return self.saved[name]


def in_tiles(records: Iterable[Record], width: int) -> list[list[Record]]:
    """Ascending `records`, cut into groups that each lie within `width` replicates of their first."""
    tiles: list[list[Record]] = []
    stop = 0
    for record in records:
        while record.replicates:
            if record.replicates.start >= stop:
                tiles.append([])
                stop = record.replicates.start + width
            tiles[-1].append(record.within(0, stop))
            record = record.within(stop, record.replicates.stop)
    return tiles


def _shapes(state: Named) -> dict[str, tuple[int, ...]]:
    return {name: leaf.shape[1:] for name, leaf in state.items()}


def _merged(spans: list[range]) -> list[range]:
    merged: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        start = merged.pop().start if merged and merged[-1].stop == span.start else span.start
        merged.append(range(start, span.stop))
    return merged
