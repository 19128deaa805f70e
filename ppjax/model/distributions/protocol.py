"""Distribution maps θ ↦ D(θ), each written as a function of θ and of noise that does not depend on θ."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core import random
from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node
from ppjax.core.trees import Array, PyTree

RULES = 32  # independent Monte Carlo rules, enough to estimate their error to about 13%


class Quadrature(NamedTuple):
    """Rules for an expectation over a distribution's noise, as its `quadrature` returns them.

    A single rule is exact. Several are averaged, and their spread gives the error.

    Attributes:
        noise: The nodes, each like a result of `draw`, with the leading axes [rule, node].
        weights: Their weights, as [rule, node]. Each rule's sum to 1.
    """

    noise: PyTree
    weights: Array


class Distribution(Node):
    """The base of distribution maps θ ↦ D(θ), each written as a function of θ and of noise that does not depend on θ.

    A subclass lists its fields as a dataclass does, and gives `draw` and `sample`. The other methods are optional.

    Examples:
        >>> import jax
        >>> import ppjax as pp
        >>> class Waits(pp.Distribution):
        ...     slope: float
        ...
        ...     def draw(self, key):
        ...         return jax.random.exponential(key)
        ...
        ...     def sample(self, theta, noise):
        ...         return (1 + self.slope * theta) * noise
        >>> problem = pp.Problem(pp.SquaredLoss(), pp.Immediate(Waits(0.5)), 0.0)
        >>> print(f"{pp.stable_point(problem).theta:.1f}")
        2.0
    """

    _rests_on: ClassVar = {
        "quadrature": ("draw",),
        "random_rules": ("draw",),
        "support": ("draw", "sample"),
        "carry": ("sample",),
    }

    def draw(self, key: Array) -> PyTree:
        """The noise for one sample."""
        raise NotImplementedError

    def sample(self, theta: PyTree, noise: PyTree) -> PyTree:
        """A sample z ∼ D(θ)."""
        raise NotImplementedError

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        """Rules for an expectation over the noise, with about `samples` nodes. By default, Monte Carlo."""
        return self.random_rules(key, samples)

    def random_rules(self, key: Array, samples: int) -> Quadrature:
        """About `samples` draws. Unlike a rule with fixed nodes, they also suit an integrand with steps."""
        nodes = math.ceil(samples / RULES)
        noise = jax.vmap(jax.vmap(self.draw))(jax.random.split(key, (RULES, nodes)))
        return Quadrature(noise, jnp.full((RULES, nodes), 1 / nodes))

    def rules_for(self, key: Array, samples: int, rough: bool) -> Quadrature:
        """`quadrature`, unless that has fixed nodes and the integrand is `rough`."""
        rules = self.quadrature(key, samples)
        has_fixed_nodes = 1 < len(rules.weights) < RULES and type(self).support is Distribution.support
        return self.random_rules(key, samples) if rough and has_fixed_nodes else rules

    def support(self, theta: PyTree, rules: Quadrature) -> tuple[PyTree, Array]:
        """Samples and weights that stand for D(θ). A law whose odds depend on θ puts that in the weights."""
        noise = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rules.noise)
        return jax.vmap(self.sample, (None, 0))(theta, noise), rules.weights.ravel() / len(rules.weights)

    def rows_of_support(self, rules: Quadrature) -> Array | None:
        """For metrics by group: which row of a table each sample of `support` started from."""
        return None

    def on_rows(self, features: Array, labels: Array, **traits: Array) -> Distribution:
        """For held-out metrics: the same response, by other people."""
        raise PPJaxError(
            f"held-out people respond as D(θ) does, but {type(self).__name__} defines no on_rows(features, labels)"
        )

    def carry(self, z: PyTree, old: PyTree, new: PyTree) -> PyTree:
        """For pathwise learners: what a sample of D(old) would have been under D(new)."""
        raise PPJaxError(
            f"a pathwise gradient needs to know the shift, but {type(self).__name__} defines no "
            "carry(z, old, new); FittedPathwisePerfGD (fitted_pathwise) learns it instead"
        )

    def statistic(self, z: PyTree) -> PyTree:
        """For score learners: a function of z whose mean under D(θ) is the family's parameter f(θ)."""
        raise PPJaxError(
            f"a score gradient needs a density, but {type(self).__name__} defines no statistic(z) and log_density(f, z)"
        )

    def log_density(self, parameter: Array, z: PyTree) -> Array:
        """For score learners: log p(z; f) up to a constant, with f as one vector."""
        raise PPJaxError(f"a score gradient needs a density, but {type(self).__name__} defines no log_density(f, z)")


def every_row(size: int) -> Quadrature:
    """The exact rule for noise that is a uniform index."""
    return Quadrature(jnp.arange(size, dtype=jnp.uint32)[None], jnp.full((1, size), 1 / size))


class Sampled(Distribution):
    """A distribution map given by any sampler. It is the quickest to write, and slower to run than a `Distribution`.

    Args:
        sampler: A function `sampler(key, theta)` that draws one sample of D(θ) with `jax.random`.

    Examples:
        >>> import jax
        >>> import ppjax as pp
        >>> law = pp.Sampled(lambda key, theta: theta / 2 + jax.random.uniform(key))
        >>> print(f"{pp.stable_point(pp.Problem(pp.SquaredLoss(), pp.Immediate(law), 0.0)).theta:.1f}")
        1.0
    """

    sampler: Callable[[Array, PyTree], PyTree]

    def draw(self, key: Array) -> Array:
        return jax.random.key_data(random.stock_key(key))

    def sample(self, theta: PyTree, noise: Array) -> PyTree:
        return self.sampler(jax.random.wrap_key_data(noise, impl="threefry2x32"), theta)
