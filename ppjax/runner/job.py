"""Replicates on their way to the last step, a compiled call at a time."""

import collections
import dataclasses
import math
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ppjax.core.errors import PPJaxError
from ppjax.core.names import Named
from ppjax.engine.layout import SAVES_HELD
from ppjax.engine.task import Task
from ppjax.runner.devices import Calls
from ppjax.storage.records import Record

_SECONDS_PER_CALL = 0.05, 1.0  # between chances to report progress, save or stop
_SECONDS_PER_BYTE = 1e-8  # of state, which a call may have to lay out anew

_copier = ThreadPoolExecutor(1, "ppjax-saves")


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

    If they are of several points, `task` holds those in the same order.
    They may have stopped at different steps, in any tiling. The job starts where the last of them is,
    and each of the others joins when the job reaches it.
    """

    def __init__(
        self, task: Task, calls: Calls, members: list[Record], stops: np.ndarray, pace: Pace, keeps_state: bool = True
    ) -> None:
        self.keeps_state = keeps_state  # at the end, so that the run can be extended
        self.calls, self.stops, self.pace = calls, stops, pace
        self.first = min(member.replicates.start for member in members)
        points = dict.fromkeys(member.point for member in members)
        self.offsets = {point: place * calls.replicates - self.first for place, point in enumerate(points)}
        self.where = task, calls.layout, calls.mesh, calls.firsts(self.first)
        self.waiting = sorted(members, key=lambda member: member.done)
        self.done, self.written = self.waiting[0].done, len(self.waiting[0].steps)
        self.joined = collections.defaultdict[int, list[range]](list)  # by point
        self.saved: Named = {}
        self.copying = collections.deque[Future[None]]()
        self.state: Named | None = None
        self.ends: Any = None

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
        results = self.calls.advance(*self.where, self.state, self.done, stops, count, reached)
        self.state, saved, self.ends = jax.block_until_ready(results)
        if reached:
            self._fetch(saved, slice(self.written, self.written + reached))
        steps, self.done, self.written = pause - self.done, pause, self.written + reached
        self.pace.learn(steps, time.perf_counter() - began)
        return steps * sum(len(span) for spans in self.joined.values() for span in spans)

    def records(self, with_state: bool) -> list[Record]:
        """Of those that have joined."""
        self._await_copies()
        steps, state = tuple(self.stops[: self.written].tolist()), with_state and self.calls.to_host(self.state or {})

        def record(point: int, span: range) -> Record:
            lanes = self._lanes(point, span)
            saved = {name: leaf[: self.written, lanes] for name, leaf in self.saved.items()}
            own = {name: leaf[lanes] for name, leaf in state.items()} if state else None
            return Record(
                point, span, self.done, steps, saved, own, np.asarray(self.ends)[lanes] if self.finished else None
            )

        return [record(point, span) for point, spans in self.joined.items() for span in _merged(spans)]

    def _take_in_arrivals(self) -> None:
        if self.state is None:
            self.state = self.calls.start(*self.where, self.done)
        arrivals = [member for member in self.waiting if member.done == self.done]
        self.waiting = self.waiting[len(arrivals) :]
        for member in arrivals:
            self.joined[member.point].append(member.replicates)
        if not (stored := [member for member in arrivals if member.state is not None]):
            return
        self._await_copies()
        state = self.calls.to_host(self.state)
        for member in stored:
            lanes = self._lanes(member.point, member.replicates)
            if _shapes(member.state or {}) != _shapes(state):
                raise PPJaxError("the checkpoints hold a state that does not fit this experiment; use a new folder")
            for name, leaf in (member.state or {}).items():
                state[name][lanes] = leaf
            for name, leaf in member.saved.items():
                self._saves(name, leaf)[: len(leaf), lanes] = leaf
        self.state = self.calls.from_host(state, self.state)

    def _fetch(self, saved: Named, stops: slice) -> None:
        """A wide tile's saves come to the host while the device goes on."""

        def copy() -> None:
            for name, leaf in saved.items():
                self._saves(name, leaf)[stops] = np.asarray(leaf)[: stops.stop - stops.start]

        if self.calls.slots == SAVES_HELD:
            return copy()
        self.copying.append(_copier.submit(copy))
        return self._await_copies(leaving=SAVES_HELD // self.calls.slots - 1)

    def _await_copies(self, leaving: int = 0) -> None:
        while len(self.copying) > leaving:
            self.copying.popleft().result()

    def _lanes(self, point: int, replicates: range) -> slice:
        return slice(self.offsets[point] + replicates.start, self.offsets[point] + replicates.stop)

    def _saves(self, name: str, like: np.ndarray) -> np.ndarray:
        if name not in self.saved:
            lanes = self.calls.points * self.calls.replicates
            self.saved[name] = np.zeros((len(self.stops), lanes, *like.shape[2:]), like.dtype)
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
