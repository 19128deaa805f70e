"""What a model does to each person."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.analysis.snapshot import Snapshot
from ppjax.core import columns, random, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree
from ppjax.model import risk as expected
from ppjax.model.agents.protocol import Population
from ppjax.model.distributions.protocol import Quadrature
from ppjax.model.distributions.strategic_rows import TableMap
from ppjax.model.losses import LogisticLoss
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
    """How far those with a positive label would have to move to be accepted: the social burden."""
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
    everyone, start = people(now), features_of(_unmoved(now.experiment.problem))
    start = start if everyone.rows is None else jax.tree.map(lambda leaf: leaf[everyone.rows], start)
    return everyone._replace(values=trees.subtract(features_of(everyone.values), start))


MEASURES: dict[str, Callable[[Snapshot], Weighted]] = {
    measure.__name__: measure for measure in (accuracy, acceptance, burden, loss, shift, cost)
}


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


def features_of(samples: PyTree) -> PyTree:
    return samples[0] if isinstance(samples, tuple) else samples
