"""State in the order that the kernel works in, so that it is not rearranged for every call."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree
from ppjax.kernel import cpu
from ppjax.kernel.arrays import best_order
from ppjax.kernel.ir import UNROLLED
from ppjax.kernel.memory import Order, padded

_HUGE = 4 << 20  # bytes of a table, from which finding its pages costs more than reading its rows


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    """An array of `shape` for each replicate. `data` has tiles, or replicates, on its first axis."""

    data: Any
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    order: Order = dataclasses.field(metadata={"static": True})

    @property
    def room(self) -> tuple[int, ...]:
        """The shape with its padding."""
        return self.data.shape[1:] if self.order in (Order.LANES_FIRST, Order.SHARED) else self.shape

    def unpacked(self) -> Any:
        if self.order is Order.LANES_LAST:
            return self.data.transpose(0, -1, *range(1, self.data.ndim - 1)).reshape(-1, *self.shape)
        if self.order is Order.BY_COLUMN:
            return self.data.transpose(0, -1, *range(1, self.data.ndim - 1))
        return self.data[:, *map(slice, self.shape)]


def is_packed(leaf: Any) -> bool:
    return isinstance(leaf, Packed)


def pack(state: PyTree, lanes: int, scattered: bool) -> PyTree:
    """`scattered` says whether a step touches only a few rows of a large array. A wrong guess costs only time."""

    def one(leaf: Array) -> Array | Packed:
        shape = leaf.shape[1:]
        if trees.is_key(leaf) or np.prod(shape) <= UNROLLED:
            return leaf
        order = best_order(shape, lanes, lanes > 1, scattered)
        if order is Order.LANES_LAST:
            return Packed(jnp.moveaxis(leaf.reshape(-1, lanes, *shape), 1, -1), shape, order)
        if order is Order.BY_COLUMN:
            return Packed(jnp.moveaxis(leaf, 1, -1), shape, order)
        return Packed(_as_table(leaf), shape, order) if scattered else leaf

    return jax.tree.map(one, state)


def unpack(state: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.unpacked() if is_packed(leaf) else leaf, state, is_leaf=is_packed)


def _as_table(leaf: Array) -> Array:
    room = [len(leaf), *padded(leaf.shape[1:])]
    if trees.nbytes(leaf) < _HUGE:
        return jnp.pad(leaf, [(0, wide - size) for wide, size in zip(room, leaf.shape, strict=True)])
    room[1 + np.argmax(room[1:])] += 1  # or XLA would drop memory that is about to be overwritten whole
    return jax.lax.dynamic_update_slice(cpu.in_huge_pages(room, leaf.dtype), leaf, [0] * leaf.ndim)
