"""A population's agents. A round reads and writes only the rows of those who are active, and their neighbours'."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from ppjax.core import random, rows, subsets, trees
from ppjax.core.streams import Purpose, Streams
from ppjax.core.trees import Array, PyTree
from ppjax.crowds import odds
from ppjax.crowds.protocol import Keep, Seen, Standing
from ppjax.crowds.traits import Traits
from ppjax.kernel.hints import either, prefetch
from ppjax.model.agents.protocol import Context, Population
from ppjax.model.learners.protocol import Learner
from ppjax.model.outline import OneAgent
from ppjax.model.problem import Census
from ppjax.tracing import dataflow

_MOST_FORESEEN = 40  # rows of a step; more would push each other out of the cache


class Members:
    """`who` holds some agents' numbers, or is None for all."""

    def __init__(self, population: Population, theta0: PyTree, learner: Learner, reversible: bool, packs: bool) -> None:
        self.population, self.theta0, self.learner, self.reversible = population, theta0, learner, reversible
        self.size, self.active = population.size, population.active or population.size
        self.graph, self.takes_census = population.graph_of_neighbours(), learner.capabilities.census
        self.keeps_odds = population.comes_and_goes and not self.takes_census
        self.traits = Traits(population.traits(), packs=packs and self.active < self.size and not reversible)

    def init(self, streams: Streams, theta: PyTree) -> Standing:
        keys = streams.keys(Purpose.START, self.size)
        return self._standing(self._each(lambda agent, key: agent.checked_init(key, theta), None, keys))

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

    def move(self, standing: Standing, theta: PyTree, noise: PyTree, context: Context, keep: Keep) -> Standing:
        def step(agent: Population, state: PyTree, noise: PyTree, heard: PyTree) -> PyTree:
            return agent.checked_step(
                state, theta, noise, context._replace(statistic=standing.statistic, neighbours=heard)
            )

        who, noise = noise
        old = _rows(standing.agents, who)
        new = keep(self._each(step, who, old, noise, self._heard(standing.agents, who)), old)
        if who is None:
            return self._standing(new)

        def write(table: Array, new: Array, old: Array) -> Array:
            if self.reversible and new.dtype == float:
                # Reverse mode can undo an addition in place, where it would copy the table to undo a write.
                return rows.scatter(table, who, new - old, add=True)
            return rows.scatter(table, who, new)

        return Standing(
            jax.tree.map(write, standing.agents, new, old),
            trees.add(standing.statistic, trees.subtract(self._share(who, new), self._share(who, old))),
            odds.changed(standing.odds, who, self._presences(who, new)) if self.keeps_odds else None,
        )

    def draw_samples(self, streams: Streams) -> Array | None:
        if self.takes_census:
            return None
        if self.keeps_odds:
            return jax.vmap(jax.random.uniform)(streams.keys(Purpose.SAMPLE, self.learner.batch))
        words = random.word(streams.at(Purpose.SAMPLE, jnp.arange(self.learner.batch)), 0)
        return random.index_from_words(words, jnp.uint64(self.size))

    def sample(self, standing: Standing, noise: Any, k: Array) -> Seen:
        if self.takes_census:
            weights = self._presences(None, standing.agents)
            anyone = weights.sum() > 0 if self.population.comes_and_goes else None
            return Seen(Census(self._samples(standing.agents, None), weights), anyone)
        if not self.keeps_odds:
            return Seen(self._samples(standing.agents, noise))
        with jax.named_scope(dataflow.SAMPLING):
            who = jax.vmap(odds.pick, (None, 0))(standing.odds, noise)
        return Seen(self._samples(standing.agents, who), odds.total(standing.odds) > 0)

    def like(self, ones: Iterator[OneAgent]) -> tuple[Standing, PyTree]:
        one = next(ones)
        standing = Standing(
            trees.copies(one.state, self.size), one.statistic, odds.of(jnp.ones(self.size)) if self.keeps_odds else None
        )
        if self.takes_census:
            return standing, Census(trees.copies(one.sample, self.size), jnp.ones(self.size))
        return standing, trees.copies(one.sample, self.learner.batch)

    def foresee(self, agents: PyTree, draws: PyTree, later: PyTree) -> PyTree:
        ((who, noise), sampled), ((next_who, _), next_sampled) = draws, later
        states, traits = jax.tree.leaves(agents), self.traits.tables
        if who is not None and who.size <= _MOST_FORESEEN:
            who = prefetch(who, next_who, states + traits * self._moves_by_traits)
        if who is not None and not (self.takes_census or self.keeps_odds) and sampled.size <= _MOST_FORESEEN:
            sampled = prefetch(sampled, next_sampled, states + traits)
        return (who, noise), sampled

    @functools.cached_property
    def _moves_by_traits(self) -> bool:
        key, agent = random.as_key(jnp.uint64(0)), self.population.first()

        def move(traits: list[Array]) -> PyTree:
            state, noise = agent.checked_init(key, self.theta0), agent.draw(key)
            return self.population.agent(traits).step(state, self.theta0, noise, agent.context_alone(state))

        return dataflow.depends_on(move, rows.row(self.population.traits(), 0))

    def _standing(self, agents: PyTree) -> Standing:
        return Standing(
            agents, self._share(None, agents), odds.of(self._presences(None, agents)) if self.keeps_odds else None
        )

    def _heard(self, agents: PyTree, who: Array | None) -> PyTree:
        """What each one's neighbours say, on average."""
        if self.graph is None:
            return None
        if who is None or (self.reversible and not self.graph.is_even):  # reverse mode needs loops of a fixed length
            return _rows(self.graph.mean(self._statistics(None, agents)), who)
        return self.graph.mean_at(who, lambda others: self._statistics(others, _rows(agents, others)))

    def _subset(self, stream: Array) -> Array:
        at_once = functools.partial(subsets.subset, stream, self.size, self.active)
        if not subsets.uses_table(self.size, self.active):
            return at_once()
        return either(functools.partial(subsets.subset_one_by_one, stream, self.size, self.active), at_once)

    def _each(self, method: Callable[..., PyTree], who: Array | None, *args: PyTree) -> PyTree:
        """`method(agent, …)` for each of `who`."""
        return jax.vmap(lambda traits, *args: method(self.population.agent(traits), *args))(self.traits.of(who), *args)

    def _samples(self, agents: PyTree, who: Array | None) -> PyTree:
        return self._each(lambda agent, state: agent.sample(state), who, _rows(agents, who))

    def _statistics(self, who: Array | None, states: PyTree) -> PyTree:
        return self._each(lambda agent, state: agent.statistic(state), who, states)

    def _presences(self, who: Array | None, states: PyTree) -> Array:
        if not self.population.comes_and_goes:
            return jnp.ones(self.size)
        return self._each(lambda agent, state: agent.checked_presence(state), who, states)

    def _share(self, who: Array | None, states: PyTree) -> PyTree:
        """What some agents add to the population's mean statistic."""
        return jax.tree.map(lambda term: term.sum(axis=0) / self.size, self._statistics(who, states))

    def _has_own_streams(self) -> bool:
        """Whether noise goes by agent, rather than by place among the active. Every seed's draws rest on this rule."""

        def row() -> tuple[Any, Any]:
            agent = self.population.first()
            state = agent.init(random.as_key(jnp.uint64(0)), self.theta0)
            return state, agent.sample(state)

        return self.active > 40 and 4 * self.active >= self.size and max(map(trees.nbytes, jax.eval_shape(row))) <= 256


def _rows(tables: PyTree, who: Array | None) -> PyTree:
    return tables if who is None else jax.tree.map(lambda table: rows.take(table, who), tables)
