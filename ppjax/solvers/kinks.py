"""Maximise a function with kinks, from its gradients alone: Shor's r-algorithm (Shor and Zhurbenko, 1971).

Each time a line has passed its top, space is squeezed along the change in the gradient. That turns later lines along
the ridges, where plain ascent would zigzag or stall.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array
from ppjax.solvers.implicit import Function

_TOLERANCE = 1e-12  # on the length of a line, relative to 1 + ‖x‖∞
_NEAR = 1e-7  # the same; along a ridge, rounding may let it get little closer
_FARTHEST = 1e10  # relative to 1 + ‖start‖∞; so far out, a ridge that rises for ever would pass for a top
_SQUEEZE = 3  # the factor by which space shrinks along each change in the gradient
_MOST_ENTRIES = 512  # each iteration takes their square in operations


class _Walk(NamedTuple):
    x: Array
    gradient: Array  # where this line began
    space: Array
    direction: Array
    length: Array
    taken: Array  # steps along this line
    covered: Array  # by the last line, relative to 1 + ‖x‖∞
    near: Array  # how many lines have been that short
    iteration: Array


def maximize(objective: Function, start: Array, project: Function | None) -> Array:
    """A local maximiser over the set that `project` maps onto; NaN if none is found."""
    if len(start) > _MOST_ENTRIES:
        raise PPJaxError(
            f"a function with kinks is solved for up to {_MOST_ENTRIES} unknowns, and this one has {len(start):,}; "
            "smooth it, as softplus does a hinge"
        )
    gradient, most = jax.grad(objective), 1000 + 500 * len(start)
    if project is not None:
        start = project(start)
        gradient = _leading_back(objective, project, 1e-3 + jnp.linalg.norm(gradient(start)))

    def step(walk: _Walk) -> _Walk:
        x, taken, count = walk.x + walk.length * walk.direction, walk.taken + 1, walk.iteration + 1
        slope = gradient(x)
        onward = walk._replace(x=x, length=walk.length * jnp.where(taken > 2, 1.3, 1), taken=taken, iteration=count)
        change = _unit((slope - walk.gradient) @ walk.space)
        space = walk.space - (1 - 1 / _SQUEEZE) * jnp.outer(walk.space @ change, change)
        length = walk.length * jnp.where(taken == 1, 0.95, 1)
        covered = taken * walk.length * jnp.abs(walk.direction).max() / (1 + jnp.abs(x).max())
        direction, near = space @ _unit(slope @ space), walk.near + (covered < _NEAR)
        turned = _Walk(x, slope, space, direction, length, 0 * taken, covered, near, count)
        return trees.where(trees.dot(slope, walk.direction) > 0, onward, turned)

    def moving(walk: _Walk) -> Array:
        return (walk.covered > _TOLERANCE) & (walk.near < 30 * (1 + len(start))) & (walk.iteration < most)

    first, length, zero = gradient(start), 0.05 * (1 + jnp.linalg.norm(start)), jnp.zeros(())
    walk = _Walk(start, first, jnp.eye(len(start)), _unit(first), length, zero, zero + jnp.inf, zero, zero)
    walk = lax.while_loop(moving, step, walk)
    is_near = jnp.abs(walk.x).max() < _FARTHEST * (1 + jnp.abs(start).max())
    x = jnp.where((walk.iteration < most) & jnp.isfinite(walk.gradient).all() & is_near, walk.x, jnp.nan)
    return x if project is None else project(x)


def _leading_back(objective: Function, project: Function, pull: Array) -> Function:
    """The gradient of `objective` at the nearest allowed point, less `pull` times the distance to that."""

    def gradient(x: Array) -> Array:
        outside = x - project(x)
        is_outside = jnp.abs(outside).max() > 1e-14 * (1 + jnp.abs(x).max())  # by more than rounding
        return jax.grad(lambda x: objective(project(x)))(x) - jnp.where(is_outside, pull * _unit(outside), 0)

    return gradient


def _unit(vector: Array) -> Array:
    length = jnp.sqrt(trees.dot(vector, vector))
    return vector / jnp.where(length > 0, length, 1)
