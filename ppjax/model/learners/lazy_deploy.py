"""Greedy and lazy deploy (Mendler-Dünner, Perdomo, Zrnic and Hardt, 2020).

In both schedules, L bounds the gradient's second moment: E‖∇ℓ‖² ≤ σ² + L²·‖θ − θ*‖².
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import trees
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require_non_negative, require_positive
from ppjax.model.learners.protocol import Learner
from ppjax.model.learners.sa import SA
from ppjax.model.problem import Problem
from ppjax.model.schedules import InverseTime

_ROUNDING = 1e-9  # keeps a power that should be whole from rounding up


def greedy_deploy(mu_tilde: Scalar, L: Scalar, *, batch: int = 1, learner_steps: int = 1, agent_rounds: int = 1) -> SA:
    r"""Make `SA` with the step size of greedy deploy, which deploys after every update.

    $$\gamma_k = \frac{1}{\tilde\mu \, (k + 8 L^2 / \tilde\mu^2)}$$

    Args:
        mu_tilde: μ̃, the loss's strong convexity less what the shift takes away.
        L: Bounds the gradient's second moment: E‖∇ℓ‖² ≤ σ² + L²·‖θ − θ*‖².
        batch: The number of fresh samples that an update sees.
        learner_steps: The number of updates between the agents' moves.
        agent_rounds: The number of rounds that the agents then take.

    Returns:
        The learner.

    Examples:
        >>> import ppjax as pp
        >>> print(f"{pp.greedy_deploy(mu_tilde=1.0, L=1.0).gamma(2):.2f}")
        0.10

    References:
        Mendler-Dünner, Perdomo, Zrnic and Hardt, *Stochastic Optimization for Performative Prediction*, 2020.
    """
    require_positive("mu_tilde", mu_tilde)
    step_size = InverseTime(1 / mu_tilde, 8 * L**2 / mu_tilde**2)
    return SA(step_size, batch=batch, learner_steps=learner_steps, agent_rounds=agent_rounds)


class LazyState(NamedTuple):
    deployed: PyTree
    working: PyTree
    deployment: Array
    taken: Array  # steps since the last deployment


class LazyDeploy(Learner):
    r"""SGD that deploys less and less often, and reports the deployed θ.

    Before deployment n it takes ⌈n0·nᵃ⌉ steps, the j-th of size

    $$\gamma_j = \frac{1}{\mu \, (j + 8 L^2 / \mu^2)}$$

    Args:
        mu: The loss's strong convexity μ.
        L: Bounds the gradient's second moment: E‖∇ℓ‖² ≤ σ² + L²·‖θ − θ*‖².
        n0: The number of steps before the first deployment.
        exponent: The exponent a.

    Examples:
        >>> import numpy as np
        >>> import ppjax as pp
        >>> print(pp.LazyDeploy(mu=1.0, L=1.0).deployments(np.array([1, 10, 5050])))
        [  1   4 100]

    References:
        Mendler-Dünner, Perdomo, Zrnic and Hardt, *Stochastic Optimization for Performative Prediction*, 2020.
    """

    mu: Scalar
    L: Scalar
    n0: float = static(default=1.0)
    exponent: float = static(default=1.0)

    def check(self) -> None:
        super().check()
        require_positive("mu and n0", (self.mu, self.n0))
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
