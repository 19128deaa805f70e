"""Reading and writing rows at indices known to be in range, with no code spent on checking."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ppjax.core.trees import Array, PyTree

UNROLLED = 8  # the most rows whose handling is spelt out rather than looped over


def row(tree: PyTree, index: Array | int, axis: int = 0) -> PyTree:
    """Row `index` of every leaf."""
    at = jnp.asarray(index).astype(jnp.uint32)
    return jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, at, axis, keepdims=False), tree)


def cell(tree: PyTree, i: Array | int, j: Array | int) -> PyTree:
    """`leaf[i, j]` for every leaf, without first copying row i."""

    def pick(leaf: Array) -> Array:
        corner = [jnp.uint32(at) for at in (i, j, *[0] * (leaf.ndim - 2))]
        return lax.dynamic_slice(leaf, corner, (1, 1, *leaf.shape[2:])).reshape(leaf.shape[2:])

    return jax.tree.map(pick, tree)


def with_row(tree: PyTree, index: Array, new: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf, row: lax.dynamic_update_index_in_dim(leaf, row, index, 0), tree, new)


def update(tree: PyTree, index: Array, change: Callable[[PyTree], PyTree]) -> PyTree:
    """`tree` with `change` applied to row `index`, in a form that XLA can do without copying the row.

    That needs the row to keep its leading axis, and both ends to share one index. A remainder counts
    as too dear to repeat, so it is shared.
    """
    at = lax.rem(index, np.uint32(max(map(len, jax.tree.leaves(tree)), default=1)))
    new = jax.vmap(change, axis_size=1)(jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, at, 1), tree))
    return jax.tree.map(lambda leaf, row: lax.dynamic_update_slice_in_dim(leaf, row, at, 0), tree, new)


def take(table: Array, indices: Array) -> Array:
    """`table[indices]`."""
    numbers = lax.GatherDimensionNumbers(tuple(range(1, table.ndim)), (0,), (0,))
    rows = lax.gather(table, indices.reshape(-1, 1), numbers, (1, *table.shape[1:]), mode="promise_in_bounds")
    return rows.reshape(*indices.shape, *table.shape[1:])


def scatter(table: Array, indices: Array, rows: Array, add: bool = False) -> Array:
    """`table` with `table[indices] = rows`, or `+= rows`, for distinct indices."""
    numbers = lax.ScatterDimensionNumbers(tuple(range(1, table.ndim)), (0,), (0,))
    rows = rows.reshape(-1, *table.shape[1:])
    return (lax.scatter_add if add else lax.scatter)(
        table, indices.reshape(-1, 1), rows, numbers, unique_indices=True, mode="promise_in_bounds"
    )


def write_in_turn(table: Array, indices: Array, rows: Array) -> Array:
    """`scatter` for a matrix of indices, as a loop that XLA can compile into one native function."""
    count, width = indices.shape

    def write_column(j: Array, table: Array) -> Array:
        def write(i: Array, table: Array) -> Array:
            return with_row(table, cell(indices, i, j), cell(rows, i, j))

        return lax.fori_loop(np.uint32(0), np.uint32(count), write, table, unroll=min(count, UNROLLED))

    return lax.fori_loop(np.uint32(0), np.uint32(width), write_column, table)
