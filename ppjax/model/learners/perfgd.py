"""Performative gradient descent, by the score of a known family of distributions."""

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree
from ppjax.model.learners.slope_fitting import FitsResponse
from ppjax.model.problem import Problem
from ppjax.solvers import linear


class PerfGD(FitsResponse):
    """Descend g + Jᵀ·mean[ℓ·∇_f log p(z; f̂)], where J = ∂f/∂θ is fitted (Izzo, Ying and Zou, 2021).

    D(θ) must give `statistic(z)`, whose mean is f, and `log_density(f, z)`. The score is taken at
    the batch's own f̂, so it needs a batch of two or more, and works best with many.
    """

    def effect(self, problem: Problem, z: PyTree) -> Array:
        return trees.flatten(problem.distribution("PerfGD").statistic(z))

    def pull(self, problem: Problem, theta: PyTree, samples: PyTree, effect: Array) -> Array:
        scores = jax.vmap(jax.grad(problem.distribution("PerfGD").log_density), (None, 0))(effect, samples)
        losses = jax.vmap(problem.sample_loss, (None, 0))(theta, samples)
        # The score has mean zero, so centring the loss only removes variance.
        return ((losses - losses.mean())[:, None] * scores).sum(0) / max(self.batch - 1, 1)


class StatefulPerfGD(PerfGD):
    """PerfGD for agents who lag: fit f on θ and on the last f, and use J = (I − J₂)⁻¹J₁ (Izzo, Zou and Ying, 2022)."""

    def cause(self, deployed: Array, last_effect: Array) -> Array:
        return jnp.concatenate([deployed, last_effect])

    def long_run(self, slope: Array, size: int) -> Array:
        return linear.solve(jnp.eye(len(slope)) - slope[:, size:], slope[:, :size])
