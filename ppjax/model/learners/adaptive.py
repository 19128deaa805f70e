"""Performative gradient descent that learns the data's slope from probes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require_positive
from ppjax.model.learners.pathwise import slope_in_data
from ppjax.model.learners.protocol import noise_like_theta
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.problem import Problem

_PATIENCE = 10  # probes for each entry of θ, over which the first estimate of the slope is spread


class AdaptiveState(NamedTuple):
    inner: SAState
    slope: Array  # M̂, as [entry of z, entry of θ]
    seen: Array  # the mean of z under θ
    gradient: PyTree  # from those samples
    taken: Array  # steps


class AdaptivePerfGD(SA):
    r"""Performative gradient descent that learns a linear shift z = z₀ + Mθ from probes. Two steps make one update.

    It deploys θ and then θ + u, with u ∼ N(0, r²I). Update n descends ∇_θℓ + M̂ᵀ∇_zℓ, and with ν = 2/(n + 10d), does

    $$\hat M \leftarrow \hat M + \frac{\nu}{r^2} \left(z(\theta + u) - z(\theta) - \hat M u\right) u^\top$$

    In a game, each player fits its own columns of M, and the others' probes are noise to it.

    Args:
        radius: The probes' size r.

    References:
        Narang, Faulkner, Drusvyatskiy, Fazel and Ratliff, *Multiplayer Performative Prediction*, 2023.
    """

    radius: Scalar = 1.0

    def check(self) -> None:
        super().check()
        require_positive("radius", self.radius)

    def init(self, problem: Problem, theta: PyTree, k: Array) -> AdaptiveState:
        seen = trees.zeros_like(jax.eval_shape(lambda: trees.flatten(problem.example())))
        slope = jnp.zeros((len(seen), len(trees.flatten(theta))))
        return AdaptiveState(
            super().init(problem, theta, (k + 1) // 2), slope, seen, trees.zeros_like(theta), jnp.int64(0)
        )

    def draw(self, problem: Problem, key: Array) -> Array:
        return noise_like_theta(problem, key)

    def deploy(self, problem: Problem, state: AdaptiveState, noise: Array, k: Array) -> PyTree:
        theta = state.inner.theta
        return problem.project(trees.add(theta, trees.unflatten(noise, theta), self.radius * (state.taken % 2)))

    def step(self, problem: Problem, state: AdaptiveState, samples: PyTree, noise: Array, k: Array) -> AdaptiveState:
        theta, seen = state.inner.theta, jax.vmap(trees.flatten)(samples).mean(0)
        value, gradient = jax.value_and_grad(problem.batch_loss)(theta, samples)
        correction = (slope_in_data(problem, theta, samples, k)[:, None] * state.slope).sum(0)
        unprobed = state._replace(seen=seen, gradient=trees.add(gradient, trees.unflatten(correction, theta)))

        u = trees.flatten(trees.subtract(self.deploy(problem, state, noise, k), theta))
        surprise = seen - state.seen - (state.slope * u[None]).sum(1)
        rate = 2 / ((state.taken + 1) / 2 + _PATIENCE * len(u))
        probed = state._replace(
            inner=self.descend(problem.project, state.inner, state.gradient, value, (k + 1) // 2),
            slope=state.slope + rate / self.radius**2 * jnp.outer(surprise, u),
        )
        return trees.where(state.taken % 2 == 1, probed, unprobed)._replace(taken=state.taken + 1)

    def iterate(self, state: AdaptiveState) -> PyTree:
        return state.inner.theta
