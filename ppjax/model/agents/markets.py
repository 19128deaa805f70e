"""Agents who are shared out among a game's players. A sample is (z, the agent's share at each player)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ppjax.core import random, rows
from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node, as_floats
from ppjax.core.trees import Array, ArrayLike, PyTree, Scalar
from ppjax.core.validation import require, require_non_negative, require_positive
from ppjax.model.agents.gradient_ascent import GradientAscent
from ppjax.model.agents.protocol import Context, Population, per_agent
from ppjax.model.distributions.protocol import Distribution, Quadrature, every_row


class ByShare(Node):
    r"""A game's loss for agents who are shared out among the players, so that a sample is (z, shares).

    $$\ell_j = \mathrm{scale}_j \cdot \mathrm{share}_j \cdot \ell(\theta_j; z)$$

    Args:
        loss: One learner's loss `loss(theta, z)`.
        scales: A factor for each player, such as the inverse of its share of all the agents.
    """

    loss: Callable[[PyTree, PyTree], Array]
    scales: ArrayLike = 1.0

    def __call__(self, theta: PyTree, sample: tuple[PyTree, Array]) -> Array:
        z, shares = sample
        return self.scales * shares * at_each_player(self.loss, theta, z)


def at_each_player(function: Callable[[PyTree, PyTree], Array], theta: PyTree, z: PyTree) -> Array:
    return jnp.stack([function(own, z) for own in theta])


class _Shared(Population):
    def at_rest(self, theta: PyTree) -> PyTree:
        """This agent's sample, once it has adapted."""
        raise NotImplementedError


class Switchers(_Shared):
    r"""A market's users, whose shares drift to the player that serves them best. The game's loss is `ByShare`.

    $$\alpha_j \propto \alpha_j \exp(-\eta \, \ell(\theta_j; z))$$

    Args:
        data: Each user's sample z, along the first axis. It may be any pytree.
        loss: The users' loss `loss(theta, z)` under one player's model.
        rate: The rate η.
        shares: The first shares, as [user, player]. By default they are equal.

    References:
        Dean et al., 2024.
    """

    data: PyTree
    loss: Callable[[PyTree, PyTree], Array]
    rate: Scalar = 1.0
    shares: ArrayLike = None

    def check(self) -> None:
        vars(self).update(data=per_agent(self.data), shares=per_agent(as_floats(self.shares)))
        require("data", self.data)
        require_positive("rate and shares", (self.rate, self.shares))
        super().check()

    def init(self, key: Array, theta: PyTree) -> Array:
        """Shares are kept as logarithms, so that none rounds to 0 for good."""
        if self.shares is not None and jnp.shape(self.shares) != (len(theta),):
            raise PPJaxError(f"there are {len(theta)} players, but a user's shares have shape {jnp.shape(self.shares)}")
        return jnp.zeros(len(theta)) if self.shares is None else jnp.log(self.shares)

    def step(self, state: Array, theta: PyTree, noise: None, context: Context) -> Array:
        state -= self.rate * at_each_player(self.loss, theta, self.data)
        return state - state.mean()

    def sample(self, state: Array) -> tuple[PyTree, Array]:
        return self.data, jax.nn.softmax(state)

    def at_rest(self, theta: PyTree) -> tuple[PyTree, Array]:
        losses = at_each_player(self.loss, theta, self.data)
        return self.sample(jnp.where(losses == losses.min(), self.init(None, theta), -jnp.inf))  # type: ignore[arg-type]

    def distribution(self) -> Distribution:
        return _AtRest(self)

    def stationary(self) -> Distribution:
        return self.distribution()


class Customers(_Shared):
    """`GradientAscent` agents who each belong to a player, and respond to a blend of all the players' models.

    The game's loss is `ByShare`.

    Args:
        population: The rows, and how they move.
        shares: Whose each agent is, as [agent, player]: 1 at its own player, and 0 elsewhere.
        spillover: The weight in the blend of the other players' mean model.
        active: How many move in a round. By default, as many as in `population`.
    """

    population: GradientAscent
    shares: ArrayLike
    spillover: Scalar = 0.0

    def check(self) -> None:
        if not isinstance(self.population, GradientAscent):
            raise PPJaxError("Customers needs a pp.GradientAscent population")
        vars(self).update(shares=per_agent(as_floats(self.shares)), active=self.active or self.population.active)
        require_non_negative("shares", self.shares)
        require("spillover", self.spillover, "from 0 to 1", lambda share: (share >= 0) & (share <= 1))
        super().check()

    def blend(self, theta: PyTree, shares: Array) -> PyTree:
        weights = (1 - self.spillover) * shares + self.spillover * (1 - shares) / max(len(theta) - 1, 1)
        return jax.tree.map(lambda *each: sum(weights[at] * own for at, own in enumerate(each)), *theta)

    def init(self, key: Array, theta: PyTree) -> Array:
        return self.population.init(key, theta[0])

    def step(self, state: Array, theta: PyTree, noise: None, context: Context) -> Array:
        return self.population.step(state, self.blend(theta, self.shares), noise, context)

    def sample(self, state: Array) -> tuple[PyTree, Array]:
        return self.population.sample(state), self.shares

    def cost(self, state: Array) -> Array:
        return self.population.cost(state)

    def at_rest(self, theta: PyTree) -> tuple[PyTree, Array]:
        return self.sample(self.population.best_shift(self.blend(theta, self.shares)))

    def distribution(self) -> Distribution:
        return _AtRest(self)

    def stationary(self) -> Distribution:
        return self.distribution()


class _AtRest(Distribution):
    agents: _Shared

    def draw(self, key: Array) -> Array:
        return random.index(key, self.agents.size)

    def sample(self, theta: PyTree, noise: Array) -> PyTree:
        return self.agents.agent(rows.row(self.agents.traits(), noise)).at_rest(theta)

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        return every_row(self.agents.size)

    def rows_of_support(self, rules: Quadrature) -> Array:
        return rules.noise.ravel()

    def carry(self, z: tuple[PyTree, Array], old: PyTree, new: PyTree) -> tuple[PyTree, Array]:
        if (
            not isinstance(agents := self.agents, Customers)
            or len(agents.traits()) > len(agents.population.traits()) + 1
        ):
            return super().carry(z, old, new)
        return agents.population.distribution().carry(z[0], agents.blend(old, z[1]), agents.blend(new, z[1])), z[1]
