"""Whether today's code gives the values that a folder holds, for when fingerprints cannot be compared.

A few replicates are run again from the start through every stored step, so a branch that only late steps
reach is tried too. If they agree, the stored run is the beginning of the one that this code would make.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

from ppjax.core import trees
from ppjax.core.names import Named
from ppjax.engine.preparation import prepare
from ppjax.engine.saving import saved_steps
from ppjax.runner import devices
from ppjax.runner.job import Job, Pace
from ppjax.runner.points import Point
from ppjax.storage.records import Record

_SHARE, _MOST = 1 / 32, 32  # of the stored replicates to replay
_BRIEF = 1 << 30  # bytes touched, up to which more than that share are: about a second's work

# Normal draws are float32, and their last bits differ between versions and devices.
_ROUNDING = 1e-7
_TYPICAL_GAP = 100 * _ROUNDING  # relative, for the median replicate
_LARGEST_GAP = 0.03  # for any one, in which rounding may have tipped a discrete draw
_SENSITIVITY = 30  # more is allowed of a chaotic run: this many times what nudges the size of rounding do to it


class Mismatch(Exception):
    """The message says what differs."""


class Replay:
    """For `records` of one point, whose leaves all have the same names."""

    def __init__(self, point: Point, records: list[Record], start: int, engine: str) -> None:
        furthest = sorted(records, key=lambda record: -record.done)
        needs, steps, stored = point.needs, furthest[0].done - start, sum(len(it.replicates) for it in records)
        affordable = _BRIEF // max(steps * needs.touched + needs.state, 1)
        wanted = min(max(math.ceil(_SHARE * stored), affordable), _MOST)
        count = min(wanted, len(furthest[0].replicates))
        self.samples = [it.within(0, it.replicates.start + count) for it in furthest[: wanted // count]]
        self.start, self.pace, mesh = start, Pace(), devices.local_mesh(1)
        with point.outline.known():
            self.task = devices.place(prepare(point.task).task, mesh, devices.SHARED)
            self.calls = devices.compile_one_tile(self.task, point.outline, engine, count, start)

    def new_names(self, present: set[str]) -> dict[str, str]:
        """What each stored leaf whose name is not `present` is called now, going by its values."""
        stored, names = self.samples[0], dict[str, str]()
        if leaf_names(stored) - present:
            *_, fresh = self._follow(stored)
            names = _paired(_last(stored, stored.steps), _last(fresh, stored.steps))
            names |= _paired(stored.state, fresh.state or {}) if stored.state is not None else {}
        self.samples = [renamed(sample, names) for sample in self.samples]
        return names

    def require_same_values(self) -> None:
        for stored in self.samples:
            nudged = self._follow(stored, nudge=True)  # lazily: only a gap needs it
            for fresh in self._follow(stored):
                if _gaps(stored, fresh, fresh):
                    twin = next(record for record in nudged if record.done == fresh.done)
                    for name in _gaps(stored, fresh, twin):
                        raise Mismatch(f"this code gives another {name} at step {fresh.done:,} than is stored")

    def _follow(self, stored: Record, nudge: bool = False) -> Iterator[Record]:
        stops = np.union1d(np.array(stored.steps, int), saved_steps(stored.done, start=self.start))
        record = Record(stored.point, stored.replicates, self.start)
        for reached in range(len(stops)):
            job = Job(self.task, self.calls, [record], stops[: reached + 1], self.pace)
            while not job.finished:
                job.advance()
            (record,) = job.records(with_state=True)
            yield record
            if nudge:
                record = dataclasses.replace(record, state={k: _nudged(x) for k, x in (record.state or {}).items()})


def leaf_names(record: Record) -> frozenset[str]:
    return frozenset(itertools.chain(record.saved, record.state or ()))


def renamed(record: Record, names: dict[str, str]) -> Record:
    def rename(named: Named) -> Named:
        return {names.get(name, name): leaf for name, leaf in named.items()}

    return dataclasses.replace(record, saved=rename(record.saved), state=record.state and rename(record.state))


def _last(record: Record, steps: tuple[int, ...]) -> Named:
    return {name: leaf[record.steps.index(steps[-1])] for name, leaf in record.saved.items()} if steps else {}


def _paired(stored: Named, fresh: Named) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for old in (name for name in stored if name not in fresh):
        free = [new for new in fresh if new not in (*stored, *pairs.values()) and fresh[new].shape == stored[old].shape]
        if not free:
            raise Mismatch(f"it holds {old}, and this code has nothing like it")
        pairs[old] = min(free, key=lambda new: _distances(stored[old], fresh[new]).sum())
    return pairs


def _nudged(leaf: np.ndarray) -> np.ndarray:
    """Whole numbers may be counts or labels, which rounding leaves alone."""
    return np.where(leaf == np.round(leaf), leaf, leaf * (1 + _ROUNDING)) if leaf.dtype.kind == "f" else leaf


def _gaps(stored: Record, fresh: Record, twin: Record) -> list[str]:
    """The leaves that are further apart at `fresh.done` than rounding explains."""
    found: list[str] = []
    if fresh.done in stored.steps:
        steps, (now, nudged) = np.array(stored.steps), (_last(it, fresh.steps) for it in (fresh, twin))
        nearby, so_far = (steps >= fresh.done / 2) & (steps <= 2 * fresh.done), steps <= fresh.done
        # An error passes through zero now and then, and may end in rounding alone.
        scales = {name: _size(leaf[nearby]) + _ROUNDING * _size(leaf[so_far]) for name, leaf in stored.saved.items()}
        found += _apart(_last(stored, fresh.steps), now, nudged, scales)
    if fresh.done == stored.done and stored.state is not None:
        scales = {name: _size(leaf) + _ROUNDING**2 for name, leaf in stored.state.items()}
        found += _apart(stored.state, fresh.state or {}, twin.state or {}, scales)
    return [name.removeprefix("values/") for name in found]


def _apart(stored: Named, fresh: Named, twin: Named, scales: dict[str, float]) -> Iterator[str]:
    for name in {**stored, **fresh}:
        if name not in stored or name not in fresh or stored[name].shape != fresh[name].shape:
            yield name
            continue
        gaps, sensitivity = _distances(stored[name], fresh[name]), _distances(twin[name], fresh[name]).max()
        typical, largest = (share * scales[name] + _SENSITIVITY * sensitivity for share in (_TYPICAL_GAP, _LARGEST_GAP))
        if np.median(gaps) > typical or gaps.max() > largest:
            yield name


@np.errstate(all="ignore")
def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each replicate, the mean absolute difference. Two that have diverged are alike."""
    a, b = (trees.widened(it).reshape(len(it), it[0].size) for it in (a, b))
    gaps = np.where(np.isfinite(a) | np.isfinite(b), np.abs(a - b), 0)
    return np.where(np.isnan(gaps), np.inf, gaps).sum(1) / max(a.shape[1], 1)


@np.errstate(over="ignore")
def _size(leaf: np.ndarray) -> float:
    sizes = np.abs(trees.widened(leaf))
    return float(sizes[np.isfinite(sizes)].sum(dtype=float) / max(sizes.size, 1))
