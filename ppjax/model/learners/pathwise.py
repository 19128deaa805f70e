"""Performative gradient descent, by differentiating the samples themselves."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.learners.slope_fitting import FitsResponse
from ppjax.model.problem import Problem
from ppjax.solvers import differences
from ppjax.tracing import jumps


def _moved_loss(problem: Problem, samples: PyTree, deployed: PyTree, model: PyTree, instead: PyTree) -> Array:
    """The loss of `model` on the samples as they would have been, had `instead` been deployed."""
    law = problem.distribution("a pathwise gradient")
    return problem.batch_loss(model, jax.vmap(lambda z: law.carry(z, deployed, instead))(samples))


def _with_slope(function: Callable[[PyTree], Array], x: PyTree, k: Array | int) -> tuple[Array, PyTree]:
    """Where `function` jumps, the slope is a difference, over a width that narrows as k^(−1/6)."""
    if not jumps.misleads(lambda _, x: function(x), x):
        return jax.value_and_grad(function)(x)
    return function(x), differences.gradient(function, x, True, 0.3 * jnp.asarray(k, float) ** (-1 / 6))


def performative_gradient(problem: Problem, theta: PyTree, samples: PyTree, k: Array) -> tuple[Array, PyTree]:
    """The batch's loss, and its slope as the samples move with θ."""
    return _with_slope(lambda it: _moved_loss(problem, samples, theta, it, it), theta, k)


def slope_in_data(problem: Problem, theta: PyTree, samples: PyTree, k: Array) -> Array:
    """The batch mean of ∇_zℓ, as a vector."""

    def slope(z: PyTree) -> Array:
        return trees.flatten(_with_slope(lambda z: problem.sample_loss(theta, z), z, k)[1])

    return jax.vmap(slope)(samples).mean(0)


class PathwisePerfGD(SA):
    r"""Performative gradient descent where it is known how each sample moves with θ, from D(θ)'s `carry`.

    $$
    \nabla V \approx \mathrm{mean}\left[\nabla_\theta \ell + (\partial z / \partial \theta)^\top \nabla_z \ell\right]
    $$

    It goes to θ_PO. In a game it is gradient play, and goes to the Nash point.

    Args:
        step_size: γ_k, as a number or a schedule.

    Examples:
        >>> import ppjax as pp
        >>> experiment = pp.presets.linear(a0=5, a1=1, sigma=0, learner=pp.PathwisePerfGD(0.25))
        >>> print(f"{pp.simulate(experiment, 0, steps=20, metrics='theta').values['theta'][-1, 0]:.2f}")
        -2.50

    References:
        Cyffers, Pydi, Atif and Cappé, 2024.
    """

    def step(self, problem: Problem, state: SAState, samples: PyTree, noise: None, k: Array) -> SAState:
        value, gradient = performative_gradient(problem, state.theta, samples, k)
        return self.descend(problem.project, state, gradient, value, k)


class FittedPathwisePerfGD(FitsResponse):
    r"""`PathwisePerfGD` with ∂z/∂θ fitted by least squares. It goes to θ_PO where the shift is linear:

    $$z = z_0 + M \theta$$

    Args:
        step_size: γ_k, as a number or a schedule.

    References:
        Cyffers, Pydi, Atif and Cappé, 2024.
    """

    def effect(self, problem: Problem, z: PyTree) -> Array:
        return trees.flatten(z)

    def pull(self, problem: Problem, theta: PyTree, samples: PyTree, effect: Array, k: Array) -> Array:
        return slope_in_data(problem, theta, samples, k)


class DecoupledPerfGD(SA):
    r"""Descent on the decoupled risk in both its arguments. It deploys θ_D, and reports θ_M.

    $$\min_{\theta_M, \theta_D} \; \mathbb{E}_{z \sim D(\theta_D)} \ell(\theta_M; z)$$

    That minimum need not lie at θ_PO. D(θ) must give `carry`.

    Args:
        step_size: γ_k, as a number or a schedule.

    References:
        Sanguino et al., 2025.
    """

    def init(self, problem: Problem, theta: PyTree, k: Array) -> SAState:
        return super().init(problem, (theta, theta), k)

    def step(self, problem: Problem, state: SAState, samples: PyTree, noise: None, k: Array) -> SAState:
        value, gradient = _with_slope(lambda it: _moved_loss(problem, samples, state.theta[1], *it), state.theta, k)
        return self.descend(lambda pair: tuple(map(problem.project, pair)), state, gradient, value, k)

    def deployment(self, state: SAState) -> PyTree:
        return state.theta[1]

    def iterate(self, state: SAState) -> PyTree:
        return state.theta[0]
