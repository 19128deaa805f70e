"""The logistic function, and log(eᵃ + eᵇ) with it as the derivative."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from ppjax.core.trees import Array

# ln 2 in two parts; the first has so few bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094172e-06


@jax.custom_jvp
def sigmoid(x: Array) -> Array:
    """1/(1 + e⁻ˣ) to float64 precision, with one division where XLA's takes two."""
    if x.dtype != jnp.float64:
        return lax.logistic(x)
    return _in_whole_vectors(x)


@custom_vmap
def _in_whole_vectors(x: Array) -> Array:
    """Pad a few values to whole vector registers, or the compiler would take them one by one."""
    if not (4 <= x.size < 128 and x.size % 8):
        return _pade_sigmoid(x)
    flat = x.ravel()
    padded = jnp.concatenate([flat, flat[: -x.size % 8]])  # unlike a pad, this is not fused into its neighbours
    return _pade_sigmoid(padded)[: x.size].reshape(x.shape)


_in_whole_vectors.def_vmap(lambda size, batched, x: (_in_whole_vectors(x), True))


def _pade_sigmoid(x: Array) -> Array:
    x = jnp.clip(x, -700.0, 700.0)
    doublings = jnp.floor(x * (1 / math.log(2)) + 0.5)
    r = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    # The (6, 6) Padé approximant: eʳ = (even + odd)/(even − odd), to 1e-18 for |r| ≤ ln(2)/2.
    square = r * r
    even = 1 + square * (5 / 44 + square * (1 / 792 + square * (1 / 665280)))
    odd = r * (1 / 2 + square * (1 / 66 + square * (1 / 15840)))
    power = lax.bitcast_convert_type((doublings.astype(jnp.int64) + 1023) << 52, jnp.float64)
    top = power * (even + odd)
    return top / (top + (even - odd))


@sigmoid.defjvp
def _sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = sigmoid(*primals)
    return value, tangents[0] * (value * (1 - value))


@jax.custom_jvp
def logaddexp(a: Array, b: Array) -> Array:
    return jnp.logaddexp(a, b)


@logaddexp.defjvp
def _logaddexp_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    return logaddexp(a, b), da * sigmoid(a - b) + db * sigmoid(b - a)
