"""Decision-dependent games (Narang, Faulkner, Drusvyatskiy, Fazel and Ratliff, 2023)."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from ppjax.core import random
from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node, static
from ppjax.core.trees import Array, PyTree
from ppjax.model.distributions.embedded import Embedded
from ppjax.model.distributions.protocol import Distribution
from ppjax.model.problem import Problem
from ppjax.tracing.simplify import simplified

MOST_PLAYERS = 64  # each is compiled by itself


class Game(Problem):
    r"""A problem with several players, in which player i chooses `theta[i]` and the agents respond to all.

    $$\min_{\theta_i} \; \mathbb{E}_{z \sim D(\theta)} \ell_i(\theta; z)$$

    Its θ_PS is the stable point, its θ_PO the social optimum, and its risk the players' total.

    Args:
        loss: A function `loss(theta, z)` of the whole θ that gives every player's loss, or a list of one for each.
        theta0: An array with a row for each player, or a tuple with any pytree for each. There may be 64 players.
        projection: A function that maps a player's own θ onto what it may choose, or a list of them.
        constraints: A game takes none.
        names: The players' names, for tables and plots.

    Examples:
        >>> import ppjax as pp
        >>> demand = pp.Gaussian(mean=[10.0, 8.0], shift=[[-2.0, 1.0], [0.5, -1.5]])
        >>> game = pp.Game(lambda theta, z: theta**2 / 2 - theta * z, pp.Immediate(demand), theta0=[0.0, 0.0])
        >>> print((7 * pp.stable_point(game).theta).round(6))
        [33. 29.]

    References:
        Narang, Faulkner, Drusvyatskiy, Fazel and Ratliff, *Multiplayer Performative Prediction*, 2023.
    """

    projection: PyTree = dataclasses.field(default=None, kw_only=True)
    names: tuple[str, ...] | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.loss, list | tuple):
            vars(self)["loss"] = Partial(_each_loss, tuple(self.loss))
        super().__post_init__()

    def check(self) -> None:
        if isinstance(self.theta0, list | tuple):
            vars(self)["theta0"] = tuple(self.theta0)
        if not (isinstance(self.theta0, tuple) or np.ndim(self.theta0)):
            raise PPJaxError("a game's theta0 must be a tuple or an array, with an entry for each player")
        if not 0 < self.players <= MOST_PLAYERS:
            raise PPJaxError(f"a game has from 1 to {MOST_PLAYERS} players, and not {self.players:,}")
        vars(self)["names"] = None if self.names is None else tuple(map(str, self.names))
        for name, value in ("names", self.names), ("projections", self.projection):
            if isinstance(value, list | tuple) and len(value) != self.players:
                raise PPJaxError(f"there are {self.players} players, but {len(value)} {name}")
        if self.constraints is not None:
            raise PPJaxError("a game takes no constraints; give each player a projection")
        super().check()

    @property
    def players(self) -> int:
        return len(self.theta0)

    def losses(self, theta: PyTree, z: PyTree) -> Array:
        values = jnp.asarray(self.loss(theta, z))
        if values.shape != (self.players,):
            raise PPJaxError(
                f"the loss must give a number for each of {self.players} players, but has shape {values.shape}"
            )
        return values

    def checked_loss(self, theta: PyTree, z: PyTree) -> Array:
        return self.losses(theta, z).sum()

    def loss_of(self, number: int, theta: PyTree, z: PyTree) -> Array:
        return self.losses(theta, z)[number]

    def project(self, theta: PyTree) -> PyTree:
        if self.projection is None:
            return theta
        return self.join([(self._projection_of(at) or (lambda own: own))(theta[at]) for at in range(self.players)])

    def deviations(self, model: PyTree, deployed: PyTree) -> list[tuple[Callable[[PyTree, PyTree], Array], PyTree]]:
        return [
            (simplified(functools.partial(self.loss_of, at)), _Seat(deployed, at)(model[at]))
            for at in range(self.players)
        ]

    def join(self, parts: Sequence[PyTree]) -> PyTree:
        """θ, from each player's own."""
        return tuple(parts) if isinstance(self.theta0, tuple) else jnp.stack(list(parts))

    def player(self, number: int, theta: PyTree) -> Problem:
        """The problem that one player faces while the others deploy their parts of θ."""
        seat = _Seat(theta, number)
        loss = Partial(_own_loss, self, seat)
        return _Player(
            loss, self.agents, self.theta0[number], projection=self._projection_of(number), target=None, seat=seat
        )

    def _projection_of(self, number: int) -> Any:
        return self.projection[number] if isinstance(self.projection, list | tuple) else self.projection


def _each_loss(losses: tuple[Callable[[PyTree, PyTree], Array], ...], theta: PyTree, z: PyTree) -> list[Array]:
    return [loss(theta, z) for loss in losses]


class _Seat(Node):
    """θ as a function of one player's own part."""

    others: PyTree
    number: int = static()

    def __call__(self, own: PyTree) -> PyTree:
        if isinstance(self.others, tuple):
            return (*self.others[: self.number], own, *self.others[self.number + 1 :])
        return jnp.concatenate([self.others[: self.number], jnp.asarray(own)[None], self.others[self.number + 1 :]])


def _own_loss(game: Game, seat: _Seat, own: PyTree, z: PyTree) -> Array:
    return game.loss_of(seat.number, seat(own), z)


class _Player(Problem):
    seat: _Seat = dataclasses.field(kw_only=True)

    def example(self) -> PyTree:
        agent = self.agents.first()
        return agent.sample(agent.init(random.as_key(jnp.uint64(0)), self.seat(self.theta0)))

    def distribution(self, needed_for: str) -> Distribution:
        return Embedded(super().distribution(needed_for), self.seat)


def owners(problem: Problem) -> np.ndarray:
    """The player who chooses each entry of θ."""
    parts = problem.theta0 if isinstance(problem, Game) else [problem.theta0]
    return np.repeat(np.arange(len(parts)), [sum(map(np.size, jax.tree.leaves(part))) for part in parts])
