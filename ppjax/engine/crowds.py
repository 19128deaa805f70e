"""All the agents of one replicate. Their states have a first axis of agents."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from ppjax.core import random, rows, subsets, trees
from ppjax.core.streams import Purpose, Streams
from ppjax.core.trees import Array, PyTree
from ppjax.engine.task import State
from ppjax.engine.traits import Traits
from ppjax.kernel.hints import either, prefetch
from ppjax.model.agents.protocol import Chain, Context
from ppjax.model.learners.protocol import Learner
from ppjax.model.problem import Problem
from ppjax.tracing import dataflow

_MOST_FORESEEN = 40  # rows of a step; more would push each other out of the cache

# Given a new value and the old one, picks what is stored. A round can then be void at no extra cost.
Keep: TypeAlias = Callable[[PyTree, PyTree], PyTree]


class Copies:
    """Independent copies of a chain, one for each sample of a round."""

    def __init__(self, chain: Chain, learner: Learner) -> None:
        self.chain, self.learner, self.count = chain, learner, learner.batch * learner.learner_steps

    def init(self, streams: Streams, theta: PyTree) -> tuple[PyTree, None]:
        return jax.vmap(self.chain.checked_init, (0, None))(streams.keys(Purpose.START, self.count), theta), None

    def draw_rounds(self, streams: Streams) -> PyTree:
        return jax.vmap(jax.vmap(self.chain.draw))(streams.keys(Purpose.AGENT, self.learner.agent_rounds, self.count))

    def move(self, state: State, theta: PyTree, noise: PyTree, context: Context, keep: Keep) -> State:
        moved = jax.vmap(self.chain.checked_step, (0, None, 0, None))(state.agents, theta, noise, context)
        return state._replace(agents=keep(moved, state.agents))

    def draw_samples(self, streams: Streams) -> None:
        return None

    def sample(self, agents: PyTree, noise: None, k: Array) -> PyTree:
        batch, turns = self.learner.batch, self.learner.learner_steps
        if turns > 1:
            agents = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, (k - 1) % turns * batch, batch), agents)
        return jax.vmap(self.chain.sample)(agents)

    def foresee(self, agents: PyTree, draws: PyTree, later: PyTree) -> PyTree:
        return draws


class Members:
    """A population. A round reads and writes only the rows of those who are active."""

    def __init__(self, problem: Problem, learner: Learner, reversible: bool) -> None:
        population: Any = problem.agents
        self.population, self.theta0, self.learner, self.reversible = population, problem.theta0, learner, reversible
        self.size, self.active = population.size, population.active or population.size
        self.traits = Traits(population.traits(), packs=self.active < self.size and not reversible)

    def init(self, streams: Streams, theta: PyTree) -> tuple[PyTree, PyTree]:
        agents = self._each(
            lambda agent, key: agent.checked_init(key, theta), None, streams.keys(Purpose.START, self.size)
        )
        return agents, self._share(None, agents)

    def draw_rounds(self, streams: Streams) -> tuple[Array | None, PyTree]:
        """Who is active in each round, if not everyone, and their noise."""

        def one_round(number: Array, stream: Array) -> tuple[Array | None, PyTree]:
            who = self._subset(stream) if self.active < self.size else None
            slots = jnp.arange(self.active) + number * self.active
            if who is not None and self._has_own_streams():
                slots = who.astype(int) + number * self.size
            return who, self._each(
                lambda agent, key: agent.draw(key), who, random.as_key(streams.at(Purpose.AGENT, slots))
            )

        rounds = jnp.arange(self.learner.agent_rounds)
        return jax.vmap(one_round)(rounds, streams.at(Purpose.SUBSET, rounds))

    def move(self, state: State, theta: PyTree, noise: PyTree, context: Context, keep: Keep) -> State:
        (who, noise), context = noise, context._replace(statistic=state.statistic)
        old = _rows(state.agents, who)
        new = keep(
            self._each(lambda agent, own, draw: agent.checked_step(own, theta, draw, context), who, old, noise), old
        )
        if who is None:
            return state._replace(agents=new, statistic=self._share(None, new))

        def write(table: Array, new: Array, old: Array) -> Array:
            if self.reversible and new.dtype == float:
                # Reverse mode can undo an addition in place, where it would copy the table to undo a write.
                return rows.scatter(table, who, new - old, add=True)
            return rows.scatter(table, who, new)

        change = trees.subtract(self._share(who, new), self._share(who, old))
        return state._replace(
            agents=jax.tree.map(write, state.agents, new, old), statistic=trees.add(state.statistic, change)
        )

    def draw_samples(self, streams: Streams) -> Array:
        words = random.word(streams.at(Purpose.SAMPLE, jnp.arange(self.learner.batch)), 0)
        return random.index_from_words(words, jnp.uint64(self.size))

    def sample(self, agents: PyTree, who: Array, k: Array) -> PyTree:
        return self._each(lambda agent, state: agent.sample(state), who, _rows(agents, who))

    def foresee(self, agents: PyTree, draws: PyTree, later: PyTree) -> PyTree:
        """`draws` of rounds and samples, which ask for the rows that the `later` ones will read."""
        ((who, noise), sampled), ((next_who, _), next_sampled) = draws, later
        states, traits = jax.tree.leaves(agents), self.traits.tables
        if who is not None and who.size <= _MOST_FORESEEN:
            who = prefetch(who, next_who, states + traits * self._moves_by_traits)
        if who is not None and sampled.size <= _MOST_FORESEEN:
            sampled = prefetch(sampled, next_sampled, states + traits)
        return (who, noise), sampled

    @functools.cached_property
    def _moves_by_traits(self) -> bool:
        key, agent = random.as_key(jnp.uint64(0)), self.population.first()

        def move(traits: list[Array]) -> PyTree:
            state, noise = agent.checked_init(key, self.theta0), agent.draw(key)
            context = Context(jnp.int64(1), jnp.int64(1), agent.statistic(state))
            return self.population.agent(traits).step(state, self.theta0, noise, context)

        return dataflow.depends_on(move, rows.row(self.population.traits(), 0))

    def _subset(self, stream: Array) -> Array:
        at_once = functools.partial(subsets.subset, stream, self.size, self.active)
        if not subsets.uses_table(self.size, self.active):
            return at_once()
        return either(functools.partial(subsets.subset_one_by_one, stream, self.size, self.active), at_once)

    def _each(self, method: Callable[..., PyTree], who: Array | None, *args: PyTree) -> PyTree:
        """`method(agent, …)` for the agents numbered in `who`, or for all."""
        return jax.vmap(lambda traits, *args: method(self.population.agent(traits), *args))(self.traits.of(who), *args)

    def _share(self, who: Array | None, states: PyTree) -> PyTree:
        """What some agents add to the population's mean statistic."""
        terms = self._each(lambda agent, state: agent.statistic(state), who, states)
        return jax.tree.map(lambda term: term.sum(axis=0) / self.size, terms)

    def _has_own_streams(self) -> bool:
        """Whether noise goes by agent, rather than by place among the active. Every seed's draws rest on this rule."""

        def row() -> tuple[Any, Any]:
            agent = self.population.first()
            state = agent.init(random.as_key(jnp.uint64(0)), self.theta0)
            return state, agent.sample(state)

        return self.active > 40 and 4 * self.active >= self.size and max(map(trees.nbytes, jax.eval_shape(row))) <= 256


def _rows(tables: PyTree, who: Array | None) -> PyTree:
    return tables if who is None else jax.tree.map(lambda table: rows.take(table, who), tables)
