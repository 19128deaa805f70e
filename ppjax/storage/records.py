"""How far each replicate has got."""

import bisect
import dataclasses
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ppjax.core.names import Named


@dataclasses.dataclass(frozen=True)
class Record:
    """Some consecutive replicates of one sweep point, after `done` steps."""

    point: int
    replicates: range
    done: int
    steps: tuple[int, ...] = ()  # those saved so far
    saved: Named = dataclasses.field(default_factory=dict)  # as [step, replicate, …]
    state: Named | None = None  # as [replicate, …], unless it is new or was not kept
    ends: np.ndarray | None = None  # θ as [replicate, entry], once the last step is reached
    file: Path | None = None  # the checkpoint that holds it

    def within(self, start: int, stop: int) -> Record:
        """Those of its replicates that are numbered from `start` to before `stop`."""
        own = slice(max(start - self.replicates.start, 0), max(stop - self.replicates.start, 0))
        return dataclasses.replace(
            self,
            replicates=self.replicates[own],
            saved={name: leaf[:, own] for name, leaf in self.saved.items()},
            state=None if self.state is None else {name: leaf[own] for name, leaf in self.state.items()},
            ends=None if self.ends is None else self.ends[own],
        )

    def restricted(self, stops: np.ndarray) -> Record:
        """Without the saves that this run does not ask for, such as the end of a shorter run."""
        wanted = np.isin(self.steps, stops)
        if wanted.all():
            return self
        steps = tuple(itertools.compress(self.steps, wanted))
        return dataclasses.replace(self, steps=steps, saved={name: leaf[wanted] for name, leaf in self.saved.items()})

    @property
    def nbytes(self) -> int:
        return sum(leaf.nbytes for leaf in (*self.saved.values(), *(self.state or {}).values()))


class Records:
    """At most one record of each replicate."""

    def __init__(self) -> None:
        self.points = defaultdict[int, list[Record]](list)

    def __iter__(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(self.points.values())

    def add(self, record: Record) -> list[Record]:
        """Return what it takes the place of."""
        known, start, stop = self.points[record.point], record.replicates.start, record.replicates.stop
        where = _overlapping(known, start, stop)
        old = known[where]
        ends = [it.within(0, start) for it in old[:1]] + [record] + [it.within(stop, 2**63) for it in old[-1:]]
        known[where] = [it for it in ends if it.replicates]
        return [it.within(start, stop) for it in old]

    def within(self, point: int, start: int, stop: int) -> list[Record]:
        known = self.points[point]
        return [it.within(start, stop) for it in known[_overlapping(known, start, stop)]]


def _overlapping(known: list[Record], start: int, stop: int) -> slice:
    first = bisect.bisect_right(known, start, key=lambda it: it.replicates.stop)
    return slice(first, bisect.bisect_left(known, stop, key=lambda it: it.replicates.start))


class Ledger:
    """The latest record of every replicate, in memory. Workers share it."""

    def __init__(self) -> None:
        self.records, self.lock = Records(), threading.RLock()

    def put(self, records: Iterable[Record]) -> None:
        with self.lock:
            for record in records:
                self.records.add(dataclasses.replace(record, state=None))

    def finished(self, point: int, replicates: int, stops: np.ndarray) -> list[Record]:
        return [it for it in self._restricted(point, replicates, stops) if len(it.steps) == len(stops)]

    def unfinished(self, new: Record, stops: np.ndarray) -> list[Record]:
        """`new`, less the replicates that have reached the last of `stops`, and with the states to go on from."""
        known = Records()
        known.add(new)
        for record in self._restricted(new.point, new.replicates.stop, stops):
            goes_on = record.state is not None and np.array_equal(record.steps, stops[stops <= record.done])
            if goes_on or len(record.steps) == len(stops):
                known.add(record)
        return [record for record in known if len(record.steps) < len(stops)]

    def _restricted(self, point: int, replicates: int, stops: np.ndarray) -> list[Record]:
        with self.lock:
            return [record.restricted(stops) for record in self.records.within(point, 0, replicates)]

    def wants(self, since: float) -> bool:
        """Whether replicates last recorded at time `since` should be recorded again."""
        return False

    def flush(self) -> None:
        """Make all that was put durable."""
