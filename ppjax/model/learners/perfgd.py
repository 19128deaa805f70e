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
    r"""Performative gradient descent for a known family of distributions, whose parameter f moves with θ.

    $$
    \nabla V \approx \mathrm{mean}\left[\nabla \ell + \ell \cdot J^\top \nabla_f \log p(z; \hat f)\right],
    \quad J = \partial f / \partial \theta
    $$

    It goes to θ_PO. D(θ) must give `statistic(z)`, whose mean is f, and `log_density(f, z)`. The score is taken at the
    batch's own f̂, so it needs a batch of two or more, and works best with many.

    Args:
        step_size: γ_k, as a number or a schedule.

    References:
        Izzo, Ying and Zou, 2021.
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
    """`PerfGD` for agents who lag.

    It fits f on θ and on the last f, with slopes J₁ and J₂, and takes the long-run slope

    $$J = (I - J_2)^{-1} J_1$$

    The last f is seen with noise, which would shrink J₂ in a plain regression. So the fit is two-stage least squares,
    with the last two deployments and the f before last as instruments.

    Args:
        history: The fit's first memory, in steps. It grows to half of all so far, as J magnifies any error in J₂.

    References:
        Izzo, Zou and Ying, 2022.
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
