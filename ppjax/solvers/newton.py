"""Roots of a vector function, with a status and implicit derivatives."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ppjax.core.trees import Array
from ppjax.solvers import differences
from ppjax.solvers.implicit import Function, as_root_of, undifferentiated


class _Limits(NamedTuple):
    """The first two are on the Newton step, relative to 1 + ‖x‖∞ or to the width of the differences."""

    tolerance: float  # at which the search ends; that step is then taken, too
    enough: float  # if rounding or a staircase lets it get no closer
    shortest: float  # share of a step
    iterations: int


_SMOOTH, _ROUGH = _Limits(1e-11, 1e-6, 2.0**-30, 150), _Limits(1e-4, 0.25, 2.0**-7, 60)


class Status(enum.IntEnum):
    """How a solve ended. Only `CONVERGED` gives a point to rely on."""

    CONVERGED = 0
    NO_SOLUTION_FOUND = 1
    NOT_UNIQUE = 2
    NOT_FINITE = 3


class Root(NamedTuple):
    x: Array
    residual: Array
    code: Array
    jacobian: Array
    slack: Array  # the length of the Newton step that was left, where that shows in x

    @classmethod
    def nowhere(cls, x: Array) -> Root:
        zero = jnp.zeros(())
        return cls(x, zero, jnp.array(int(Status.NO_SOLUTION_FOUND)), jnp.eye(len(x)), zero)


def find_root(function: Function, guess: Array, slope: Function | None = None) -> Root:
    """Newton's method, with steps halved until the residual falls. It prefers a root that attracts.

    `slope(x)` is the Jacobian, if there is a quicker way to it than a column at a time.
    """

    def solve_linear(linear: Function, rhs: Array) -> Array:
        return jnp.linalg.solve(columns(linear, len(rhs)), rhs)

    root = undifferentiated(lambda: search(function, guess, slope=slope))
    return root._replace(x=as_root_of(function, root.x, solve_linear))


def columns(linear: Function, size: int) -> Array:
    """A linear map as a matrix, a column at a time so that memory stays that of one evaluation."""
    return lax.map(linear, jnp.eye(size)).T


class _Slope(NamedTuple):
    jacobian: Array
    inverse: Array  # which turns a value into a step
    repelled: Array  # whether that step leads away from a root that repels
    singular: Array


class _Search(NamedTuple):
    x: Array  # the last point accepted
    value: Array
    slope: _Slope
    direction: Array
    length: Array
    stale: Array  # whether the Jacobian is from an earlier point
    iteration: Array


def search(function: Function, guess: Array, width: Array | None = None, slope: Function | None = None) -> Root:
    """First look for the root that the flow x' = −function(x) leads to; failing that, for any root.

    With a `width` for each entry, slopes are differences over that, and `function` may be a staircase.
    """

    def linearise(x: Array) -> tuple[Array, Callable[[], Array]]:
        if width is not None:
            return function(x), lambda: differences.jacobian(function, x, width)
        if slope is not None:
            return function(x), lambda: slope(x)
        value, linear = jax.linearize(function, x)
        return value, lambda: columns(linear, len(x))

    def next_try(carry: tuple[Root, Array]) -> tuple[Root, Array]:
        return _newton(linearise, guess, carry[1] == 0, width), carry[1] + 1

    def has_failed(carry: tuple[Root, Array]) -> Array:
        return (carry[0].code != int(Status.CONVERGED)) & (carry[1] < 2)

    return lax.while_loop(has_failed, next_try, (Root.nowhere(guess), jnp.array(0)))[0]


def _newton(
    linearise: Callable[[Array], tuple[Array, Callable[[], Array]]],
    guess: Array,
    follow_flow: Array,
    width: Array | None,
) -> Root:
    norm, limits = jnp.linalg.norm, _SMOOTH if width is None else _ROUGH

    def is_within(search: _Search, share: float) -> Array:
        # A small residual is not enough: a gradient also vanishes on the way to infinity.
        return (jnp.abs(search.direction) <= share * (1 + jnp.abs(search.x).max() if width is None else width)).all()

    def unfinished(search: _Search) -> Array:
        hopeful = (search.iteration < limits.iterations) & ((search.length > limits.shortest) | search.stale)
        going_on = hopeful & ~is_within(search, limits.tolerance) & jnp.isfinite(norm(search.value))
        return (search.iteration == 0) | going_on

    def attempt(search: _Search) -> _Search:
        step, before, count = search.length * search.direction, norm(search.value), search.iteration + 1
        value, jacobian = linearise(search.x + step)
        as_predicted = norm(value - search.value - search.slope.jacobian @ step) <= before / 2
        closer = norm(value) <= (1 - 1e-4 * search.length) * before
        better = (search.length == 0) | jnp.where(search.slope.repelled, as_predicted, closer)
        # A Jacobian costs an evaluation a column, so one that works this well is used again.
        stale = norm(value) < before / 50
        slope = lax.cond(stale | ~better, lambda: search.slope, lambda: _inverted(jacobian(), follow_flow))
        direction = -(slope.inverse * value[None]).sum(1)
        accepted = _Search(search.x + step, value, slope, direction, jnp.ones(()), stale, count)
        # If an old Jacobian led astray, a step of no length brings a new one.
        rejected = search._replace(length=jnp.where(search.stale, 0, search.length / 2), iteration=count)
        return jax.tree.map(lambda a, b: jnp.where(better, a, b), accepted, rejected)

    zeros, no = jnp.zeros_like(guess), jnp.array(False)
    flat = _Slope(jnp.diag(zeros), jnp.diag(zeros), no, no)
    search = lax.while_loop(unfinished, attempt, _Search(guess, zeros, flat, zeros, jnp.zeros(()), no, jnp.array(0)))

    residual, (jacobian, _, _, singular) = norm(search.value), search.slope
    unexplained = singular & (norm(jacobian @ search.direction) < residual / 2) & (residual > _SMOOTH.tolerance)
    code = jnp.select(
        [~jnp.isfinite(residual), ~is_within(search, limits.enough) | unexplained, singular],
        [int(Status.NOT_FINITE), int(Status.NO_SOLUTION_FOUND), int(Status.NOT_UNIQUE)],
        int(Status.CONVERGED),
    )
    settled = is_within(search, limits.tolerance) & (code == int(Status.CONVERGED))
    slack = jnp.where(settled & (width is None), 0, norm(search.direction))
    return Root(jnp.where(settled, search.x + search.direction, search.x), residual, code, jacobian, slack)


def _inverted(jacobian: Array, follow_flow: Array) -> _Slope:
    """By least squares. It is singular if it stays so once the units of its variables are scaled out."""
    one = jnp.eye(len(jacobian))
    jacobian = jnp.where(jnp.isfinite(jacobian).all(), jacobian, one)  # a plain step leaves a cusp
    # Mirroring the most negative eigenvalue turns Newton's step downstream.
    shift = jnp.where(follow_flow, jnp.maximum(-2 * jnp.linalg.eigvals(jacobian).real.min(), 0), 0)
    diagonal = jnp.abs(jnp.diag(matrix := jnp.nan_to_num(jacobian + shift * one)))
    units = jnp.where(diagonal > 0, lax.rsqrt(diagonal), 1.0)
    inverse, _, rank, _ = jnp.linalg.lstsq(jnp.outer(units, units) * matrix, one, rcond=1e-13)
    return _Slope(jacobian, jnp.outer(units, units) * inverse, shift > 0, rank < len(one))
