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
from ppjax.model.agents.markets import ByShare, at_each_player
from ppjax.model.agents.protocol import Population
from ppjax.model.distributions.protocol import Quadrature
from ppjax.model.distributions.strategic_rows import TableMap
from ppjax.model.losses import LogisticLoss, SquaredLoss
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
        return Weighted(agents.each(lambda agent, state: agent.sample(state), now.agents), attendance(now))
    return now.expected(_support, rough=True)


def attendance(now: Snapshot) -> Array | None:
    """How much each of a population counts, if they come and go."""
    agents = now.experiment.problem.agents
    if not (isinstance(agents, Population) and agents.comes_and_goes):
        return None
    return agents.each(lambda agent, state: agent.checked_presence(state), now.agents)


def presence(now: Snapshot) -> Weighted:
    if (weights := attendance(now)) is None:
        raise PPJaxError("presence needs a population with a method presence(state), such as pp.Retention")
    return Weighted(weights)


def _support(problem: Problem, rules: Quadrature, theta: PyTree) -> Weighted:
    return Weighted(*expected.support(problem, rules, theta), problem.distribution("a metric").rows_of_support(rules))


def accuracy(now: Snapshot) -> Weighted:
    return _judged(now, "predict", lambda decided, y: decided == (y > 0 if decided.dtype == bool else y), "accuracy")


def acceptance(now: Snapshot) -> Weighted:
    return _judged(now, "accepts", lambda decided, y: decided, "acceptance")


def _judged(now: Snapshot, method: str, judge: Callable[[Array, Array], Array], needed_for: str) -> Weighted:
    """`judge(decision, label)` for each person. In a market, that is the mean over the players that it uses."""
    problem = now.experiment.problem
    if (table := problem.agents.shifted_table()) and (linear := _linear(now, table.features)):
        unmoved, slope = linear
        scores = unmoved + (now.agents * columns.narrow(slope, table.columns)[None]).sum(1)
        return Weighted(judge(scores > 0, table.labels), attendance(now))
    everyone = people(now)
    if not isinstance(problem.loss, ByShare):
        x, y = _pair(everyone.values, needed_for)
        return everyone._replace(values=judge(jax.vmap(getattr(problem, method), (None, 0))(now.theta, x), y))
    (x, y), shares = _pair(everyone.values[0], needed_for), everyone.values[1]
    decide = getattr(Problem(problem.loss.loss, problem.agents, problem.theta0[0], score=problem.score), method)
    decided = jax.vmap(functools.partial(at_each_player, decide, now.theta))(x)
    return everyone._replace(values=(shares * judge(decided, y[:, None])).sum(1))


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
    counted = labels > 0 if (present := attendance(now)) is None else (labels > 0) * present
    return Weighted(jax.vmap(functools.partial(one, table))(unmoved) if is_map else table.each(one, unmoved), counted)


def cost(now: Snapshot) -> Weighted:
    agents = now.experiment.problem.agents
    if not isinstance(agents, Population) or not hasattr(agents, "cost"):
        raise PPJaxError("the cost of moving needs a population with a method cost(state), such as pp.GradientAscent")
    return Weighted(agents.each(lambda agent, state: agent.cost(state), now.agents), attendance(now))


def shift(now: Snapshot) -> Weighted:
    if table := now.experiment.problem.agents.shifted_table():
        widen = jnp.zeros(table.features.shape[1]).at[np.array(table.columns)].set
        return Weighted(now.agents, attendance(now), finish=widen)
    return _change(now, functools.partial(features_of, now.experiment.problem))


def mean_features(now: Snapshot) -> Weighted:
    return (everyone := people(now))._replace(values=features_of(now.experiment.problem, everyone.values))


def improvement(now: Snapshot) -> Weighted:
    """The change in the label."""
    return _change(now, lambda z: 1.0 * _pair(z, "improvement")[1])


def gaming(now: Snapshot) -> Weighted:
    """The change in the score, less that in the label."""
    problem = now.experiment.problem
    score = trees.dot if type(problem.loss) is SquaredLoss and problem.score is None else problem.margin
    return _change(now, lambda z: score(now.theta, _pair(z, "gaming")[0]) - z[1])


def _change(now: Snapshot, function: Callable[[PyTree], PyTree]) -> Weighted:
    """In a function of each one's sample, since before it moved."""
    everyone, problem = people(now), now.experiment.problem
    if hasattr(law := problem.agents.distribution(), "unmoved") and not isinstance(problem.agents, Population):
        start = now.expected(lambda _, rules, theta: jax.vmap(jax.vmap(law.unmoved))(rules.noise), rough=True)  # type: ignore[union-attr]
        start = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), start)
    else:
        start = jax.tree.map(lambda leaf: leaf if everyone.rows is None else leaf[everyone.rows], _unmoved(problem))
    return everyone._replace(values=trees.subtract(jax.vmap(function)(everyone.values), jax.vmap(function)(start)))


MEASURES: dict[str, Callable[[Snapshot], Weighted]] = {
    measure.__name__: measure
    for measure in (accuracy, acceptance, burden, loss, shift, cost, mean_features, improvement, gaming, presence)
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
        raise PPJaxError(
            "burden, shift, improvement and gaming need agents who start from a table's rows, as pp.GradientAscent's do"
        )
    return table


def _pair(samples: PyTree, needed_for: str) -> tuple[PyTree, Array]:
    if not (isinstance(samples, tuple) and len(samples) == 2):
        raise PPJaxError(f"{needed_for} needs samples z = (x, y) and a classifier")
    return samples


def features_of(problem: Problem, samples: PyTree) -> PyTree:
    samples = samples[0] if isinstance(problem.loss, ByShare) else samples
    return samples[0] if isinstance(samples, tuple) else samples
