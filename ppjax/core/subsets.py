"""Uniform subsets, drawn for many streams at once."""

import functools
import operator
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from ppjax.core import random, rows
from ppjax.core.trees import Array

_PAIRS_PER_ENTRY = 4  # comparisons that cost as much as clearing one entry of a table
_PAIRS_PER_TURN = 12  # and as much as one look-up in it
_SPELT_OUT = range(13, 41)  # counts; XLA repeats the work of fewer, and more are slow to compile


def subset(
    states: Array, size: int, count: int, axis: int, in_turn: bool, call: Callable[..., Array] = operator.call
) -> Array:
    """For each stream, `count` distinct indices below `size`, along a new axis.

    Floyd's algorithm: draw j is uniform up to its own ceiling, and takes that ceiling instead if
    it is already in the subset. Every subset is equally likely, though not every order. The ways
    of finding the clashes all give the same subset; `in_turn` allows those that suit only a CPU,
    whose loop is run through `call`.
    """
    slots = jnp.arange(count, dtype=jnp.uint32).reshape([count if at == axis else 1 for at in range(states.ndim + 1)])
    ceilings = slots + np.uint32(size - count)
    words = random.word(jnp.expand_dims(states, axis), slots)
    draws = random.index_from_words(words, ceilings.astype(jnp.uint64) + np.uint64(1))
    if in_turn and count in _SPELT_OUT:
        return _resolve_by_pairs(draws, size, axis)
    if in_turn and count * count * states.size > max(_PAIRS_PER_ENTRY * size, _PAIRS_PER_TURN * count * states.size):
        along_last = jnp.moveaxis(draws, axis, -1)
        picks = call(lambda each: _resolve_in_turn(each, size), along_last.reshape(-1, count))
        return jnp.moveaxis(picks.reshape(along_last.shape), -1, axis)
    if _uses_table(size, count):
        return jnp.apply_along_axis(_resolve_by_table, axis, draws, size)

    def settle(slot: Array, picks: Array) -> Array:
        repeats = (picks == lax.dynamic_index_in_dim(picks, slot, axis)) & (slots > slot)
        return jnp.where(repeats, ceilings, picks)

    return lax.fori_loop(np.uint32(0), np.uint32(count - 1), settle, draws, unroll=1 if in_turn else rows.UNROLLED)


def scratch_bytes(size: int, count: int, in_turn: bool) -> int:
    """The memory that drawing one subset takes."""
    return 8 * count + 4 * size * (_uses_table(size, count) and not in_turn)


def _uses_table(size: int, count: int) -> bool:
    return count * count > max(_PAIRS_PER_ENTRY * size, 4096)


def _resolve_by_pairs(draws: Array, size: int, axis: int) -> Array:
    """Each draw against every earlier pick, as plain vector arithmetic."""
    count = draws.shape[axis]
    picks: list[Array] = []
    for ceiling, draw in enumerate((lax.index_in_dim(draws, slot, axis) for slot in range(count)), size - count):
        clashes = functools.reduce(operator.or_, (pick == draw for pick in picks), jnp.array(False))
        picks.append(jnp.where(clashes, np.uint32(ceiling), draw))
    return jnp.concatenate(picks, axis)


def _resolve_in_turn(draws: Array, size: int) -> Array:
    """Row after row, marking each pick with its row's number so that no mark needs clearing."""
    subsets, count = map(np.uint32, draws.shape)

    def one_subset(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        number = jnp.uint32(number)

        def one_slot(slot: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (picks, marks), slot = carry, jnp.uint32(slot)
            at, draw = number * count + slot, rows.cell(draws, number, slot)
            picks = rows.with_row(picks, at, jnp.where(rows.row(marks, draw) > number, slot + (size - count), draw))
            return picks, rows.with_row(marks, rows.row(picks, at), number + 1)

        return lax.fori_loop(np.uint32(0), count, one_slot, carry, unroll=4)

    start = jnp.zeros(draws.size, jnp.uint32), jnp.zeros(size, jnp.uint32)
    return lax.fori_loop(np.uint32(0), subsets, one_subset, start)[0]


def _resolve_by_table(draws: Array, size: int) -> Array:
    count = len(draws)
    slots = jnp.arange(count, dtype=jnp.int32)
    first_slot = jnp.full(size, count, jnp.int32).at[draws].min(slots)
    repeated = first_slot[draws] < slots
    # A draw also clashes when it hits the ceiling that an earlier clashing draw moved to.
    owner = draws.astype(jnp.int32) - (size - count)

    def spread(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        clashes, _ = carry
        more = repeated | ((owner >= 0) & clashes[jnp.maximum(owner, 0)])
        return more, (more != clashes).any()

    clashes, _ = lax.while_loop(lambda carry: carry[1], spread, (repeated, jnp.array(True)))
    return jnp.where(clashes, (slots + (size - count)).astype(jnp.uint32), draws)
