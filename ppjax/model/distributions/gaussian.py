"""Distribution maps whose noise is standard normal."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import random
from ppjax.core.errors import PPJaxError
from ppjax.core.node import as_floats, static
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require, require_non_negative
from ppjax.model.distributions.protocol import RULES, Distribution, Quadrature


class GaussianNoise(Distribution):
    """The base of distribution maps whose noise is standard normal. A subclass gives only `sample(theta, noise)`.

    In up to three dimensions, expectations are then taken by Gauss–Hermite quadrature.

    Args:
        noise_shape: The shape of the noise for one sample.
    """

    noise_shape: tuple[int, ...] = static(default=(), kw_only=True)

    def draw(self, key: Array) -> Array:
        return random.normal(key, self.noise_shape)

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        if (dimension := math.prod(self.noise_shape)) > 3:
            return self.random_rules(key, samples)
        nodes, weights = map(jnp.asarray, _gauss_hermite(dimension))
        return Quadrature(nodes.reshape(*weights.shape, *self.noise_shape), weights)

    def random_rules(self, key: Array, samples: int) -> Quadrature:
        dimension, nodes = math.prod(self.noise_shape), math.ceil(samples / RULES)
        noise, weights = (_lattices if dimension <= 3 else _matched_moments)(key, dimension, nodes)
        return Quadrature(noise.reshape(*weights.shape, *self.noise_shape), weights)


class Gaussian(GaussianNoise):
    r"""A normal distribution with independent entries, whose mean follows θ.

    $$D(\theta) = \mathcal{N}(\mathrm{mean} + \mathrm{shift} \cdot \theta, \; \sigma^2)$$

    Args:
        mean: The mean at θ = 0, which sets a sample's shape.
        shift: A number, one for each entry, a matrix, or a function that maps θ to the change in the mean.
        sigma: The standard deviation, or one for each entry.
        noise_shape: It follows from `mean`.

    Examples:
        >>> import numpy as np
        >>> import ppjax as pp
        >>> print(pp.Gaussian(mean=[1.0, 2.0], shift=0.5).sample(np.array([2.0, 4.0]), noise=np.zeros(2)))
        [2. 4.]
    """

    mean: PyTree
    shift: PyTree
    sigma: PyTree = 1.0

    def check(self) -> None:
        vars(self).update(as_floats({"mean": self.mean, "sigma": self.sigma}))
        require("mean", self.mean)
        require("shift", self.shift)
        require_non_negative("sigma", self.sigma)
        vars(self)["noise_shape"] = np.shape(self.mean)

    def center(self, theta: PyTree) -> Array:
        if callable(self.shift):
            change = self.shift(theta)
        else:
            change = (self.shift * theta).sum(1) if jnp.ndim(self.shift) == 2 else self.shift * theta
        if jnp.shape(change) not in ((), self.noise_shape):
            raise PPJaxError(f"the Gaussian's mean has shape {self.noise_shape}, but its shift has {change.shape}")
        return self.mean + change

    def sample(self, theta: PyTree, noise: Array) -> Array:
        return self.sigma * noise + self.center(theta)

    def carry(self, z: Array, old: PyTree, new: PyTree) -> Array:
        return z + (self.center(new) - self.center(old))

    def statistic(self, z: Array) -> Array:
        return z

    def log_density(self, parameter: Array, z: Array) -> Array:
        return -jnp.sum(((z - parameter.reshape(self.noise_shape)) / self.sigma) ** 2) / 2


@functools.cache
def _gauss_hermite(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Product rules of four orders, which disagree only where the integrand is rough."""
    top = {1: 160, 2: 48, 3: 20}[dimension]
    orders = [top, top - top // 8 | 1, top - top // 4 & ~1, top - 3 * top // 8 | 1]
    nodes, weights = np.zeros((4, top**dimension, dimension)), np.zeros((4, top**dimension))
    for rule, order in enumerate(orders):
        points, masses = np.polynomial.hermite_e.hermegauss(order)
        grid = np.indices([order] * dimension).reshape(dimension, -1).T
        nodes[rule, : len(grid)] = points[grid]
        weights[rule, : len(grid)] = (masses / masses.sum())[grid].prod(axis=1)
    return nodes, weights


def _lattices(key: Array, dimension: int, nodes: int) -> tuple[Array, Array]:
    """Evenly spread points, each rule's shifted at random, and their mirror images."""
    pairs = max(nodes // 2, 1)
    strides = np.array([1 / pairs, (5**0.5 - 1) / 2, 2**0.5 - 1])[:dimension]
    places = (np.arange(pairs)[None, :, None] * strides + jax.random.uniform(key, (RULES, 1, dimension))) % 1
    half = jax.scipy.special.ndtri(jnp.maximum(places, 1e-16))
    return jnp.concatenate([half, -half], axis=1), jnp.full((RULES, 2 * pairs), 1 / (2 * pairs))


def _matched_moments(key: Array, dimension: int, nodes: int) -> tuple[Array, Array]:
    """Monte Carlo in mirrored, whitened pairs: exact for integrands up to cubic."""
    pairs = max(min(nodes // 2, 2**17 // dimension), 16)
    half = random.normal(key, (RULES, pairs, dimension))
    if pairs >= 2 * dimension:  # with fewer, mirroring alone is still exact for a linear integrand
        root = jnp.linalg.cholesky(half.mT @ half / pairs)
        half = jax.scipy.linalg.solve_triangular(root, half.mT, lower=True).mT
    return jnp.concatenate([half, -half], axis=1), jnp.full((RULES, 2 * pairs), 1 / (2 * pairs))
