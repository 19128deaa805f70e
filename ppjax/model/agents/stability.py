"""Whether gradient ascent with rate α settles, oscillates or never starts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ppjax.core.errors import PPJaxError, some_of
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.tracing import dataflow, jumps


def curvature(utility: Callable[[Array], Array], x: Array) -> Array:
    """The largest eigenvalue of −∇²U at x, by power iteration. It errs low, so it raises no false alarm."""
    gradient, hessian = jax.linearize(jax.grad(utility), x)

    def unit(vector: Array) -> Array:
        return vector / jnp.sqrt(jnp.sum(vector**2) + 1e-300)

    generic = jnp.cos(jnp.arange(jnp.size(x), dtype=float)).reshape(jnp.shape(x))
    direction = lax.fori_loop(0, 12, lambda _, v: unit(hessian(v)), unit(unit(gradient) + 0.1 * unit(generic)))
    return -jnp.sum(direction * hessian(direction))


def ascent_concerns(alpha: Scalar, curvatures: Array) -> list[str]:
    """Ascent overshoots for ever once α times the curvature reaches 2."""
    alphas, bends = np.broadcast_arrays(np.asarray(alpha), np.asarray(curvatures))
    worst = np.argmax(np.nan_to_num(alphas * bends))
    if not alphas[worst] * bends[worst] >= 2 - 1e-9:
        return []
    return [
        f"alpha = {alphas[worst]:g} makes the agents' own ascent unstable, so they oscillate or diverge "
        f"instead of reaching their best response; it needs alpha < {2 / bends[worst]:.4g}"
    ]


def frozen_concerns(frozen: np.ndarray, size: int) -> list[str]:
    undone = f"the constraint undoes every step of {len(frozen):,} of the {size:,} agents (numbers {some_of(frozen)})"
    return [f"{undone}, so they never move; with a larger alpha they would"] if len(frozen) else []


def require_slope(utility: Callable[[Array, PyTree], Array], x: Array, theta: PyTree) -> None:
    """Refuse a `utility(x, theta)` in which θ only decides where there is a step."""
    if jumps.has_jump(lambda _, point: utility(*point), (x, theta)):
        in_theta = dataflow.sources(lambda theta: jax.grad(utility)(x, theta), theta)
        if dataflow.Source.INPUT not in in_theta and jumps.has_jump(lambda _, x: utility(x, theta), x):
            raise PPJaxError(
                "the utility's gain is a step, which has no slope to climb, so no agent would ever respond to θ; "
                "smooth it, as with jax.nn.sigmoid(score / width), or write agents who jump as a pp.Population"
            )
