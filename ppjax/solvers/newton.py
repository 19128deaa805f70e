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
    def nowhere(cls, x: Array) -> "Root":
        zero = jnp.zeros(())
        return cls(x, zero, jnp.array(int(Status.NO_SOLUTION_FOUND)), jnp.eye(len(x)), zero)


def find_root(function: Function, guess: Array) -> Root:
    """Newton's method, with steps halved until the residual falls. It prefers a root that attracts."""

    def solve_linear(linear: Function, rhs: Array) -> Array:
        return jnp.linalg.solve(_columns(linear, len(rhs)), rhs)

    root = undifferentiated(lambda: search(function, guess))
    return root._replace(x=as_root_of(function, root.x, solve_linear))


def _columns(linear: Function, size: int) -> Array:
    """A linear map as a matrix, a column at a time so that memory stays that of one evaluation."""
    return lax.map(linear, jnp.eye(size)).T


class _Search(NamedTuple):
    x: Array  # the last point accepted
    value: Array
    jacobian: Array
    direction: Array
    length: Array
    repelled: Array  # whether the direction leads away from a root that repels
    singular: Array
    stale: Array  # whether the Jacobian is from an earlier point
    iteration: Array


def search(function: Function, guess: Array, width: Array | None = None) -> Root:
    """First look for the root that the flow x' = −function(x) leads to; failing that, for any root.

    With a `width` for each entry, slopes are differences over that, and `function` may be a staircase.
    """

    def next_try(carry: tuple[Root, Array]) -> tuple[Root, Array]:
        return _newton(function, guess, carry[1] == 0, width), carry[1] + 1

    def has_failed(carry: tuple[Root, Array]) -> Array:
        return (carry[0].code != int(Status.CONVERGED)) & (carry[1] < 2)

    return lax.while_loop(has_failed, next_try, (Root.nowhere(guess), jnp.array(0)))[0]


def _newton(function: Function, guess: Array, follow_flow: Array, width: Array | None) -> Root:
    norm, limits = jnp.linalg.norm, _SMOOTH if width is None else _ROUGH

    def is_within(search: _Search, share: float) -> Array:
        # A small residual is not enough: a gradient also vanishes on the way to infinity.
        return (jnp.abs(search.direction) <= share * (1 + jnp.abs(search.x).max() if width is None else width)).all()

    def unfinished(search: _Search) -> Array:
        hopeful = (search.iteration < limits.iterations) & ((search.length > limits.shortest) | search.stale)
        going_on = hopeful & ~is_within(search, limits.tolerance) & jnp.isfinite(norm(search.value))
        return (search.iteration == 0) | going_on

    def linearise(x: Array) -> tuple[Array, Callable[[], Array]]:
        if width is not None:
            return function(x), lambda: differences.jacobian(function, x, width)
        value, linear = jax.linearize(function, x)
        return value, lambda: _columns(linear, len(x))

    def attempt(search: _Search) -> _Search:
        step, before, count = search.length * search.direction, norm(search.value), search.iteration + 1
        value, jacobian = linearise(search.x + step)
        as_predicted = norm(value - search.value - search.jacobian @ step) <= before / 2
        closer = norm(value) <= (1 - 1e-4 * search.length) * before
        better = (search.length == 0) | jnp.where(search.repelled, as_predicted, closer)
        # A Jacobian costs an evaluation a column, so one that works this well is used again.
        stale = norm(value) < before / 50
        slope = lax.cond(stale | ~better, lambda: search.jacobian, jacobian)
        slope = jnp.where(jnp.isfinite(slope).all(), slope, jnp.eye(len(guess)))  # a plain step leaves a cusp
        # Mirroring the most negative eigenvalue turns Newton's step downstream.
        shift = jnp.where(follow_flow, jnp.maximum(-2 * jnp.linalg.eigvals(slope).real.min(), 0), 0)
        direction, singular = _least_squares(slope + shift * jnp.eye(len(guess)), -value)

        accepted = _Search(search.x + step, value, slope, direction, jnp.ones(()), shift > 0, singular, stale, count)
        # If an old Jacobian led astray, a step of no length brings a new one.
        rejected = search._replace(length=jnp.where(search.stale, 0, search.length / 2), iteration=count)
        return jax.tree.map(lambda a, b: jnp.where(better, a, b), accepted, rejected)

    zeros, no = jnp.zeros_like(guess), jnp.array(False)
    start = _Search(guess, zeros, jnp.diag(zeros), zeros, jnp.zeros(()), no, no, no, jnp.array(0))
    search = lax.while_loop(unfinished, attempt, start)

    residual = norm(search.value)
    unexplained = (
        search.singular & (norm(search.jacobian @ search.direction) < residual / 2) & (residual > _SMOOTH.tolerance)
    )
    code = jnp.select(
        [~jnp.isfinite(residual), ~is_within(search, limits.enough) | unexplained, search.singular],
        [int(Status.NOT_FINITE), int(Status.NO_SOLUTION_FOUND), int(Status.NOT_UNIQUE)],
        int(Status.CONVERGED),
    )
    settled = is_within(search, limits.tolerance) & (code == int(Status.CONVERGED))
    slack = jnp.where(settled & (width is None), 0, norm(search.direction))
    return Root(jnp.where(settled, search.x + search.direction, search.x), residual, code, search.jacobian, slack)


def _least_squares(matrix: Array, rhs: Array) -> tuple[Array, Array]:
    """A solution, and whether `matrix` is singular once the units of its variables are scaled out."""
    matrix = jnp.nan_to_num(matrix)
    diagonal = jnp.abs(jnp.diag(matrix))
    units = jnp.where(diagonal > 0, lax.rsqrt(diagonal), 1.0)
    solution, _, rank, _ = jnp.linalg.lstsq(jnp.outer(units, units) * matrix, units * rhs, rcond=1e-13)
    return units * solution, rank < len(rhs)
