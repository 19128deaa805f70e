"""What a model does to people: on average or in each group, among the agents or among those held out."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.analysis.axes import Axes, Axis, feature_axes
from ppjax.analysis.snapshot import Metric, Snapshot
from ppjax.core import columns, random, trees
from ppjax.core.errors import PPJaxError, some_of
from ppjax.core.node import Node, static
from ppjax.core.trees import Array, PyTree
from ppjax.model import risk as expected
from ppjax.model.agents.chains import Immediate
from ppjax.model.agents.protocol import Population
from ppjax.model.distributions.protocol import Quadrature
from ppjax.model.distributions.strategic_rows import TableMap
from ppjax.model.losses import LogisticLoss
from ppjax.model.people import Groups
from ppjax.model.problem import Problem
from ppjax.solvers.shortest import is_linear
from ppjax.tracing import dataflow


class Weighted(NamedTuple):
    """Values with a first axis of people, and how much each counts."""

    values: PyTree
    weights: Any = None  # if not all alike
    rows: Array | None = None  # whose they are, if not one for each agent in order
    finish: Callable[[Array], Array] | None = None  # for each mean


def people(now: Snapshot) -> Weighted:
    """A population's samples as it stands, and otherwise D(θ)."""
    agents = now.experiment.problem.agents
    if isinstance(agents, Population):
        return Weighted(agents.each(lambda agent, state: agent.sample(state), now.agents))
    return now.expected(_support, rough=True)


def _support(problem: Problem, rules: Quadrature, theta: PyTree) -> Weighted:
    return Weighted(*expected.support(problem, rules, theta), problem.distribution("a metric").rows_of_support(rules))


def accuracy(now: Snapshot) -> Weighted:
    found = _decisions(now, now.experiment.problem.predict, "accuracy")
    predicted, y = found.values
    return found._replace(values=predicted == (y > 0 if predicted.dtype == bool else y))


def acceptance(now: Snapshot) -> Weighted:
    found = _decisions(now, now.experiment.problem.accepts, "acceptance")
    return found._replace(values=found.values[0])


def _decisions(now: Snapshot, decide: Callable[[PyTree, PyTree], Array], needed_for: str) -> Weighted:
    """Each person's, with their label."""
    if (table := now.experiment.problem.agents.shifted_table()) and (linear := _linear(now, table.features)):
        unmoved, slope = linear
        return Weighted((unmoved + (now.agents * columns.narrow(slope, table.columns)[None]).sum(1) > 0, table.labels))
    x, y = _pair((everyone := people(now)).values, needed_for)
    return everyone._replace(values=(jax.vmap(decide, (None, 0))(now.theta, x), y))


def _linear(now: Snapshot, features: Array) -> tuple[Array, Array] | None:
    """If decisions follow a score that is linear in x: that of each row, in one matrix product, and its slope."""
    problem, origin = now.experiment.problem, jnp.zeros(features.shape[1:])
    if problem.score is None and type(problem.loss) is not LogisticLoss:
        return None
    if problem.score is not None and jnp.size(problem.score(now.theta, origin)) > 1:
        return None
    if not is_linear(score := functools.partial(problem.margin, now.theta), origin):
        return None
    offset, slope = jax.value_and_grad(score)(origin)
    return features @ slope + offset, slope


def loss(now: Snapshot) -> Weighted:
    everyone = people(now)
    return everyone._replace(values=jax.vmap(now.experiment.problem.sample_loss, (None, 0))(now.theta, everyone.values))


def burden(now: Snapshot) -> Weighted:
    """How far those with a positive label would have to move to be accepted (after Milli et al., 2019)."""
    problem = now.experiment.problem
    table, (features, labels) = _table(problem), _pair(_unmoved(problem), "burden")
    if not hasattr(table, "burden"):
        raise PPJaxError("burden needs a population with a method burden(score), such as pp.GradientAscent")
    unmoved, slope = _linear(now, features) or (features, None)

    def one(agent: Any, own: Array) -> Array:
        if slope is None:
            return agent.burden(lambda move: problem.margin(now.theta, own + move))
        return agent.burden(lambda move: own + trees.dot(slope, move))

    is_map = isinstance(table, TableMap)
    return Weighted(
        jax.vmap(functools.partial(one, table))(unmoved) if is_map else table.each(one, unmoved), labels > 0
    )


def cost(now: Snapshot) -> Weighted:
    agents = now.experiment.problem.agents
    if not isinstance(agents, Population) or not hasattr(agents, "cost"):
        raise PPJaxError("the cost of moving needs a population with a method cost(state), such as pp.GradientAscent")
    return Weighted(agents.each(lambda agent, state: agent.cost(state), now.agents))


def shift(now: Snapshot) -> Weighted:
    if table := now.experiment.problem.agents.shifted_table():
        return Weighted(now.agents, finish=jnp.zeros(table.features.shape[1]).at[np.array(table.columns)].set)
    everyone, start = people(now), _features(_unmoved(now.experiment.problem))
    start = start if everyone.rows is None else jax.tree.map(lambda leaf: leaf[everyone.rows], start)
    return everyone._replace(values=trees.subtract(_features(everyone.values), start))


MEASURES: dict[str, Callable[[Snapshot], Weighted]] = {
    measure.__name__: measure for measure in (accuracy, acceptance, burden, loss, shift, cost)
}


class Outcome(Node):
    """The mean of one of `MEASURES`. It is NaN for a group in which nobody counts."""

    measure: str = static()
    held_out: bool = static(default=False)
    by_group: bool = static(default=False)

    def __call__(self, now: Snapshot) -> PyTree:
        problem = now.experiment.problem
        if self.held_out:
            now = now._replace(experiment=now.experiment.replace(problem=held_out(problem)), agents=None)
        return mean(MEASURES[self.measure](now), self._groups(problem))

    def axes(self, problem: Problem) -> Axes:
        own = feature_axes(problem) if self.measure == "shift" else ()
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
    law = problem.distribution("a held-out metric").on_rows(holdout.features, holdout.labels, *holdout.traits)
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
        return mean(cost(now), self.groups)

    def axes(self, problem: Problem) -> Axes:
        return (Axis("group", self.groups.names),)


def cost_by_group(groups: Any, count: int | None = None) -> Metric:
    """The mean cost of moving in each group, in sorted order, given each agent's group: a number or a name.

    With a `count`, groups that are numbered from 0 keep their places even if some are empty.
    """
    if count is not None and np.ndim(groups) == 1 and (trees.is_traced(groups) or np.isin(groups, range(count)).all()):
        return CostByGroup(Groups(trees.namespace(groups).asarray(groups).astype(int), tuple(map(str, range(count)))))
    named = Groups.of(groups)
    if count not in (None, len(named.names)):
        raise PPJaxError(f"there are {len(named.names):,} groups ({some_of(named.names)}), and not {count:,}")
    return CostByGroup(named)


class CostByLabel(Node):
    def __call__(self, now: Snapshot) -> Array:
        paid, (_, y) = cost(now), people(now).values
        (axis,) = self.axes(now.experiment.problem)
        return mean(paid, Groups(jnp.where(y % 1 == 0, jnp.maximum(y, 0), -1).astype(int), axis.names or ()))

    def axes(self, problem: Problem) -> Axes:
        return (Axis("label", getattr(problem.loss, "classes", None) or ("0", "1")),)


class Features(Node):
    """Each agent's features as they stand."""

    def __call__(self, now: Snapshot) -> PyTree:
        agents = now.experiment.problem.agents
        if isinstance(agents, Population):
            return _features(people(now).values)
        return _features(jax.vmap(agents.sample)(now.agents))

    def axes(self, problem: Problem) -> Axes:
        return (Axis("agent"), *feature_axes(problem))


def _unmoved(problem: Problem) -> PyTree:
    """Each agent's sample before any round."""
    table = _table(problem)
    if rows := table if isinstance(table, TableMap) else table.shifted_table():
        return jnp.asarray(rows.features), jnp.asarray(rows.labels)

    def start(key: Array) -> PyTree:
        return table.each(lambda agent: agent.sample(agent.checked_init(key, problem.theta0)))

    if any(jax.tree.leaves(dataflow.sources(start, key := random.as_key(jnp.uint64(0))))):
        raise PPJaxError(f"{type(table).__name__}.init is random, so where its agents started is not known")
    return start(key)


def _table(problem: Problem) -> Any:
    """The population or the rows behind the agents."""
    agents, law = problem.agents, problem.agents.distribution()
    table = agents if isinstance(agents, Population) else getattr(law, "population", law)
    if not isinstance(table, Population | TableMap):
        raise PPJaxError("shift and burden need agents who start from the rows of a table, as pp.GradientAscent's do")
    return table


def _pair(samples: PyTree, needed_for: str) -> tuple[PyTree, Array]:
    if not (isinstance(samples, tuple) and len(samples) == 2):
        raise PPJaxError(f"{needed_for} needs samples z = (x, y) and a classifier")
    return samples


def _features(samples: PyTree) -> PyTree:
    return samples[0] if isinstance(samples, tuple) else samples
