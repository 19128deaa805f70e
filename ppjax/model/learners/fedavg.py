"""Federated averaging, with each local model deployed locally."""

import jax
import jax.numpy as jnp

from ppjax.core import subsets, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require_count
from ppjax.model.distributions.mixture import by_weight
from ppjax.model.learners.decentralized import Decentralized, weighted_sum
from ppjax.model.learners.sa import SAState
from ppjax.model.problem import Problem


class FedAvg(Decentralized):
    r"""Federated averaging: each of the `Nodes` does SGD on its own agents, who see its own model.

    Every few steps, all take the weighted mean.

    $$\theta_i \leftarrow \sum_j p_j \theta_j$$

    Args:
        local_steps: The number of steps between averages.
        participants: If it is given, the average is the plain mean of so many nodes, drawn afresh.
        replacement: If it is true, they are drawn by weight. Otherwise they are drawn uniformly without replacement,
            and node i's loss is scaled by n times its weight.

    References:
        Jin, Yin, Chen, Sun, Zhang, Liu and Liu, *Performative Federated Learning*, 2024.
    """

    local_steps: int = static(default=5)
    participants: int | None = static(default=None, kw_only=True)
    replacement: bool = static(default=True, kw_only=True)

    def check(self) -> None:
        super().check()
        vars(self)["local_steps"] = require_count("local_steps", self.local_steps)
        if self.participants is not None:
            vars(self)["participants"] = require_count("participants", self.participants, most=10_000)

    def validate(self, problem: Problem) -> None:
        super().validate(problem)
        if self._is_uniform and (self.participants or 0) > (size := self.nodes_of(problem).size):
            raise PPJaxError(f"{self.participants:,} participants need replacement, as there are {size:,} nodes")

    def draw(self, problem: Problem, key: Array) -> Array | None:
        """Each node's share in the mean."""
        if self.participants is None:
            return None
        nodes = self.nodes_of(problem)
        if self.replacement:
            drawn = jax.vmap(by_weight, (None, 0))(nodes.shares, jax.random.split(key, self.participants))
        else:
            drawn = subsets.subset(jax.random.bits(key, (), jnp.uint64), nodes.size, self.participants)
        return jnp.zeros(nodes.size).at[drawn].add(1 / self.participants)

    def step(self, problem: Problem, state: SAState, samples: PyTree, noise: Array | None, k: Array) -> SAState:
        nodes = self.nodes_of(problem)
        scales = nodes.size * nodes.shares if self._is_uniform else jnp.ones(nodes.size)
        state = self.descend_locally(problem, state, samples, k, state.theta, scales)
        mean = problem.project(weighted_sum(nodes.shares if noise is None else noise, state.theta))
        return state._replace(theta=trees.where(k % self.local_steps == 0, mean, state.theta))

    @property
    def _is_uniform(self) -> bool:
        return self.participants is not None and not self.replacement
