"""log(eᵃ + eᵇ), with the logistic function as its derivative."""

import jax
import jax.numpy as jnp
from jax import lax

from ppjax.core.trees import Array


@jax.custom_jvp
def logaddexp(a: Array, b: Array) -> Array:
    return jnp.logaddexp(a, b)


@logaddexp.defjvp
def _logaddexp_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    return logaddexp(a, b), da * lax.logistic(a - b) + db * lax.logistic(b - a)
