"""Stochastic approximation under constraints that are not projected onto."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree
from ppjax.model.learners.pathwise import performative_gradient
from ppjax.model.learners.protocol import Capabilities
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.problem import Problem


class PrimalDualState(NamedTuple):
    inner: SAState
    multipliers: Array


class PrimalDual(SA):
    r"""Stochastic approximation under a problem's `constraints` q(θ) ≤ 0, with a multiplier for each.

    $$
    \theta \leftarrow \Pi\left(\theta - \gamma (g + \nabla q^\top \lambda)\right),
    \quad \lambda \leftarrow \max(\lambda + \gamma \, q(\theta), 0)
    $$

    Args:
        performative: Whether g is the pathwise gradient, which leads to the constrained θ_PO, and not ∇ℓ, which leads
            to θ_PS.

    References:
        Yan and Cao, 2023.
    """

    performative: bool = static(default=False, kw_only=True)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(constraints=True)

    def validate(self, problem: Problem) -> None:
        if problem.constraints is None:
            raise PPJaxError("PrimalDual needs pp.Problem(..., constraints=q), or a preset's budget")
        if self.step_size is None:
            raise PPJaxError("PrimalDual needs a step_size, for its multipliers too")
        super().validate(problem)

    def init(self, problem: Problem, theta: PyTree, k: Array) -> PrimalDualState:
        return PrimalDualState(super().init(problem, theta, k), jnp.zeros_like(problem.excess(theta)))

    def step(self, problem: Problem, state: PrimalDualState, samples: PyTree, noise: None, k: Array) -> PrimalDualState:
        theta = state.inner.theta
        if self.performative:
            value, gradient = performative_gradient(problem, theta, samples, k)
        else:
            value, gradient = jax.value_and_grad(problem.batch_loss)(theta, samples)
        excess, pull_back = jax.vjp(problem.excess, theta)
        inner = self.descend(problem.project, state.inner, trees.add(gradient, *pull_back(state.multipliers)), value, k)
        return PrimalDualState(inner, jnp.maximum(state.multipliers + self.gamma(k) * excess, 0))

    def iterate(self, state: PrimalDualState) -> PyTree:
        return state.inner.theta
