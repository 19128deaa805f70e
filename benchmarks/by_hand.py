"""The two models in plain array code, for NumPy and for `jit(vmap(scan))`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cases import ALPHA, C1, EPS, GAUSSIAN, L2, Case, agents

ZBAR, SIGMA, SHIFT, RHO, _, GAUSSIAN_C1 = GAUSSIAN


def numpy_loop(case: Case, c0: float, steps: int, replicates: int, seed: int) -> np.ndarray:
    """A Python loop over steps, vectorised over replicates."""
    rng, theta = np.random.default_rng(seed), np.zeros((replicates, case.d))
    if not case.m:
        z = np.zeros_like(theta)
        for k in range(1, steps + 1):
            z = (1 - RHO) * z + RHO * rng.normal(ZBAR + SHIFT * theta, SIGMA)
            theta -= c0 / (GAUSSIAN_C1 + k) * (theta - z)
        return theta

    base, y = agents(case.m, case.d)
    x, each, rate = np.tile(base, (replicates, 1, 1)), np.arange(replicates)[:, None], ALPHA * case.movable
    for k in range(1, steps + 1):
        i = _numpy_subsets(rng, replicates, case.m, case.active)
        gain = y[i, None] - 1 / (1 + np.exp(-x[each, i] @ theta[..., None])) if case.logistic else 1
        x[each, i] += rate * (gain * theta[:, None] - (x[each, i] - base[i]) / EPS)
        i = rng.integers(case.m, size=(replicates, case.batch))
        residual = 1 / (1 + np.exp(-x[each, i] @ theta[..., None])) - y[i, None]
        theta -= c0 / (C1 + k) * (L2 * theta + (residual * x[each, i]).mean(1))
    return theta


def _numpy_subsets(rng: np.random.Generator, count: int, m: int, active: int) -> np.ndarray:
    if active == m:
        return np.broadcast_to(np.arange(m), (count, m))
    if active * active > m:
        return rng.random((count, m)).argpartition(active)[:, :active]
    picks, redo = np.empty((count, active), int), np.ones(count, bool)
    while redo.any():
        picks[redo] = np.sort(rng.integers(m, size=(redo.sum(), active)))
        redo = (np.diff(picks) == 0).any(1)
    return picks


def plain_jax(case: Case, c0: float, steps: int, replicates: int, seed: int) -> np.ndarray:
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(seed), replicates)
        return np.asarray(_vmapped(case, c0, steps, keys, agents(case.m, case.d)))


@functools.partial(jax.jit, static_argnums=0)
def _vmapped(case: Case, c0: float, steps: int, keys: jax.Array, data: tuple[jax.Array, jax.Array]) -> jax.Array:
    base, y = data

    def gaussian(k: jax.Array, carry: tuple) -> tuple:
        theta, z, key = carry
        key, own = jax.random.split(key)
        z = (1 - RHO) * z + RHO * (ZBAR + SHIFT * theta + SIGMA * jax.random.normal(own))
        return theta - c0 / (GAUSSIAN_C1 + k) * (theta - z), z, key

    def population(k: jax.Array, carry: tuple) -> tuple:
        theta, x, key = carry
        key, for_agents, for_learner = jax.random.split(key, 3)
        i = jax_subset(for_agents, case.m, case.active)
        gain = (y[i] - jax.nn.sigmoid(x[i] @ theta))[:, None] if case.logistic else 1
        x = x.at[i].set(x[i] + ALPHA * case.movable * (gain * theta - (x[i] - base[i]) / EPS))
        i = jax.random.randint(for_learner, (case.batch,), 0, case.m)
        gradient = L2 * theta + (jax.nn.sigmoid(x[i] @ theta) - y[i]) @ x[i] / case.batch
        return theta - c0 / (C1 + k) * gradient, x, key

    # The loop that a scan lowers to, with a traced length so that each timing does not recompile.
    step, start = (population, base) if case.m else (gaussian, jnp.zeros(1))
    return jax.vmap(lambda key: jax.lax.fori_loop(1, steps + 1, step, (jnp.zeros(case.d), start, key))[0])(keys)


def jax_subset(key: jax.Array, m: int, active: int) -> jax.Array | slice:
    if active == m:
        return slice(None)
    if active > 32:
        return jax.random.choice(key, m, (active,), replace=False)
    picks = jax.random.randint(key, (active,), 0, m - active + 1 + jnp.arange(active))  # Floyd's; `choice` sorts all m
    for j in range(1, active):
        picks = picks.at[j].set(jnp.where((picks[:j] == picks[j]).any(), m - active + j, picks[j]))
    return picks
