"""Randomness addressed by (seed, replicate, step), whatever the tiling."""

import enum
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import random
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array
from ppjax.core.validation import require_count


class Purpose(enum.IntEnum):
    """Each use of randomness has its own streams, so that adding one leaves the others as they were."""

    START = 0
    AGENT = 1
    SUBSET = 2
    SAMPLE = 3
    LEARNER = 4


def seed_words(seed: Any) -> Any:
    """A seed or a JAX key as 32-bit words. Seed n and `jax.random.key(n)` give the same."""
    if jnp.issubdtype(getattr(seed, "dtype", int), jax.dtypes.prng_key):
        if seed.shape:
            raise PPJaxError(f"pass one key, not an array of {seed.shape}; replicates get their own from it")
        return jax.random.key_data(seed)
    if np.shape(seed) == (2,):
        return seed
    if isinstance(seed, jax.core.Tracer):
        return jax.random.key_data(jax.random.key(seed))
    number = require_count("seed", np.asarray(seed).item(), least=0)
    return np.array(divmod(number, 2**32), np.uint32)


def replicate_states(seed: Array, replicates: Array) -> Array:
    """The root stream of each numbered replicate."""
    state = jnp.zeros((), jnp.uint64)
    for word in seed:
        state = random.child(state, word)
    return random.child(state, replicates)


class Streams(NamedTuple):
    """The streams of a tile's replicates, at some steps."""

    replicates: Array
    steps: Array

    def states(self, purpose: Purpose, *slots: int) -> Array:
        """Stream states, with axes [*steps, *slots, replicate]."""
        # Hashing all but the replicate first lets the lanes share that work.
        step = random.child(np.uint64(purpose), self.steps).reshape(*self.steps.shape, *[1] * len(slots))
        slot = jnp.arange(math.prod(slots), dtype=jnp.uint64).reshape(slots)
        return random.child(step, slot)[..., None] ^ self.replicates


def draw_each(draw: Any, states: Array) -> Any:
    """`draw(key)` for every stream in `states`, whose axes come first in the result."""
    for _ in states.shape:
        draw = jax.vmap(draw)
    return draw(random.as_key(states))
