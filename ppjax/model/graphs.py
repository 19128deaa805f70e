"""Who listens to whom, stored so that an agent's neighbours cost as much as there are of them."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ppjax.core import rows, trees
from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.node import Node, static
from ppjax.core.trees import Array, ArrayLike, PyTree
from ppjax.core.validation import require, require_count, require_non_negative

NAMES = "ring", "path", "star", "grid", "complete", "random"
_MOST_EDGES = 10**8


class Graph(Node):
    """Who listens to whom. In any field of a `Population`, it gives each agent its neighbours' mean `statistic`.

    Make one with `named`, `from_edges` or `from_matrix`. A node with no neighbours listens to itself.

    Attributes:
        sources: Rows of neighbours, one or more for each node, padded with its own number.
        weights: Those neighbours' weights, which sum to 1 for each node.
        starts: Each node's first row.
        owners: Each row's node.
        is_plain: Whether each node has one row, and weighs all others in it alike.

    Examples:
        >>> import numpy as np
        >>> import ppjax as pp
        >>> print(pp.Graph.from_edges([(0, 1), (1, 2)], size=3).mean(np.array([1.0, 2.0, 7.0])))
        [2. 4. 2.]
    """

    sources: ArrayLike
    weights: ArrayLike
    starts: ArrayLike
    owners: ArrayLike
    is_plain: bool = static()

    @classmethod
    def named(cls, name: str, size: int, degree: int = 6, seed: int = 0) -> Graph:
        """Make a standard graph.

        Args:
            name: "ring", "path", "star", "grid", "complete" or "random".
            size: The number of nodes.
            degree: About how many neighbours a node of a random graph has. It is rounded down to an even number.
            seed: Chooses the random graph, which is always connected.

        Returns:
            The graph, with equal weights.
        """
        return cls.from_edges(named_edges(name, size, degree, seed), size)

    @classmethod
    def from_edges(cls, edges: ArrayLike, size: int, weights: ArrayLike = 1.0, directed: bool = False) -> Graph:
        """Make a graph from a list of its edges.

        Args:
            edges: Pairs (i, j) of node numbers, from 0. Repeated pairs add up.
            size: The number of nodes.
            weights: One for each edge.
            directed: Whether i listens to j without j listening to i.

        Returns:
            The graph, with each node's weights scaled to sum to 1.
        """
        size, pairs = require_count("size", size, most=2**31 - 1), np.asarray(edges)
        if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2):
            raise PPJaxError(f"edges must be pairs of node numbers, but have shape {pairs.shape}")
        require(
            "an edge's ends", pairs, f"whole, from 0 to {size - 1:,}", lambda i: (i % 1 == 0) & (i >= 0) & (i < size)
        )
        require_non_negative("an edge's weight", weights := np.asarray(weights))
        if weights.shape not in ((), (len(pairs),)):
            raise PPJaxError(f"there are {len(pairs):,} edges, but their weights have shape {weights.shape}")
        pairs, weights = pairs.reshape(-1, 2).astype(int), weights * np.ones(len(pairs))
        mirrored = (pairs[:, 0] != pairs[:, 1]) & (not directed)
        pairs, weights = np.concatenate([pairs, pairs[mirrored, ::-1]]), np.concatenate([weights, weights[mirrored]])
        return cls(*_in_rows(pairs[weights > 0, 0], pairs[weights > 0, 1], weights[weights > 0], size))

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Graph:
        """Make a graph from its matrix.

        Args:
            matrix: An array or a SciPy sparse matrix, whose entry (i, j) is the weight that i gives to j.

        Returns:
            The graph, with each node's weights scaled to sum to 1.
        """
        from scipy.sparse import coo_array  # slow to import

        if len(shape := np.shape(matrix)) != 2 or shape[0] != shape[1]:
            raise PPJaxError(f"a graph's matrix must be square, but has shape {shape}")
        entries = coo_array(matrix)
        return cls.from_edges(np.column_stack([entries.row, entries.col]), shape[0], entries.data, directed=True)

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    @property
    def is_even(self) -> bool:
        """Whether each node has just one row."""
        return len(self.sources) == self.size

    def mean(self, values: PyTree) -> PyTree:
        """Every node's mean of its neighbours' `values`, which have a first axis of nodes."""
        sums = _weighted_sum(self.weights, jax.tree.map(lambda leaf: rows.take(leaf, self.sources), values))
        if self.is_even:
            return sums
        return jax.tree.map(lambda leaf: jax.ops.segment_sum(leaf, self.owners, self.size), sums)

    def mean_at(self, who: Array, values_of: Callable[[Array], PyTree]) -> PyTree:
        """The same for the nodes numbered in `who`, reading only the `values_of` their neighbours' numbers."""

        def of_rows(numbers: Array) -> PyTree:
            sources = rows.take(self.sources, numbers)
            values = jax.tree.map(lambda it: it.reshape(*sources.shape, *it.shape[1:]), values_of(sources.ravel()))
            if not self.is_plain:
                return _weighted_sum(rows.take(self.weights, numbers), values)
            is_other = jnp.where(sources != numbers[:, None], 1.0, 0.0)  # which spares reading most of the graph
            return _weighted_sum(is_other / is_other.sum(1, keepdims=True), values)

        if self.is_even:
            return of_rows(who)

        def of_one(node: Array) -> PyTree:
            first, end = rows.row(self.starts, node), rows.row(self.starts, node + 1)
            return lax.fori_loop(
                first + 1, end, lambda row, total: trees.add(total, of_rows(row[None])), of_rows(first[None])
            )

        return jax.tree.map(lambda leaf: leaf[:, 0], lax.map(of_one, who))


def _weighted_sum(weights: Array, values: PyTree) -> PyTree:
    return jax.tree.map(lambda it: (weights.reshape(weights.shape + (1,) * (it.ndim - 2)) * it).sum(1), values)


def _in_rows(listeners: np.ndarray, sources: np.ndarray, weights: np.ndarray, size: int) -> tuple[Any, ...]:
    """Rows are as wide as the largest degree, unless hubs would leave most of them empty."""
    alone = np.flatnonzero(np.bincount(listeners, minlength=size) == 0)
    listeners, sources = np.append(listeners, alone), np.append(sources, alone)
    order, degrees = np.lexsort((sources, listeners)), np.bincount(listeners)
    listeners, sources, weights = listeners[order], sources[order], np.append(weights, np.ones(len(alone)))[order]
    width = degrees.max() if degrees.max() <= 2 * degrees.mean() + 2 else math.ceil(degrees.mean())
    starts = np.append(0, np.cumsum(counts := -(-degrees // width)))
    places = width * starts[listeners] + np.arange(len(listeners)) - (np.cumsum(degrees) - degrees)[listeners]
    owners = np.repeat(np.arange(size, dtype=np.uint32), counts)
    table, shares = np.repeat(owners, width), np.zeros(width * len(owners))
    table[places], shares[places] = sources, weights / np.bincount(listeners, weights)[listeners]
    is_plain = len(owners) == size and np.ptp(weights) == 0 and (listeners != sources).all()
    return table.reshape(-1, width), shares.reshape(-1, width), starts, owners, bool(is_plain)


def named_edges(name: str, size: int, degree: int = 6, seed: int = 0) -> np.ndarray:
    """Each undirected edge once. A random graph joins the nodes in `degree`/2 shuffled rings, so it is connected."""
    if name not in NAMES:
        raise unknown("graph", name, NAMES)
    size, degree = require_count("a graph's size", size), require_count("degree", degree, least=2)
    if (count := size * {"complete": size, "random": degree}.get(name, 2) // 2) > _MOST_EDGES:
        raise PPJaxError(f"that graph would have about {count:,} edges; the limit is {_MOST_EDGES:,}")
    nodes, side, rng = np.arange(size), math.isqrt(size - 1) + 1, np.random.default_rng(seed)
    match name:
        case "ring":
            ends = [(nodes, np.roll(nodes, 1))]
        case "path":
            ends = [(nodes[:-1], nodes[1:])]
        case "star":
            ends = [(0 * nodes, nodes)]
        case "grid":
            ends = [(nodes[:-side], nodes[side:]), (nodes[nodes % side > 0] - 1, nodes[nodes % side > 0])]
        case "complete":
            ends = [np.triu_indices(size, 1)]
        case _:
            ends = [(ring, np.roll(ring, 1)) for ring in (rng.permutation(size) for _ in range(degree // 2))]
    low, high = np.sort(np.concatenate(ends, axis=1), axis=0)
    return np.column_stack(np.divmod(np.unique((low * size + high)[low < high]), size))
