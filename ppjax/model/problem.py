"""A loss, the agents who react to the model, and the point to measure errors from."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import random, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node, as_floats
from ppjax.core.precision import under_transformation
from ppjax.core.trees import Array, ArrayLike, PyTree
from ppjax.core.validation import require
from ppjax.model.agents.nodes import Network, Nodes
from ppjax.model.agents.protocol import Chain, Population
from ppjax.model.distributions.protocol import Distribution
from ppjax.model.losses import LogisticLoss, SoftmaxLoss
from ppjax.model.people import Columns, Groups, Holdout
from ppjax.tracing import compiling
from ppjax.tracing.simplify import simplified


class StablePoint(Node):
    """The default `target` of a problem: errors are measured from θ_PS, which `stable_point` solves for first."""


class OptimalPoint(Node):
    """As a problem's `target`, asks for errors to be measured from θ_PO, which `optimal_point` solves for first.

    That suits learners that allow for their own effect on the data. In a game it is the social optimum.
    """


class NashPoint(Node):
    """As a game's `target`, asks for errors to be measured from its Nash point, which `nash_point` solves for first.

    That suits players that allow for their own effect on the data.
    """


class Nearest(Node):
    """As a problem's `target`, whichever of some points θ is nearest to at each step.

    A run does this by itself if its replicates end at several stable points, but not under your own `jit`, `grad` or
    `vmap`.

    Args:
        points: A list of points, each shaped as θ is.
    """

    points: Sequence[PyTree]

    def to(self, theta: PyTree) -> PyTree:
        def nearer(a: PyTree, b: PyTree) -> PyTree:
            return trees.where(trees.squared_distance(theta, b) < trees.squared_distance(theta, a), b, a)

        return functools.reduce(nearer, self.points)


class Census(NamedTuple):
    """Everyone in a population, as a learner that asks for a census sees them in place of a batch.

    `Problem.batch_loss` takes either.

    Attributes:
        samples: Each agent's sample, with a leading axis of agents.
        weights: Each one's presence.
    """

    samples: PyTree
    weights: Array


class Problem(Node):
    """What is learnt, and from whom.

    Args:
        loss: A function `loss(theta, z)` that scores one sample, written in `jax.numpy`.
        agents: A `Chain`, a `Population`, or `Nodes`. Wrap a distribution map in `Immediate`.
        theta0: The first model. It may be any pytree of arrays.
        projection: A function that maps θ onto the allowed models. Learners and solvers both obey it.
        target: What the squared error is measured from. By default it is θ_PS. It may be `OptimalPoint()`,
            `NashPoint()`, a point, the `Nearest` of several, a function of the step k, or None.
        score: For metrics of people: a function `score(theta, x)` that is positive where x is accepted, or gives a
            score for each class. The built-in classifiers' losses have their own.
        columns: The features' names, or `Columns`.
        groups: Any value for each agent, for metrics by group.
        holdout: People whom the learner never sees, for held-out metrics.
        constraints: A function of θ whose values must be at most 0. The solvers and `PrimalDual` obey it.

    Examples:
        >>> import ppjax as pp
        >>> agents = pp.Immediate(pp.Gaussian(mean=1.0, shift=0.5))
        >>> problem = pp.Problem(lambda theta, z: (theta - z) ** 2, agents, theta0=0.0)
        >>> print(f"{pp.stable_point(problem).theta:.2f}")
        2.00
    """

    loss: Callable[[PyTree, PyTree], Array]
    agents: Chain | Population | Network
    theta0: PyTree
    projection: Callable[[PyTree], PyTree] | None = dataclasses.field(default=None, kw_only=True)
    target: PyTree = dataclasses.field(default_factory=StablePoint, kw_only=True)
    score: Callable[[PyTree, PyTree], Array] | None = dataclasses.field(default=None, kw_only=True)
    columns: ArrayLike = dataclasses.field(default=None, kw_only=True)
    groups: ArrayLike = dataclasses.field(default=None, kw_only=True)
    holdout: Holdout | None = dataclasses.field(default=None, kw_only=True)
    constraints: Callable[[PyTree], Array] | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.target, str):
            raise PPJaxError(
                f"only a preset takes a target by name, such as {self.target!r}; "
                "here give pp.StablePoint(), pp.OptimalPoint(), pp.NashPoint(), a point or None"
            )
        if self.columns is not None and not isinstance(self.columns, Columns):
            vars(self)["columns"] = Columns(self.columns)
        vars(self)["groups"] = None if self.groups is None else Groups.of(self.groups)
        super().__post_init__()

    def check(self) -> None:
        if not callable(self.loss):
            raise PPJaxError("loss must be a function loss(theta, z)")
        if not isinstance(self.agents, Chain | Population | Network):
            raise PPJaxError(
                f"agents must be a pp.Chain, a pp.Population or pp.Nodes, not {type(self.agents).__name__}; "
                "wrap a distribution map in pp.Immediate"
            )
        if not (self.constraints is None or callable(self.constraints)):
            raise PPJaxError("constraints must be a function of θ, whose values must be at most 0")
        if not isinstance(self.holdout, Holdout | None):
            raise PPJaxError("holdout must be a pp.Holdout(features, labels)")
        vars(self)["theta0"] = as_floats(self.theta0)
        require("theta0", self.theta0)
        labels = _fields_named("labels", (self.agents, self.holdout))
        if isinstance(self.loss, LogisticLoss):
            _require_binary(labels)
        if isinstance(self.loss, SoftmaxLoss) and np.ndim(self.theta0) == 2:
            classes = range(len(self.theta0))
            require("a softmax loss's labels", labels, f"whole, from 0 to {classes[-1]}", lambda y: np.isin(y, classes))
        self._require_rows_to_match()

    def _require_rows_to_match(self) -> None:
        for rows, width in (table.shape for table in _fields_named("features", self.agents)[:1] if table.ndim == 2):
            if self.groups and not isinstance(self.agents, Nodes) and len(self.groups.numbers) != rows:
                raise PPJaxError(f"there are {rows:,} agents, but groups are given for {len(self.groups.numbers):,}")
            if self.columns and len(self.columns.names) != width:
                raise PPJaxError(f"there are {width:,} features, but {len(self.columns.names):,} columns are named")
            if self.holdout and self.holdout.features.shape[1] != width:
                raise PPJaxError(
                    f"the agents have {width:,} features, but those held out {self.holdout.features.shape[1]:,}"
                )

    def require_labels(self) -> None:
        """Where a logistic loss's labels are not in a table, look at some samples."""
        if isinstance(self.loss, LogisticLoss) and not (_fields_named("labels", self.agents) or under_transformation()):
            for agents, _ in self.agents.kinds_of_agents():
                labels = np.asarray(_some_labels(agents, self.theta0))
                _require_binary(labels[np.isfinite(labels)])

    @property
    def target_moves(self) -> bool:
        """Whether the target is a function of k. A network can be called too, and is a point."""
        return callable(self.target) and len({jax.tree.structure(it) for it in (self.target, self.theta0)}) > 1

    @property
    def target_name(self) -> str:
        kinds = {StablePoint: "θ_PS", OptimalPoint: "θ_PO", NashPoint: "θ_Nash"}
        return kinds.get(type(self.target), "target")

    def project(self, theta: PyTree) -> PyTree:
        """The allowed model that `projection` maps θ to; with none, θ itself."""
        return theta if self.projection is None else self.projection(theta)

    def excess(self, theta: PyTree) -> Array:
        """q(θ), as a vector."""
        return jnp.zeros(0) if self.constraints is None else trees.flatten(self.constraints(theta))

    def deviations(self, model: PyTree, deployed: PyTree) -> list[tuple[Callable[[PyTree, PyTree], Array], PyTree]]:
        """For each learner: its loss, and θ once it alone has gone from `deployed` to `model`."""
        return [(self.sample_loss, model)]

    def checked_loss(self, theta: PyTree, z: PyTree) -> Array:
        value = self.loss(theta, z)
        shape = getattr(value, "shape", type(value).__name__)
        if shape != ():
            raise PPJaxError(f"the loss must return a scalar for one sample, but returns {shape}")
        return value

    def sample_loss(self, theta: PyTree, z: PyTree) -> Array:
        """ℓ(θ; z), in the form to differentiate."""
        return simplified(self.checked_loss)(theta, z)

    def batch_loss(self, theta: PyTree, samples: PyTree) -> Array:
        """The mean of ℓ(θ; z) over the leading axis of `samples`, or over a `Census`. With nobody in it, 0."""
        if not isinstance(samples, Census):
            return jnp.mean(jax.vmap(self.sample_loss, (None, 0))(theta, samples))
        shares = samples.weights / (samples.weights.sum() + 1e-300)
        return jnp.sum(shares * jax.vmap(self.sample_loss, (None, 0))(theta, samples.samples))

    def predict(self, theta: PyTree, x: PyTree) -> Array:
        """Whether x is accepted, or its class."""
        if self.score is None and hasattr(self.loss, "predict"):
            return self.loss.predict(theta, x)
        score = self._score(theta, x)
        return score.reshape(()) > 0 if score.size == 1 else jnp.argmax(score)

    def accepts(self, theta: PyTree, x: PyTree) -> Array:
        if (positive := getattr(self.loss, "positive", None)) is not None:
            return self.predict(theta, x) == positive
        if isinstance(self.loss, SoftmaxLoss) or (self.score is not None and self._score(theta, x).size > 1):
            raise PPJaxError("with several classes, acceptance needs to know which is wanted; set positive")
        return self.predict(theta, x) > 0

    def margin(self, theta: PyTree, x: PyTree) -> Array:
        """The score, which is zero at the edge of acceptance."""
        if (self.score is None and isinstance(self.loss, SoftmaxLoss)) or (score := self._score(theta, x)).size > 1:
            raise PPJaxError("a decision boundary needs two classes; set task=binary, and positive to the one wanted")
        return score.reshape(())

    def _score(self, theta: PyTree, x: PyTree) -> Array:
        if (score := self.score or getattr(self.loss, "score", None)) is None:
            raise PPJaxError(
                "accuracy, acceptance and burden need a classifier: a loss such as pp.LogisticLoss, or "
                "pp.Problem(..., score=score), where score(theta, x) is positive for those accepted"
            )
        return jnp.asarray(score(theta, x))

    def example(self) -> PyTree:
        """One sample z, for its shape."""
        agent = self.agents.first()
        return agent.sample(agent.init(random.as_key(jnp.uint64(0)), self.theta0))

    def distribution(self, needed_for: str) -> Distribution:
        """D(θ), or an error that says what needs it."""
        law = self.agents.distribution()
        if law is None:
            raise PPJaxError(
                f"{needed_for} needs the agents' distribution map D(θ), but "
                f"{type(self.agents).__name__} defines no distribution()"
            )
        return law


def _require_binary(labels: PyTree) -> None:
    require("a logistic loss's labels", labels, "0 or 1", lambda y: (y >= 0) & (y <= 1))


def _fields_named(name: str, tree: PyTree) -> list[Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return [leaf for path, leaf in leaves if any(getattr(key, "name", None) == name for key in path)]


@compiling.jit(compiling.RUNS_ONCE)
def _some_labels(agents: Chain | Population, theta: PyTree) -> Array:
    def after_a_round(agent: Any, key: Array) -> Array:
        state = agent.checked_init(key, theta)
        if isinstance(agent, Chain):
            state = agent.checked_step(state, theta, agent.draw(key), agent.context_alone(state))
        return agent.sample(state)[1]

    keys = jax.random.split(random.as_key(jnp.uint64(0)), agents.size if isinstance(agents, Population) else 256)
    if isinstance(agents, Population):
        return agents.each(after_a_round, keys)
    return jax.vmap(functools.partial(after_a_round, agents))(keys)
