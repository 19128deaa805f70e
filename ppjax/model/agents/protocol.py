"""The two protocols for agents. Each describes one agent and one round; the engine does the rest."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node, static
from ppjax.core.trees import Array, ArrayLike, PyTree
from ppjax.core.validation import require_count
from ppjax.model.distributions.protocol import Distribution
from ppjax.model.graphs import Graph


class Context(NamedTuple):
    """What an agent's `step` knows besides θ.

    Attributes:
        step: The number k of the learner's coming update, from 1.
        round: The number of this round, from 1.
        statistic: The population's mean of `Population.statistic`, before this round.
        neighbours: The mean of that over this agent's neighbours, if the population has a `Graph`.
    """

    step: Array
    round: Array
    statistic: PyTree = None
    neighbours: PyTree = None


class ShiftedTable(NamedTuple):
    features: Array
    labels: Array
    columns: tuple[int, ...]  # those that a state shifts


class Agents(Node):
    """A Markov chain controlled by the deployed θ. Subclass `Chain` or `Population`."""

    _rests_on: ClassVar = {
        "distribution": ("presence",),
        "stationary": ("draw", "step", "sample", "presence"),
        "forgetting_rate": ("draw", "step"),
        "shifted_table": ("init", "sample"),
    }

    def init(self, key: Array, theta: PyTree) -> PyTree:
        """One agent's state before the first round."""
        raise NotImplementedError

    def draw(self, key: Array) -> PyTree:
        """One agent's noise for one round. It sees neither θ nor the state, so it is made in blocks."""
        return None

    def step(self, state: PyTree, theta: PyTree, noise: PyTree, context: Context) -> PyTree:
        """One agent's next state."""
        raise NotImplementedError

    def checked_init(self, key: Array, theta: PyTree) -> PyTree:
        """In the types that a step gives it, since a loop has to carry one throughout."""

        def step(state: PyTree) -> PyTree:
            new = self.step(state, theta, self.draw(key), self.context_alone(state))
            return new if trees.are_alike(new, state) else state

        return trees.as_carried(self.init(key, theta), step)

    def context_alone(self, state: PyTree) -> Context:
        """That of the first round, among others who are all in this state."""
        return Context(jnp.int64(1), jnp.int64(1))

    def checked_step(self, state: PyTree, theta: PyTree, noise: PyTree, context: Context) -> PyTree:
        new = self.step(state, theta, noise, context)
        if not trees.are_alike(new, state):
            raise PPJaxError(
                f"{type(self).__name__}.step must keep the state's shape, "
                f"but turns {trees.shapes(state)} into {trees.shapes(new)}"
            )
        return trees.at_least_as_wide(new, state)

    def sample(self, state: PyTree) -> PyTree:
        """The data z that the learner sees of an agent in this state."""
        return state

    def distribution(self) -> Distribution | None:
        """The map D(θ) that these agents adapt towards, if it is known. Otherwise θ_PS is found where they settle."""
        return None

    def stationary(self) -> Distribution | None:
        """The law that they settle to at a fixed θ, if it is known. Otherwise it is found by simulation."""
        return None

    def forgetting_rate(self, theta: PyTree) -> float | None:
        """The share of its distance from equilibrium that an active agent loses in a round, if it is known."""
        return None

    def shifted_table(self) -> ShiftedTable | None:
        """The rows, if each agent's state is just a shift of its own. Metrics then need not build every sample."""
        return None

    def first(self) -> Self:
        """One agent, whose methods can be called."""
        return self

    def kinds_of_agents(self) -> list[tuple[Any, int]]:
        """Each kind of chain or population among these agents, and at how many nodes it is."""
        return [(self, 1)]

    def traced_fields(self, state: PyTree, theta: PyTree) -> dict[str, PyTree]:
        """One call of each function that these agents were given, so that a message can say which has changed."""
        return {}

    def concerns(self, theta: PyTree) -> list[str]:
        """Anything a user should be told about these agents when a concrete θ is deployed."""
        return []


class Chain(Agents):
    r"""The base of agents that are one Markov chain, which the deployed θ controls.

    $$z_k \sim P_\theta(z_{k-1}, \cdot)$$

    A subclass lists its fields as a dataclass does, and gives `init` and `step`. For a round of n samples, n
    independent copies of it are run.

    Examples:
        >>> import ppjax as pp
        >>> class Habit(pp.Chain):
        ...     pull: float
        ...
        ...     def init(self, key, theta):
        ...         return 0.0
        ...
        ...     def step(self, state, theta, noise, context):
        ...         return state + self.pull * (1 + theta / 2 - state)
        >>> print(f"{pp.stable_point(pp.Problem(pp.SquaredLoss(), Habit(0.3), 0.0)).theta:.2f}")
        2.00

    References:
        Li and Wai, *State Dependent Performative Prediction with Stochastic Approximation*, 2022.
    """


class PerAgent(Node):
    """Marks an array, anywhere inside a `Population`, as having one row for each agent.

    In the methods that describe one agent, its own row stands in the array's place. So any number, such as a rate or a
    utility's ε, can differ between agents. `distribution()` describes them all, and finds the whole array in `.rows`.

    Args:
        rows: An array whose first axis is the agents.

    Examples:
        >>> import numpy as np
        >>> import ppjax as pp
        >>> utility = pp.QuadraticUtility(eps=pp.PerAgent([0.1, 0.2, 0.4]))
        >>> agents = pp.GradientAscent(np.eye(3), np.zeros(3), utility, alpha=0.05)
        >>> print(agents.first().utility.eps)
        0.1
    """

    rows: ArrayLike

    def check(self) -> None:
        if not isinstance(self.rows, np.ndarray | jax.Array) or np.ndim(self.rows) == 0:
            raise PPJaxError("PerAgent takes one array, with a row for each agent")


def per_agent(tree: PyTree) -> PyTree:
    """With each array marked as `PerAgent`, unless it is already."""
    return jax.tree.map(lambda it: it if _is_per_agent(it) else PerAgent(it), tree, is_leaf=_is_per_agent)


def _is_per_agent(node: Any) -> bool:
    return isinstance(node, PerAgent)


class Population(Agents):
    """The base of populations: m agents, a few of whom move in each round.

    A subclass lists its fields as a dataclass does, and gives `init` and `step` for one agent. Its `PerAgent` fields
    set m. The learner samples uniformly from all m, or by their `presence`. With a `Graph` in any field, each agent
    reads its neighbours' mean `statistic` from `Context.neighbours`.

    Args:
        active: How many move in a round, drawn without replacement. By default, all do.

    Examples:
        >>> import ppjax as pp
        >>> class Followers(pp.Population):
        ...     taste: pp.PerAgent
        ...
        ...     def init(self, key, theta):
        ...         return self.taste
        ...
        ...     def step(self, state, theta, noise, context):
        ...         return (self.taste + theta) / 2
        >>> agents = Followers(pp.PerAgent([1.0, 2.0, 6.0]), active=1)
        >>> print(f"{pp.stable_point(pp.Problem(pp.SquaredLoss(), agents, 0.0)).theta:.2f}")
        3.00
    """

    active: int | None = static(default=None, kw_only=True)

    def check(self) -> None:
        sizes = sorted({len(rows) for rows in self.traits()})
        if not sizes:
            raise PPJaxError(f"{type(self).__name__} needs a pp.PerAgent field, to set the number of agents")
        if len(sizes) > 1 or sizes[0] == 0:
            raise PPJaxError(f"per-agent arrays need one row for each agent, but have {sizes} rows")
        active = self.size if self.active is None else require_count("active", self.active)
        if active > self.size:
            raise PPJaxError(f"active = {active} is more than the number of agents, m = {self.size}")
        vars(self)["active"] = active
        if (graph := self.graph_of_neighbours()) is not None and graph.size != self.size:
            raise PPJaxError(f"there are {self.size:,} agents, but their graph has {graph.size:,} nodes")

    def statistic(self, state: PyTree) -> PyTree:
        """One agent's term of a population mean that all agents read from `Context.statistic`."""
        return None

    def presence(self, state: PyTree) -> Array:
        """Whether this agent is there to be sampled; or any weight from 0, such as the number that it stands for."""
        return jnp.ones(())

    @property
    def comes_and_goes(self) -> bool:
        return callable(self.presence) and type(self).presence is not Population.presence

    def graph_of_neighbours(self) -> Graph | None:
        graphs = [it for it in jax.tree.leaves(self, lambda it: isinstance(it, Graph)) if isinstance(it, Graph)]
        if len(graphs) > 1:
            raise PPJaxError(f"a population has one graph of neighbours, but {type(self).__name__} has {len(graphs)}")
        return graphs[0] if graphs else None

    def context_alone(self, state: PyTree) -> Context:
        mean = jax.tree.map(lambda leaf: jnp.divide(leaf, 1), self.statistic(state))
        if (has_graph := self.graph_of_neighbours() is not None) and mean is None:
            raise PPJaxError(
                f"{type(self).__name__} has a graph, so it needs a statistic(state) for neighbours to read"
            )
        return Context(jnp.int64(1), jnp.int64(1), mean, mean if has_graph else None)

    def checked_presence(self, state: PyTree) -> Array:
        """`presence` as a float. One that is negative or undefined counts as absence."""
        if jnp.shape(presence := self.presence(state)) != ():
            raise PPJaxError(f"{type(self).__name__}.presence must be one number, but has shape {jnp.shape(presence)}")
        return jnp.where((weight := jnp.asarray(presence, float)) > 0, weight, 0)

    @property
    def size(self) -> int:
        return len(self.traits()[0])

    def with_active(self, count: int) -> Self:
        """Unlike `replace`, this runs no subclass's checks again."""
        vars(changed := copy.copy(self))["active"] = count
        return changed

    def first(self) -> Self:
        return self.agent([rows[0] for rows in self.traits()])

    def traits(self) -> list[ArrayLike]:
        """Every per-agent array."""
        return [node.rows for node in jax.tree.leaves(self, _is_per_agent) if _is_per_agent(node)]

    def trait_names(self) -> list[str]:
        """Where each of those stands, as in utility.eps."""
        paths = [path for path, node in jax.tree.leaves_with_path(self, _is_per_agent) if _is_per_agent(node)]
        # A Partial numbers its tuple of arguments and its dictionary of keywords, which a user never sees.
        plain = [tuple(key for key in path if not isinstance(key, jax.tree_util.FlattenedIndexKey)) for path in paths]
        chosen = plain if len(set(plain)) == len(paths) else paths
        return [jax.tree_util.keystr(path, simple=True, separator=".") for path in chosen]

    def each(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        """`function(agent, …)` for every agent, with its own row of each of `args`."""
        return jax.vmap(lambda traits, *args: function(self.agent(traits), *args))(self.traits(), *args)

    def agent(self, traits: list[ArrayLike]) -> Self:
        """This population as one agent sees it, given that agent's row of each of `traits()`."""
        rows = iter(traits)
        return jax.tree.map(lambda x: next(rows) if _is_per_agent(x) else x, self, is_leaf=_is_per_agent)
