"""Agents at several nodes, each of which may deploy a model of its own."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import rows, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import as_floats
from ppjax.core.trees import Array, ArrayLike, PyTree
from ppjax.core.validation import require_positive
from ppjax.model.agents.protocol import Agents, Chain, PerAgent, Population
from ppjax.model.distributions.mixture import Mixture
from ppjax.model.distributions.protocol import Distribution
from ppjax.model.people import Groups

MOST_NODES = 1000
_MOST_RUNS = 100  # each is compiled by itself


class Run(NamedTuple):
    """Consecutive nodes that differ only in their numbers, and so share their code."""

    agents: Any  # stacked, if there are several
    one: Any  # the first of them
    first: int
    count: int  # type: ignore[assignment]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count,) if self.count > 1 else ()

    def rows_of(self, tree: PyTree) -> PyTree:
        """Its own, from a first axis of all the nodes."""
        if self.count == 1:
            return rows.row(tree, self.first)
        return jax.tree.map(lambda leaf: leaf[self.first : self.first + self.count], tree)

    def with_node_axis(self, tree: PyTree) -> PyTree:
        return tree if self.count > 1 else jax.tree.map(lambda leaf: leaf[None], tree)


class Network(Agents):
    """What `Nodes` and `Split` have in common."""

    def check(self) -> None:
        if self.size > MOST_NODES or len(self.kinds_of_agents()) > _MOST_RUNS:
            raise PPJaxError(
                f"there are {self.size:,} nodes; the limit is {MOST_NODES:,}, or {_MOST_RUNS} of different shapes"
            )

    @property
    def size(self) -> int:
        raise NotImplementedError

    @property
    def names(self) -> tuple[str, ...] | None:
        return None

    @property
    def shares(self) -> Array:
        """The weights pᵢ, which sum to 1."""
        raise NotImplementedError

    @property
    def may_be_empty(self) -> bool:
        return any(isinstance(it, Population) and it.comes_and_goes for it, _ in self.kinds_of_agents())

    def each_node(self) -> Sequence[Chain | Population]:
        raise NotImplementedError

    def kinds_of_agents(self) -> list[tuple[Any, int]]:
        return [(alike[0], len(alike)) for alike in self._grouped()]

    def runs(self) -> list[Run]:
        groups = self._grouped()
        firsts = itertools.accumulate(map(len, groups), initial=0)
        return [
            Run(trees.stack(it) if it[1:] else it[0], it[0], first, len(it))
            for it, first in zip(groups, firsts, strict=False)
        ]

    def _grouped(self) -> list[list[Any]]:
        def kind(member: Agents) -> tuple[Any, ...]:
            leaves, structure = jax.tree.flatten(member)
            return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]

        return [list(alike) for _, alike in itertools.groupby(self.each_node(), kind)]

    def first(self) -> Agents:  # type: ignore[override]
        return self.kinds_of_agents()[0][0].first()

    def distribution(self) -> Distribution | None:
        return self._mixture("distribution")

    def stationary(self) -> Distribution | None:
        return self._mixture("stationary")

    def _mixture(self, method: str) -> Distribution | None:
        laws = [[getattr(member, method)() for member in alike] for alike in self._grouped()]
        return (
            None
            if any(alike[0] is None for alike in laws)
            else Mixture(tuple(map(trees.stack, laws)), self.shares, tuple(map(len, laws)))
        )


class Nodes(Network):
    r"""A chain or a population at each of several nodes, for `DSGD` and `FedAvg`.

    $$D(\theta) = \sum_i p_i \, D_i(\theta)$$

    So θ_PS is the shared stable point. Any other learner deploys one θ to every node, and samples that mixture.

    Args:
        members: A list of the nodes' agents. They may be of different kinds, but their samples must have one shape.
        weights: The nodes' weights, which are scaled to sum to 1. By default they are equal.

    Examples:
        >>> import ppjax as pp
        >>> nodes = pp.Nodes([pp.Immediate(pp.Gaussian(1.0, eps)) for eps in (0.2, 1.4)])
        >>> print(f"{pp.stable_point(pp.Problem(pp.SquaredLoss(), nodes, 0.0)).theta:.2f}")  # 1/(1 − 0.8)
        5.00

    References:
        Li, Yau and Wai, 2022.
    """

    members: Sequence[Chain | Population]
    weights: ArrayLike = None

    def check(self) -> None:
        if not (isinstance(self.members, list | tuple) and self.members):
            raise PPJaxError("Nodes takes a list, with a pp.Chain or a pp.Population for each node")
        for member in self.members:
            if not isinstance(member, Chain | Population):
                raise PPJaxError(f"each node needs a pp.Chain or a pp.Population, not {type(member).__name__}")
        vars(self).update(members=tuple(self.members), weights=as_floats(self.weights))
        if self.weights is not None and np.shape(self.weights) != (self.size,):
            raise PPJaxError(f"there are {self.size:,} nodes, but their weights have shape {np.shape(self.weights)}")
        require_positive("a node's weight", self.weights)
        super().check()

    @property
    def size(self) -> int:
        return len(self.members)

    @property
    def shares(self) -> Array:
        weights = jnp.ones(self.size) if self.weights is None else jnp.asarray(self.weights)
        return weights / weights.sum()

    def each_node(self) -> Sequence[Chain | Population]:
        return self.members

    def concerns(self, theta: PyTree) -> list[str]:
        return [f"at node {at}: {text}" for at, it in enumerate(self.members) for text in it.concerns(theta)]


class Split(Network):
    """One population as several nodes, for `DSGD` and `FedAvg`.

    A node weighs as much as it has agents, so D(θ), θ_PS and the metrics of people are the whole population's.

    Args:
        population: The agents. Each node has as many `active` ones as this has, or else all of its own.
        by: A number or a name for each agent. Each distinct value gets a node.
    """

    population: Population
    by: ArrayLike
    places: Any = dataclasses.field(default=None, init=False)  # of each node's agents

    def __post_init__(self) -> None:
        vars(self)["by"] = Groups.of(self.by)
        super().__post_init__()

    def check(self) -> None:
        if not isinstance(self.population, Population) or self.population.graph_of_neighbours() is not None:
            raise PPJaxError("Split needs a pp.Population whose agents have no graph")
        if len(self.by.numbers) != self.population.size:
            raise PPJaxError(
                f"there are {self.population.size:,} agents, but {len(self.by.numbers):,} values to split by"
            )
        vars(self)["places"] = tuple(np.flatnonzero(self.by.numbers == at) for at in range(len(self.by.names)))
        if empty := [name for name, size in self.by.sizes().items() if not size]:
            raise PPJaxError(f"the node {empty[0]!r} has no agents")
        super().check()

    @property
    def size(self) -> int:
        return len(self.places)

    @property
    def shares(self) -> Array:
        return jnp.array([len(places) / self.population.size for places in self.places])

    @property
    def names(self) -> tuple[str, ...]:
        return self.by.names

    def each_node(self) -> Sequence[Population]:
        def node(places: Any) -> Population:
            own = self.population.agent([PerAgent(trait[places]) for trait in self.population.traits()])
            return own.with_active(min(self.population.active or 0, len(places)))

        return tuple(map(node, self.places))

    def first(self) -> Agents:  # type: ignore[override]
        return self.population.first()

    def pooled(self, states: PyTree) -> PyTree:
        """The agents' states in the population's order."""
        counts = [count for _, count in self.kinds_of_agents()]
        flat = [
            jax.tree.map(lambda it: jax.lax.collapse(it, 0, 2), own) if count > 1 else own
            for own, count in zip(states, counts, strict=True)
        ]
        order = jnp.argsort(jnp.concatenate(self.places))
        return jax.tree.map(lambda leaf: rows.take(leaf, order), trees.concatenate(flat))

    def distribution(self) -> Distribution | None:
        return None if self.may_be_empty else self.population.distribution()

    def stationary(self) -> Distribution | None:
        return None if self.may_be_empty else self.population.stationary()

    def concerns(self, theta: PyTree) -> list[str]:
        return self.population.concerns(theta)
