"""One step of one replicate, traced part by part: what a task computes, and the shapes of what it keeps."""

import contextlib
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ppjax.analysis.solving import SAMPLES
from ppjax.core import fields, random, trees
from ppjax.core.trees import PyTree
from ppjax.crowds.sites import crowd_of
from ppjax.engine.task import Saved, State, Task
from ppjax.model.agents.protocol import Population
from ppjax.model.outline import OneAgent, any_number, mark_agents, mark_fields, mark_laws
from ppjax.model.problem import NashPoint, OptimalPoint, StablePoint
from ppjax.tracing import compiling, traces
from ppjax.tracing.fingerprints import mark
from ppjax.tracing.traces import Trace


class Outline(NamedTuple):
    trace: Trace
    agents: list[OneAgent]  # one of each kind
    learner_noise: PyTree
    state: State
    saved: Saved

    def known(self) -> contextlib.AbstractContextManager[None]:
        return compiling.known_by(self.trace)


def outline(task: Task) -> Outline:
    """Of the user's code as it is now."""
    trace = traces.trace_afresh(mark_task, task, inputs=fields.leaf_paths(task))
    return Outline(trace, *trace.shapes)


def mark_task(task: Task) -> tuple[list[OneAgent], PyTree, State, Saved]:
    """Parts come before those that call them, so the first that differs is the one that was edited."""
    problem, learner, agents = task.experiment.problem, task.experiment.learner, task.experiment.problem.agents
    theta, k, key = mark("problem.theta0", problem.theta0), any_number("k", jnp.int64), any_number("key", jnp.uint64)
    ones = mark_agents(problem, theta)
    if isinstance(problem.target, StablePoint | NashPoint) or task.optimum is not None:
        mark_laws(problem, theta, SAMPLES)
    solved = [isinstance(problem.target, kind) for kind in (StablePoint, OptimalPoint, NashPoint)]
    mark("problem.target", (np.array(solved), None if any(solved) else task.target_at(k)))
    kinds = agents.kinds_of_agents()
    sizes = [(it.active, it.size, count) for it, count in kinds if isinstance(it, Population)]
    mark("problem.agents.active", np.array(sizes) if sizes else None)
    standing, samples = crowd_of(agents, problem.theta0, learner, packs=False).like(iter(ones))

    mark("learner's ratios", np.array([learner.batch, learner.learner_steps, learner.agent_rounds]))
    mark_fields("learner", learner.traced_fields(k))
    own = mark("learner.init", trees.as_carried(learner.init(problem, theta, k)))
    noise = mark("learner.draw", learner.draw(problem, random.as_key(key)))
    deployed = mark("learner.deploy", learner.deploy(problem, own, noise, k))
    mark("learner.step", learner.step(problem, own, samples, noise, k))
    mark("learner.iterate", learner.iterate(own))

    state = State(own, **standing._asdict())
    if task.running:
        terms = task.terms(state, deployed, samples, k)
        state = state._replace(totals={name: mark(f"the term of {name}", term) for name, term in terms.items()})
    saved = task.measure(state, k)
    mark_fields("metrics", saved.values)
    return ones, noise, state, saved
