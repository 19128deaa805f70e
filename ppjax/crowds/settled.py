"""The law of agents who have lived with one θ for long enough, found by letting them."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ppjax.core import random, rows, trees
from ppjax.core.streams import Purpose, Streams
from ppjax.core.trees import Array, PyTree
from ppjax.crowds.protocol import Standing
from ppjax.crowds.sites import crowd_of
from ppjax.model.agents.protocol import Context, Population
from ppjax.model.distributions.protocol import RULES, Distribution, Quadrature
from ppjax.model.learners.rrm import RRM
from ppjax.model.problem import Census
from ppjax.tracing import dataflow

_LEVELS = 64, 64, 32  # of nested loops, the first of which reverse mode keeps a state for
MOST_ROUNDS = math.prod(_LEVELS)
_FEWEST_COPIES = 4  # of a crowd that is random, for an estimate of the error
_SLOWEST_PACE = 1 / 16  # at which so few move at once that fewer would change little
_PROBE = 1024  # agents, or more, that show whether a crowd has settled
_STILL = 1e-7  # a gap after half the rounds, which leaves its square after all


class Settled(Distribution):
    """A chain, or a whole population, after `rounds` rounds at a fixed θ. Each node of a rule is one such crowd."""

    agents: Any
    theta0: PyTree
    rounds: Any  # as an array of one integer, which is no cause to recompile

    def draw(self, key: Array) -> Array:
        return jax.random.bits(key, (), jnp.uint64)

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        count = (
            max(samples // getattr(self.agents, "size", 1), _FEWEST_COPIES) if is_noisy(self.agents, self.theta0) else 1
        )
        shape = min(count, RULES), max(count // RULES, 1)
        return Quadrature(jax.random.bits(key, shape, jnp.uint64), jnp.full(shape, 1 / shape[1]))

    @jax.named_scope(dataflow.SAMPLING)
    def support(self, theta: PyTree, rules: Quadrature) -> tuple[PyTree, Array]:
        samples, weights = jax.vmap(self._census, (None, 0))(theta, rules.noise.ravel())
        weights *= rules.weights.reshape(-1, 1)
        return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), (samples, weights / weights.sum()))

    def has_settled(self, theta: PyTree) -> Array:
        """Whether a crowd that began half way through, on the same draws, ends with the same first two moments."""
        rules = self.quadrature(random.as_key(jnp.uint64(1)), _PROBE)

        def moments(rounds: Array) -> Array:
            samples, weights = self.replace(rounds=rounds).support(theta, rules)
            z = jax.vmap(trees.flatten)(samples)
            return len(z) * weights[:, None] * jnp.concatenate([jnp.ones((len(z), 1)), z, z**2], axis=1)

        full, half = lax.map(moments, jnp.stack([self.rounds, self.rounds // 2 - 1]))  # an odd gap shows a cycle
        gap, rounding = full - half, _STILL * jnp.abs(full).max(0) + _STILL**2
        if not is_noisy(self.agents, self.theta0):
            return (jnp.abs(gap).max(0) <= rounding).all()
        return (jnp.abs(gap.mean(0)) <= (4 * gap.std(0) + full.std(0) / 20) / len(full) ** 0.5 + rounding).all()

    def _census(self, theta: PyTree, root: Array) -> Census:
        agents, rounds, pace = self.agents, _largest(self.rounds[0]), self._pace()
        everyone = agents.with_active(agents.size) if isinstance(agents, Population) else agents
        crowd = crowd_of(everyone, self.theta0, RRM(exact=True), packs=False)

        def one_round(done: Array, standing: Standing) -> Standing:
            streams = Streams(root, rounds - done)  # by the rounds that are left

            def keep(new: PyTree, old: PyTree) -> PyTree:
                if pace == 1:
                    return new
                return jax.vmap(trees.where)(
                    jax.random.bernoulli(streams.keys(Purpose.SUBSET), pace, (agents.size,)), new, old
                )

            return crowd.move(
                standing, theta, rows.row(crowd.draw_rounds(streams), 0), Context(done + 1, done + 1), keep
            )

        start = trees.as_carried(crowd.init(Streams(root, jnp.int64(0)), theta))
        samples = crowd.sample(_repeated(one_round, start, jnp.int64(0), rounds, _LEVELS), None, rounds).samples
        return samples if isinstance(samples, Census) else Census(samples, jnp.ones(1))

    def _pace(self) -> float:
        """The odds that an agent moves in a round. Those who ignore each other may as well all move at once."""
        agents = self.agents
        if not isinstance(agents, Population) or agents.active == agents.size:
            return 1
        one = agents.first()
        if jax.eval_shape(lambda: one.statistic(one.checked_init(_any_key(), self.theta0))) is None:
            return 1
        # With no noise, the order cannot matter, or they would not count as settled. Taking turns only breaks cycles.
        return max((agents.active or 0) / agents.size, _SLOWEST_PACE) if is_noisy(self.agents, self.theta0) else 0.75


def is_noisy(agents: Any, theta0: PyTree) -> bool:
    def own_noise(key: Array) -> PyTree:
        return (one := agents.first()).checked_init(key, theta0), one.draw(key)

    return any(jax.tree.leaves(dataflow.sources(own_noise, _any_key())))


def _any_key() -> Array:
    return random.as_key(jnp.uint64(0))


def _repeated(
    step: Callable[[Array, Standing], Standing], state: Standing, done: Array, count: Array, levels: tuple[int, ...]
) -> Standing:
    """A loop up to `count` that reverse mode can follow: loops of a fixed length, whose spare turns are skipped."""
    if not levels:
        return step(done, state)

    def part(state: Standing, done: Array) -> tuple[Standing, None]:
        def run(state: Standing) -> Standing:
            return _repeated(step, state, done, count, levels[1:])

        def if_due(state: Standing) -> Standing:
            return lax.cond(done < jnp.maximum(count, 1), run, lambda state: state, state)

        return (jax.checkpoint(if_due) if levels[1:] else if_due)(state), None

    return lax.scan(part, state, done + math.prod(levels[1:]) * jnp.arange(levels[0]))[0]


@jax.custom_batching.custom_vmap
def _largest(count: Array) -> Array:
    """Under `vmap`, one count for all, or else no turn could be skipped."""
    return count


_largest.def_vmap(lambda size, is_batched, counts: (_largest(counts.max()), False))
