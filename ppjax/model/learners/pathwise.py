"""Performative gradient descent, by differentiating the samples themselves."""

from typing import Any

import jax

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.learners.slope_fitting import FitsResponse
from ppjax.model.problem import Problem


def _moved_loss(problem: Problem, samples: PyTree, deployed: PyTree, model: PyTree, instead: PyTree) -> Array:
    """The loss of `model` on the samples as they would have been, had `instead` been deployed."""
    law = problem.distribution("a pathwise gradient")
    return problem.batch_loss(model, jax.vmap(lambda z: law.carry(z, deployed, instead))(samples))


class PathwisePerfGD(SA):
    """Descend g + mean[(∂z/∂θ)ᵀ∇_zℓ] (Cyffers, Pydi, Atif and Cappé, 2024). D's `carry` gives the shift."""

    def step(self, problem: Problem, state: SAState, samples: PyTree, noise: None, k: Array) -> SAState:
        value, gradient = jax.value_and_grad(lambda theta: _moved_loss(problem, samples, state.theta, theta, theta))(
            state.theta
        )
        return self.descend(problem.project, state, gradient, value, k)


class FittedPathwisePerfGD(FitsResponse):
    """`PathwisePerfGD` with ∂z/∂θ fitted by least squares, which is right where z = z₀ + Mθ."""

    def effect(self, problem: Problem, z: PyTree) -> Array:
        return trees.flatten(z)

    def pull(self, problem: Problem, theta: PyTree, samples: PyTree, effect: Array) -> Array:
        return jax.vmap(lambda z: trees.flatten(jax.grad(problem.sample_loss, 1)(theta, z)))(samples).mean(0)


class DecoupledPerfGD(SA):
    """Descend f(θ_M; θ_D) in both arguments, deploying θ_D and reporting θ_M (Sanguino et al., 2025).

    It minimises the decoupled risk, whose minimum need not lie at θ_PO.
    """

    def init(self, problem: Problem, theta: PyTree, k: Array) -> SAState:
        return super().init(problem, (theta, theta), k)

    def step(self, problem: Problem, state: SAState, samples: PyTree, noise: None, k: Array) -> SAState:
        value, gradient = jax.value_and_grad(lambda pair: _moved_loss(problem, samples, state.theta[1], *pair))(
            state.theta
        )
        return self.descend(lambda pair: tuple(map(problem.project, pair)), state, gradient, value, k)

    def deployment(self, state: Any) -> PyTree:
        return state.theta[1]

    def iterate(self, state: Any) -> PyTree:
        return state.theta[0]
