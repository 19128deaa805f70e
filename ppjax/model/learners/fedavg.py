"""Federated averaging, with each local model deployed locally."""

from typing import Any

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


class FedAvg(Decentralized):
    """Each node does SGD by itself, and after every `local_steps` all take their weighted mean (Jin et al., 2024).

    With `participants` = K, that is the plain mean of K nodes. They are drawn by weight with `replacement`. Without it
    they are drawn uniformly, and node i's loss is scaled by n·pᵢ, so that the weights still count.
    """

    local_steps: int = static(default=5)
    participants: int | None = static(default=None, kw_only=True)
    replacement: bool = static(default=True, kw_only=True)

    def check(self) -> None:
        super().check()
        vars(self)["local_steps"] = require_count("local_steps", self.local_steps)
        if self.participants is not None:
            vars(self)["participants"] = require_count("participants", self.participants, most=10_000)

    def validate(self, problem: Any) -> None:
        super().validate(problem)
        if self._is_uniform and (self.participants or 0) > problem.agents.size:
            raise PPJaxError(
                f"{self.participants:,} participants need replacement, as there are {problem.agents.size:,} nodes"
            )

    def draw(self, problem: Any, key: Array) -> Array | None:
        """Each node's share in the mean."""
        if self.participants is None:
            return None
        if self.replacement:
            drawn = jax.vmap(by_weight, (None, 0))(problem.agents.shares, jax.random.split(key, self.participants))
        else:
            drawn = subsets.subset(jax.random.bits(key, (), jnp.uint64), problem.agents.size, self.participants)
        return jnp.zeros(problem.agents.size).at[drawn].add(1 / self.participants)

    def step(self, problem: Any, state: SAState, samples: PyTree, noise: Array | None, k: Array) -> SAState:
        nodes = problem.agents
        scales = nodes.size * nodes.shares if self._is_uniform else jnp.ones(nodes.size)
        state = self.descend_locally(problem, state, samples, k, state.theta, scales)
        mean = problem.project(weighted_sum(nodes.shares if noise is None else noise, state.theta))
        return state._replace(theta=trees.where(k % self.local_steps == 0, mean, state.theta))

    @property
    def _is_uniform(self) -> bool:
        return self.participants is not None and not self.replacement
