"""A preset's problem, with the scales from which each learner's defaults follow."""

from collections.abc import Callable
from typing import NamedTuple

from ppjax.core.trees import Scalar
from ppjax.model.problem import Problem


class Setup(NamedTuple):
    problem: Problem
    c0: Scalar  # of the step size c0/(c1 + k)
    c1: Callable[[Scalar], Scalar]  # given c0, so that it follows a c0 that the user sets
    radius: Scalar  # how far from θ to probe
    mu: Scalar = None  # the loss's strong convexity; None if it has none
    margin: Scalar = None  # μ̃
    L: Scalar = None  # the second-moment constant of the gradient
    summary: tuple[str, ...] = ()  # how its table was read
