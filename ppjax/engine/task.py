"""What the compiled loop is told, what it carries, and what it saves."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ppjax.analysis.metrics import axes_of
from ppjax.analysis.snapshot import Running, Snapshot
from ppjax.core import trees
from ppjax.core.trees import Array, PyTree
from ppjax.crowds.protocol import Standing
from ppjax.model.experiment import Experiment
from ppjax.model.problem import Nearest


class State(NamedTuple):
    """Checkpoints name its leaves after these fields."""

    learner: PyTree
    agents: PyTree
    statistic: PyTree = None  # the population's mean of `Population.statistic`
    totals: PyTree = None  # of the running metrics
    odds: PyTree = None  # sums of `Population.presence`

    @property
    def standing(self) -> Standing:
        return Standing(self.agents, self.statistic, self.odds)


class Saved(NamedTuple):
    values: dict[str, PyTree]
    finite: Array


class Task(NamedTuple):
    """All but which replicates and steps to run. Its methods take one replicate's state, after step k."""

    experiment: Experiment
    target: PyTree  # a point, the nearest of some, a function of k, or None
    optimum: PyTree
    metrics: dict[str, Any]
    seed: Array
    first: Any = None  # the number of the first replicate, if it is not 0

    @property
    def running(self) -> dict[str, Running]:
        return {name: metric for name, metric in self.metrics.items() if isinstance(metric, Running)}

    def names(self) -> dict[str, Any]:
        """The fields of a `Result` that name things."""
        problem = self.experiment.problem
        return {"target": problem.target_name, "metric_axes": axes_of(self.metrics, self.experiment)}

    def target_at(self, k: Array) -> PyTree:
        return self.target(k) if self.experiment.problem.target_moves else self.target

    def terms(self, state: State, deployed: PyTree, samples: PyTree, k: Array) -> dict[str, PyTree]:
        """What step k adds to each running metric."""
        now = self._snapshot(state, k)._replace(deployed=deployed, samples=samples)
        terms = {name: metric.term(now) for name, metric in self.running.items()}
        return jax.tree.map(lambda term: trees.widened(jnp.asarray(term)), terms)

    def measure(self, state: State, k: Array) -> Saved:
        now, running = self._snapshot(state, k), self.running
        values = {
            name: it(now, state.totals[name]) if name in running else it(now) for name, it in self.metrics.items()
        }
        return Saved(trees.without_keys(values), jnp.isfinite(trees.dot(now.theta, now.theta)))

    def end(self, state: State) -> Array:
        """θ as a vector, to see where the run has got to."""
        return trees.flatten(self.experiment.learner.iterate(state.learner))[: self.end_size]

    @property
    def end_size(self) -> int:
        """0 if there is no fixed target to hold θ against."""
        problem = self.experiment.problem
        sizes = (jnp.size(leaf) for leaf in jax.tree.leaves(problem.theta0))
        return 0 if self.target is None or problem.target_moves else sum(sizes)

    def _snapshot(self, state: State, k: Array) -> Snapshot:
        theta = self.experiment.learner.iterate(state.learner)
        target = self.target.to(theta) if isinstance(self.target, Nearest) else self.target_at(k)
        return Snapshot(k, theta, target, self.optimum, state.agents, state.learner, self.experiment)
