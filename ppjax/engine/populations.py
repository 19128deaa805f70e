"""The two layouts of a population: for a few active agents, and for many."""

import abc
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ppjax.core import random, rows, trees
from ppjax.core.streams import Purpose, Streams
from ppjax.core.subsets import subset
from ppjax.core.trees import Array, PyTree
from ppjax.engine.crowds import Crowd, CrowdState, Keep
from ppjax.engine.layout import Layout
from ppjax.model.agents.protocol import Context, Population
from ppjax.model.learners.protocol import Learner
from ppjax.tracing import dataflow, programs
from ppjax.tracing.ballast import copied_with_ballast, with_ballast
from ppjax.tracing.lanes import map_lanes
from ppjax.tracing.native import natively

# Operations that gain more from running across lanes than gathering costs.
_WORTH_GATHERING = frozenset("cos dot_general erf exp expm1 log log1p logistic pow scan sin tanh while".split())


class _Members(Crowd):
    """What the two layouts of a population share."""

    def __init__(self, population: Population, learner: Learner, layout: Layout) -> None:
        self.population, self.learner, self.layout = population, learner, layout
        self.traits = [jnp.asarray(table) for table in population.traits()]

    def as_agent(self, method: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """`method(agent, …)` as a function of that agent's traits."""
        return lambda traits, *args: method(self.population.agent(traits), *args)

    def positions(self, indices: Array) -> Array:
        starts = jnp.arange(self.layout.lanes, dtype=jnp.uint32) * jnp.uint32(self.population.size)
        return indices + starts[None]

    def traits_at(self, indices: Array) -> list[Array]:
        return [rows.take(table, indices) for table in self.traits]

    def init(self, streams: Streams, theta: PyTree) -> CrowdState:
        keys = random.as_key(streams.states(Purpose.START, self.population.size).T)
        init = jax.vmap(self.as_agent(lambda agent, key: agent.init(key, theta)))
        agents = jax.vmap(init, (None, 0))(self.traits, keys)
        return CrowdState(self.laid_out(agents), jax.vmap(self.share, (None, 0))(self.traits, agents))

    def share(self, traits: list[Array], states: PyTree) -> PyTree:
        """What some agents of one replicate add to the population's mean statistic."""
        terms = jax.vmap(self.as_agent(lambda agent, state: agent.statistic(state)))(traits, states)
        return jax.tree.map(lambda term: term.sum(axis=0) / self.population.size, terms)

    def step_one(self, context: Context) -> Callable[..., PyTree]:
        def step(agent: Population, state: PyTree, noise: PyTree, theta: PyTree, statistic: PyTree) -> PyTree:
            return agent.checked_step(state, theta, noise, context._replace(statistic=statistic))

        return self.as_agent(with_ballast(step) if self.layout.alone and self.layout.sparse else step)

    def choose(self, streams: Streams) -> Array:
        """The active agents, as [step, round, slot, replicate]."""
        size, active, rounds = self.population.size, self.population.active or 0, self.learner.agent_rounds
        # Drawn in the order in which they will be stored, so that the two moves of the steps cancel.
        axis = self.layout.step_axis
        states = jnp.moveaxis(streams.states(Purpose.SUBSET, rounds), 0, axis)
        return jnp.moveaxis(subset(states, size, active, 2 if axis == 0 else 1, self.layout.native, natively), axis, 0)

    def draw_samples(self, streams: Streams) -> Array:
        states = streams.states(Purpose.SAMPLE, self.learner.batch)
        return random.index_from_words(random.word(states, 0), jnp.uint64(self.population.size))

    def sample(self, state: CrowdState, noise: Array, k: Array) -> PyTree:
        sample = jax.vmap(jax.vmap(self.as_agent(lambda agent, state: agent.sample(state))))
        return sample(self.traits_at(noise), self.states_at(state.agents, noise))

    @abc.abstractmethod
    def states_at(self, agents: PyTree, indices: Array) -> PyTree:
        """The states of the agents numbered in `indices`, whose last axis is the replicate."""


class FewActive(_Members):
    """One table of [replicate·agent, …], of which a round reads and writes only the active rows."""

    def draw_rounds(self, streams: Streams) -> PyTree:
        chosen, rounds, active = self.choose(streams), self.learner.agent_rounds, self.population.active or 0
        draw: Any = self.as_agent(lambda agent, key: agent.draw(key))
        for _ in chosen.shape:
            draw = jax.vmap(draw)
        return chosen, draw(self.traits_at(chosen), random.as_key(streams.states(Purpose.AGENT, rounds, active)))

    def move(self, state: CrowdState, theta: PyTree, noise: PyTree, context: Context, keep: Keep) -> CrowdState:
        chosen, noise = noise
        if self.layout.native and state.statistic is None:

            def one(traits: list[Array], old: PyTree, draw: PyTree, theta: PyTree) -> PyTree:
                return keep(self.step_one(context)(traits, old, draw, theta, None), old)

            if (agents := self._move_in_place(state.agents, one, theta, chosen, noise)) is not None:
                return CrowdState(agents)
        traits, old = self.traits_at(chosen), self.states_at(state.agents, chosen)
        if self.layout.alone:
            old = copied_with_ballast(old)
        step = jax.vmap(jax.vmap(self.step_one(context)), (0, 0, 0, None, None))
        new = keep(step(traits, old, noise, theta, state.statistic), old)

        def write(table: Array, new: Array, old: Array) -> Array:
            if self.layout.reversible and new.dtype == float:
                # Reverse mode can undo an addition in place, where it would copy the table to undo a write.
                return rows.scatter(table, self.positions(chosen), new - old, add=True)
            return (rows.write_in_turn if self.layout.native else rows.scatter)(table, self.positions(chosen), new)

        agents = jax.tree.map(write, state.agents, new, old)
        share = jax.vmap(self.share, 1)
        change = trees.subtract(share(traits, new), share(traits, old))
        return CrowdState(agents, trees.add(state.statistic, change))

    def _move_in_place(
        self, agents: PyTree, step: Callable[..., PyTree], theta: PyTree, chosen: Array, noise: PyTree
    ) -> PyTree:
        """One agent after another, if a move reads no traits: gathering for so little work would only copy."""
        traits, first = rows.row(self.traits, 0), (rows.row(agents, 0), rows.cell(noise, 0, 0), rows.row(theta, 0))
        if dataflow.depends_on(lambda traits: step(traits, *first), traits):
            return None
        if not self.layout.alone and _WORTH_GATHERING.intersection(programs.operations(step, traits, *first)):
            return None
        positions = self.positions(chosen)

        def move_lane(lane: Array, agents: PyTree) -> PyTree:
            def move_one(slot: Array, agents: PyTree) -> PyTree:
                index, position, draw = rows.cell((chosen, positions, noise), slot, lane)
                own, deployed = rows.row(self.traits, index), rows.row(theta, lane)
                return rows.update(agents, position, lambda old: step(own, old, draw, deployed))

            return jax.lax.fori_loop(0, len(chosen), move_one, agents, unroll=min(len(chosen), rows.UNROLLED))

        return jax.lax.fori_loop(0, self.layout.lanes, move_lane, agents)

    def states_at(self, agents: PyTree, indices: Array) -> PyTree:
        return jax.tree.map(lambda table: rows.take(table, self.positions(indices)), agents)

    def by_replicate(self, agents: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf.reshape(self.layout.lanes, self.population.size, *leaf.shape[1:]), agents)

    def laid_out(self, agents: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), agents)


class ManyActive(_Members):
    """States as […, replicate, agent], so that a round is arithmetic on long contiguous vectors.

    Every agent's move is computed, and those of the active ones are kept.
    """

    def __init__(self, population: Population, learner: Learner, layout: Layout) -> None:
        super().__init__(population, learner, layout)
        self.columns = [jnp.moveaxis(table, 0, -1)[..., None, :] for table in self.traits]

    def draw_rounds(self, streams: Streams) -> PyTree:
        def one_round(keys: Array) -> PyTree:
            return map_lanes(self.as_agent(lambda agent, key: agent.draw(key)), 2, self.columns, keys)

        states = streams.states(Purpose.AGENT, self.learner.agent_rounds, self.population.size)
        return self._draw_mask(streams), jax.vmap(jax.vmap(one_round))(random.as_key(states.mT))

    def _draw_mask(self, streams: Streams) -> Array | None:
        if self.population.active == self.population.size:
            return None
        chosen = self.choose(streams).mT
        shape = (*chosen.shape[:-1], self.population.size)
        starts = jnp.arange(0, math.prod(shape), shape[-1], dtype=jnp.uint32).reshape(*shape[:-1], 1)
        nobody = jnp.zeros(math.prod(shape), bool)
        return rows.scatter(nobody, starts + chosen, jnp.ones(chosen.shape, bool)).reshape(shape)

    def move(self, state: CrowdState, theta: PyTree, noise: PyTree, context: Context, keep: Keep) -> CrowdState:
        active, noise = noise
        shared = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1)[..., None], (theta, state.statistic))
        new = map_lanes(self.step_one(context), 2, self.columns, state.agents, noise, *shared)
        if active is not None:
            new = jax.tree.map(lambda a, b: jnp.where(jnp.broadcast_to(active, a.shape), a, b), new, state.agents)
        moved = CrowdState(keep(new, state.agents))
        return moved._replace(statistic=jax.vmap(self.share, (None, 0))(self.traits, self.by_replicate(moved.agents)))

    def states_at(self, agents: PyTree, indices: Array) -> PyTree:
        def pick(leaf: Array) -> Array:
            columns = jax.vmap(lambda position: rows.row(jax.lax.collapse(leaf, -2), position, axis=-1))
            return jax.vmap(columns)(self.positions(indices))

        return jax.tree.map(pick, agents)

    def by_replicate(self, agents: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, (-2, -1), (0, 1)), agents)

    def laid_out(self, agents: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, (0, 1), (-2, -1)), agents)
