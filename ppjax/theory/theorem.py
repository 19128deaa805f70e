"""The theorem of Li and Wai (2022), with its published constants."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array
from ppjax.model.learners.protocol import Learner
from ppjax.model.learners.sa import SA
from ppjax.tracing import compiling


class Theorem(NamedTuple):
    mu: float
    L: float
    eps: float
    sigma: float
    L_bar: float
    L_hat: float
    L_PH: float
    gamma1: float

    @property
    def margin(self) -> float:
        """μ̃ = μ − Lε."""
        return self.mu - self.L * self.eps

    def _c123(self) -> tuple[float, float, float, float]:
        stretch = 1 + self.gamma1 * self.margin / 4
        c1 = stretch * (self.L_PH * self.L_bar + 4 * self.L_bar * self.L_hat + (1 + self.margin) * self.L_hat)
        c2 = 2 * stretch * self.L_PH * self.L_bar
        return stretch, c1, c2, c1 + 2 * (1 + self.margin) * stretch * self.L_hat

    @np.errstate(all="ignore")
    def largest_step(self) -> float:
        """What no γ_k may exceed. It is 0 where the noise or the Poisson solution is unbounded."""
        (_, _, c2, c3), margin, l_hat = self._c123(), np.float64(self.margin), np.float64(self.L_hat)
        limits = (
            margin / (2 * self.L**2),
            margin / (2 * c2),
            min(margin / 3, 3 * l_hat) / (c3 + 3 * l_hat * margin),
            1 / (6 * l_hat),
        )
        return float(np.nanmin(limits))

    @np.errstate(all="ignore")
    def constant(self, first_error: float) -> float:
        """C, the factor on γ_k."""
        (stretch, c1, _, c3), margin, l_hat = self._c123(), self.margin, np.float64(self.L_hat)
        noise = 2 * (2 * self.sigma**2 + c1) + margin * l_hat
        ceiling = 3 * first_error + stretch / (9 * l_hat**2) * noise
        value = 3 * l_hat * ceiling + 4 * stretch / margin * (noise + (c3 + 3 * margin * l_hat) * ceiling)
        return float(value) if np.isfinite(value) else np.inf


def require_plain_sa(learner: Learner, what: str) -> SA:
    if not is_plain_sa(learner):
        raise PPJaxError(
            f"{what} covers plain stochastic approximation, pp.SA(step_size), and no other learner or optimiser"
        )
    return learner  # type: ignore[return-value]


def is_plain_sa(learner: Learner) -> bool:
    return type(learner) is SA and learner.optimizer is optax.sgd and not learner.hyperparameters


def step_sizes(learner: SA, steps: Any) -> np.ndarray:
    return np.asarray(_step_sizes(learner, np.asarray(steps)))


@compiling.jit(compiling.RUNS_ONCE)
def _step_sizes(learner: SA, steps: Array) -> Array:
    return jax.vmap(lambda k: learner.gamma(k) * jnp.ones(()))(steps)


@compiling.jit(compiling.RUNS_LONG)
def contraction(learner: SA, margin: float, stops: Any) -> Array:
    """∏_{i ≤ k}(1 − γ_i·μ̃/2) at each k in `stops`."""

    def to_stop(carry: tuple[Array, Array], stop: Array) -> tuple[tuple[Array, Array], Array]:
        product = jax.lax.fori_loop(
            carry[1] + 1, stop + 1, lambda k, p: p * (1 - learner.gamma(k) * margin / 2), carry[0]
        )
        return (product, stop), product

    return jax.lax.scan(to_stop, (jnp.ones(()), jnp.zeros((), int)), stops)[1]
