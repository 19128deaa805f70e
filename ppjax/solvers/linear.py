"""Small linear systems, in operations that vectorise over many of them."""

import jax.numpy as jnp

from ppjax.core.trees import Array

_LARGEST_UNROLLED = 6  # past this, a library call for each system is quicker


def solve(matrix: Array, rhs: Array) -> Array:
    """matrix⁻¹·rhs, for a matrix that needs no pivoting: positive definite, or close to diagonal."""
    if len(matrix) > _LARGEST_UNROLLED:
        return jnp.linalg.solve(matrix, rhs)
    table, rows = jnp.concatenate([matrix, rhs], 1), jnp.arange(len(matrix))[:, None]
    for i in range(len(matrix)):
        pivot = table[i : i + 1] / table[i, i]
        table = jnp.where(rows == i, pivot, table - table[:, i : i + 1] * pivot)
    return table[:, len(matrix) :]


def regression_slope(moments: Array, causes: int) -> Array:
    """The least-squares slope of y on x, as [y, x], from the summed outer products of (1, x, y).

    A tiny ridge stands in for the pseudo-inverse: a direction in which x never varied gets slope 0.
    """
    centred = moments[1:, 1:] - moments[1:, :1] * moments[:1, 1:] / jnp.maximum(moments[0, 0], 1)
    ridge = 1e-10 * (jnp.sum(jnp.eye(causes) * moments[1 : causes + 1, 1 : causes + 1]) + 1e-100)
    return solve(centred[:causes, :causes] + ridge * jnp.eye(causes), centred[:causes, causes:]).T
