"""Performative gradient descent, by the score of a known family of distributions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree
from ppjax.model.learners.slope_fitting import FitsResponse, WindowState
from ppjax.model.problem import Problem
from ppjax.solvers import linear


class PerfGD(FitsResponse):
    """Descend g + Jᵀ·mean[ℓ·∇_f log p(z; f̂)], where J = ∂f/∂θ is fitted (Izzo, Ying and Zou, 2021).

    D(θ) must give `statistic(z)`, whose mean is f, and `log_density(f, z)`. The score is taken at
    the batch's own f̂, so it needs a batch of two or more, and works best with many.
    """

    def effect(self, problem: Problem, z: PyTree) -> Array:
        return trees.flatten(problem.distribution("PerfGD").statistic(z))

    def pull(self, problem: Problem, theta: PyTree, samples: PyTree, effect: Array, k: Array) -> Array:
        scores = jax.vmap(jax.grad(problem.distribution("PerfGD").log_density), (None, 0))(effect, samples)
        losses = jax.vmap(problem.sample_loss, (None, 0))(theta, samples)
        # The score has mean zero, so centring the loss only removes variance.
        return ((losses - losses.mean())[:, None] * scores).sum(0) / max(self.batch - 1, 1)


class _Before(NamedTuple):
    deployed: Array
    effect: Array  # the one before last
    seen: Array  # steps


class StatefulPerfGD(PerfGD):
    """PerfGD for agents who lag: fit f on θ and on the last f, and use J = (I − J₂)⁻¹J₁ (Izzo, Zou and Ying, 2022).

    The last f is seen with noise, which would shrink J₂ in a plain regression. So the fit is two-stage least squares,
    with the last two deployments and the f before last as instruments. J magnifies any error in J₂, so the fit's
    memory grows from `history` steps to half of all so far.
    """

    def init(self, problem: Problem, theta: PyTree, k: Array) -> WindowState:
        state, deployed = super().init(problem, theta, k), trees.flatten(theta)
        width = 1 + 2 * len(deployed) + 3 * len(state.effect)
        return state._replace(window=_Before(deployed, state.effect, jnp.zeros(())), moments=jnp.zeros((width, width)))

    def fit(self, state: WindowState, deployed: Array, effect: Array, k: Array) -> tuple[WindowState, Array]:
        before, size = state.window, len(deployed)
        instruments = jnp.concatenate([deployed, before.deployed, before.effect])
        new = jnp.concatenate([jnp.ones(1), instruments, state.effect, effect]) * (before.seen >= 2)
        moments = (1 - 1 / jnp.maximum(self.history, before.seen / 2)) * state.moments + jnp.outer(new, new)

        # Map the rows to (1, θ, the last f as the instruments predict it, f), and regress in those.
        count, width = len(instruments), len(new) - len(effect)
        predicted = jnp.pad(linear.regression_slope(moments[:width, :width], count), [(0, 0), (1, 2 * len(effect))])
        mapping = jnp.concatenate([np.eye(len(new))[: 1 + size], predicted, np.eye(len(new))[width:]])
        slope = linear.regression_slope(mapping @ moments @ mapping.T, size + len(effect))
        state = WindowState(state.inner, _Before(deployed, state.effect, before.seen + 1), moments, effect)
        return state, linear.solve(jnp.eye(len(effect)) - slope[:, size:], slope[:, :size])
