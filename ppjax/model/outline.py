"""One call of every function in a problem, marked by name: the little that must be traced to know what it computes."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core import random, rows
from ppjax.core.trees import PyTree
from ppjax.model import risk
from ppjax.model.agents.chains import Immediate
from ppjax.model.agents.protocol import Context, Population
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
    """For compiled code that reads the loss, the projection and D(θ)."""
    return _known_by(lambda problem: mark_law(problem, mark("problem.theta0", problem.theta0), samples), problem)


def known_for_theory(
    problem: Problem, samples: int, learner: Learner | None = None
) -> contextlib.AbstractContextManager[None]:
    """For compiled code that also follows the agents, and reads the step sizes."""

    def outline(problem: Problem, learner: Learner | None) -> None:
        theta = mark("problem.theta0", problem.theta0)
        mark_agents(problem, theta)
        if problem.agents.distribution() is not None:
            mark_law(problem, theta, samples)
        if (law := problem.agents.stationary()) is not None:
            mark_law(problem.replace(agents=Immediate(law)), theta, samples, "stationary")
        if learner is not None:
            mark_fields("learner", learner.traced_fields(any_number("k", jnp.int64)))

    return _known_by(outline, problem, learner)


def any_number(name: str, dtype: Any) -> Any:
    """A number that the program cannot take for a constant."""
    return mark(name, jnp.zeros((), dtype))


def mark_fields(owner: str, fields: dict[str, PyTree]) -> None:
    for name, value in fields.items():
        mark(f"{owner}.{name}", value)


def mark_agents(problem: Problem, theta: PyTree) -> OneAgent:
    agent, key = problem.agents.first(), random.as_key(any_number("key", jnp.uint64))
    state = mark("problem.agents.init", agent.checked_init(key, theta))
    sample = mark("problem.agents.sample", agent.sample(state))
    _mark_loss(problem, theta, sample)
    mark_fields("problem.agents", agent.traced_fields(state, theta))
    noise = mark("problem.agents.draw", agent.draw(key))
    term = agent.statistic(state) if isinstance(agent, Population) else None
    statistic = mark("problem.agents.statistic", jax.tree.map(lambda leaf: jnp.divide(leaf, 1), term))
    context = Context(any_number("k", jnp.int64), any_number("round", jnp.int64), statistic)
    mark("problem.agents.step", agent.checked_step(state, theta, noise, context))
    return OneAgent(state, noise, sample, statistic)


def mark_law(problem: Problem, theta: PyTree, samples: int, method: str = "distribution") -> None:
    data, _ = mark(f"problem.agents.{method}", risk.support(problem, risk.quadrature(problem, samples), theta))
    _mark_loss(problem, theta, rows.row(data, 0))


def _mark_loss(problem: Problem, theta: PyTree, sample: PyTree) -> None:
    mark("problem.loss", problem.checked_loss(theta, sample))
    mark("problem.projection", problem.project(theta))


def _known_by(outline: Callable[..., None], *args: PyTree) -> contextlib.AbstractContextManager[None]:
    return compiling.known_by(traces.trace_afresh(outline, *args))
