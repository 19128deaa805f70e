"""Reading and writing rows at indices known to be in range, with no code spent on checking."""

import jax
import jax.numpy as jnp
from jax import lax

from ppjax.core.trees import Array, PyTree


def row(tree: PyTree, index: Array | int) -> PyTree:
    """Row `index` of every leaf."""
    if isinstance(index, int):
        return jax.tree.map(lambda leaf: lax.index_in_dim(leaf, index, keepdims=False), tree)
    at = jnp.asarray(index).astype(jnp.uint32)
    return jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, at, keepdims=False), tree)


def with_row(tree: PyTree, index: Array, new: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf, row: lax.dynamic_update_index_in_dim(leaf, row, index, 0), tree, new)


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
