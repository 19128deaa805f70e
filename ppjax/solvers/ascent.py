"""Maximise a small smooth function, in operations that vectorise over many such problems."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree
from ppjax.solvers.implicit import Function, as_root_of, undifferentiated
from ppjax.tracing import traces

_TOLERANCE = 1e-13  # on the step, relative to 1 + ‖x‖∞
_MOST_ITERATIONS = 1000


class _Climb(NamedTuple):
    x: Array
    gradient: Array
    rate: Array
    value: Array  # a fading memory of past values, which a step has to beat
    iteration: Array


def maximize(objective: Function, start: Array, project: Function | None = None) -> Array:
    """A local maximiser of `objective` over the set that `project` maps onto; NaN if none is found.

    Projected gradient ascent with Barzilai–Borwein steps (Birgin, Martínez and Raydan, 2000).
    Derivatives come from the optimality condition, not from the iterations.
    """
    functions = traces.as_pytree(objective, start), project and traces.as_pytree(project, start)
    with traces.forgetting(False):
        return _maximize(start, *functions)


@jax.jit  # so that a function which computes the same is not differentiated all over again
def _maximize(start: Array, traced_objective: Partial, traced_project: Partial | None) -> Array:
    def objective(x: Array) -> Array:
        return traced_objective(x)[0]

    def onto(x: Array) -> Array:
        return x if traced_project is None else traced_project(x)[0]

    def optimality(x: Array) -> Array:
        gradient = jax.grad(objective)(x)
        return gradient if traced_project is None else onto(x + gradient) - x

    def solve_linear(linear: Function, rhs: Array) -> Array:
        if traced_project is None:  # a Hessian is symmetric, and need not be built
            return lax.custom_linear_solve(lambda x: -linear(x), -rhs, _conjugate_gradient, symmetric=True)
        return jnp.linalg.solve(jax.jacfwd(linear)(jnp.zeros_like(rhs)), rhs)

    return as_root_of(optimality, undifferentiated(lambda: _climb(objective, onto(start), onto)), solve_linear)


def minimize_tree(
    objective: Callable[[PyTree], Array], start: PyTree, project: Callable[[PyTree], PyTree] | None
) -> PyTree:
    def tree(x: Array) -> PyTree:
        return trees.unflatten(x, start)

    flat_project = None if project is None else lambda x: trees.flatten(project(tree(x)))
    return tree(maximize(lambda x: -objective(tree(x)), trees.flatten(start), flat_project))


def _conjugate_gradient(matrix: Function, rhs: Array) -> Array:
    """JAX's own cannot be transposed unless it is wrapped as above."""
    return jax.scipy.sparse.linalg.cg(matrix, rhs, tol=1e-14)[0]


def _climb(objective: Function, start: Array, project: Function) -> Array:
    def proposal(climb: _Climb) -> Array:
        return project(climb.x + climb.rate * climb.gradient)

    def moving(climb: _Climb) -> Array:
        return jnp.abs(proposal(climb) - climb.x).max() > _TOLERANCE * (1 + jnp.abs(climb.x).max())

    def attempt(climb: _Climb) -> _Climb:
        x = proposal(climb)
        value, gradient = jax.value_and_grad(objective)(x)
        step = x - climb.x
        bend = trees.dot(step, climb.gradient - gradient)
        rate = jnp.where(bend > 0, trees.dot(step, step) / bend, 2 * climb.rate)
        accepted = _Climb(x, gradient, rate, (climb.value + value) / 2, climb.iteration + 1)
        rejected = climb._replace(rate=climb.rate / 4, iteration=climb.iteration + 1)
        # Near the top, values differ only by rounding, while the slope still shows a step to be uphill.
        uphill = (value >= climb.value) | (trees.dot(step, climb.gradient + gradient) >= 0)
        sane = value >= climb.value - 1e-10 * (1 + jnp.abs(climb.value))
        return trees.where(uphill & sane, accepted, rejected)

    value, gradient = jax.value_and_grad(objective)(start)
    bend = -trees.dot(gradient, jax.jvp(jax.grad(objective), (start,), (gradient,))[1])
    rate = jnp.where(bend > 0, trees.dot(gradient, gradient) / bend, 1.0)
    climb = lax.while_loop(
        lambda climb: moving(climb) & (climb.iteration < _MOST_ITERATIONS),
        attempt,
        _Climb(start, gradient, rate, value, jnp.array(0)),
    )
    return jnp.where(climb.iteration < _MOST_ITERATIONS, proposal(climb), jnp.nan)
