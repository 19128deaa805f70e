"""What a metric is: a function of a snapshot of one replicate."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core.node import Node
from ppjax.core.trees import Array, PyTree
from ppjax.model import risk as expected
from ppjax.model.agents.nodes import Split
from ppjax.model.experiment import Experiment

_SAMPLES = 4096  # for an expectation over a map that can only be sampled


class Snapshot(NamedTuple):
    """What a metric is given: one replicate, just after an update.

    Attributes:
        step: The number k of that update.
        theta: The model θ_k. Where each node has its own, this is their mean, and `models` has them all.
        target: What the squared error is measured from.
        optimum: θ_PO, if the metric is wrapped in `WithOptimum`.
        agents: The agents' states, with a leading axis of agents.
        learner: The learner's state.
        experiment: The problem and the learner.
        deployed: In a `Running` term, the model that the agents responded to.
        samples: In a `Running` term, the batch that the learner saw.

    Examples:
        >>> import ppjax as pp
        >>> metrics = {"gap": lambda now: now.target - now.theta}
        >>> print(pp.simulate(pp.presets.gaussian(eps=0.5), 0, steps=1, metrics=metrics).values["gap"][0])
        [20.]
    """

    step: Array
    theta: PyTree
    target: PyTree
    optimum: PyTree
    agents: PyTree
    learner: PyTree
    experiment: Experiment
    deployed: PyTree = None
    samples: PyTree = None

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

    def pooled(self) -> Snapshot:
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


type Metric = Callable[[Snapshot], PyTree]


class Running(Node):
    """A metric that is summed over every step, and not only taken at the saved ones.

    Args:
        term: A function of a `Snapshot`, which here also has `deployed` and `samples`. It is summed in 64 bits.
        finish: A function `finish(total, now)` that turns the sum into what is saved.

    Examples:
        >>> import ppjax as pp
        >>> metrics = {"sum": pp.Running(lambda now: now.step)}
        >>> print(pp.simulate(pp.presets.gaussian(), 0, steps=100, metrics=metrics).values["sum"][-1])
        [5050]
    """

    term: Metric
    finish: Callable[[PyTree, Snapshot], PyTree] | None = None

    def __call__(self, now: Snapshot, total: PyTree) -> PyTree:
        return total if self.finish is None else self.finish(total, now)


class WithOptimum(Node):
    """Marks a metric that reads `now.optimum`, so that θ_PO is solved for before the run.

    Args:
        metric: A function of a `Snapshot`, or a `Running` metric.
    """

    metric: Metric | Running
