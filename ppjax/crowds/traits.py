"""A population's per-agent arrays, laid out for reading a few rows at a time."""

import math

import jax.numpy as jnp

from ppjax.core import rows, trees
from ppjax.core.trees import Array
from ppjax.kernel.memory import padded

_MOST_PACKED = 8 << 20  # bytes, past which the table is slow to copy for each call


class Traits:
    """If it `packs`, the floats share one padded table, so an agent's lie in the fewest cache lines."""

    def __init__(self, arrays: list[Array], packs: bool) -> None:
        self.arrays = arrays = [jnp.asarray(array) for array in arrays]
        floats = [number for number, array in enumerate(arrays) if array.dtype == float]
        self.packed = floats if packs and trees.nbytes([arrays[number] for number in floats]) < _MOST_PACKED else []
        self.tables = [array for number, array in enumerate(arrays) if number not in self.packed]
        if self.packed:
            table = jnp.concatenate([arrays[number].reshape(len(arrays[0]), -1) for number in floats], axis=1)
            self.tables.append(jnp.pad(table, [(0, 0), (0, padded(table.shape)[1] - table.shape[1])]))

    def of(self, who: Array | None) -> list[Array]:
        """The rows of the agents numbered in `who`, or of all."""
        if who is None:
            return self.arrays
        found = [rows.take(table, who) for table in self.tables]
        packed, start = found.pop() if self.packed else None, 0
        for number in self.packed:
            shape = self.arrays[number].shape[1:]
            found.insert(number, packed[:, start : (start := start + math.prod(shape))].reshape(len(who), *shape))  # type: ignore[index]
        return found
