"""Twenty problems unlike any preset. Each has one number p, and is written twice: for ppjax, and in plain NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import optimize, special, stats

import ppjax as pp

C0, C1 = 6.0, 20.0
RNG = np.random.default_rng(5)
Y = np.arange(30) % 2.0
X = RNG.normal(size=(30, 2)) + Y[:, None] - 0.4
W = X @ [1.0, 0.03] + 0.3 * RNG.normal(size=30)


class Own(NamedTuple):
    build: Callable[[Any], pp.Problem]
    p: float
    sample: Callable  # (state, θ as [replicate, entry], p, rng) → (state, z)
    gradient: Callable  # (θ, z)
    stable: Any  # θ_PS at p, or None to take it from a long loop
    risk: Callable | None = None  # V(θ) for one entry, and where its minimum lies
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def experiment(self, p, c0=C0):
        return pp.Experiment(self.build(p), pp.SA(pp.InverseTime(c0, C1)))

    def loop(self, p, steps, replicates, seed=0):
        rng, state = np.random.default_rng(seed), None
        theta = np.tile(np.ravel(self.build(self.p).theta0), (replicates, 1))
        for k in range(1, steps + 1):
            state, z = self.sample(state, theta, p, rng)
            theta = np.clip(theta - C0 / (C1 + k) * self.gradient(theta, z), *self.bounds)
        return theta


def sampled(loss, sampler, theta0=0.0, **options):
    return lambda p: pp.Problem(loss, pp.Immediate(pp.Sampled(pp.Partial(sampler, p))), theta0, **options)


def gaussian(loss):
    return lambda p: pp.Problem(loss, pp.Immediate(pp.Gaussian(1.0, p, 1.0)), 0.0)


def normal(state, t, p, rng):
    return None, 1 + p * t + rng.normal(size=t.shape)


def crowd(loss, utility, labels=Y, alpha=0.2, **options):
    def build(p):
        return pp.Problem(loss, pp.GradientAscent(X, labels, pp.Partial(utility, p), alpha, **options), np.zeros(2))

    return build


def ascending(slope, labels=Y, alpha=0.2, limit=lambda shift: shift):
    def sample(shift, t, p, rng):
        shift = np.zeros((len(t), *X.shape)) if shift is None else shift
        shift, who = limit(shift + alpha * slope(shift, t[:, None], p)), rng.integers(30, size=len(t))
        return shift, (X[who] + shift[np.arange(len(t)), who], labels[who, None])

    return sample


def quadratic(p, x, base, y, t):
    return x @ t - jnp.sum((x - base) ** 2) / (2 * p)


def score(t, z):
    return np.sum(t * z[0], 1, keepdims=True)


def logistic(t, z):
    return (special.expit(score(t, z)) - z[1]) * z[0] + 0.5 * t


def logistic_root(shift):
    return optimize.fsolve(lambda t: logistic(t[None], (X + shift(t), Y[:, None])).mean(0), [0.3, 0.3], xtol=1e-13)


def root(function, low=-5, high=5):
    return optimize.brentq(function, low, high, xtol=1e-13)


def error(t, z):
    return t - z


def soft(x, by):
    return np.sign(x) * np.maximum(np.abs(x) - by, 0)


def lasso_root(p):
    """By proximal gradient steps on the data that the last θ brings about."""
    t = np.zeros(2)
    for _ in range(5000):
        t = soft(t - 0.1 * (X + p * t).T @ ((X + p * t) @ t - W) / 30, 0.1 * 0.3)
    return t


class Backlog(pp.Chain):
    """An integer state: a length that grows with odds that θ lowers, and else is cleared."""

    p: float

    def init(self, key, theta):
        return jnp.zeros((), jnp.int32)

    def draw(self, key):
        return jax.random.uniform(key)

    def step(self, state, theta, noise, context):
        return jnp.where(noise < jax.nn.sigmoid(self.p - theta), state + 1, 0)

    def sample(self, state):
        return 1.0 * state

    def distribution(self):
        def geometric(p, key, t):
            return jnp.floor(jnp.log(jax.random.uniform(key)) / jax.nn.log_sigmoid(p - t))

        return pp.Sampled(pp.Partial(geometric, self.p))


def backlog(length, t, p, rng):
    length = np.where(rng.uniform(size=t.shape) < special.expit(p - t), 1 + (0 if length is None else length), 0)
    return length, length


def two_states(p, t):
    up = jax.nn.sigmoid(p * t + 0.5)
    return jnp.eye(2) / 2 + jnp.array([1 - up, up]) / 2


def sticky(state, t, p, rng):
    fresh = 2.0 * (rng.uniform(size=t.shape) < special.expit(p * t + 0.5)) - 1
    state = np.where(rng.uniform(size=t.shape) < 0.5, -1.0 if state is None else state, fresh)
    return state, state


def lagging(state, t, p, rng):
    state = (1 - RATES) * (0 if state is None else state) + RATES * ([1, 2] + p * t + rng.normal(size=t.shape))
    return state, state


def rivals(t, z):
    other = jax.lax.stop_gradient(t[::-1])
    return t @ t / 2 - t @ z + 0.5 * t[0] * other[0] - 0.3 * t[1] * other[1]


class Lognormal(pp.GaussianNoise):
    """Its draws are not the parent's, so neither is its quadrature."""

    p: float

    def draw(self, key):
        return jnp.exp(0.5 * pp.random.normal(key))

    def sample(self, theta, noise):
        return noise + self.p * theta


RATES, LOGISTIC, SQUARED = np.array([0.2, 0.9]), pp.LogisticLoss(0.5), pp.SquaredLoss()
PROBLEMS = {
    "a sale": Own(
        sampled(lambda t, z: t * t / 2 - t * z, lambda p, key, t: 1.0 * jax.random.bernoulli(key, 0.7 - p * t)),
        0.6,
        lambda _, t, p, rng: (None, rng.uniform(size=t.shape) < 0.7 - p * t),
        error,
        0.7 / 1.6,
        lambda t: t * t / 2 - t * (0.7 - 0.6 * t),
    ),
    "counts": Own(
        sampled(SQUARED, lambda p, key, t: 1.0 * jax.random.poisson(key, p * jax.nn.sigmoid(-t))),
        3.0,
        lambda _, t, p, rng: (None, rng.poisson(p * special.expit(-t))),
        error,
        root(lambda t: t - 3 * special.expit(-t)),
        lambda t: ((t - 3 * special.expit(-t)) ** 2 + 3 * special.expit(-t)) / 2,
    ),
    "three choices": Own(
        sampled(SQUARED, lambda p, key, t: 1.0 * jax.random.categorical(key, p * t * jnp.arange(3))),
        -0.5,
        lambda _, t, p, rng: (None, np.argmax(p * t * np.arange(3) + rng.gumbel(size=(len(t), 3)), 1)[:, None]),
        error,
        root(lambda t: t - special.softmax(-0.5 * t * np.arange(3)) @ np.arange(3)),
        lambda t: special.softmax(-0.5 * t * np.arange(3)) @ (t - np.arange(3)) ** 2 / 2,
    ),
    "a quantile": Own(
        gaussian(lambda t, z: jnp.maximum(0.8 * (z - t), 0.2 * (t - z))),
        0.2,
        normal,
        lambda t, z: (t > z) - 0.8,
        (1 + stats.norm.ppf(0.8)) / 0.8,
        lambda t: stats.norm.pdf(0.8 * t - 1) + (0.8 * t - 1) * (stats.norm.cdf(0.8 * t - 1) - 0.8),
    ),
    "Huber": Own(gaussian(optax.huber_loss), 0.4, normal, lambda t, z: np.clip(t - z, -1, 1), 1 / 0.6),
    "rounded reports": Own(
        sampled(SQUARED, lambda p, key, t: jnp.floor(2 + p * t + 2 * jax.random.uniform(key))),
        0.3,
        lambda _, t, p, rng: (None, np.floor(2 + p * t + 2 * rng.uniform(size=t.shape))),
        error,
        2.5 / 0.7,
    ),
    "censored demand": Own(
        sampled(SQUARED, lambda p, key, t: jnp.maximum(jax.random.normal(key) + 1 - p * t, 0)),
        0.8,
        lambda _, t, p, rng: (None, np.maximum(rng.normal(size=t.shape) + 1 - p * t, 0)),
        error,
        root(lambda t: t - stats.norm.pdf(1 - 0.8 * t) - (1 - 0.8 * t) * stats.norm.cdf(1 - 0.8 * t)),
    ),
    "waiting times in a box": Own(
        sampled(
            SQUARED, lambda p, key, t: jax.random.exponential(key) * (1 + p * t), projection=lambda t: t.clip(0, 1.2)
        ),
        0.5,
        lambda _, t, p, rng: (None, rng.exponential(size=t.shape) * (1 + p * t)),
        error,
        1.2,
        lambda t: ((t - 1 - 0.5 * t) ** 2 + (1 + 0.5 * t) ** 2) / 2,
        (0, 1.2),
    ),
    "lognormal": Own(
        lambda p: pp.Problem(SQUARED, pp.Immediate(Lognormal(p)), 0.0),
        0.3,
        lambda _, t, p, rng: (None, np.exp(0.5 * rng.normal(size=t.shape)) + p * t),
        error,
        np.exp(0.125) / 0.7,
        lambda t: (0.7 * t - np.exp(0.125)) ** 2,
    ),
    "a backlog": Own(
        lambda p: pp.Problem(SQUARED, Backlog(p), 0.0), 0.3, backlog, error, root(lambda t: t - np.exp(0.3 - t))
    ),
    "sticky votes": Own(
        lambda p: pp.Problem(SQUARED, pp.FiniteChain([-1.0, 1.0], pp.Partial(two_states, p)), 0.0),
        0.8,
        sticky,
        error,
        root(lambda t: t - np.tanh(0.4 * t + 0.25)),
    ),
    "two speeds": Own(
        lambda p: pp.Problem(SQUARED, pp.Autoregressive(pp.Gaussian([1.0, 2.0], p), RATES), np.zeros(2)),
        0.3,
        lagging,
        error,
        np.array([1, 2]) / 0.7,
    ),
    "rivals": Own(
        lambda p: pp.Problem(rivals, pp.Immediate(pp.Gaussian([1.0, 2.0], p)), np.zeros(2)),
        0.3,
        lambda _, t, p, rng: (None, [1, 2] + p * t + rng.normal(size=t.shape)),
        lambda t, z: t - z + [0.5, -0.3] * t[:, ::-1],
        np.linalg.solve([[0.7, 0.5], [-0.3, 0.7]], [1, 2]),
    ),
    "a hinge": Own(
        crowd(lambda t, z: jax.nn.relu(1 - (2 * z[1] - 1) * (z[0] @ t)) + 0.25 * t @ t, quadratic),
        0.4,
        ascending(lambda shift, t, p: t - shift / p),
        lambda t, z: 0.5 * t - (2 * z[1] - 1) * z[0] * ((2 * z[1] - 1) * score(t, z) < 1),
        None,
    ),
    "a lasso": Own(
        crowd(lambda t, z: (z[0] @ t - z[1]) ** 2 / 2 + 0.3 * jnp.abs(t).sum(), quadratic, W),
        0.25,
        ascending(lambda shift, t, p: t - shift / p, W),
        lambda t, z: (score(t, z) - z[1]) * z[0] + 0.3 * np.where(t >= 0, 1, -1),
        lasso_root(0.25),
    ),
    "an L1 cost": Own(
        crowd(LOGISTIC, lambda p, x, base, y, t: quadratic(1, x, base, y, t) - p * jnp.abs(x - base).sum(), alpha=0.02),
        0.3,
        ascending(lambda shift, t, p: t - shift - p * np.where(shift >= 0, 1, -1), alpha=0.02),
        logistic,
        logistic_root(lambda t: soft(t, 0.3)),
    ),
    "a norm as cost": Own(
        crowd(LOGISTIC, lambda p, x, base, y, t: quadratic(1, x, base, y, t) - p * jnp.linalg.norm(x - base)),
        0.1,
        ascending(lambda s, t, p: t - s - p * s / (np.linalg.norm(s, axis=-1, keepdims=True) + 1e-300)),
        logistic,
        logistic_root(lambda t: t * max(1 - 0.1 / np.linalg.norm(t), 0)),
    ),
    "only the rejected move": Own(
        crowd(LOGISTIC, lambda p, x, base, y, t: (base @ t < 0.1) * (x @ t) - jnp.sum((x - base) ** 2) / (2 * p)),
        0.5,
        ascending(lambda shift, t, p: ((X * t).sum(-1, keepdims=True) < 0.1) * t - shift / p),
        logistic,
        logistic_root(lambda t: 0.5 * np.outer(X @ t < 0.1, t)),
    ),
    "one way, and not far": Own(
        crowd(LOGISTIC, quadratic, constraint=lambda x, base: jnp.clip(x, base, base + np.array([0.1, 5]))),
        0.8,
        ascending(lambda shift, t, p: t - shift / p, limit=lambda shift: np.clip(shift, 0, [0.1, 5])),
        logistic,
        logistic_root(lambda t: np.clip(0.8 * t, 0, [0.1, 5])),
    ),
    "a quartic cost": Own(
        crowd(LOGISTIC, lambda p, x, base, y, t: x @ t - jnp.sum((x - base) ** 4) / (4 * p)),
        0.5,
        ascending(lambda shift, t, p: t - shift**3 / p),
        logistic,
        logistic_root(lambda t: np.cbrt(0.5 * t)),
    ),
}
