"""The logistic and probit log-likelihoods, with derivatives that do not go through their values."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import special

from ppjax.core.trees import Array

_FAR = -25.0  # below this Φ² nears underflow, and seven terms of its asymptotic series are exact


@jax.custom_jvp
def logaddexp(a: Array, b: Array) -> Array:
    return jnp.logaddexp(a, b)


@logaddexp.defjvp
def _logaddexp_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    return logaddexp(a, b), da * lax.logistic(a - b) + db * lax.logistic(b - a)


@jax.custom_jvp
def log_ndtr(x: Array) -> Array:
    return special.log_ndtr(x)


@log_ndtr.defjvp
def _log_ndtr_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """φ/Φ."""
    (x,), (dx,) = primals, tangents
    near, far = jnp.where(x < _FAR, _FAR, x), jnp.where(x < _FAR, x, _FAR)
    inverse, series = 1 / far**2, 1.0
    for odd in 13, 11, 9, 7, 5, 3, 1:
        series = 1 - odd * inverse * series  # type: ignore[assignment]
    density = jnp.where(x < _FAR, -far, math.sqrt(2 / math.pi) * jnp.exp(-(near**2) / 2))
    return log_ndtr(x), dx * (density / jnp.where(x < _FAR, series, lax.erfc(-near * math.sqrt(0.5))))


@jax.custom_jvp
def length(squares: Array) -> Array:
    """The root of a sum of squares, whose slope at 0 is taken to be 0. Agents start there, under a cost ‖x − x̄‖."""
    return jnp.sqrt(squares)


@length.defjvp
def _length_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (squares,), (change,) = primals, tangents
    return length(squares), change * jnp.where(squares > 0, 0.5 / length(jnp.where(squares > 0, squares, 1)), 0)
