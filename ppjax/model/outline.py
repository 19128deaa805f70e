"""One call of every function in a problem, marked by name: the little that must be traced to know what it computes."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from ppjax.core import random, rows, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import PyTree
from ppjax.model.agents.nodes import Network
from ppjax.model.agents.protocol import Agents, Population
from ppjax.model.distributions.protocol import Distribution
from ppjax.model.learners.protocol import Learner
from ppjax.model.problem import Problem
from ppjax.tracing import compiling, traces
from ppjax.tracing.fingerprints import mark


class OneAgent(NamedTuple):
    state: PyTree
    noise: PyTree
    sample: PyTree
    statistic: PyTree


def known_for_solving(problem: Problem, samples: int) -> contextlib.AbstractContextManager[None]:
    """For compiled code that reads the loss, the projection and D(θ), or else follows the agents until they settle."""

    def outline(problem: Problem) -> None:
        theta = mark("problem.theta0", problem.theta0)
        if problem.agents.distribution() is None:
            mark_agents(problem, theta)
        mark_laws(problem, theta, samples)

    return _known_by(outline, problem)


def known_for_theory(
    problem: Problem, samples: int, learner: Learner | None = None
) -> contextlib.AbstractContextManager[None]:
    """For compiled code that also follows the agents, and reads the step sizes."""

    def outline(problem: Problem, learner: Learner | None) -> None:
        theta = mark("problem.theta0", problem.theta0)
        mark_agents(problem, theta)
        mark_laws(problem, theta, samples, with_stationary=True)
        if learner is not None:
            mark_fields("learner", learner.traced_fields(any_number("k", jnp.int64)))

    return _known_by(outline, problem, learner)


def any_number(name: str, dtype: Any) -> Any:
    """A number that the program cannot take for a constant."""
    return mark(name, jnp.zeros((), dtype))


def mark_fields(owner: str, fields: dict[str, PyTree]) -> None:
    for name, value in fields.items():
        mark(f"{owner}.{name}", value)


def mark_agents(problem: Problem, theta: PyTree) -> list[OneAgent]:
    """One of each kind."""
    kinds = problem.agents.kinds_of_agents()
    names = ["problem.agents"] if len(kinds) == 1 else [f"problem.agents[{number}]" for number in range(len(kinds))]
    ones = [_mark_one(name, problem, agents.first(), theta) for name, (agents, _) in zip(names, kinds, strict=True)]
    for one in ones:
        if not trees.are_alike(one.sample, ones[0].sample):
            first, other = trees.shapes(ones[0].sample), trees.shapes(one.sample)
            raise PPJaxError(f"every node's samples must have one shape, but have {first} and {other}")
    return ones


def _mark_one(name: str, problem: Problem, agent: Agents, theta: PyTree) -> OneAgent:
    key = random.as_key(any_number("key", jnp.uint64))
    state = mark(f"{name}.init", agent.checked_init(key, theta))
    sample = mark(f"{name}.sample", agent.sample(state))
    _mark_loss(problem, theta, sample)
    mark_fields(name, agent.traced_fields(state, theta))
    noise = mark(f"{name}.draw", agent.draw(key))
    context = agent.context_alone(state)._replace(step=any_number("k", jnp.int64), round=any_number("round", jnp.int64))
    statistic = mark(f"{name}.statistic", context.statistic)
    if isinstance(agent, Population) and agent.comes_and_goes:
        mark(f"{name}.presence", agent.checked_presence(state))
    mark(f"{name}.step", agent.checked_step(state, theta, noise, context._replace(statistic=statistic)))
    return OneAgent(state, noise, sample, statistic)


def mark_laws(problem: Problem, theta: PyTree, samples: int, with_stationary: bool = False) -> None:
    """D(θ), and the stationary law if that is asked for or stands in for it."""
    if (law := problem.agents.distribution()) is not None:
        _mark_law("distribution", problem, law, theta, samples)
    elif isinstance(problem.agents, Network):
        for number, (agents, _) in enumerate(problem.agents.kinds_of_agents()):
            if (own := agents.distribution() or agents.stationary()) is not None:
                _mark_law(f"{number}.distribution", problem, own, theta, samples)
    if (law is None or with_stationary) and (stationary := problem.agents.stationary()) is not None:
        _mark_law("stationary", problem, stationary, theta, samples)


def _mark_law(name: str, problem: Problem, law: Distribution, theta: PyTree, samples: int) -> None:
    rules = law.rules_for(random.as_key(jnp.uint64(0)), samples, rough=False)
    data, _ = mark(f"problem.agents.{name}", law.support(theta, rules))
    _mark_loss(problem, theta, rows.row(data, 0))


def _mark_loss(problem: Problem, theta: PyTree, sample: PyTree) -> None:
    mark("problem.loss", problem.checked_loss(theta, sample))
    mark("problem.projection", problem.project(theta))
    if problem.constraints is not None:
        mark("problem.constraints", problem.excess(theta))


def _known_by(outline: Callable[..., None], *args: PyTree) -> contextlib.AbstractContextManager[None]:
    return compiling.known_by(traces.trace_afresh(outline, *args))
