"""One step of a tile of replicates: the agents move, then the learner does."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ppjax.core import rows, trees
from ppjax.core.streams import Purpose, Streams, draw_each, replicate_states
from ppjax.core.trees import Array, PyTree
from ppjax.engine.crowds import Copies, Crowd, CrowdState, Keep
from ppjax.engine.layout import Layout
from ppjax.engine.populations import FewActive, ManyActive
from ppjax.engine.task import Saved, State, Task
from ppjax.model.agents.protocol import Chain, Context
from ppjax.model.experiment import Experiment
from ppjax.tracing import dataflow
from ppjax.tracing.ballast import with_ballast


class Noise(NamedTuple):
    rounds: PyTree
    samples: PyTree
    learner: PyTree


class Tile:
    """The replicates numbered from `first`, side by side in `layout.lanes` vector lanes.

    The agents in its state are laid out as its crowd likes; all else has the replicates on its first axis.
    """

    def __init__(self, task: Task, layout: Layout, first: Array) -> None:
        self.task, self.layout = task, layout
        self.problem, self.learner = task.experiment.problem, task.experiment.learner
        self.crowd = _crowd(task.experiment, layout)
        self.replicates = replicate_states(task.seed, first + jnp.arange(layout.lanes))

    def init(self, k: Array) -> State:
        """The state at θ_0, with k steps counted as done."""
        theta = self.problem.project(self.problem.theta0)
        learner = jax.vmap(lambda _: self.learner.init(self.problem, theta, k + 1))(self.replicates)
        state = State(learner, *self.crowd.init(Streams(self.replicates, jnp.zeros((), int)), theta))
        if self.task.running:
            terms = jax.eval_shape(lambda: self.step(state, rows.row(self.draw(k), k, self.layout.step_axis), k).totals)
            state = state._replace(totals=trees.zeros_like(terms))
        return trees.as_carried(state)

    @jax.named_scope(dataflow.SAMPLING)
    def draw(self, done: Array) -> Noise:
        """The noise for the block of steps after step `done`."""
        streams = Streams(self.replicates, done + 1 + jnp.arange(self.layout.block))
        own = draw_each(lambda key: self.learner.draw(self.problem, key), streams.states(Purpose.LEARNER))
        noise = Noise(self.crowd.draw_rounds(streams), self.crowd.draw_samples(streams), own)
        return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, self.layout.step_axis), noise)

    def step(self, state: State, noise: Noise, k: Array, live: Array | None = None) -> State:
        """Update k. Where `live` is given and false, the state stays as it was."""
        problem, learner = self.problem, self.learner
        theta = jax.vmap(lambda own, draw: learner.deploy(problem, own, draw, k))(state.learner, noise.learner)
        crowd = self._move_agents(CrowdState(state.agents, state.statistic), theta, noise.rounds, k, live)
        samples = self.crowd.sample(crowd, noise.samples, k)

        def update(own: PyTree, data: PyTree, draw: PyTree) -> PyTree:
            return learner.step(problem, own, data, draw, k)

        update_each = jax.vmap(with_ballast(update) if self.layout.alone else update, (0, 1, 0))
        new = State(_keep_if(live)(update_each(state.learner, samples, noise.learner), state.learner), *crowd)
        if not self.task.running:
            return new

        added = jax.vmap(self.task.terms, (0, 0, 1, None))(self.by_replicate(new), theta, samples, k)
        totals = added if state.totals is None else _keep_if(live)(trees.add(state.totals, added), state.totals)
        return new._replace(totals=totals)

    @jax.named_scope(dataflow.SAMPLING)
    def _move_agents(self, crowd: CrowdState, theta: PyTree, noise: PyTree, k: Array, live: Array | None) -> CrowdState:
        rounds: int | Array = self.learner.agent_rounds
        if self.learner.learner_steps > 1:
            due = (k - 1) % self.learner.learner_steps == 0
            if live is not None and (rounds == 1 or self.layout.reversible):
                live &= due
            else:
                rounds = due * rounds  # unlike a branch, an empty loop copies no state

        def one_round(number: Array, crowd: CrowdState) -> CrowdState:
            context = Context(k, (k - 1) // self.learner.learner_steps * self.learner.agent_rounds + number + 1)
            return self.crowd.move(crowd, theta, rows.row(noise, number), context, _keep_if(live))

        if isinstance(rounds, int) and rounds == 1:
            return one_round(jnp.uint32(0), crowd)
        return lax.fori_loop(0, rounds, one_round, crowd)

    def save(self, state: State, k: Array) -> Saved:
        """Every metric of every replicate, after step k."""
        return jax.vmap(self.task.measure, (0, None))(self.by_replicate(state), k)

    def by_replicate(self, state: State) -> State:
        """With no trace of the layout: every leaf has the replicates on its first axis."""
        return state._replace(agents=self.crowd.by_replicate(state.agents))

    def laid_out(self, state: State) -> State:
        return state._replace(agents=self.crowd.laid_out(state.agents))


def _crowd(experiment: Experiment, layout: Layout) -> Crowd:
    agents, learner = experiment.problem.agents, experiment.learner
    if isinstance(agents, Chain):
        return Copies(agents, learner)
    return (FewActive if layout.sparse else ManyActive)(agents, learner, layout)


def _keep_if(live: Array | None) -> Keep:
    return lambda new, old: new if live is None else trees.where(live, new, old)
