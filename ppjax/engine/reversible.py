"""The loop in the form that reverse mode needs: fixed lengths, with checkpoints for √steps memory."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ppjax.core import rows
from ppjax.core.trees import Array
from ppjax.engine.layout import Footprint
from ppjax.engine.replicate import Noise
from ppjax.engine.task import Saved, State
from ppjax.engine.tile import Tile

Carry = tuple[State, Saved]

_RESIDUALS_PER_BYTE = 4  # what reverse mode keeps of a step, for each byte that the step touches


def advance_reversibly(tile: Tile, state: State, start: int, stops: np.ndarray, needs: Footprint) -> Saved:
    """What `Tile.advance` saves. Each stop ends a block, whose steps past it are void."""
    size = tile.layout.block
    starts = np.concatenate([[start], stops[:-1]])
    blocks = np.maximum(-(-(stops - starts) // size), 1)
    ends = np.cumsum(blocks)

    def locate(number: Array) -> tuple[Array, Array, Array]:
        """A block's save slot, the steps done before it, and whether it ends at that save."""
        slot = jnp.minimum(jnp.sum(ends <= number), len(stops) - 1)
        first = jnp.asarray(ends - blocks)[slot]
        return slot, jnp.asarray(starts)[slot] + (number - first) * size, number == jnp.asarray(ends)[slot] - 1

    def one_block(carry: Carry, place: tuple[Array, Array, Array]) -> tuple[Carry, None]:
        (state, saved), (slot, done, at_stop) = carry, place
        stop = jnp.asarray(stops)[slot]

        def step(state: State, noise_and_k: tuple[Noise, Array]) -> tuple[State, None]:
            noise, k = noise_and_k
            return tile.step(state, noise, k, live=k <= stop), None

        state, _ = lax.scan(step, state, (tile.draw_block(done), done + 1 + jnp.arange(size)))
        saved = lax.cond(at_stop, lambda: rows.with_row(saved, slot, tile.save(state, stop)), lambda: saved)
        return (state, saved), None

    # A span stores its residuals, and the run stores a state per span. This length balances the two.
    total = int(ends[-1])
    balanced = math.sqrt(total * max(needs.state, 1) / (size * _RESIDUALS_PER_BYTE * max(needs.touched, 1)))
    spans = math.ceil(total / max(math.ceil(balanced), 2))
    length = math.ceil(total / spans)

    @jax.checkpoint
    def one_span(carry: Carry, span: Array) -> tuple[Carry, None]:
        return lax.scan(one_block, carry, jax.vmap(locate)(span * length + jnp.arange(length)))

    # Whatever is the same for every tile, JAX would compute beforehand and keep for every step.
    numbers = jnp.arange(spans) + 0 * tile.roots[0].astype(int)
    (_, saved), _ = lax.scan(one_span, (state, tile.blank_saves(state, len(stops))), numbers)
    return saved
