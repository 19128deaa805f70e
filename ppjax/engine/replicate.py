"""One step of one replicate: the agents move, and then the learner does. Both engines run this."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ppjax.core import random, rows, trees
from ppjax.core.streams import Purpose, Streams, replicate_states
from ppjax.core.trees import Array, PyTree
from ppjax.crowds.protocol import Keep, Standing
from ppjax.crowds.sites import crowd_of
from ppjax.engine.task import Saved, State, Task
from ppjax.model.agents.protocol import Context
from ppjax.tracing import dataflow


class Noise(NamedTuple):
    rounds: PyTree
    samples: PyTree
    learner: PyTree


class Replicate:
    """Replicates differ only in their `root` stream. With `reversible`, a step suits reverse mode."""

    def __init__(self, task: Task, reversible: bool = False) -> None:
        self.task, self.reversible = task, reversible
        self.problem, self.learner = problem, learner = task.experiment.problem, task.experiment.learner
        self.crowd = crowd_of(problem.agents, problem.theta0, learner, reversible)

    def root(self, number: Array) -> Array:
        return replicate_states(self.task.seed, number if self.task.first is None else self.task.first + number)

    def init(self, root: Array, k: Array) -> State:
        """The state at θ_0, with k steps counted as done."""
        theta = self.problem.project(self.problem.theta0)
        own = self.learner.init(self.problem, theta, k + 1)
        standing = self.crowd.init(Streams(root, jnp.int64(0)), theta)
        state = State(own, **standing._asdict())
        if self.task.running:
            terms = jax.eval_shape(lambda: self.step(state, self.draw(root, k), k).totals)
            state = state._replace(totals=trees.zeros_like(terms))
        return trees.as_carried(state)

    @jax.named_scope(dataflow.SAMPLING)
    def draw(self, root: Array, k: Array) -> Noise:
        """All the noise of step k."""
        streams = Streams(root, k)
        own = self.learner.draw(self.problem, random.as_key(streams.at(Purpose.LEARNER, 0)))
        return Noise(self.crowd.draw_rounds(streams), self.crowd.draw_samples(streams), own)

    def step(self, state: State, noise: Noise, k: Array, live: Array | None = None) -> State:
        """Update k. Where `live` is given and false, the state stays as it was."""
        theta = self.learner.deploy(self.problem, state.learner, noise.learner, k)
        state = self._move_agents(state, theta, noise.rounds, k, live)
        samples, anyone = self.crowd.sample(state.standing, noise.samples, k)
        if anyone is not None:  # with nobody there, the learner waits
            live = anyone if live is None else live & anyone
        updated = self.learner.step(self.problem, state.learner, samples, noise.learner, k)
        state = state._replace(learner=_keep_if(live)(updated, state.learner))
        if not self.task.running:
            return state
        terms = self.task.terms(state, theta, samples, k)
        totals = terms if state.totals is None else _keep_if(live)(trees.add(state.totals, terms), state.totals)
        return state._replace(totals=totals)

    def foresee(self, state: State, noise: Noise, later: Noise) -> Noise:
        """`noise`, with a hint to the kernel that a step with the `later` noise is coming."""
        rounds, samples = self.crowd.foresee(state.agents, noise[:2], later[:2])
        return Noise(rounds, samples, noise.learner)

    def save(self, state: State, k: Array) -> Saved:
        return self.task.measure(state, k)

    @jax.named_scope(dataflow.SAMPLING)
    def _move_agents(self, state: State, theta: PyTree, noise: PyTree, k: Array, live: Array | None) -> State:
        rounds: int | Array = self.learner.agent_rounds
        if self.learner.learner_steps > 1:
            due = (k - 1) % self.learner.learner_steps == 0
            if live is not None and (rounds == 1 or self.reversible):
                live &= due
            else:
                rounds = due * rounds  # unlike a branch, an empty loop copies no state

        def one_round(number: Array | int, standing: Standing) -> Standing:
            context = Context(k, (k - 1) // self.learner.learner_steps * self.learner.agent_rounds + number + 1)
            return self.crowd.move(standing, theta, rows.row(noise, number), context, _keep_if(live))

        is_one = isinstance(rounds, int) and rounds == 1
        moved = one_round(0, state.standing) if is_one else lax.fori_loop(0, rounds, one_round, state.standing)
        return state._replace(**moved._asdict())


def _keep_if(live: Array | None) -> Keep:
    return lambda new, old: new if live is None else trees.where(live, new, old)
