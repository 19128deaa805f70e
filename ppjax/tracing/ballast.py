"""Get vector code for the short rows of one replicate.

LLVM spells out a short loop before it tries to vectorise it, and XLA turns off the pass that would
pack the pieces again. So such a loop is given ballast: sums that make it look too long to spell
out, and that LLVM finds to be idle, and drops, just as it vectorises. No value changes.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from ppjax.core.trees import Array, PyTree
from ppjax.tracing import programs
from ppjax.tracing.lanes import fold

_MOST_SPELT_OUT = 320  # instructions, at LLVM's highest level
_LONGEST_SUM = 32  # XLA takes a longer one in pieces, each a number at a time
_ROWS = range(4, 64)  # shorter rows fill no vector, and longer ones need no help


def with_ballast(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`function`, with ballast on the rows that it sums and on those that it returns."""
    return lambda *args: jax.tree.map(_weigh, programs.rewritten(function, _weigh_sums, *args))


def copied_with_ballast(rows: PyTree) -> PyTree:
    """For rows that XLA copies out of a table. It will not repeat a division, so this ballast stays with the copy."""
    return jax.tree.map(lambda row: row / jnp.where(_never(row), 2.0, 1.0) if _is_short_row(row) else row, rows)


def _weigh_sums(equation: JaxprEqn, inputs: list[Any], evaluate: Callable[..., list[Any]]) -> list[Any]:
    if equation.primitive.name != "reduce_sum":
        return evaluate(*inputs)
    (terms,), axes, last = inputs, equation.params["axes"], jnp.ndim(inputs[0]) - 1
    if last not in axes or terms.dtype != jnp.float64 or not 0 < terms.shape[last] <= _LONGEST_SUM**2:
        return evaluate(terms)
    return [functools.reduce(operator.add, (_weigh(part).sum(axes) for part in fold(terms, _LONGEST_SUM, last)))]


def _weigh(row: Array) -> Array:
    return jnp.where(_never(row), 0, row) if _is_short_row(row) else row


def _is_short_row(value: Array) -> bool:
    return jnp.ndim(value) > 0 and value.shape[-1] in _ROWS and value.dtype == jnp.float64


def _never(row: Array) -> Array:
    """An even multiple of a whole number is never 1. LLVM sees that only once it turns these floats into integers."""
    whole = lax.bitcast_convert_type(row, jnp.int64).astype(jnp.int8).astype(jnp.float64)
    total = whole
    for _ in range(_MOST_SPELT_OUT // row.shape[-1] | 1):
        total += whole
    return total == 1
