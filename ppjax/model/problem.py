"""A loss, the agents who react to the model, and the point to measure errors from."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import random, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node, as_floats
from ppjax.core.precision import under_transformation
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require
from ppjax.model.agents.protocol import Chain, Context, Population
from ppjax.model.distributions.protocol import Distribution
from ppjax.model.losses import LogisticLoss
from ppjax.tracing import compiling
from ppjax.tracing.simplify import simplified


class StablePoint(Node):
    """The default target: θ_PS, solved for before the run."""


class OptimalPoint(Node):
    """As a target: θ_PO, solved for before the run."""


class Nearest(Node):
    """As a target: whichever of a list of `points` θ is nearest to at each step."""

    points: Any

    def to(self, theta: PyTree) -> PyTree:
        def nearer(a: PyTree, b: PyTree) -> PyTree:
            return trees.where(trees.squared_distance(theta, b) < trees.squared_distance(theta, a), b, a)

        return functools.reduce(nearer, self.points)


class Problem(Node):
    """What is learnt, and from whom.

    `loss(theta, z)` scores one sample. θ starts at `theta0`, which may be any pytree.
    `projection(theta)` maps onto the allowed models; the learner and the solvers both obey it.
    `target` is θ_PS by default; it may also be `OptimalPoint()`, a point, the `Nearest` of several, a function of
    the step k, or None.
    """

    loss: Callable[[PyTree, PyTree], Array]
    agents: Chain | Population
    theta0: PyTree
    projection: Callable[[PyTree], PyTree] | None = dataclasses.field(default=None, kw_only=True)
    target: Any = dataclasses.field(default_factory=StablePoint, kw_only=True)

    def check(self) -> None:
        if not callable(self.loss):
            raise PPJaxError("loss must be a function loss(theta, z)")
        if not isinstance(self.agents, Chain | Population):
            raise PPJaxError(
                f"agents must be a pp.Chain or a pp.Population, not {type(self.agents).__name__}; "
                "wrap a distribution map in pp.Immediate"
            )
        if isinstance(self.loss, LogisticLoss):
            _require_binary(_listed_labels(self.agents))
        vars(self)["theta0"] = as_floats(self.theta0)
        require("theta0", self.theta0)

    def require_labels(self) -> None:
        """Where a logistic loss's labels are not in a table, look at some samples."""
        if isinstance(self.loss, LogisticLoss) and not (_listed_labels(self.agents) or under_transformation()):
            labels = np.asarray(_some_labels(self))
            _require_binary(labels[np.isfinite(labels)])

    @property
    def target_moves(self) -> bool:
        """Whether the target is a function of k. A network can be called too, and is a point."""
        return callable(self.target) and len({jax.tree.structure(it) for it in (self.target, self.theta0)}) > 1

    def project(self, theta: PyTree) -> PyTree:
        return theta if self.projection is None else self.projection(theta)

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
        """The mean of ℓ(θ; z) over the leading axis of `samples`."""
        return jnp.mean(jax.vmap(self.sample_loss, (None, 0))(theta, samples))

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


def _listed_labels(agents: PyTree) -> list[Any]:
    leaves = jax.tree.leaves_with_path(agents)
    return [leaf for path, leaf in leaves if any(getattr(key, "name", None) == "labels" for key in path)]


@compiling.jit(compiling.RUNS_ONCE)
def _some_labels(problem: Problem) -> Array:
    def after_a_round(agent: Any, key: Array) -> Array:
        state = agent.checked_init(key, problem.theta0)
        if isinstance(agent, Chain):
            state = agent.checked_step(state, problem.theta0, agent.draw(key), Context(jnp.int64(1), jnp.int64(1)))
        return agent.sample(state)[1]

    agents = problem.agents
    keys = jax.random.split(random.as_key(jnp.uint64(0)), agents.size if isinstance(agents, Population) else 256)
    if isinstance(agents, Population):
        return jax.vmap(lambda traits, key: after_a_round(agents.agent(traits), key))(agents.traits(), keys)
    return jax.vmap(functools.partial(after_a_round, agents))(keys)
