"""What a metric is: a function of a snapshot of one replicate."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from ppjax.core.node import Node
from ppjax.core.trees import Array, PyTree
from ppjax.model import risk as expected
from ppjax.model.agents.nodes import Split
from ppjax.model.experiment import Experiment

_SAMPLES = 4096  # for an expectation over a map that can only be sampled


class Snapshot(NamedTuple):
    """One replicate, just after update `step`."""

    step: Array
    theta: PyTree
    target: PyTree
    optimum: PyTree  # θ_PO, if a metric has asked for it
    agents: PyTree  # their states, with a leading axis of agents
    learner: PyTree  # its state
    experiment: Experiment
    deployed: PyTree = None  # in a `Running` term: the model that the agents responded to
    samples: PyTree = None  # and the batch that the learner saw

    @property
    def models(self) -> PyTree:
        """θ; or where each node has its own, all of them, of which `theta` is the mean."""
        learner = self.experiment.learner
        return learner.deployment(self.learner) if learner.capabilities.by_node else self.theta

    def over_nodes(self, function: Callable[..., PyTree], *args: PyTree, weighted: bool = False) -> PyTree:
        """`function(*args)`; or where the learner works by node, its mean over the first axis of `args`."""
        if not self.experiment.learner.capabilities.by_node:
            return function(*args)
        nodes: Any = self.experiment.problem.agents
        return jax.tree.map(
            lambda each: jnp.average(each, 0, nodes.shares if weighted else None), jax.vmap(function)(*args)
        )

    def pooled(self) -> "Snapshot":
        """With a `Split` population put together again."""
        problem = self.experiment.problem
        if not isinstance(split := problem.agents, Split):
            return self
        experiment = self.experiment.replace(problem=problem.replace(agents=split.population))
        return self._replace(experiment=experiment, agents=split.pooled(self.agents))

    def expected(self, quantity: Callable[..., PyTree], *thetas: PyTree, rough: bool = False) -> PyTree:
        """One of the expectations in `ppjax.model.risk`, by default at this θ. Say if it is of a `rough` function."""
        problem = self.experiment.problem
        rough = rough or expected.is_rough(problem, expected.risk, expected.mean_field)
        return quantity(problem, expected.quadrature(problem, _SAMPLES, rough), *(thetas or [self.theta]))


Metric: TypeAlias = Callable[[Snapshot], PyTree]


class Running(Node):
    """A metric that sums `term(now)` over every step. At a save, `finish(total, now)` may work on the sum."""

    term: Metric
    finish: Callable[[PyTree, Snapshot], PyTree] | None = None

    def __call__(self, now: Snapshot, total: PyTree) -> PyTree:
        return total if self.finish is None else self.finish(total, now)


class WithOptimum(Node):
    """Wraps a metric that reads `now.optimum`, so that θ_PO is solved for."""

    metric: Any
