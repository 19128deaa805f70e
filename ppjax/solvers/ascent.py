"""Maximise a small function, in operations that vectorise over many such problems."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.solvers import kinks
from ppjax.solvers.implicit import Function, as_root_of, undifferentiated
from ppjax.tracing import jumps, traces

_TOLERANCE = 1e-13  # on the step, relative to 1 + ‖x‖∞
_MOST_ITERATIONS = 1000
_MOST_FOR_A_MODEL = 100_000  # iterations of a refit; a small network's can take thousands
_MOST_CAREFUL = 100  # iterations that follow the plain ascent
_MOST_PLAIN = 100_000  # steps of the agent's own ascent, where only that will do


class _Climb(NamedTuple):
    x: Array
    gradient: Array
    rate: Array
    value: Array  # a fading memory of past values, which a step has to beat
    peak: Array  # the largest squared slope so far, while it follows the plain ascent; then −1
    iteration: Array


def maximize(
    objective: Function,
    start: Array,
    project: Function | None = None,
    rate: Scalar = None,
    most: int = _MOST_ITERATIONS,
) -> Array:
    """A local maximiser of `objective` over the set that `project` maps onto; NaN if `most` iterations find none.

    Projected gradient ascent with Barzilai–Borwein steps (Birgin, Martínez and Raydan, 2000).
    Derivatives come from the optimality condition, not from the iterations. At kinks there are none.
    With a `rate`, it is the maximiser at which plain ascent with that rate comes to rest.
    """
    functions = traces.as_pytree(objective, start), project and traces.as_pytree(project, start)
    with traces.forgetting(False):
        return _maximize(start, *functions, rate, most)


@functools.partial(jax.jit, static_argnums=4)  # so that a function which computes the same is not differentiated again
def _maximize(
    start: Array, traced_objective: Partial, traced_project: Partial | None, rate: Scalar, most: int
) -> Array:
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
        # A Jacobian asks for many solves with one matrix, and each would be a call to LAPACK for each agent.
        return (jnp.linalg.inv(jax.jacfwd(linear)(jnp.zeros_like(rhs))) * rhs[None]).sum(1)

    if rate is not None and traced_project is not None and jumps.has_jump(lambda _, x: onto(x), start):
        return undifferentiated(lambda: _plain_ascent(objective, start, onto, rate))
    if jumps.misleads(lambda _, x: jax.value_and_grad(objective)(x), start):
        return undifferentiated(lambda: kinks.maximize(objective, start, traced_project and onto))
    top = undifferentiated(lambda: _climb(objective, onto(start), onto, rate, most))
    return as_root_of(optimality, top, solve_linear, witness=optimality(start))


def minimize_tree(
    objective: Callable[[PyTree], Array], start: PyTree, project: Callable[[PyTree], PyTree] | None
) -> PyTree:
    def tree(x: Array) -> PyTree:
        return trees.unflatten(x, start)

    flat_project = None if project is None else lambda x: trees.flatten(project(tree(x)))
    return tree(maximize(lambda x: -objective(tree(x)), trees.flatten(start), flat_project, most=_MOST_FOR_A_MODEL))


def _conjugate_gradient(matrix: Function, rhs: Array) -> Array:
    """JAX's own cannot be transposed unless it is wrapped as above."""
    return jax.scipy.sparse.linalg.cg(matrix, rhs, tol=1e-14)[0]


def _plain_ascent(objective: Function, start: Array, project: Function, rate: Scalar) -> Array:
    """Under a constraint that rounds, where it rests depends on the very length of a step."""

    def moving(carry: tuple[Array, Array, Array]) -> Array:
        x, before, count = carry
        return (jnp.abs(x - before).max() > _TOLERANCE * (1 + jnp.abs(x).max())) & (count < _MOST_PLAIN)

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, _, count = carry
        return project(x + rate * jax.grad(objective)(x)), x, count + 1

    x, _, count = lax.while_loop(moving, step, (start, start + jnp.inf, jnp.array(0)))
    return jnp.where(count < _MOST_PLAIN, x, jnp.nan)


def _climb(objective: Function, start: Array, project: Function, own_rate: Scalar, most: int) -> Array:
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
        accepted = _Climb(x, gradient, rate, (climb.value + value) / 2, climb.peak, climb.iteration + 1)
        rejected = climb._replace(rate=climb.rate / 4, iteration=climb.iteration + 1)
        # Near the top, values differ only by rounding, while the slope still shows a step to be uphill.
        uphill = (value >= climb.value) | (trees.dot(step, climb.gradient + gradient) >= 0)
        sound = uphill & (value >= climb.value - 1e-10 * (1 + jnp.abs(climb.value)))
        quick = trees.where(sound, accepted, rejected)
        return quick if own_rate is None else trees.where(climb.peak < 0, quick, careful(climb, accepted, sound))

    def careful(climb: _Climb, accepted: _Climb, sound: Array) -> _Climb:
        """Steps over which the gradient changes little cannot leap to another peak. Near the top, any will do."""
        turn = _squares(accepted.gradient - climb.gradient) / _squares(climb.gradient)
        slope, is_own = _squares(accepted.x - climb.x) / climb.rate**2, climb.rate <= own_rate
        new = trees.where(sound & (is_own | (turn <= 0.25)), accepted, climb._replace(iteration=accepted.iteration))
        goes_on = (slope > 1e-3 * climb.peak) & (sound | ~is_own) & (new.iteration < _MOST_CAREFUL)
        rate = climb.rate * jnp.where(sound, jnp.minimum(0.35 * lax.rsqrt(turn), 2), 0.25)
        return new._replace(
            rate=jnp.maximum(rate, own_rate), peak=jnp.where(goes_on, jnp.maximum(climb.peak, slope), -1)
        )

    value, gradient = jax.value_and_grad(objective)(start)
    bend = -trees.dot(gradient, jax.jvp(jax.grad(objective), (start,), (gradient,))[1])
    rate, peak = jnp.where(bend > 0, _squares(gradient) / bend, 1.0), -jnp.ones(())
    if own_rate is not None:
        overshoots = (bend > 0) & (own_rate >= 2 * rate)
        rate, peak = jnp.where(overshoots, rate, jnp.maximum(own_rate, 1e-6 * rate)), jnp.where(overshoots, peak, 0)
    climb = lax.while_loop(
        lambda climb: moving(climb) & (climb.iteration < most),
        attempt,
        _Climb(start, gradient, rate, value, peak, jnp.array(0)),
    )
    return jnp.where(climb.iteration < most, proposal(climb), jnp.nan)


def _squares(x: Array) -> Array:
    return trees.dot(x, x)
