"""Expectations over D(θ), by quadrature."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from ppjax.core import random, rows, trees
from ppjax.core.trees import Array, PyTree
from ppjax.model.distributions.protocol import RULES, Quadrature
from ppjax.model.problem import Problem
from ppjax.solvers import differences
from ppjax.tracing import dataflow, jumps

type Quantity = Callable[[Problem, Quadrature, PyTree], PyTree]

_FEW = 32  # nodes of a quadrature, on which it is searched for jumps


def quadrature(problem: Problem, samples: int, rough: bool = False) -> Quadrature:
    """The same rules at every call, so that solvers and metrics agree. `rough` ones are for an integrand with steps."""
    return problem.distribution("an expected loss").rules_for(random.as_key(jnp.uint64(0)), samples, rough)


def on_a_few_nodes(problem: Problem, *quantities: Quantity) -> Callable[[Array, PyTree], list[PyTree]]:
    """`quantities` as a function of a random word and θ, cheap enough to be searched for jumps."""

    def function(chance: Array, theta: PyTree) -> list[PyTree]:
        rules = quadrature(problem, RULES * _FEW, rough=True)
        nodes = rules.weights.shape[1]
        chosen = random.index(random.as_key(chance), nodes, (_FEW,)) if nodes > _FEW else jnp.arange(nodes)
        few = jax.tree.map(lambda leaf: rows.take(leaf[0], chosen)[None], rules)
        return [quantity(problem, few, theta) for quantity in quantities]

    return function


def is_rough(problem: Problem, *quantities: Quantity) -> bool:
    """Whether autodiff would miss part of how any of these change with θ."""
    return jumps.misleads(on_a_few_nodes(problem, *quantities), problem.theta0)


def has_kinked_loss(problem: Problem) -> bool:
    return jumps.has_jump(on_a_few_nodes(problem, on_fixed_data), problem.theta0)


def has_flat_loss(problem: Problem) -> bool:
    """Whether the data reach the loss's dependence on θ only through steps, as in the 0–1 loss."""

    def on_data(z: PyTree) -> PyTree:
        return jax.grad(problem.sample_loss)(problem.theta0, z)

    z = jax.eval_shape(lambda: rows.row(support(problem, quadrature(problem, RULES), problem.theta0)[0], 0))
    if dataflow.depends_on(on_data, z):
        return False
    return dataflow.Source.STEP in dataflow.sources(
        lambda theta: problem.sample_loss(theta, trees.zeros_like(z)), problem.theta0
    )


@jax.named_scope(dataflow.SAMPLING)
def support(problem: Problem, rules: Quadrature, deployed: PyTree) -> tuple[PyTree, Array]:
    """Weighted samples that stand for D(deployed)."""
    return problem.distribution("an expected loss").support(deployed, rules)


def flat_gradient(problem: Problem, theta: PyTree, z: PyTree) -> Array:
    """∇ℓ(θ; z) as one vector."""
    return trees.flatten(jax.grad(problem.sample_loss)(theta, z))


def decoupled_risk(problem: Problem, rules: Quadrature, model: PyTree, deployed: PyTree) -> Array:
    """f(θ₁; θ₂): the expected loss of `model` on the data that `deployed` brings about."""
    return loss_on(problem, support(problem, rules, deployed), model, deployed)


def loss_on(problem: Problem, data: tuple[PyTree, Array], model: PyTree, deployed: PyTree) -> Array:
    """The same on weighted samples. In a game, each part of `model` is judged against the others' `deployed`."""
    return functools.reduce(
        jnp.add, [_expected(loss, theta, *data) for loss, theta in problem.deviations(model, deployed)]
    )


def unilateral_risk(problem: Problem, rules: Quadrature, model: PyTree, deployed: PyTree) -> Array:
    """The sum of each player's risk, were it alone to deploy its part of `model`. For one learner, V(model)."""
    deviations = problem.deviations(model, deployed)
    return functools.reduce(
        jnp.add, [_expected(loss, theta, *support(problem, rules, theta)) for loss, theta in deviations]
    )


def _expected(loss: Callable[[PyTree, PyTree], Array], theta: PyTree, samples: PyTree, weights: Array) -> Array:
    return jnp.sum(weights * jax.vmap(loss, (None, 0))(theta, samples))


def risk(problem: Problem, rules: Quadrature, theta: PyTree) -> Array:
    """V(θ) = f(θ; θ)."""
    return _expected(problem.sample_loss, theta, *support(problem, rules, theta))


def mean_field(problem: Problem, rules: Quadrature, theta: PyTree) -> PyTree:
    """h(θ) = ∇₁f(θ; θ)."""
    return jax.grad(decoupled_risk, 2)(problem, rules, theta, theta)


def on_fixed_data(problem: Problem, rules: Quadrature, model: PyTree) -> PyTree:
    """∇₁f(θ; θ_0)."""
    return jax.grad(decoupled_risk, 2)(problem, rules, model, problem.theta0)


def risk_gradient(problem: Problem, rules: Quadrature, theta: PyTree) -> PyTree:
    """∇V(θ)."""
    return differences.gradient(lambda theta: risk(problem, rules, theta), theta, is_rough(problem, risk))


def nash_field(problem: Problem, rules: Quadrature, theta: PyTree) -> PyTree:
    """Each player's ∇ᵢVᵢ(θ)."""
    return differences.gradient(lambda own: unilateral_risk(problem, rules, own, theta), theta, is_rough(problem, risk))
