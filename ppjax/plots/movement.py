"""One replicate's agents, followed in a few named features, in the table's own units."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.analysis import measures
from ppjax.analysis.snapshot import Snapshot
from ppjax.core.errors import PPJaxError
from ppjax.core.spelling import found
from ppjax.core.trees import Array
from ppjax.engine.simulate import simulate
from ppjax.model.agents.nodes import Split
from ppjax.model.agents.protocol import Population
from ppjax.model.experiment import Experiment, require_experiment
from ppjax.model.people import Columns

type Experiments = Experiment | Mapping[str, Experiment]

MOST_EXPERIMENTS = 6


class Movement(NamedTuple):
    experiment: Experiment
    columns: Columns  # all of them, each with its centre and scale
    places: list[int]  # of those that are followed
    steps: np.ndarray
    features: np.ndarray  # as [step, agent, followed column]
    seen: dict[str, Any]  # θ, the mean of all features, the labels, and who is accepted, each by step

    @property
    def names(self) -> list[str]:
        return [self.columns.names[place] for place in self.places]


def follow(
    experiments: Experiments,
    names: Sequence[Any],
    save_at: Iterable[int],
    classifies: bool,
    **options: Any,
) -> dict[str, Movement]:
    """By each experiment's name. `options` are for `simulate`."""
    named = experiments if isinstance(experiments, Mapping) else {"": experiments}
    if not 0 < len(named) <= MOST_EXPERIMENTS:
        raise PPJaxError(f"a plot of agents takes 1 to {MOST_EXPERIMENTS} experiments, but there are {len(named):,}")
    return {
        name: _follow(require_experiment(it), names, list(save_at), classifies, options) for name, it in named.items()
    }


def _follow(experiment: Experiment, names: Sequence[Any], stops: list[int], classifies: bool, options: Any) -> Movement:
    problem = experiment.problem.replace(target=None)
    with jax.enable_x64(True):
        example = jax.eval_shape(problem.example)
    is_row = isinstance(example, tuple) and len(example) == 2 and getattr(example[0], "ndim", None) == 1
    if not (is_row and isinstance(problem.agents, Population | Split)):
        raise PPJaxError("a plot of agents needs a population whose samples are (features, label), as a table's are")
    given = problem.columns or Columns(tuple(map(str, range(len(example[0])))))
    columns = given.replace(
        centre=given.centre + np.zeros(len(given.names)), scale=given.scale + np.zeros(len(given.names))
    )
    places = [columns.names.index(found(name, columns.names, "feature")) for name in names]

    def watch(now: Snapshot) -> dict[str, Array]:
        x, y = measures.people(now := now.pooled()).values
        seen = {"x": x[:, np.array(places)], "y": y, "mean": x.mean(0), "theta": now.theta}
        return seen | ({"accepted": jnp.asarray(measures.acceptance(now).values)} if classifies else {})

    result = simulate(
        experiment.replace(problem=problem), steps=max(stops), save_at=stops, metrics={"seen": watch}, **options
    )
    seen = jax.tree.map(lambda leaf: leaf[:, 0], result.values["seen"])
    features = columns.centre[places] + columns.scale[places] * seen.pop("x")
    return Movement(experiment, columns, places, result.steps, features, seen)
