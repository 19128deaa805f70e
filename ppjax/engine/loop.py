"""The forward loop: blocks of steps between saves, in memory that does not grow with their number."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ppjax.core import rows
from ppjax.core.trees import Array, PyTree
from ppjax.engine.layout import power_of_two_below
from ppjax.engine.task import Saved, State
from ppjax.engine.tile import Noise, Tile
from ppjax.tracing import programs
from ppjax.tracing.native import natively
from ppjax.tracing.squeezing import without_unit_axes
from ppjax.tracing.tabulating import tabulated

_MOST_UNROLLED_OPERATIONS = 10_000  # more take seconds longer to compile


def advance(tile: Tile, state: State, done: Array, stops: Array, count: Array) -> tuple[State, Saved]:
    """Run from step `done` through the first `count` of `stops`, saving at each, as [stop, replicate]."""

    def to_next_stop(number: Array, carry: tuple[State, Array, Saved]) -> tuple[State, Array, Saved]:
        state, done, saved = carry
        stop = stops[number]
        state = _run_until(tile, state, done, stop)
        return state, stop, rows.with_row(saved, number, tile.save(state, stop))

    state, _, saved = lax.fori_loop(0, count, to_next_stop, (state, done, blank_saves(tile, state, len(stops))))
    return state, saved


def blank_saves(tile: Tile, state: State, count: int) -> Saved:
    one = jax.eval_shape(tile.save, state, jnp.int64(0))
    return jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape), leaf.dtype), one)


def join_saves(tiles: PyTree) -> PyTree:
    """From [tile, stop, lane, …] to [stop, replicate, …]."""
    return jax.tree.map(lambda leaf: lax.collapse(leaf.swapaxes(0, 1), 1, 3), tiles)


def _run_until(tile: Tile, state: State, done: Array, stop: Array) -> State:
    call: Callable[..., Any] = natively if tile.layout.native else operator.call
    steps = functools.partial(_unrolled_steps if tile.layout.unrolled else _looped_steps, tile)

    def one_block(carry: tuple[State, Array]) -> tuple[State, Array]:
        state, done = carry
        # Blocks start at fixed steps, so that where a run pauses cannot change a single bit.
        origin = done - done % tile.layout.block
        end = jnp.minimum(stop, origin + tile.layout.block)
        # As ordinary kernels, the draws would be split over threads that other tiles are using.
        noise = call(lambda _, origin: tile.draw(origin), (), origin)
        return call(steps, state, noise, origin, jnp.uint32(done - origin), jnp.uint32(end - origin)), end

    return lax.while_loop(lambda carry: carry[1] < stop, one_block, (state, done))[0]


def _looped_steps(tile: Tile, state: State, noise: Noise, origin: Array, begin: Array, end: Array) -> State:
    def step(offset: Array, state: State) -> State:
        return tile.step(state, rows.row(noise, offset, tile.layout.step_axis), origin + 1 + offset)

    return lax.fori_loop(begin, end, step, state)


def _unrolled_steps(tile: Tile, state: State, noise: Noise, origin: Array, begin: Array, end: Array) -> State:
    """Every step of the block, with those out of range void. A GPU asks the host before each turn of an open loop."""

    @jax.jit  # for its cache of traces
    def step(offset: Array, state: State) -> State:
        own, live = rows.row(noise, offset, tile.layout.step_axis), (begin <= offset) & (offset < end)
        return without_unit_axes(tile.step, state, own, origin + 1 + offset, live)

    operations = programs.operations(step, begin, state)
    if "while" in operations:  # such as a solver's: the host is asked anyway, and a void step is dear
        return _looped_steps(tile, state, noise, origin, begin, end)
    at_once = power_of_two_below(min(tile.layout.block, _MOST_UNROLLED_OPERATIONS // len(operations)))
    body = tabulated(step, tile.layout.block, state)
    return lax.fori_loop(np.uint32(0), np.uint32(tile.layout.block), body, state, unroll=at_once)
