"""Addressed random streams, and samplers that vectorise well.

The generator is SplitMix64 (Steele, Lea and Flood, 2014): word j of the stream with state s is
mix(s + (j + 1)·γ). It is registered with JAX, so its keys also work with `jax.random`.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from ppjax.core.trees import Array

Shape = tuple[int, ...]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_CHILDREN = np.uint64(0x243F6A8885A308D3)  # keeps a stream's sub-streams apart from its words


@jax.jit  # as are the other long ones, so that JAX traces them once
def word(state: Any, position: Any) -> Array:
    """Word number `position` of the SplitMix64 stream that starts from `state`."""
    z = state + (jnp.asarray(position).astype(jnp.uint64) + np.uint64(1)) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def child(state: Any, number: Any) -> Array:
    """The state of a sub-stream. All 64 bits of `number` count."""
    return word(state ^ _CHILDREN, number)


def _positions(shape: Shape) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint64).reshape(shape)


def _join(halves: Array) -> Array:
    return jax.lax.bitcast_convert_type(halves, jnp.uint64)


def _halve(state: Array) -> Array:
    """JAX keeps keys as 32-bit words."""
    return jax.lax.bitcast_convert_type(state, jnp.uint32)


def _bits(halves: Array, width: int, shape: Shape) -> Array:
    return (word(_join(halves), _positions(shape)) >> np.uint64(64 - width)).astype(f"uint{width}")


_SPLITMIX: Any = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _halve(child(np.uint64(0), seed)),
    split=lambda halves, shape: _halve(child(_join(halves), _positions(shape))),
    fold_in=lambda halves, number: _halve(child(_join(halves), number)),
    random_bits=_bits,
    name="splitmix64",
    tag="splitmix",
)


def as_key(state: Array) -> Array:
    """A JAX key for each stream state."""
    return jax.random.wrap_key_data(_halve(state), impl=_SPLITMIX)


def stock_key(key: Array) -> Array:
    """Make one of JAX's own threefry keys, as `jax.random.poisson` accepts no other kind.

    Args:
        key: The key that `draw` or `init` was given.

    Returns:
        A key that depends on nothing else.
    """
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")


def _words(key: Array, shape: Shape) -> Array:
    return jax.random.bits(key, shape, jnp.uint64)


def normal(key: Array, shape: Shape = ()) -> Array:
    """Draw standard normal numbers, several times faster than `jax.random.normal` does.

    They have float32 resolution, and tails out to 7.5 standard deviations.

    Args:
        key: The key that `draw` or `init` was given, or one split from it.
        shape: The shape of the result.

    Returns:
        An array of float64.
    """
    return normal_from_words(_words(key, shape)).astype(jnp.float64)


@jax.jit
def normal_from_words(words: Array) -> Array:
    """Box–Muller, with 40 bits for the radius and 24 for the angle."""
    radius_bits = (words >> np.uint64(24)).astype(jnp.int64).astype(jnp.float32)
    angle_bits = (words & np.uint64(2**24 - 1)).astype(jnp.int32) - np.int32(2**23)
    radius = jnp.sqrt(jnp.abs(2 * jnp.log((radius_bits + 0.5) * 2.0**-40)))
    angle = (angle_bits.astype(jnp.float32) + 0.5) * (math.pi * 2.0**-24)
    # Half a turn gives the sine its whole law, and there this series is exact to float32.
    series = 0.0
    for power in (11, 9, 7, 5, 3, 1):
        series = 1 / math.factorial(power) - angle * angle * series  # type: ignore[assignment]
    return radius * angle * series


def index(key: Array, size: int, shape: Shape = ()) -> Array:
    """Draw whole numbers uniformly from 0, …, `size` − 1.

    Args:
        key: The key that `draw` or `init` was given, or one split from it.
        size: The number of choices, below 2³².
        shape: The shape of the result.

    Returns:
        An array of uint32.
    """
    return index_from_words(_words(key, shape), np.uint64(size))


def index_from_words(words: Array, size: Any) -> Array:
    """⌊words·size / 2⁶⁴⌋ for size < 2³². Using all 64 bits keeps the bias under size / 2⁶⁴."""
    half = np.uint64(32)
    high, low = words >> half, words & np.uint64(2**32 - 1)
    return ((high * size + (low * size >> half)) >> half).astype(jnp.uint32)
