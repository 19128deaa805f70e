"""Metrics of people: on average or in each group, among the agents or among those held out."""

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.analysis.axes import Axes, Axis, feature_axes
from ppjax.analysis.measures import MEASURES, Weighted, cost, features_of, people
from ppjax.analysis.snapshot import Metric, Snapshot
from ppjax.core import trees
from ppjax.core.errors import PPJaxError, some_of
from ppjax.core.node import Node, static
from ppjax.core.trees import Array, ArrayLike, PyTree
from ppjax.model.agents.chains import Immediate
from ppjax.model.agents.nodes import Nodes
from ppjax.model.agents.protocol import Population
from ppjax.model.people import Groups
from ppjax.model.problem import Problem


class Outcome(Node):
    """The mean of one of `MEASURES`. It is NaN for a group in which nobody counts, and once θ has diverged."""

    measure: str = static()
    held_out: bool = static(default=False)
    by_group: bool = static(default=False)

    def __call__(self, now: Snapshot) -> PyTree:
        problem = (now := now.pooled()).experiment.problem
        if self.held_out:
            now = now._replace(experiment=now.experiment.replace(problem=held_out(problem)), agents=None)
        means = mean(MEASURES[self.measure](now), self._groups(problem))
        # A θ that has diverged would otherwise pass for one that rejects everyone.
        return jax.tree.map(lambda leaf: leaf + 0 * trees.dot(now.theta, now.theta), means)

    def axes(self, problem: Problem) -> Axes:
        own = feature_axes(problem) if self.measure in ("shift", "mean_features") else ()
        return (Axis("group", groups.names), *own) if (groups := self._groups(problem)) else own

    def _groups(self, problem: Problem) -> Groups | None:
        if not self.by_group:
            return None
        if (groups := (held_out(problem) if self.held_out else problem).groups) is None:
            owner = "pp.Holdout" if self.held_out else "pp.Problem"
            raise PPJaxError(f"{self.measure} by group needs groups: set a table's group, or give {owner} its groups")
        return groups


def held_out(problem: Problem) -> Problem:
    """The problem whose D(θ) is the held-out people's."""
    if (holdout := problem.holdout) is None:
        raise PPJaxError("nobody is held out: set a table's holdout to a share, or give pp.Problem a pp.Holdout")
    law = problem.distribution("a held-out metric").on_rows(holdout.features, holdout.labels, **holdout.traits)
    return problem.replace(agents=Immediate(law), groups=holdout.groups, holdout=None)


def mean(found: Weighted, groups: Groups | None = None) -> PyTree:
    values, weights, rows, finish = found
    count = len(jax.tree.leaves(values)[0])
    weights = jnp.ones(count) if weights is None else weights.astype(float)
    if groups is not None:
        if rows is None and len(groups.numbers) != count:
            raise PPJaxError(f"there are {count:,} agents, but groups are given for {len(groups.numbers):,}")
        numbers = jnp.asarray(groups.numbers) if rows is None else jnp.asarray(groups.numbers)[rows]

    def total(terms: Array) -> Array:
        return terms.sum(0) if groups is None else jax.ops.segment_sum(terms, numbers, len(groups.names))

    def average(leaf: Array) -> Array:
        own = weights.reshape(-1, *[1] * (leaf.ndim - 1))
        return total(jnp.where(own != 0, own * leaf, 0)) / total(own)

    means = jax.tree.map(average, values)
    return means if finish is None else (jax.vmap(finish) if groups else finish)(means)


class CostByGroup(Node):
    groups: Groups

    def __call__(self, now: Snapshot) -> Array:
        return mean(cost(now.pooled()), self.groups)

    def axes(self, problem: Problem) -> Axes:
        return (Axis("group", self.groups.names),)


def cost_by_group(groups: ArrayLike, count: int | None = None) -> Metric:
    """The mean cost of moving in each of any groups. For the problem's own groups, ask for "cost_by_group" by name.

    Args:
        groups: Each agent's group, as a number or a name. The groups come out in sorted order.
        count: The number of groups. With it, those numbered from 0 keep their places even if some are empty.

    Returns:
        A metric to pass in `metrics`.
    """
    if count is not None and np.ndim(groups) == 1 and (trees.is_traced(groups) or np.isin(groups, range(count)).all()):
        return CostByGroup(Groups(trees.namespace(groups).asarray(groups).astype(int), tuple(map(str, range(count)))))
    named = Groups.of(groups)
    if count not in (None, len(named.names)):
        raise PPJaxError(f"there are {len(named.names):,} groups ({some_of(named.names)}), and not {count:,}")
    return CostByGroup(named)


class CostByLabel(Node):
    def __call__(self, now: Snapshot) -> Array:
        paid, (_, y) = cost(now := now.pooled()), people(now).values
        (axis,) = self.axes(now.experiment.problem)
        return mean(paid, Groups(jnp.where(y % 1 == 0, jnp.maximum(y, 0), -1).astype(int), axis.names or ()))

    def axes(self, problem: Problem) -> Axes:
        return (Axis("label", getattr(problem.loss, "classes", None) or ("0", "1")),)


class Features(Node):
    """Each agent's features as they stand."""

    def __call__(self, now: Snapshot) -> PyTree:
        agents = (now := now.pooled()).experiment.problem.agents
        if isinstance(agents, Nodes):
            raise PPJaxError(
                "features needs one population or chain; for pp.Nodes, read now.agents in a metric of your own"
            )
        if isinstance(agents, Population):
            return features_of(now.experiment.problem, people(now).values)
        return features_of(now.experiment.problem, jax.vmap(agents.sample)(now.agents))

    def axes(self, problem: Problem) -> Axes:
        return (Axis("agent"), *feature_axes(problem))
