"""Expectations over D(θ), by quadrature."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp

from ppjax.core import random, rows, trees
from ppjax.core.trees import Array, PyTree
from ppjax.model.distributions.protocol import RULES, Distribution, Quadrature
from ppjax.model.problem import Problem
from ppjax.solvers import differences
from ppjax.tracing import dataflow, jumps

Quantity: TypeAlias = Callable[[Problem, Quadrature, PyTree], PyTree]

_FEW = 32


def quadrature(problem: Problem, samples: int, rough: bool = False) -> Quadrature:
    """The same rules at every call, so that solvers and metrics agree. `rough` ones are for an integrand with steps."""
    law = problem.distribution("θ_PS, θ_PO or an expected loss (a problem's target may be given, or None)")
    rules = law.quadrature(key := random.as_key(jnp.uint64(0)), samples)
    has_fixed_nodes = 1 < len(rules.weights) < RULES and type(law).support is Distribution.support
    return law.random_rules(key, samples) if rough and has_fixed_nodes else rules


def on_a_few_nodes(problem: Problem, *quantities: Quantity) -> Callable[[Array, PyTree], list[PyTree]]:
    """`quantities` as a function of a random word and θ, cheap enough to be searched for jumps."""

    def function(chance: Array, theta: PyTree) -> list[PyTree]:
        rules = quadrature(problem, RULES * _FEW, rough=True)
        chosen = random.index(random.as_key(chance), rules.weights.shape[1], (_FEW,))
        few = jax.tree.map(lambda leaf: rows.take(leaf[0], chosen)[None], rules)
        return [quantity(problem, few, theta) for quantity in quantities]

    return function


def is_rough(problem: Problem, *quantities: Quantity) -> bool:
    """Whether autodiff would miss part of how any of these change with θ."""
    return jumps.misleads(on_a_few_nodes(problem, *quantities), problem.theta0)


def has_kinked_loss(problem: Problem) -> bool:
    return jumps.has_jump(on_a_few_nodes(problem, on_fixed_data), problem.theta0)


@jax.named_scope(dataflow.SAMPLING)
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


def on_fixed_data(problem: Problem, rules: Quadrature, model: PyTree) -> PyTree:
    """∇₁f(θ; θ_0)."""
    return jax.grad(decoupled_risk, 2)(problem, rules, model, problem.theta0)


def risk_gradient(problem: Problem, rules: Quadrature, theta: PyTree) -> PyTree:
    """∇V(θ)."""
    return differences.gradient(lambda theta: risk(problem, rules, theta), theta, is_rough(problem, risk))
