"""Greedy and lazy deploy (Mendler-Dünner, Perdomo, Zrnic and Hardt, 2020).

In both schedules, L bounds the gradient's second moment: E‖∇ℓ‖² ≤ σ² + L²·‖θ − θ*‖².
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import trees
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require, require_non_negative
from ppjax.model.learners.protocol import Learner
from ppjax.model.learners.sa import SA
from ppjax.model.problem import Problem
from ppjax.model.schedules import InverseTime

_ROUNDING = 1e-9  # keeps a power that should be whole from rounding up


def greedy_deploy(mu_tilde: Scalar, L: Scalar, **ratios: Any) -> SA:
    """Deploy after every step, of size 1/(μ̃·(k + 8L²/μ̃²))."""
    require("mu_tilde", mu_tilde, "above 0", lambda value: value > 0)
    return SA(InverseTime(1 / mu_tilde, 8 * L**2 / mu_tilde**2), **ratios)


class LazyState(NamedTuple):
    deployed: PyTree
    working: PyTree
    deployment: Array
    taken: Array  # steps since the last deployment


class LazyDeploy(Learner):
    """Take ⌈n0·nᵃ⌉ steps before deployment n, the j-th of size 1/(μ·(j + 8L²/μ²)). It reports the deployed θ."""

    mu: Scalar
    L: Scalar
    n0: float = static(default=1.0)
    exponent: float = static(default=1.0)

    def check(self) -> None:
        super().check()
        require("mu and n0", (self.mu, self.n0), "above 0", lambda value: value > 0)
        require_non_negative("exponent", self.exponent)

    def init(self, problem: Problem, theta: PyTree, k: Array) -> LazyState:
        return LazyState(theta, theta, jnp.ones(()), jnp.zeros(()))

    def step(self, problem: Problem, state: LazyState, samples: PyTree, noise: None, k: Array) -> LazyState:
        taken, gradient = state.taken + 1, jax.grad(problem.batch_loss)(state.working, samples)
        working = problem.project(trees.add(state.working, gradient, -1 / (self.mu * taken + 8 * self.L**2 / self.mu)))
        due = taken >= self.n0 * jnp.exp(self.exponent * jnp.log(state.deployment)) * (1 - _ROUNDING)
        return LazyState(
            trees.where(due, working, state.deployed),
            working,
            jnp.where(due, state.deployment + 1, state.deployment),
            jnp.where(due, 0, taken),
        )

    def iterate(self, state: LazyState) -> PyTree:
        return state.deployed

    def deployments(self, steps: np.ndarray) -> np.ndarray:
        if not self.exponent:
            return -(-steps // math.ceil(self.n0))
        enough = ((self.exponent + 1) * steps.max() / self.n0) ** (1 / (self.exponent + 1)) + 2
        ends = np.ceil(self.n0 * np.arange(1.0, enough) ** self.exponent * (1 - _ROUNDING)).cumsum()
        return np.searchsorted(ends, steps) + (steps > 0)
