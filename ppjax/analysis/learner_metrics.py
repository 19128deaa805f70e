"""Metrics of games, of nodes, of constraints, and of all that has been deployed."""

from typing import Any

import jax
import jax.numpy as jnp

from ppjax.analysis.measures import people
from ppjax.analysis.outcomes import mean
from ppjax.analysis.snapshot import Running, Snapshot
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array
from ppjax.model import quadratic
from ppjax.model.agents.markets import ByShare
from ppjax.model.game import Game
from ppjax.model.learners.delayed import DelayedState
from ppjax.solvers.ascent import minimize_tree


def disagreement(now: Snapshot) -> Array:
    """The mean over the nodes of the squared distance from their mean."""
    if not now.experiment.learner.capabilities.by_node:
        raise PPJaxError("disagreement needs a model at each node, as pp.DSGD and pp.FedAvg have")
    return now.over_nodes(lambda theta: trees.squared_distance(theta, now.theta), now.models)


def losses(now: Snapshot) -> Array:
    """Each player's mean loss."""
    if not isinstance(game := now.experiment.problem, Game):
        raise PPJaxError("losses needs a game; for one learner, ask for loss")
    everyone = people(now)
    return mean(everyone._replace(values=jax.vmap(game.losses, (None, 0))(now.theta, everyone.values)))


def shares(now: Snapshot) -> Array:
    """Each player's share of the agents."""
    if not isinstance(now.experiment.problem.loss, ByShare):
        raise PPJaxError("shares needs a market: a game whose loss is pp.ByShare")
    everyone = people(now)
    return mean(everyone._replace(values=everyone.values[1]))


def multipliers(now: Snapshot) -> Array:
    state = now.learner.inner if isinstance(now.learner, DelayedState) else now.learner
    if not hasattr(state, "multipliers"):
        raise PPJaxError("multipliers needs a learner that has some, such as pp.PrimalDual")
    return state.multipliers


def violation(now: Snapshot) -> Array:
    """‖q(θ)₊‖²."""
    if now.experiment.problem.constraints is None:
        raise PPJaxError("violation needs pp.Problem(..., constraints=q), or a preset's budget")
    return jnp.sum(jnp.maximum(now.experiment.problem.excess(now.theta), 0) ** 2)


def loss_and_count(now: Snapshot) -> tuple[Array, Array]:
    """Of this step's deployment, on this step's samples."""
    return now.over_nodes(now.experiment.problem.batch_loss, now.deployed, now.samples, weighted=True), jnp.ones(())


def _hindsight(now: Snapshot) -> tuple[Array, Array, quadratic.Quadratic]:
    quadratic.require_quadratic(problem := now.experiment.problem, "mixed_stability", "regret takes any loss")

    def of_fixed_model(samples: Any) -> quadratic.Quadratic:
        return quadratic.of(lambda model: problem.batch_loss(model, samples), problem.theta0)

    return *loss_and_count(now), now.over_nodes(of_fixed_model, now.samples, weighted=True)


def _gap_to_best_fixed_model(totals: tuple[Array, Array, quadratic.Quadratic], now: Snapshot) -> Array:
    (incurred, count, fixed), problem = totals, now.experiment.problem
    count = jnp.maximum(count, 1)
    best = minimize_tree(
        lambda model: fixed.at(model, problem.theta0) / count, now.theta, problem.projection and problem.project
    )
    return (incurred - fixed.at(best, problem.theta0)) / count


MIXED_STABILITY = Running(_hindsight, _gap_to_best_fixed_model)
