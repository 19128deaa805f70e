"""Randomness addressed by (seed, replicate, step), whatever the tiling."""

import enum
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import random
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, is_key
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
    if is_key(seed):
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
    """One replicate's streams at one step."""

    root: Array
    step: Array

    def at(self, purpose: Purpose, slots: Any) -> Array:
        """A stream's state for each numbered slot."""
        # Hashing all but the replicate first lets replicates share that work.
        return random.child(random.child(np.uint64(purpose), self.step), slots) ^ self.root

    def keys(self, purpose: Purpose, *shape: int) -> Array:
        return random.as_key(self.at(purpose, jnp.arange(math.prod(shape)).reshape(shape)))
