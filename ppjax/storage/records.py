"""How far one tile has got, and which tiles are left to run."""

import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np

from ppjax.engine.layout import Layout


@dataclasses.dataclass(frozen=True)
class Record:
    """One tile of one sweep point, after `done` steps."""

    point: int
    first: int  # its first replicate
    layout: Layout
    done: int
    steps: tuple[int, ...] = ()  # those saved so far
    saved: tuple[np.ndarray, ...] = ()  # the leaves of their metrics, as [step, lane, …]
    state: tuple[np.ndarray, ...] | None = None  # the leaves of the state, unless it is new or was not kept

    def restricted(self, stops: np.ndarray) -> "Record":
        """Without the saves that this run does not ask for, such as the end of a shorter run."""
        wanted = np.isin(self.steps, stops)
        if wanted.all():
            return self
        steps = tuple(itertools.compress(self.steps, wanted))
        return dataclasses.replace(self, steps=steps, saved=tuple(leaf[wanted] for leaf in self.saved))

    @property
    def nbytes(self) -> int:
        return sum(leaf.nbytes for leaf in (*self.saved, *(self.state or ())))


def cover(
    point: int, known: Iterable[Record], layout: Layout, start: int, stops: np.ndarray, replicates: int
) -> list[Record]:
    """Tiles for all the replicates: those with progress to go on from, and new ones between them."""
    usable = {record.first: record for record in known if record.state is not None or record.done == stops[-1]}
    tiles, covered = [], 0
    for first in [*sorted(first for first in usable if first < replicates), replicates]:
        while covered < first:
            tiles.append(Record(point, covered, layout, start))
            covered += layout.replicates
        if first < replicates and first + usable[first].layout.replicates > covered:
            tiles.append(usable[first].restricted(stops))
            covered = first + usable[first].layout.replicates
    return tiles


def in_groups(tiles: Iterable[Record], size: int) -> list[list[Record]]:
    """Tiles that can advance together, one to a device."""
    alike: dict[object, list[Record]] = {}
    for tile in tiles:
        alike.setdefault((tile.layout, tile.done, tile.state is None), []).append(tile)
    return [group[at : at + size] for group in alike.values() for at in range(0, len(group), size)]
