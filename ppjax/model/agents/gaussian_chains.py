"""Chains that lag behind a Gaussian D(θ), and settle at exactly that law."""

import jax.numpy as jnp

from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.chains import Autoregressive
from ppjax.model.agents.protocol import Context
from ppjax.model.distributions.gaussian import Gaussian
from ppjax.model.distributions.protocol import Distribution


class _Lagging(Autoregressive):
    law: Gaussian

    def check(self) -> None:
        super().check()
        if not isinstance(self.law, Gaussian):
            raise PPJaxError(f"{type(self).__name__} needs a pp.Gaussian law, not {type(self.law).__name__}")


class VariancePreserving(_Lagging):
    """z ← (1 − ρ)·z + ρ·N(mean(θ), (2 − ρ)/ρ·σ²) (Liu, Li and Wai, 2024)."""

    def step(self, state: Array, theta: PyTree, noise: Array, context: Context) -> Array:
        return super().step(state, theta, jnp.sqrt(2 / self.rho - 1) * noise, context)

    def stationary(self) -> Distribution | None:
        return self.law if type(self.law) is Gaussian else None

    forgetting_rate = Autoregressive.forgetting_rate


class GradualMean(_Lagging):
    """μ ← ρ·mean(θ) + (1 − ρ)·μ from `z0`, and z ∼ N(μ, σ²) afresh (Izzo, Zou and Ying, 2022)."""

    def init(self, key: Array, theta: PyTree) -> tuple[Array, Array]:
        return (super().init(key, theta),) * 2

    def step(self, state: tuple[Array, Array], theta: PyTree, noise: Array, context: Context) -> tuple[Array, Array]:
        mean = self.rho * self.law.center(theta) + (1 - self.rho) * state[0]
        return mean, mean + self.law.sigma * noise

    def sample(self, state: tuple[Array, Array]) -> Array:
        return state[1]

    def stationary(self) -> Distribution | None:
        return self.law if type(self.law) is Gaussian else None

    forgetting_rate = Autoregressive.forgetting_rate
