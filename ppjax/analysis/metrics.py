"""The built-in metrics, and asking for metrics by name."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from ppjax.analysis import learner_metrics
from ppjax.analysis.axes import Axes, Axis, player_axes, theta_axes
from ppjax.analysis.measures import MEASURES
from ppjax.analysis.outcomes import CostByGroup, CostByLabel, Features, Outcome
from ppjax.analysis.snapshot import Metric, Running, Snapshot, WithOptimum
from ppjax.core import trees
from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.node import as_leaves
from ppjax.core.trees import Array, PyTree
from ppjax.model import risk as expected
from ppjax.model.experiment import Experiment

type Metrics = str | Iterable[str] | Mapping[str, str | Metric | Running | WithOptimum]


def weighted_average(metric: Metric) -> Running:
    r"""Average a metric over the steps so far, with the step sizes as weights.

    $$\frac{\sum_{j \le k} \gamma_j \, \mathrm{metric}_j}{\sum_{j \le k} \gamma_j}$$

    That is its expectation at a step drawn with odds γ_j, which the paper's corollary bounds for non-convex losses.

    Args:
        metric: A function of a `Snapshot`.

    Returns:
        A metric to pass in `metrics`. The learner must have a `step_size`.

    References:
        Li and Wai, *State Dependent Performative Prediction with Stochastic Approximation*, 2022.
    """
    return Running(jax.tree_util.Partial(_weighted_term, as_leaves(metric, "metric")), _ratio)


def _weighted_term(metric: Metric, now: Snapshot) -> tuple[Array, Array]:
    learner: Any = now.experiment.learner
    if getattr(learner, "step_size", None) is None:
        raise PPJaxError("a weighted average needs a learner with a step_size")
    return learner.gamma(now.step) * metric(now), learner.gamma(now.step) * jnp.ones(())


def _ratio(totals: tuple[Array, Array], now: Snapshot) -> Array:
    return totals[0] / jnp.where(totals[1] > 0, totals[1], 1)


def squared_error(now: Snapshot) -> Array:
    return now.over_nodes(lambda theta: trees.squared_distance(theta, now.target), now.models)


def theta(now: Snapshot) -> PyTree:
    return now.models


def deployed(now: Snapshot) -> PyTree:
    return now.experiment.learner.deployment(now.learner)


def risk(now: Snapshot) -> Array:
    return now.expected(expected.risk)


def mean_field(now: Snapshot) -> Array:
    return trees.dot(*[now.expected(expected.mean_field)] * 2)


def risk_gradient(now: Snapshot) -> Array:
    return trees.dot(*[now.expected(expected.risk_gradient)] * 2)


def distance_to_optimum(now: Snapshot) -> Array:
    return trees.squared_distance(now.theta, now.optimum)


def excess_risk(now: Snapshot) -> Array:
    return risk(now) - now.expected(expected.risk, now.optimum)


def _regret(totals: tuple[Array, Array], now: Snapshot) -> Array:
    return totals[0] - totals[1] * now.expected(expected.risk, now.optimum)


OUTCOMES = {
    "holdout_" * held_out + measure + "_by_group" * by_group: Outcome(measure, held_out, by_group)
    for held_out in (False, True)
    for measure in MEASURES
    for by_group in (False, True)
    if not (held_out and measure in ("cost", "presence"))
}
BUILT_IN: dict[str, Any] = {
    "mse": squared_error,
    "theta": theta,
    "deployed": deployed,
    "risk": risk,
    "mean_field": mean_field,
    "risk_gradient": risk_gradient,
    "average_mean_field": weighted_average(mean_field),
    "average_risk_gradient": weighted_average(risk_gradient),
    "distance_to_optimum": WithOptimum(distance_to_optimum),
    "excess_risk": WithOptimum(excess_risk),
    "regret": WithOptimum(Running(learner_metrics.loss_and_count, _regret)),
    "mixed_stability": learner_metrics.MIXED_STABILITY,
    "disagreement": learner_metrics.disagreement,
    "losses": learner_metrics.losses,
    "shares": learner_metrics.shares,
    "multipliers": learner_metrics.multipliers,
    "violation": learner_metrics.violation,
    "features": Features(),
    "cost_by_label": CostByLabel(),
    **OUTCOMES,
}


def named(metrics: Metrics) -> dict[str, Any]:
    """Any way of asking for metrics, as a dictionary."""
    names = [metrics] if isinstance(metrics, str) else metrics
    pairs = list(metrics.items()) if isinstance(metrics, Mapping) else [(name, name) for name in names]
    for name, metric in pairs:
        if not isinstance(name, str) or not name.isidentifier():
            raise PPJaxError("name each metric with one word, as in metrics={'first': lambda now: now.theta[0]}")
        if name == "mse" != metric:
            raise PPJaxError("the name 'mse' is taken by the squared error, which is always saved")
        if isinstance(metric, str) and metric not in BUILT_IN:
            raise unknown("metric", metric, BUILT_IN)
    return dict(pairs)


def resolve(metrics: Metrics, has_target: bool) -> dict[str, Any]:
    """The functions to evaluate. The squared error is always one; with no target, θ is the default."""
    asked = named(metrics)
    if "mse" in asked and not has_target:
        raise PPJaxError("the problem has no target, so there is no mse to save")
    asked = {"mse": "mse", **asked} if has_target else asked or {"theta": "theta"}
    return {name: as_leaves(BUILT_IN[it] if isinstance(it, str) else it, name) for name, it in asked.items()}


def axes_of(metrics: Mapping[str, Any], experiment: Experiment) -> tuple[tuple[str, Axes], ...]:
    """What names the entries of each resolved metric."""
    problem = experiment.problem
    nodes = (Axis("node", getattr(problem.agents, "names", None)),) * experiment.learner.capabilities.by_node

    def axes(metric: Any) -> Axes:
        if getattr(metric, "func", None) in (theta, deployed):
            return nodes + theta_axes(problem)
        if getattr(metric, "func", None) in (learner_metrics.losses, learner_metrics.shares):
            return player_axes(problem)
        return metric.axes(problem) if isinstance(metric, Outcome | Features | CostByLabel | CostByGroup) else ()

    return tuple((name, found) for name in sorted(metrics) if (found := axes(metrics[name])))
