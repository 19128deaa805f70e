"""Learners that see only the loss of what they deploy."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require, require_non_negative, require_positive
from ppjax.model.learners.protocol import Learner, noise_like_theta
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.problem import Problem


def _direction(problem: Problem, key: Array) -> Array:
    """Uniform on the unit sphere."""
    draw = noise_like_theta(problem, key)
    length = jnp.sqrt(jnp.sum(draw**2))
    return draw / jnp.where(length > 0, length, 1)


def _probe(problem: Problem, theta: PyTree, direction: Array, radius: Scalar) -> PyTree:
    return problem.project(trees.add(theta, trees.unflatten(direction, theta), radius))


def _inside(problem: Problem, theta: PyTree, radius: Scalar) -> PyTree:
    """Project, and then step back by as much as a probe along each axis would stick out. Exact for a box."""
    if problem.projection is None:
        return theta
    theta = problem.project(theta)
    x = trees.flatten(theta)
    axes = jnp.concatenate([jnp.eye(len(x)), -jnp.eye(len(x))])
    reached = jax.vmap(lambda axis: trees.flatten(_probe(problem, theta, axis, radius)))(axes)
    return problem.project(trees.unflatten(x + (jnp.abs(axes) * (reached - x - radius * axes)).sum(0), theta))


class DFO(SA):
    r"""Derivative-free optimisation, which sees only the loss of what it deploys. With u uniform on the unit sphere,

    $$\theta \leftarrow \Pi\left(\theta - \gamma \, \frac{d}{\delta} \, \ell(\theta + \delta u; z) \, u\right)$$

    It goes to within O(δ²) of θ_PO, and needs no gradient, so it suits a 0–1 loss too.

    Args:
        radius: The probes' size δ. The iterate stays that far inside the projection's edge.

    References:
        Flaxman, Kalai and McMahan, 2005.
    """

    radius: Scalar = 0.1

    def check(self) -> None:
        super().check()
        require_positive("radius", self.radius)

    def draw(self, problem: Problem, key: Array) -> Array:
        return _direction(problem, key)

    def deploy(self, problem: Problem, state: SAState, noise: Array, k: Array) -> PyTree:
        return _probe(problem, state.theta, noise, self.radius)

    def step(self, problem: Problem, state: SAState, samples: PyTree, noise: Array, k: Array) -> SAState:
        value = problem.batch_loss(self.deploy(problem, state, noise, k), samples)
        gradient = trees.unflatten(len(noise) / self.radius * value * noise, state.theta)
        return self.descend(lambda theta: _inside(problem, theta, self.radius), state, gradient, value, k)


class EpochState(NamedTuple):
    theta: PyTree
    direction: Array
    epoch: Array
    taken: Array  # steps so far in this epoch


class DFOLambda(Learner):
    r"""`DFO` for agents who lag: it holds each probe u while they settle, and trusts the later samples more.

    Epoch n has τ = ⌈τ₀·log(n + 1)⌉ steps, with τ₀ = 2/log(1/max(λ, contraction)). Its m-th step is

    $$\theta \leftarrow \theta - \eta_n \lambda^{\tau - m} \, \frac{d}{\delta_n} \, \ell(\theta + \delta_n u; z) \, u$$

    Args:
        eta: Sets the step size, η_n = eta·(n + offset)^(−2/3).
        radius: Sets the probes' size, δ_n = radius·n^(−1/6).
        forgetting: λ, from 0 to below 1.
        contraction: The factor by which the agents' chain contracts in a round.
        offset: Keeps the first steps small.

    References:
        Liu, Li and Wai, 2024.
    """

    eta: Scalar
    radius: Scalar
    forgetting: Scalar = 0.5
    contraction: Scalar = 0.0
    offset: Scalar = 0.0

    def check(self) -> None:
        super().check()
        require_non_negative("eta and offset", (self.eta, self.offset))
        require_positive("radius", self.radius)
        require(
            "forgetting and contraction",
            (self.forgetting, self.contraction),
            "from 0 to below 1",
            lambda x: (x >= 0) & (x < 1),
        )

    def init(self, problem: Problem, theta: PyTree, k: Array) -> EpochState:
        return EpochState(theta, 0 * trees.flatten(theta), jnp.ones(()), jnp.zeros(()))

    def draw(self, problem: Problem, key: Array) -> Array:
        return _direction(problem, key)

    def deploy(self, problem: Problem, state: EpochState, noise: Array, k: Array) -> PyTree:
        return _probe(problem, state.theta, *self._direction_and_radius(state, noise))

    def step(self, problem: Problem, state: EpochState, samples: PyTree, noise: Array, k: Array) -> EpochState:
        (direction, radius), taken = self._direction_and_radius(state, noise), state.taken + 1
        slowest = jnp.maximum(jnp.maximum(self.forgetting, self.contraction), 1e-300)
        left = jnp.maximum(jnp.ceil(-2 * jnp.log(state.epoch + 1) / jnp.log(slowest) - 1e-9), 1) - taken
        weight = jnp.exp(left * jnp.log(self.forgetting + 1e-300) - 2 / 3 * jnp.log(state.epoch + self.offset))
        value = problem.batch_loss(self.deploy(problem, state, noise, k), samples)
        theta = trees.add(
            state.theta, trees.unflatten(direction, state.theta), -self.eta * weight * len(noise) / radius * value
        )
        return EpochState(
            _inside(problem, theta, radius),
            direction,
            jnp.where(left > 0, state.epoch, state.epoch + 1),
            jnp.where(left > 0, taken, 0),
        )

    def iterate(self, state: EpochState) -> PyTree:
        return state.theta

    def _direction_and_radius(self, state: EpochState, noise: Array) -> tuple[Array, Array]:
        return jnp.where(state.taken == 0, noise, state.direction), self.radius * jnp.exp(-jnp.log(state.epoch) / 6)
