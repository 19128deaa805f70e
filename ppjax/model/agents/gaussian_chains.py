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
    r"""Autoregressive agents whose noise is inflated, so that they settle at exactly a Gaussian D(θ).

    $$
    z \leftarrow (1 - \rho) z + \rho \, \mathcal{N}\left(\mathrm{mean}(\theta), \tfrac{2 - \rho}{\rho} \sigma^2\right)
    $$

    Args:
        law: A `Gaussian`.

    References:
        Liu, Li and Wai, 2024.
    """

    def step(self, state: Array, theta: PyTree, noise: Array, context: Context) -> Array:
        return super().step(state, theta, jnp.sqrt(2 / self.rho - 1) * noise, context)

    def stationary(self) -> Distribution | None:
        return self.law if type(self.law) is Gaussian else None

    forgetting_rate = Autoregressive.forgetting_rate


class GradualMean(_Lagging):
    r"""Agents whose mean lags behind that of a Gaussian D(θ), while their noise is fresh.

    $$m \leftarrow (1 - \rho) m + \rho \, \mathrm{mean}(\theta), \quad z \sim \mathcal{N}(m, \sigma^2)$$

    Args:
        law: A `Gaussian`.

    References:
        Izzo, Zou and Ying, 2022.
    """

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
