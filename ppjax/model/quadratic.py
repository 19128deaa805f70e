"""A loss that is quadratic in θ, as three arrays. Their sums stand for any amount of past data."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree
from ppjax.model.problem import Problem
from ppjax.model.risk import flat_gradient
from ppjax.tracing import dataflow

_MOST_ENTRIES = 512  # of θ, whose square is summed at every step


class Quadratic(NamedTuple):
    """Its value, slope and curvature at an origin."""

    value: Array
    slope: Array
    curvature: Array

    def at(self, theta: PyTree, origin: PyTree) -> Array:
        x = trees.flatten(trees.subtract(theta, origin))
        return self.value + trees.dot(x, self.slope + (self.curvature * x[None]).sum(1) / 2)


def of(function: Callable[[PyTree], Array], origin: PyTree) -> Quadratic:
    def flat(x: Array) -> Array:
        return function(trees.unflatten(x, origin))

    return Quadratic(*jax.value_and_grad(flat)(x := trees.flatten(origin)), jax.hessian(flat)(x))


def zero(theta: PyTree) -> Quadratic:
    size = len(trees.flatten(theta))
    return Quadratic(jnp.zeros(()), jnp.zeros(size), jnp.zeros((size, size)))


def require_quadratic(problem: Problem, needed_for: str, remedy: str) -> None:
    def slopes(theta: PyTree) -> tuple[Array, ...]:
        z = problem.example()
        return problem.sample_loss(theta, z), *jax.jvp(
            lambda it: flat_gradient(problem, it, z), (theta,), (problem.theta0,)
        )

    in_value, _, in_curvature = dataflow.sources(slopes, problem.theta0)
    size = sum(jnp.size(leaf) for leaf in jax.tree.leaves(problem.theta0))
    if in_curvature or dataflow.Source.STEP in in_value or size > _MOST_ENTRIES:
        raise PPJaxError(f"{needed_for} needs a loss that is quadratic in up to {_MOST_ENTRIES} entries of θ; {remedy}")
