"""Drawing one of m agents by weight, when a few weights change at a time: a tree of sums, so both take O(log m)."""

import jax.numpy as jnp

from ppjax.core import rows
from ppjax.core.trees import Array

_FAN = 8  # a cache line

# The weights in rows of `_FAN`, then the sums of those rows likewise, and so on up to a single row.
type Odds = tuple[Array, ...]


def of(weights: Array) -> Odds:
    level = jnp.pad(weights, (0, -len(weights) % _FAN)).reshape(-1, _FAN)
    return (level, *of(level.sum(1))) if len(level) > 1 else (level,)


def changed(odds: Odds, who: Array, weights: Array) -> Odds:
    """Sums are taken afresh, so that no rounding builds up and gives the absent a chance."""
    level = odds[0].at[who // _FAN, who % _FAN].set(weights, mode="promise_in_bounds")
    return (level, *changed(odds[1:], who // _FAN, rows.take(level, who // _FAN).sum(1))) if odds[1:] else (level,)


def total(odds: Odds) -> Array:
    return odds[-1].sum()


def pick(odds: Odds, uniform: Array) -> Array:
    """The agent whose stretch of the total holds that share of it."""
    who, left = jnp.uint32(0), uniform * total(odds)
    for level in reversed(odds):
        weights = rows.row(level, who)
        starts = jnp.cumsum(weights) - weights
        place = jnp.where((starts <= left) & (weights > 0), jnp.arange(_FAN, dtype=jnp.uint32), 0).max()
        who, left = _FAN * who + place, jnp.maximum(left - rows.row(starts, place), 0)
    return who
