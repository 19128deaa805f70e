"""Uniform subsets."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax

from ppjax.core import random, rows
from ppjax.core.trees import Array

_MOST_COMPARED = 40  # draws that are compared in pairs whatever the size


def subset(stream: Array, size: int, count: int) -> Array:
    """`count` distinct indices below `size`.

    Floyd's algorithm: draw j is uniform up to its own ceiling, and takes that ceiling instead if
    it is already in the subset. Every subset is equally likely, though not every order.
    """
    slots, (draws, ceilings) = np.arange(count, dtype=np.uint32), _draws(stream, size, count)
    if uses_table(size, count):
        return _resolve_by_table(draws, size)

    def settle(slot: Array | int, picks: Array) -> Array:
        return jnp.where((picks == picks[slot]) & (slots > slot), ceilings, picks)

    if count > _MOST_COMPARED:
        return lax.fori_loop(0, count - 1, settle, draws)
    return functools.reduce(lambda picks, slot: settle(slot, picks), range(count - 1), draws)


def subset_one_by_one(stream: Array, size: int, count: int) -> Array:
    """The same indices, by marking each in a table as it is taken."""

    def pick(taken: Array, offer: tuple[Array, Array]) -> tuple[Array, Array]:
        draw, ceiling = offer
        chosen = jnp.where(rows.take(taken, draw), ceiling, draw)
        return rows.scatter(taken, chosen, jnp.array(True)), chosen

    return lax.scan(pick, jnp.zeros(size, bool), _draws(stream, size, count))[1]


def _draws(stream: Array, size: int, count: int) -> tuple[Array, Array]:
    """Each draw, and its ceiling."""
    slots = jnp.arange(count, dtype=jnp.uint32)
    ceilings = slots + np.uint32(size - count)
    return random.index_from_words(random.word(stream, slots), ceilings.astype(jnp.uint64) + np.uint64(1)), ceilings


def scratch_bytes(size: int, count: int) -> int:
    """The memory that drawing one subset takes."""
    return 8 * count + 4 * size * uses_table(size, count)


def uses_table(size: int, count: int) -> bool:
    """If marking a table of all `size` is less work than comparing pairs."""
    return count > _MOST_COMPARED and count * count > size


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
