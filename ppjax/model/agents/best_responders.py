"""Populations in which agents jump to their best response, but not all at once (Brown, Hod and Kalemaj, 2020)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core.errors import PPJaxError
from ppjax.core.node import static
from ppjax.core.trees import Array, ArrayLike, PyTree, Scalar
from ppjax.core.validation import require_count, require_share
from ppjax.model.agents.gradient_ascent import BestResponse, GradientAscent
from ppjax.model.agents.protocol import Context, PerAgent, Population, ShiftedTable
from ppjax.model.distributions.protocol import Distribution


class _Peaks(BestResponse):
    def shift(self, agent: GradientAscent, theta: PyTree) -> Array:
        return agent.peak(theta)


class _Responders(Population):
    population: GradientAscent  # gives the data and the utility; its alpha and active are not used

    def check(self) -> None:
        if not isinstance(self.population, GradientAscent):
            raise PPJaxError(f"{type(self).__name__} needs a pp.GradientAscent population, for its data and utility")
        super().check()

    def init(self, key: Array, theta: PyTree) -> Array:
        return self.population.init(key, theta)

    def sample(self, state: Array) -> PyTree:
        return self.population.sample(state)

    def shifted_table(self) -> ShiftedTable | None:
        return self.population.shifted_table()

    def cost(self, state: Array) -> Array:
        return self.population.cost(state)

    def burden(self, score: Callable[[Array], Array]) -> Array:
        return self.population.burden(score)

    def traced_fields(self, state: Array, theta: PyTree) -> dict[str, PyTree]:
        return {f"population.{name}": it for name, it in self.population.traced_fields(state, theta).items()}

    def distribution(self) -> Distribution:
        return _Peaks(self.population)

    def stationary(self) -> Distribution:
        return self.distribution()


class GeometricDecay(_Responders):
    """A population in which each agent jumps to its best response with some probability in each round.

    Args:
        population: Gives the rows and the utility. Its `alpha` and `active` are not used.
        rate: That probability.
        blend: If it is true, every agent moves that share of the way instead.

    References:
        Brown, Hod and Kalemaj, *Performative Prediction in a Stateful World*, 2020.
    """

    rate: Scalar
    blend: bool = static(default=False)

    def check(self) -> None:
        require_share("rate", self.rate)
        super().check()

    def draw(self, key: Array) -> Array | None:
        return None if self.blend else jax.random.uniform(key) < self.rate

    def step(self, state: Array, theta: PyTree, noise: Array, context: Context) -> Array:
        best = self.population.peak(theta)
        return state + self.rate * (best - state) if self.blend else jnp.where(noise, best, state)

    def forgetting_rate(self, theta: PyTree) -> float:
        return self.rate


class RotatingGroups(_Responders):
    """A population whose groups take turns to jump to their best response, one in each round.

    Args:
        population: Gives the rows and the utility. Its `alpha` and `active` are not used.
        groups: The number of groups.
        membership: Each agent's group, as a `PerAgent` array. By default, agent i is in group i mod `groups`.

    References:
        Brown, Hod and Kalemaj, *Performative Prediction in a Stateful World*, 2020.
    """

    groups: int = static()
    membership: ArrayLike = None

    def check(self) -> None:
        vars(self)["groups"] = require_count("groups", self.groups)
        if isinstance(self.population, GradientAscent) and self.membership is None:
            vars(self)["membership"] = PerAgent(np.arange(self.population.size))
        super().check()

    def step(self, state: Array, theta: PyTree, noise: None, context: Context) -> Array:
        its_turn = (self.membership - (context.round - 1)) % self.groups == 0
        return jnp.where(its_turn, self.population.peak(theta), state)

    def forgetting_rate(self, theta: PyTree) -> float:
        return 2 / (self.groups + 1)  # the rate with the same mean lag
