"""A start for Newton's method, which can stall where several projections bind (Korpelevich, 1976)."""

import jax.numpy as jnp
from jax import lax

from ppjax.core.trees import Array
from ppjax.solvers.implicit import Function

_MOST_ITERATIONS = 1000
_NEAR = 1e-4  # of the first residual, from where Newton's method knows which projections bind


def approach(field: Function, project: Function, start: Array) -> Array:
    """Towards where a projected step along a monotone `field` goes nowhere. If it gets no closer, `start`."""
    norm = jnp.linalg.norm

    def residual(x: Array, slope: Array) -> Array:
        return norm(x - project(x - slope))

    def step(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        x, slope, rate, count = carry
        ahead = field(probe := project(x - rate * slope))
        is_short = rate * norm(ahead - slope) <= 0.9 * norm(probe - x)
        x = jnp.where(is_short, project(x - rate * ahead), x)
        return x, field(x), rate * jnp.where(is_short, 1.1, 0.5), count + 1

    def is_far(carry: tuple[Array, Array, Array, Array]) -> Array:
        return (residual(*carry[:2]) > _NEAR * first) & (carry[3] < _MOST_ITERATIONS)

    first = residual(start, slope := field(start))
    x, slope, _, _ = lax.while_loop(is_far, step, (start, slope, jnp.ones(()), jnp.array(0)))
    return jnp.where(residual(x, slope) < first, x, start)
