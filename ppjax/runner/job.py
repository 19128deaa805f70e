"""Tiles on their way to the last step, a compiled call at a time."""

import dataclasses
import math
import time

import jax
import numpy as np
from jax.sharding import Mesh

from ppjax.core.errors import PPJaxError
from ppjax.engine.tile import State, Task
from ppjax.runner import devices
from ppjax.storage.records import Record

_SECONDS_PER_CALL = 0.2  # between chances to report progress, save or stop


@dataclasses.dataclass
class Pace:
    """How many steps fit in a call. The jobs of one sweep point learn it together."""

    steps: int = 16

    def learn(self, steps: int, seconds: float) -> None:
        speed_up = min(_SECONDS_PER_CALL / seconds, 32)
        if steps >= self.steps or speed_up < 1:
            self.steps = math.ceil(max(steps, 1) * speed_up)


class Job:
    """A group of tiles, one to a device. Spare devices repeat the last tile."""

    def __init__(
        self, task: Task, tiles: list[Record], mesh: Mesh, stops: np.ndarray, pace: Pace, keeps_state: bool
    ) -> None:
        self.keeps_state = keeps_state  # at the end, so that the run can be extended
        self.task, self.tiles, self.mesh, self.stops, self.pace = task, tiles, mesh, stops, pace
        self.layout, self.done, self.written = tiles[0].layout, tiles[0].done, len(tiles[0].steps)
        self.padded = tiles + tiles[-1:] * (mesh.size - len(tiles))
        self.firsts = np.array([tile.first for tile in self.padded])
        self.slots = 64 if self.layout.replicates <= 4096 else 8  # saves in one call
        earlier = [np.concatenate(leaves, 1) for leaves in zip(*(tile.saved for tile in self.padded), strict=True)]
        self.pieces = [earlier] if earlier else []
        self.state: State | None = None

    @property
    def finished(self) -> bool:
        return self.written == len(self.stops)

    def compile(self) -> None:
        """Make a call that takes no steps."""
        self._call(np.full(self.slots, self.done), 0)

    def advance(self) -> int:
        """Make one call, and say how many steps it took."""
        due = self.stops[self.written : self.written + self.slots]
        pause = min(self.done + self.pace.steps, int(due[-1]))
        reached = int(np.searchsorted(due, pause, side="right"))
        stops = np.full(self.slots, pause)
        stops[:reached] = due[:reached]

        began = time.perf_counter()
        saved = self._call(stops, int(np.searchsorted(stops, pause)) + 1)
        if reached:
            self.pieces.append([np.asarray(leaf)[:reached].copy() for leaf in saved])
        steps, self.done, self.written = pause - self.done, pause, self.written + reached
        self.pace.learn(steps, time.perf_counter() - began)
        return steps

    def records(self, with_state: bool) -> list[Record]:
        self.pieces = [[np.concatenate(leaves) for leaves in zip(*self.pieces, strict=True)]] if self.pieces else []
        saved = [np.split(leaf, self.mesh.size, 1) for leaf in (self.pieces or [[]])[0]]
        state = [np.split(np.array(leaf), self.mesh.size) for leaf in jax.tree.leaves(self.state) if with_state]
        return [
            dataclasses.replace(
                tile,
                done=self.done,
                steps=tuple(self.stops[: self.written].tolist()),
                saved=tuple(parts[number] for parts in saved),
                state=tuple(parts[number] for parts in state) if with_state else None,
            )
            for number, tile in enumerate(self.tiles)
        ]

    def _call(self, stops: np.ndarray, count: int) -> list[jax.Array]:
        where = self.task, self.layout, self.mesh, self.firsts
        state = self._first_state() if self.state is None else self.state
        self.state, saved = devices.advance(*where, state, self.done, stops, count)
        return jax.block_until_ready(jax.tree.leaves(saved))

    def _first_state(self) -> State:
        state = devices.start(self.task, self.layout, self.mesh, self.firsts, self.done)
        if self.tiles[0].state is None:
            return state
        leaves = [np.concatenate(parts) for parts in zip(*(tile.state or () for tile in self.padded), strict=True)]
        if [(x.shape, x.dtype) for x in leaves] != [(x.shape, x.dtype) for x in jax.tree.leaves(state)]:
            raise PPJaxError("the checkpoints hold a state that does not fit this experiment; use a new folder")
        return devices.place(jax.tree.unflatten(jax.tree.structure(state), leaves), self.mesh, devices.SPLIT)
