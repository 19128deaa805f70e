"""Learners with a model at each node, which its own agents respond to."""

from typing import Any

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.nodes import Network
from ppjax.model.learners.protocol import Capabilities
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.problem import Problem


class Decentralized(SA):
    """Every part of its state has a first axis of nodes. It reports their mean θ."""

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(by_node=True)

    def validate(self, problem: Problem) -> None:
        self.nodes_of(problem)
        super().validate(problem)

    def nodes_of(self, problem: Problem) -> Network:
        if not isinstance(problem.agents, Network):
            raise PPJaxError(
                f"{type(self).__name__} needs agents at several nodes: pp.Nodes, pp.Split, or the preset consensus"
            )
        return problem.agents

    def init(self, problem: Problem, theta: PyTree, k: Array) -> SAState:
        return trees.copies(trees.as_carried(super().init(problem, theta, k)), self.nodes_of(problem).size)

    def descend_locally(
        self, problem: Problem, state: SAState, samples: PyTree, k: Array, start: PyTree, scales: Array
    ) -> SAState:
        """Each node descends its own loss, times its scale, from its own `start`."""

        def one(state: SAState, samples: PyTree, start: PyTree, scale: Array) -> SAState:
            value, gradient = jax.value_and_grad(lambda theta: scale * problem.batch_loss(theta, samples))(state.theta)
            return self.descend(problem.project, state._replace(theta=start), gradient, value, k)

        return jax.vmap(one)(state, samples, start, scales)

    def deployment(self, state: SAState) -> PyTree:
        return state.theta

    def iterate(self, state: SAState) -> PyTree:
        return jax.tree.map(lambda leaf: leaf.mean(0), state.theta)


def weighted_sum(weights: Any, thetas: PyTree) -> PyTree:
    """Over the nodes, which lie along the last axis of `weights`."""
    return jax.tree.map(lambda leaf: jnp.tensordot(weights, leaf, 1), thetas)
