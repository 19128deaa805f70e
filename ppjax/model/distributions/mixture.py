"""A mixture of distribution maps, each of which keeps its own quadrature."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ppjax.core import rows, trees
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree
from ppjax.model.distributions.protocol import Distribution, Quadrature


class Mixture(Distribution):
    """`stacks` holds maps whose numbers have a first axis of components. `shares` has one for each, in that order.

    A node of its quadrature holds a node of every component's, with that one's weight.
    """

    stacks: tuple[Any, ...]
    shares: Any
    counts: tuple[int, ...] = static()

    def draw(self, key: Array) -> PyTree:
        """The components can share their key, as only one is used."""
        for_choice, own = jax.random.split(key)
        return by_weight(self.shares, for_choice), self._each(lambda law: law.draw(own))

    def sample(self, theta: PyTree, noise: PyTree) -> PyTree:
        return rows.row(trees.concatenate(self._each(lambda law, own: law.sample(theta, own), noise[1])), noise[0])

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        return self.rules_for(key, samples, rough=False)

    def rules_for(self, key: Array, samples: int, rough: bool) -> Quadrature:
        keys = [jax.random.split(jax.random.fold_in(key, at), count) for at, count in enumerate(self.counts)]
        each = self._each(lambda law, key: law.rules_for(key, math.ceil(samples / sum(self.counts)), rough), keys)
        count, nodes = math.lcm(*(it.weights.shape[1] for it in each)), max(it.weights.shape[2] for it in each)

        def to_size(leaf: Array, mode: str = "edge") -> Array:
            """As [rule, node, component]. An exact rule is repeated, and spare nodes have no weight."""
            leaf = jnp.moveaxis(jnp.repeat(leaf, count // leaf.shape[1], axis=1), 0, 2)
            return jnp.pad(leaf, [(0, 0), (0, nodes - leaf.shape[1]), *[(0, 0)] * (leaf.ndim - 2)], mode)

        own = [Quadrature(jax.tree.map(to_size, it.noise), to_size(it.weights, "constant")) for it in each]
        return Quadrature(own, jnp.full((count, nodes), 1 / nodes))

    def support(self, theta: PyTree, rules: Quadrature) -> tuple[PyTree, Array]:
        own = jax.tree.map(functools.partial(jnp.moveaxis, source=2, destination=0), rules.noise)
        found = self._each(lambda law, rules: law.support(theta, rules), own)
        shares = jnp.split(self.shares, list(itertools.accumulate(self.counts[:-1])))
        weighted = [
            (samples, share[:, None] * weights) for (samples, weights), share in zip(found, shares, strict=True)
        ]
        return trees.concatenate(jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), weighted))

    def _each(self, method: Callable[..., PyTree], *args: PyTree) -> list[PyTree]:
        """`method(law, …)` for each component, stack by stack."""
        return [
            jax.vmap(method, axis_size=count)(*own) for count, *own in zip(self.counts, self.stacks, *args, strict=True)
        ]


def by_weight(shares: Array, key: Array) -> Array:
    """A place among `shares`, which sum to 1."""
    return (jnp.cumsum(shares)[:-1] <= jax.random.uniform(key)).sum(dtype=jnp.uint32)
