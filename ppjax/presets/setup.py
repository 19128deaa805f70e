"""A preset's problem, with the scales from which each learner's defaults follow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from ppjax.core.trees import Array, Scalar, namespace
from ppjax.model.problem import Problem

EXACT_REFITS = {"learner": "rrm", "exact": True}


class Setup(NamedTuple):
    problem: Problem
    c0: Scalar  # of the step size c0/(c1 + k)
    c1: Callable[[Scalar], Scalar]  # given c0, so that it follows a c0 that the user sets
    radius: Scalar  # how far from θ to probe
    mu: Scalar = None  # the loss's strong convexity; None if it has none
    margin: Scalar = None  # μ̃
    L: Scalar = None  # the second-moment constant of the gradient
    summary: tuple[str, ...] = ()  # how its table was read
    is_flat: bool = False  # whether the loss is a step in θ, with no gradient to follow


def at_rate(curvature: Any, first_step: Any) -> dict[str, Any]:
    """c0 and c1 for a mean field whose slowest direction has this curvature."""
    return {"c0": 2 / namespace(curvature).maximum(abs(curvature), 0.01), "c1": lambda c0: c0 / first_step}


def clip(low: float, high: float, theta: Array) -> Array:
    return jnp.clip(theta, low, high)
