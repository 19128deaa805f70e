"""Fit the shift first, and then optimise against the fit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import rows, trees
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require_count
from ppjax.model.learners.protocol import Learner, noise_like_theta
from ppjax.model.problem import Problem
from ppjax.solvers import linear
from ppjax.solvers.ascent import minimize_tree


class TwoStageState(NamedTuple):
    theta: PyTree
    moments: Array  # of (1, θ_i, z_i)
    base: Array  # the samples z_j, as [step, batch, entry], and a spare row for other steps to write to


class TwoStage(Learner):
    r"""Fit a linear shift z = z₀ + Mθ first, and then optimise against the fit. It reaches θ_PO only if that holds.

    It deploys θ ∼ N(0, I) and fits M by least squares; deploys 0, and keeps the samples z_j; and then deploys

    $$\operatorname*{argmin}_\theta \sum_j \ell(\theta; z_j + \hat M \theta)$$

    Args:
        explore: The number of steps in each of the first two stages.

    References:
        Miller, Perdomo and Zrnic, 2021.
    """

    explore: int = static(default=100)

    def check(self) -> None:
        super().check()
        vars(self)["explore"] = require_count("explore", self.explore, least=2)

    def init(self, problem: Problem, theta: PyTree, k: Array) -> TwoStageState:
        entries = jax.eval_shape(lambda: trees.flatten(problem.example())).size
        width = 1 + trees.flatten(theta).size + entries
        return TwoStageState(theta, jnp.zeros((width, width)), jnp.zeros((self.explore + 1, self.batch, entries)))

    def draw(self, problem: Problem, key: Array) -> Array:
        return noise_like_theta(problem, key)

    def deploy(self, problem: Problem, state: TwoStageState, noise: Array, k: Array) -> PyTree:
        probe = problem.project(trees.unflatten(jnp.where(k <= self.explore, noise, 0), state.theta))
        return trees.where(k <= 2 * self.explore, probe, state.theta)

    def step(self, problem: Problem, state: TwoStageState, samples: PyTree, noise: Array, k: Array) -> TwoStageState:
        deployed, data = trees.flatten(self.deploy(problem, state, noise, k)), jax.vmap(trees.flatten)(samples)
        row = jnp.concatenate([jnp.ones(1), deployed, data.mean(0)])
        moments = state.moments + jnp.where(k <= self.explore, jnp.outer(row, row), 0)
        collecting = (k > self.explore) & (k <= 2 * self.explore)
        base = rows.with_row(state.base, jnp.where(collecting, k - self.explore - 1, self.explore), data)

        def optimise() -> PyTree:
            shift, one = linear.regression_slope(moments, len(deployed)), rows.row(samples, jnp.uint32(0))

            def modelled_risk(theta: PyTree) -> Array:
                moved = jax.lax.collapse(base[:-1], 0, 2) + (shift @ (trees.flatten(theta) - deployed))[None]
                return problem.batch_loss(theta, jax.vmap(lambda z: trees.unflatten(z, one))(moved))

            return minimize_tree(modelled_risk, state.theta, problem.projection)

        return TwoStageState(jax.lax.cond(k == 2 * self.explore, optimise, lambda: state.theta), moments, base)

    def iterate(self, state: TwoStageState) -> PyTree:
        return state.theta

    def deployments(self, steps: np.ndarray) -> np.ndarray:
        return np.minimum(steps, self.explore + 1) + (steps > 2 * self.explore)
