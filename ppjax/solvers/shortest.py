"""The shortest move that brings a score up to zero."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array
from ppjax.solvers.implicit import Function, undifferentiated
from ppjax.tracing import dataflow, links
from ppjax.tracing.dataflow import Source

_TOLERANCE = 1e-6  # on a direction, which leaves its square in the length
_FURTHEST = 2.0**40
_MOST_TURNS = 200


def shortest_move(score: Function, weights: Array, one_way: Function, project: Function | None = None) -> Array:
    """The least √(Σ wⱼδⱼ²) with score(δ) ≥ 0, or infinity if no move is found to get there.

    `one_way` clips each entry's sign, and `project` applies any further constraint. A linear score with none has
    a closed form. Otherwise it is the local minimum that turning from the steepest direction leads to.
    """

    def length(shift: Array) -> Array:
        return links.length(jnp.sum(weights * shift**2))

    def steepest(shift: Array) -> Array:
        return one_way(jax.grad(score)(shift) / weights)

    start = jnp.zeros_like(weights)
    lack = -score(start)
    if dataflow.sources(score, start) == Source.STEP:
        raise PPJaxError("the score is a step in x, which has no slope to follow; give the number that it thresholds")
    if project is None and is_linear(score, start):
        slope = length(steepest(start))
        return jnp.where(lack <= 0, 0, jnp.where(slope > 0, lack / jnp.where(slope > 0, slope, 1), jnp.inf))
    allowed = one_way if project is None else project
    return undifferentiated(lambda: _search(score, allowed, steepest, length, start, lack <= 0))


def is_linear(function: Function, like: Array) -> bool:
    in_value, in_slope = dataflow.sources(jax.value_and_grad(function), like)
    return not in_slope and Source.STEP not in in_value


def _search(
    score: Function, allowed: Function, steepest: Function, length: Function, start: Array, is_there: Array
) -> Array:
    """At the shortest move, the direction taken is the steepest one where it ends."""

    def unit(direction: Array) -> Array:
        return direction / (length(direction) + 1e-300)

    def along(direction: Array) -> tuple[Array, Array]:
        reach = _first_crossing(lambda t: is_there | (score(allowed(t * direction)) >= 0), is_there)
        end = allowed(jnp.where(jnp.isfinite(reach), reach, 1) * direction)
        return jnp.where(jnp.isfinite(reach), length(end), jnp.inf), unit(steepest(end))

    def turn(carry: Any) -> Any:
        least, direction, pull, share, count = carry
        tried = unit(direction + share * (pull - direction))
        distance, new_pull = along(tried)
        better = distance < least
        kept = jax.tree.map(lambda a, b: jnp.where(better, a, b), (distance, tried, new_pull), (least, direction, pull))
        return *kept, jnp.where(better, jnp.minimum(1.5 * share, 1), share / 2), count + 1

    def is_turning(carry: tuple[Array, ...]) -> Array:
        _, direction, pull, share, count = carry
        return ~is_there & (share * length(pull - direction) > _TOLERANCE) & (count < _MOST_TURNS)

    first = unit(steepest(start))
    least, pull = along(first)
    return lax.while_loop(is_turning, turn, (least, first, pull, jnp.ones(()), jnp.array(0)))[0]


def _first_crossing(has_crossed: Callable[[Array], Array], at_once: Array) -> Array:
    """Doubling until it has, and then bisection."""

    def narrow(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = jnp.where(jnp.isinf(high), 2 * low + 1 / 16, (low + high) / 2)
        crossed = has_crossed(middle)
        return jnp.where(crossed, low, middle), jnp.where(crossed, middle, high)

    def is_wide(bracket: tuple[Array, Array]) -> Array:
        low, high = bracket
        return (high - low > _TOLERANCE**2 * (1 + low)) & (low < _FURTHEST)

    return lax.while_loop(is_wide, narrow, (jnp.zeros(()), jnp.where(at_once, 0.0, jnp.inf)))[1]
