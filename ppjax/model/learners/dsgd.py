"""Decentralised SGD with greedy deployment."""

import numpy as np

from ppjax.core import trees
from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.node import as_floats, static
from ppjax.core.trees import Array, ArrayLike, PyTree
from ppjax.core.validation import require_non_negative
from ppjax.model import graphs
from ppjax.model.learners.decentralized import Decentralized, weighted_sum
from ppjax.model.learners.sa import SAState
from ppjax.model.problem import Problem

_ROUNDING = 1e-9
_SPARSE = 4  # entries of W to each one that is not zero, from which it pays to skip the zeros


class DSGD(Decentralized):
    r"""Decentralised SGD. Each of the `Nodes` deploys its own model to its own agents, and mixes with its neighbours.

    $$\theta_i \leftarrow \Pi\left(\sum_j W_{ij} \theta_j - \gamma \nabla \ell(\theta_i; z_i)\right)$$

    Node i's loss is scaled by n times its weight, so that all go to the shared stable point.

    Args:
        mixing: A doubly stochastic matrix W, or the name of a graph: "ring" (the default), "path", "star", "grid",
            "complete" or "random". A graph gets Metropolis weights, Wᵢⱼ = 1/(1 + the larger degree).
        graph: Where that name is kept.

    Examples:
        >>> import ppjax as pp
        >>> experiment = pp.presets.consensus(sigma=0, learner=pp.DSGD(0.05, "ring"), target="none")
        >>> print(pp.simulate(experiment, 0, steps=5000).values["theta"][-1, 0].round(2))
        [12.89 13.21 14.03 13.97]

    References:
        Li, Yau and Wai, 2022.
    """

    mixing: ArrayLike = None
    graph: str | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.mixing, str) or (self.mixing is None and self.graph is None):
            vars(self).update(graph=self.mixing or "ring", mixing=None)
        super().__post_init__()

    def check(self) -> None:
        super().check()
        if self.mixing is None:
            if self.graph not in graphs.NAMES:
                raise unknown("graph", self.graph, graphs.NAMES)
            return
        vars(self).update(mixing=(matrix := as_floats(self.mixing)), graph=None)
        if np.ndim(matrix) != 2 or len(matrix) != len(matrix.T):
            raise PPJaxError(f"mixing must be a square matrix or the name of a graph, but has shape {np.shape(matrix)}")
        require_non_negative("a mixing weight", matrix)
        if (
            not trees.is_traced(matrix)
            and np.abs(sums := np.append(matrix.sum(0), matrix.sum(1)) - 1).max() > _ROUNDING
        ):
            raise PPJaxError(
                "each row and each column of the mixing matrix must sum to 1, or the nodes would agree on another "
                f"point than θ_PS; one sums to {1 + sums[np.abs(sums).argmax()]:.10g}"
            )

    def validate(self, problem: Problem) -> None:
        super().validate(problem)
        if self.mixing is not None and len(self.mixing) != (size := self.nodes_of(problem).size):
            raise PPJaxError(f"there are {size:,} nodes, but the mixing matrix is for {len(self.mixing):,}")

    def step(self, problem: Problem, state: SAState, samples: PyTree, noise: None, k: Array) -> SAState:
        nodes = self.nodes_of(problem)
        return self.descend_locally(
            problem, state, samples, k, self._mixed(state.theta, nodes.size), nodes.size * nodes.shares
        )

    def _mixed(self, thetas: PyTree, size: int) -> PyTree:
        if self.graph is None:
            return weighted_sum(self.mixing, thetas)
        matrix = metropolis(graphs.named_edges(self.graph, size), size)
        if matrix.size < _SPARSE * np.count_nonzero(matrix):
            return weighted_sum(matrix, thetas)
        return graphs.Graph.from_matrix(matrix).mean(thetas)


def metropolis(edges: np.ndarray, size: int) -> np.ndarray:
    degrees, matrix = np.bincount(edges.ravel(), minlength=size), np.zeros((size, size))
    matrix[*edges.T] = matrix[*edges.T[::-1]] = 1 / (1 + degrees[edges].max(1))
    return matrix + np.diag(1 - matrix.sum(1))
