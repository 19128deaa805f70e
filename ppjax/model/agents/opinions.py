"""Opinions that peers and predictions both move (Wu, Abebe and Mendler-Dünner, 2026)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppjax.core import rows
from ppjax.core.errors import PPJaxError
from ppjax.core.node import as_floats
from ppjax.core.trees import Array, ArrayLike, Scalar
from ppjax.core.validation import require
from ppjax.model.agents.protocol import Context, PerAgent, Population, per_agent
from ppjax.model.graphs import Graph


class Opinions(Population):
    r"""People on a graph, whose opinions follow their own views, their neighbours, and what is predicted of them.

    $$x_i \leftarrow (1 - \alpha) \left((1 - \beta) s_i + \beta \theta_i\right) + \alpha \sum_j W_{ij} x_j$$

    θ is one prediction for all, or has one for each. A sample is (x, the agent's number).

    Args:
        views: Each one's own view s, which is also its first opinion.
        graph: The weights W.
        peers: The neighbours' weight α.
        trust: The prediction's weight β.

    References:
        Wu, Abebe and Mendler-Dünner, 2026.
    """

    views: ArrayLike
    graph: Graph
    peers: Scalar = 0.5
    trust: Scalar = 0.5
    number: Any = dataclasses.field(default=None, init=False)

    def check(self) -> None:
        vars(self)["views"] = per_agent(as_floats(self.views))
        vars(self)["number"] = PerAgent(np.arange(len(self.views.rows)))
        if not isinstance(self.graph, Graph):
            raise PPJaxError("graph must be a pp.Graph, such as pp.Graph.from_edges(edges, size)")
        require("views", self.views)
        require("peers and trust", (self.peers, self.trust), "from 0 to 1", lambda share: (share >= 0) & (share <= 1))
        super().check()

    def init(self, key: Array, theta: Array) -> Array:
        return self.views

    def statistic(self, state: Array) -> Array:
        return state

    def step(self, state: Array, theta: Array, noise: None, context: Context) -> Array:
        if jnp.shape(theta) not in ((), (self.graph.size,)):
            raise PPJaxError(
                f"θ must be one prediction or one for each of {self.graph.size:,} agents, not {theta.shape}"
            )
        own = (1 - self.trust) * self.views + self.trust * prediction(theta, self.number)
        return (1 - self.peers) * own + self.peers * context.neighbours

    def sample(self, state: Array) -> tuple[Array, Array]:
        return state, self.number


def prediction(theta: Array, number: Array) -> Array:
    return rows.row(theta, number) if jnp.ndim(theta) else theta
