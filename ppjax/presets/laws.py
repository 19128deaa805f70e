"""The distribution maps of the benchmark problems that are not plain Gaussians."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ppjax.core import random
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.model.distributions.gaussian import GaussianNoise
from ppjax.model.distributions.protocol import Distribution, Quadrature

Pair = tuple[Array, Array]


class TwoGroups(Distribution):
    """z = (x, group), for two equally likely groups in which x ∼ N(means(θ)[group], sigmas[group]²)."""

    means: Callable[[PyTree], Array]
    sigmas: Any

    def draw(self, key: Array) -> Pair:
        for_noise, for_group = jax.random.split(key)
        return random.normal(for_noise), random.index(for_group, 2).astype(float)

    def sample(self, theta: PyTree, noise: Pair) -> Pair:
        draw, group = noise
        return _of(group, self.means(theta)) + _of(group, self.sigmas) * draw, group

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        nodes, weights = GaussianNoise().quadrature(key, samples)
        groups = jnp.concatenate([0 * nodes, 0 * nodes + 1], 1)
        return Quadrature((jnp.tile(nodes, 2), groups), jnp.tile(weights, 2) / 2)

    def carry(self, z: Pair, old: PyTree, new: PyTree) -> Pair:
        return z[0] + _of(z[1], self.means(new) - self.means(old)), z[1]

    def statistic(self, z: Pair) -> Array:
        return 2 * z[0] * jnp.stack([1 - z[1], z[1]])

    def log_density(self, parameter: Array, z: Pair) -> Array:
        return -(((z[0] - _of(z[1], parameter)) / _of(z[1], self.sigmas)) ** 2) / 2


def _of(group: Array, pair: Array) -> Array:
    return (1 - group) * pair[0] + group * pair[1]


class ShiftedSlope(GaussianNoise):
    """x ∼ N(center, 1), and y = (slope + eps·θ)·x + N(0, sigma²)."""

    center: Scalar
    slope: Scalar
    eps: Scalar
    sigma: Scalar

    def check(self) -> None:
        vars(self)["noise_shape"] = (2,)

    def sample(self, theta: Array, noise: Array) -> Pair:
        x = self.center + noise[0]
        return x, (self.slope + self.eps * theta) * x + self.sigma * noise[1]

    def carry(self, z: Pair, old: Array, new: Array) -> Pair:
        return z[0], z[1] + self.eps * (new - old) * z[0]

    def statistic(self, z: Pair) -> Array:
        return z[0] * z[1] / (self.center**2 + 1)

    def log_density(self, parameter: Array, z: Pair) -> Array:
        return -(((z[1] - parameter[0] * z[0]) / self.sigma) ** 2) / 2


class ShiftedLabel(GaussianNoise):
    """x ∼ N(0, diag(variances)), and y = βᵀx + μᵀθ + N(0, sigma²)."""

    beta: Any
    mu: Any
    variances: Any
    sigma: Scalar

    def check(self) -> None:
        vars(self)["noise_shape"] = (len(self.beta) + 1,)

    def sample(self, theta: Array, noise: Array) -> Pair:
        x = jnp.sqrt(self.variances) * noise[1:]
        return x, jnp.sum(self.beta * x + self.mu * theta) + self.sigma * noise[0]

    def carry(self, z: Pair, old: Array, new: Array) -> Pair:
        return z[0], z[1] + jnp.sum(self.mu * (new - old))

    def statistic(self, z: Pair) -> Array:
        return z[1] - jnp.sum(self.beta * z[0])

    def log_density(self, parameter: Array, z: Pair) -> Array:
        return -(((self.statistic(z) - parameter[0]) / self.sigma) ** 2) / 2


class CausalShift(GaussianNoise):
    """x = N(0, I) + confounding·u + effort·θ, and then y = βᵀx + u."""

    beta: Any
    effort: Any
    confounding: Any

    def check(self) -> None:
        vars(self)["noise_shape"] = (len(self.beta) + 1,)

    def sample(self, theta: Array, noise: Array) -> Pair:
        return self.carry(self.unmoved(noise), 0 * theta, theta)

    def unmoved(self, noise: Array) -> Pair:
        x = noise[1:] + self.confounding * noise[0]
        return x, jnp.sum(self.beta * x) + noise[0]

    def carry(self, z: Pair, old: Array, new: Array) -> Pair:
        move = (self.effort * (new - old)[None]).sum(1)
        return z[0] + move, z[1] + jnp.sum(self.beta * move)
