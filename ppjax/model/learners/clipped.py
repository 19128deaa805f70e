"""Clipped SGD, as private training uses it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require_non_negative, require_positive
from ppjax.model.learners.protocol import noise_like_theta
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.problem import Problem
from ppjax.model.risk import flat_gradient
from ppjax.tracing import links


class ClippedState(NamedTuple):
    inner: SAState
    error: Array  # what clipping has held back


class ClippedSGD(SA):
    r"""SGD that clips each sample's gradient g to a norm c, as private training does.

    $$v = \mathrm{mean}\, \mathrm{clip}_c(g) + \mathrm{clip}_{c'}(e), \quad e \leftarrow e + \mathrm{mean}\, g - v$$

    It descends v plus noise. With c′ = 0 it settles away from θ_PS. With error feedback (DiceSGD), it reaches θ_PS.

    Args:
        clip: The norm c.
        feedback: The norm c′ up to which the error e is fed back.
        privacy: The standard deviation of Gaussian noise on each entry of v.

    References:
        Li, Yemini and Wai, *Clipped SGD Algorithms for Performative Prediction*, 2024.
    """

    clip: Scalar = 1.0
    feedback: Scalar = 0.0
    privacy: Scalar = 0.0

    def check(self) -> None:
        super().check()
        require_positive("clip", self.clip)
        require_non_negative("feedback", self.feedback)
        require_non_negative("privacy", self.privacy)

    def init(self, problem: Problem, theta: PyTree, k: Array) -> ClippedState:
        return ClippedState(super().init(problem, theta, k), jnp.zeros_like(trees.flatten(theta)))

    def draw(self, problem: Problem, key: Array) -> Array:
        return noise_like_theta(problem, key)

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
