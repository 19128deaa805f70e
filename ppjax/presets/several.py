"""Problems with several learners. docs/several-learners.md lists their known answers."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, ArrayLike
from ppjax.core.validation import require, require_count, require_non_negative
from ppjax.model.agents.chains import Immediate
from ppjax.model.agents.markets import ByShare, Switchers
from ppjax.model.agents.nodes import MOST_NODES, Nodes
from ppjax.model.distributions.gaussian import Gaussian
from ppjax.model.game import MOST_PLAYERS, Game
from ppjax.model.losses import SquaredLoss
from ppjax.model.problem import Problem
from ppjax.presets.keys import entries, vector
from ppjax.presets.preset import preset
from ppjax.presets.setup import EXACT_REFITS, Setup, at_rate, clip


def _lost_profits(l2: Array, penalty: Array, theta: Array, z: Array) -> Array:
    return -theta * z + l2 / 2 * theta**2 + penalty / 2 * jnp.sum((theta[:, None] - theta[None]) ** 2, axis=1)


@preset(steps=100_000, replicates=100)
def game(
    *,
    means: ArrayLike = (10, 8),
    M: ArrayLike = ((-2, 1), (0.5, -1.5)),
    l2: float = 1.0,
    sigma: float = 1.0,
    penalty: float = 0.0,
) -> Setup:
    """Player i loses −θᵢzᵢ + l2·θᵢ²/2 + penalty·Σⱼ(θᵢ − θⱼ)²/2, where z ∼ N(means + Mθ, sigma²).

    Args:
        means: Each player's mean demand at θ = 0.
        M: The slope of the demands in θ: a square matrix, or its entries row after row.
        l2: The weight λ of each player's quadratic cost.
        sigma: The standard deviation of demand.
        penalty: What each player pays for differing from the others.
    """
    size, slope = len(means := vector("means", means)), vector("M", M, flattened=True)
    if len(slope) != size**2:
        raise PPJaxError(
            f"{size} players need M to be {size} × {size}, or a list of its rows, but it has {len(slope)} entries"
        )
    require("l2 and M", (l2, slope := slope.reshape(size, size)))
    require_non_negative("penalty", penalty)
    xp, one = trees.namespace(means, slope, l2, penalty), np.eye(size)
    stable, pull = l2 * one - slope, penalty * (size * one - 1)
    slopes = stable + pull, stable + pull - one * slope, stable + 2 * pull - slope.T
    # Learners that probe need a bound on θ. This one leaves room around the stable, Nash and social points.
    points = 2 * xp.stack([xp.linalg.pinv(it) @ means for it in slopes])
    box = Partial(clip, xp.minimum(points.min(), 0), xp.maximum(points.max(), 10))
    problem = Game(
        Partial(_lost_profits, l2, penalty), Immediate(Gaussian(means, slope, sigma)), np.zeros(size), projection=box
    )
    rates = abs(xp.linalg.eigvals(slopes[0]))
    return Setup(
        problem,
        **at_rate(rates.min(), 0.35 / xp.maximum(rates.max(), 0.35)),
        radius=0.5,
        mu=l2,
        margin=rates.min(),
        L=rates.max(),
    )


def _mean_at_nodes(eps: Any, means: Any, sigma: float, nodes: int | None, weights: Any) -> Setup:
    eps = vector("eps", eps)
    given = [len(vector(name, it)) for name, it in (("means", means), ("weights", weights)) if it is not None]
    size = require_count("nodes", nodes, most=MOST_NODES) if nodes is not None else max([len(eps), *given])
    size = 4 if nodes is None and size == 1 else size
    eps, weights = entries("eps", eps, size), entries("weights", 1 if weights is None else weights, size)
    means = np.arange(1.0, size + 1) if means is None else entries("means", means, size)
    agents = Nodes([Immediate(Gaussian(means[at], eps[at], sigma)) for at in range(size)], weights)
    margin = 1 - weights @ eps / weights.sum()
    return Setup(
        Problem(SquaredLoss(), agents, 0.0),
        **at_rate(margin, 0.1),
        radius=1.0,
        mu=1.0,
        margin=margin,
        L=1.0,
    )


@preset(steps=100_000, replicates=100, metrics=("disagreement",), learning={"learner": "dsgd"})
def consensus(
    *,
    eps: ArrayLike = (0.2, 0.6, 1.2, 1.2),
    means: ArrayLike = None,
    sigma: float = 1.0,
    nodes: int | None = None,
    weights: ArrayLike = None,
) -> Setup:
    """DSGD on a ring, where node i has ℓ = (θ − z)²/2 and z ∼ N(means[i] + eps[i]·θ, sigma²).

    Args:
        eps: Each node's sensitivity, or one for all.
        means: Each node's mean at θ = 0. By default 1, 2, …
        sigma: The standard deviation of z.
        nodes: The number of nodes, where no list gives it. By default, 4.
        weights: The nodes' weights. By default they are equal.
    """
    return _mean_at_nodes(eps, means, sigma, nodes, weights)


@preset(steps=100_000, replicates=100, learning={"learner": "fedavg"}, like=consensus)
def federated(
    *,
    eps: ArrayLike = (0.2, 0.6, 1.2, 1.2),
    means: ArrayLike = None,
    sigma: float = 1.0,
    nodes: int | None = None,
    weights: ArrayLike = None,
) -> Setup:
    """FedAvg on the nodes of consensus."""
    return _mean_at_nodes(eps, means, sigma, nodes, weights)


@preset(steps=500, replicates=2, metrics=("theta", "loss", "shares"), learning=EXACT_REFITS)
def market(*, tastes: ArrayLike = (0, 1, 2.5), players: int = 2, eta: float = 5.0) -> Setup:
    """Players from θ = 0.5 to 2 refit on their users, whose loss is (θ − taste)² and who drift to the best.

    Args:
        tastes: Each user's ideal θ.
        players: The number of players.
        eta: The rate at which users drift to the player that serves them best.
    """
    users = Switchers(vector("tastes", tastes), trees.squared_distance, eta)
    size = require_count("players", players, most=MOST_PLAYERS)
    problem = Game(ByShare(trees.squared_distance), users, np.linspace(0.5, 2, size))
    return Setup(
        problem,
        **at_rate(1 / size, 0.1),
        radius=0.2,
        mu=1 / size,
        margin=1 / size,
        L=2.0,
    )
