"""Roots of a vector function, with a status and implicit derivatives."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ppjax.core.trees import Array
from ppjax.solvers.implicit import Function, as_root_of, undifferentiated

_TOLERANCE = 1e-11  # on the Newton step, relative to 1 + ‖x‖∞; the step is then taken, too
_MOST_ITERATIONS = 150
_SHORTEST_STEP = 2.0**-30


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


def find_root(function: Function, guess: Array) -> Root:
    """Newton's method, with steps halved until the residual falls. It prefers a root that attracts."""

    def solve_linear(linear: Function, rhs: Array) -> Array:
        return jnp.linalg.solve(_columns(linear, len(rhs)), rhs)

    root = undifferentiated(lambda: _find(function, guess))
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


def _find(function: Function, guess: Array) -> Root:
    """First look for the root that the flow x' = −function(x) leads to; failing that, for any root."""

    def next_try(carry: tuple[Root, Array]) -> tuple[Root, Array]:
        return _newton(function, guess, follow_flow=carry[1] == 0), carry[1] + 1

    nothing = Root(guess, jnp.zeros(()), jnp.array(int(Status.NO_SOLUTION_FOUND)), jnp.zeros((len(guess),) * 2))
    return lax.while_loop(
        lambda c: (c[0].code != int(Status.CONVERGED)) & (c[1] < 2), next_try, (nothing, jnp.array(0))
    )[0]


def _newton(function: Function, guess: Array, follow_flow: Array) -> Root:
    norm = jnp.linalg.norm

    def settled(search: _Search) -> Array:
        # A small residual is not enough: a gradient also vanishes on the way to infinity.
        return jnp.abs(search.direction).max() <= _TOLERANCE * (1 + jnp.abs(search.x).max())

    def unfinished(search: _Search) -> Array:
        hopeful = (search.iteration < _MOST_ITERATIONS) & ((search.length > _SHORTEST_STEP) | search.stale)
        return (search.iteration == 0) | (hopeful & ~settled(search) & jnp.isfinite(norm(search.value)))

    def attempt(search: _Search) -> _Search:
        step, before, count = search.length * search.direction, norm(search.value), search.iteration + 1
        value, linear = jax.linearize(function, search.x + step)
        # A Jacobian costs an evaluation a column, so one that works this well is used again.
        stale = norm(value) < before / 50
        slope = lax.cond(stale, lambda: search.jacobian, lambda: _columns(linear, len(guess)))
        # Mirroring the most negative eigenvalue turns Newton's step downstream.
        shift = jnp.where(follow_flow, jnp.maximum(-2 * jnp.linalg.eigvals(jnp.nan_to_num(slope)).real.min(), 0), 0)
        direction, singular = _least_squares(slope + shift * jnp.eye(len(guess)), -value)

        accepted = _Search(search.x + step, value, slope, direction, jnp.ones(()), shift > 0, singular, stale, count)
        # If an old Jacobian led astray, a step of no length brings a new one.
        rejected = search._replace(length=jnp.where(search.stale, 0, search.length / 2), iteration=count)
        as_predicted = norm(value - search.value - search.jacobian @ step) <= before / 2
        closer = norm(value) <= (1 - 1e-4 * search.length) * before
        better = (search.length == 0) | jnp.where(search.repelled, as_predicted, closer)
        return jax.tree.map(lambda a, b: jnp.where(better, a, b), accepted, rejected)

    zeros, no = jnp.zeros_like(guess), jnp.array(False)
    start = _Search(guess, zeros, jnp.diag(zeros), zeros, jnp.zeros(()), no, no, no, jnp.array(0))
    search = lax.while_loop(unfinished, attempt, start)

    residual = norm(search.value)
    unexplained = search.singular & (norm(search.jacobian @ search.direction) < residual / 2) & (residual > _TOLERANCE)
    code = jnp.select(
        [~jnp.isfinite(residual), ~settled(search) | unexplained, search.singular],
        [int(Status.NOT_FINITE), int(Status.NO_SOLUTION_FOUND), int(Status.NOT_UNIQUE)],
        int(Status.CONVERGED),
    )
    x = jnp.where(code == int(Status.CONVERGED), search.x + search.direction, search.x)
    return Root(x, residual, code, search.jacobian)


def _least_squares(matrix: Array, rhs: Array) -> tuple[Array, Array]:
    """A solution, and whether `matrix` is singular once the units of its variables are scaled out."""
    matrix = jnp.nan_to_num(matrix)
    diagonal = jnp.abs(jnp.diag(matrix))
    units = jnp.where(diagonal > 0, lax.rsqrt(diagonal), 1.0)
    solution, _, rank, _ = jnp.linalg.lstsq(jnp.outer(units, units) * matrix, units * rhs, rcond=1e-13)
    return units * solution, rank < len(rhs)
