"""Clipped SGD, as private training uses it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core import random, trees
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require, require_non_negative
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.problem import Problem
from ppjax.model.risk import flat_gradient
from ppjax.tracing import links


class ClippedState(NamedTuple):
    inner: SAState
    error: Array  # what clipping has held back


class ClippedSGD(SA):
    """Descend v + N(0, privacy²), where v is the batch mean of each ∇ℓ clipped to the norm `clip`.

    That settles away from θ_PS (Li, Yemini and Wai, 2024). With `feedback` = c′ it does not: v also gains the error e
    clipped to the norm c′, and e ← e + g − v (DiceSGD).
    """

    clip: Scalar = 1.0
    feedback: Scalar = 0.0
    privacy: Scalar = 0.0

    def check(self) -> None:
        super().check()
        require("clip", self.clip, "above 0", lambda value: value > 0)
        require_non_negative("feedback", self.feedback)
        require_non_negative("privacy", self.privacy)

    def init(self, problem: Problem, theta: PyTree, k: Array) -> ClippedState:
        return ClippedState(super().init(problem, theta, k), jnp.zeros_like(trees.flatten(theta)))

    def draw(self, problem: Problem, key: Array) -> Array:
        return random.normal(key, trees.flatten(problem.theta0).shape)

    def step(self, problem: Problem, state: ClippedState, samples: PyTree, noise: Array, k: Array) -> ClippedState:
        theta = state.inner.theta
        each = jax.vmap(flat_gradient, (None, None, 0))(problem, theta, samples)
        v = jax.vmap(_clipped, (0, None))(each, self.clip).mean(0) + _clipped(state.error, self.feedback)
        direction = trees.unflatten(v + self.privacy * noise, theta)
        inner = self.descend(problem.project, state.inner, direction, problem.batch_loss(theta, samples), k)
        return ClippedState(inner, state.error + each.mean(0) - v)

    def iterate(self, state: ClippedState) -> PyTree:
        return state.inner.theta


def _clipped(vector: Array, limit: Scalar) -> Array:
    return vector * (limit / jnp.maximum(links.length(jnp.sum(vector**2)), limit + 1e-100))
