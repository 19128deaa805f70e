"""One replicate's loop, in memory that does not grow with its length."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ppjax.core import rows
from ppjax.core.trees import Array, PyTree
from ppjax.kernel.hints import across_warp
from ppjax.kernel.memory import WARP
from ppjax.tracing import counters

_AHEAD = 2  # steps, which is time enough for a row to come from memory


def run_until(replicate: Any, block: int, done: Array, stop: Array, root: Array, state: PyTree) -> PyTree:
    """From step `done` to step `stop`. Noise needs no state, so it is drawn for a `block` of steps at once."""
    if block == 1:
        return lax.fori_loop(
            done + 1, stop + 1, lambda k, state: replicate.step(state, replicate.draw(root, k), k), state
        )

    def one_block(state: PyTree, origin: Array, begin: Array, end: Array) -> PyTree:
        noise = jax.vmap(replicate.draw, (None, 0))(root, origin + 1 + jnp.arange(block))

        def step(at: Array, state: PyTree) -> PyTree:
            now = replicate.foresee(state, rows.row(noise, at), rows.row(noise, at + _AHEAD))
            return replicate.step(state, now, origin + 1 + at)

        return lax.fori_loop(begin, end, step, state)

    return in_blocks(one_block, block, state, done, stop)


def run_in_warp(replicate: Any, done: Array, stop: Array, root: Array, state: PyTree) -> PyTree:
    """The same for a GPU's thread, which draws step by step so that its noise stays in registers.

    A step's size, and the hashes that address its noise, are the same for all. So each thread of a warp works them out
    for one step of a block.
    """

    def whole_step(k: Array, root: Array, state: PyTree) -> PyTree:
        return replicate.step(state, replicate.draw(root, k), k)

    ahead, rest = counters.split(whole_step, jnp.int64(done), root, state)

    def one_block(state: PyTree, origin: Array, begin: Array, end: Array) -> PyTree:
        shared = jax.tree.map(across_warp, jax.vmap(ahead)(origin + 1 + jnp.arange(WARP)))

        def step(at: Array, state: PyTree) -> PyTree:
            return rest(rows.row(shared, at), origin + 1 + at, root, state)

        return lax.fori_loop(jnp.uint32(begin), jnp.uint32(end), step, state)

    return in_blocks(one_block, WARP, state, done, stop)


def in_blocks(one_block: Callable[..., PyTree], size: int, state: PyTree, done: Array, stop: Array) -> PyTree:
    """`one_block(state, origin, begin, end)` takes the steps after origin + begin, up to origin + end."""

    def next_block(carry: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
        state, done = carry
        origin = done - done % size  # fixed, so that where a run pauses cannot change a single bit
        end = jnp.minimum(stop, origin + size)
        return one_block(state, origin, done - origin, end - origin), end

    return lax.while_loop(lambda carry: carry[1] < stop, next_block, (state, done))[0]
