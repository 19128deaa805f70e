"""The scan engine on a GPU, which asks the host before each turn of an open loop."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ppjax.core import rows
from ppjax.core.trees import Array, PyTree
from ppjax.engine.layout import power_of_two_below
from ppjax.engine.loop import in_blocks
from ppjax.tracing import programs
from ppjax.tracing.squeezing import without_unit_axes
from ppjax.tracing.tabulating import tabulated

_MOST_OPERATIONS = 10_000  # more take seconds longer to compile


def run_unrolled(tile: Any, state: PyTree, done: Array, stop: Array) -> PyTree | None:
    """Every step of each block, with those out of range void. None for a step with a loop of its own."""
    size = tile.layout.block
    operations = programs.operations(
        lambda noise: tile.step(state, rows.row(noise, 0), done, done < stop),
        jax.eval_shape(lambda: tile.draw_block(done)),
    )
    if "while" in operations:  # such as a solver's: the host is asked anyway, and a void step is expensive
        return None

    def one_block(state: PyTree, origin: Array, begin: Array, end: Array) -> PyTree:
        noise, begin, end = tile.draw_block(origin), jnp.uint32(begin), jnp.uint32(end)

        def step(offset: Array, state: PyTree) -> PyTree:
            live = (begin <= offset) & (offset < end)
            return without_unit_axes(tile.step, state, rows.row(noise, offset), origin + 1 + offset, live)

        at_once = power_of_two_below(min(size, _MOST_OPERATIONS // len(operations)))
        return lax.fori_loop(np.uint32(0), np.uint32(size), tabulated(step, size, state), state, unroll=at_once)

    return in_blocks(one_block, size, state, done, stop)
