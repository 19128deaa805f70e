"""Expectations over D(θ), by quadrature."""

import jax
import jax.numpy as jnp

from ppjax.core import random, trees
from ppjax.core.trees import Array, PyTree
from ppjax.model.distributions.protocol import Quadrature
from ppjax.model.problem import Problem


def quadrature(problem: Problem, samples: int) -> Quadrature:
    """The same rules at every call, so that solvers and metrics agree with one another."""
    law = problem.distribution("θ_PS, θ_PO or an expected loss (a problem's target may be given, or None)")
    return law.quadrature(random.as_key(jnp.uint64(0)), samples)


def support(problem: Problem, rules: Quadrature, deployed: PyTree) -> tuple[PyTree, Array]:
    """Weighted samples that stand for D(deployed)."""
    return problem.distribution("an expected loss").support(deployed, rules)


def flat_gradient(problem: Problem, theta: PyTree, z: PyTree) -> Array:
    """∇ℓ(θ; z) as one vector."""
    return trees.flatten(jax.grad(problem.sample_loss)(theta, z))


def decoupled_risk(problem: Problem, rules: Quadrature, model: PyTree, deployed: PyTree) -> Array:
    """f(θ₁; θ₂): the expected loss of `model` on the data that `deployed` brings about."""
    samples, weights = support(problem, rules, deployed)
    return jnp.sum(weights * jax.vmap(problem.sample_loss, (None, 0))(model, samples))


def risk(problem: Problem, rules: Quadrature, theta: PyTree) -> Array:
    """V(θ) = f(θ; θ)."""
    return decoupled_risk(problem, rules, theta, theta)


def mean_field(problem: Problem, rules: Quadrature, theta: PyTree) -> PyTree:
    """h(θ) = ∇₁f(θ; θ)."""
    return jax.grad(decoupled_risk, 2)(problem, rules, theta, theta)


def risk_gradient(problem: Problem, rules: Quadrature, theta: PyTree) -> PyTree:
    """∇V(θ)."""
    return jax.grad(risk, 2)(problem, rules, theta)
