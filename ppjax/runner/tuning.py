"""Choose an experiment's numbers by descending its simulated error."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import optax
from tqdm import trange

from ppjax.analysis.snapshot import Metric, Running
from ppjax.analysis.statistics import Estimate, estimate
from ppjax.core.errors import PPJaxError
from ppjax.core.precision import entry_point
from ppjax.core.settings import parameters_of
from ppjax.core.validation import require_count
from ppjax.engine.gradient import Gradients
from ppjax.engine.paired import quick_slope
from ppjax.model.experiment import Experiment
from ppjax.model.learners.delayed import Delayed
from ppjax.model.learners.players import Players
from ppjax.runner.run import as_grid, run

_SEEDS = 2**20  # set aside for each tuning: the first judges it, and the rest drive it


class Tuning(NamedTuple):
    """`before`, `after` and their paired `difference` come from draws that the descent never saw."""

    start: dict[str, float]
    parameters: dict[str, float]
    before: Estimate
    after: Estimate
    difference: Estimate
    history: np.ndarray  # the metric at each iteration


@entry_point
def _descend(
    build: Callable[..., Experiment],
    start: dict[str, float],
    seed: int,
    iterations: int,
    optimizer: Any,
    progress: bool,
    sign: int,
    **run: Any,
) -> tuple[np.ndarray, np.ndarray]:
    logs = last_good = np.log(list(start.values()))
    gradient, state, history = Gradients(build, start, **run, paired_slope=quick_slope), optimizer.init(logs), []
    for iteration in trange(iterations, disable=not progress, delay=1, leave=False):
        value, slopes = gradient(dict(zip(start, np.exp(logs), strict=True)), seed + 1 + iteration)
        # On log scales, no parameter's size matters, and none can turn negative.
        slope = sign * np.array([slopes[name].mean for name in start]) * np.exp(logs) / (np.abs(value.mean) or 1)
        history.append(value.mean)
        if np.isfinite(slope).all():
            update, state = optimizer.update(slope, state, logs)
            last_good, logs = logs, np.asarray(logs + update)
        elif iteration == 0:
            raise PPJaxError("the run diverges, or has no stable point, where the tuning starts; start elsewhere")
        else:
            logs = (logs + last_good) / 2
    return np.exp(last_good), np.array(history)


def tune(
    experiment: Experiment | Callable[..., Experiment],
    parameters: Iterable[str] | Mapping[str, float] = ("c0", "c1"),
    seed: int = 0,
    *,
    steps: int,
    replicates: int = 256,
    settings: Mapping[str, object] | None = None,
    metric: str | Metric | Running = "mse",
    maximize: bool | None = None,
    iterations: int = 150,
    optimizer: optax.GradientTransformation | None = None,
    progress: bool = True,
) -> Tuning:
    """Choose positive parameters, such as the step size's, by descending a simulated metric.

    Each iteration takes `gradient` on fresh draws, and steps in the parameters' logarithms. The start and the result
    are then compared on four times as many replicates, which the descent never saw.

    Args:
        experiment: A preset, an experiment made by one, or any function that builds an `Experiment` from keywords.
        parameters: The keywords to tune, or a dictionary of them and their starting values.
        seed: Sets every draw.
        steps: The step at which the metric counts.
        replicates: The number of runs for each gradient.
        settings: Other keywords for the preset or function.
        metric: A name, or a function of a `Snapshot` that gives one number.
        maximize: Whether more is better. By default, that holds only for accuracy.
        iterations: The number of gradient steps.
        optimizer: Any optax optimiser. By default, Adam with a full matrix, as c0 and c1 trade off along a valley.
        progress: Whether to show a bar.

    Returns:
        A named tuple: the `start` and the tuned `parameters`; the metric `before` and `after`, and their paired
        `difference`, each as an `Estimate`; and its `history` over the iterations.

    Examples:
        >>> import ppjax as pp
        >>> tuning = pp.tune(pp.presets.gaussian, steps=100, replicates=32, iterations=20)
        >>> print(tuning.after.mean < tuning.before.mean)
        True
    """
    grid = as_grid(experiment, settings or {}, {})
    iterations = require_count("iterations", iterations, most=_SEEDS - 1)
    seed = _SEEDS * require_count("seed", seed, 0, 2**40)
    names = [parameters] if isinstance(parameters, str) else parameters
    start = dict(parameters) if isinstance(parameters, Mapping) else {name: _current(grid, name) for name in names}
    as_grid(grid.factory, grid.settings | start, {})  # refuses an unknown key
    for name, value in start.items():
        if not isinstance(value, int | float) or not value > 0:
            raise PPJaxError(f"{name} can be tuned only from a positive number, not from {value!r}; set one")
    build = functools.partial(grid.factory, **{key: value for key, value in grid.settings.items() if key not in start})
    optimizer = optimizer or optax.chain(
        _whiten(0.9), optax.ema(0.6), optax.sgd(optax.cosine_decay_schedule(0.3, iterations, 0.02))
    )
    sign = -1 if maximize or (maximize is None and metric in ("accuracy", "holdout_accuracy")) else 1
    best, history = _descend(
        build, start, seed, iterations, optimizer, progress, sign, steps=steps, replicates=replicates, metric=metric
    )
    tuned = dict(zip(start, best.tolist(), strict=True))

    options: dict[str, Any] = {
        "steps": steps,
        "replicates": 4 * replicates,
        "save_at": (),
        "metrics": {"tuned": metric},
        "progress": False,
    }
    before, after = (run(build(**point), seed, **options).values["tuned"][-1] * 1.0 for point in (start, tuned))
    return Tuning(start, tuned, estimate(before), estimate(after), estimate(after - before), history)


def _whiten(decay: float) -> optax.GradientTransformation:
    """Divide by the root of the gradient's recent second moment, as a matrix.

    c0 and c1 trade off along a narrow diagonal valley, where scaling each one alone makes no headway.
    """

    def update(slope: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        moment, weight = decay * state[0] + np.outer(slope, slope), decay * state[1] + 1
        sizes, axes = np.linalg.eigh(moment / weight)
        return axes @ (slope @ axes / np.sqrt(np.maximum(sizes, 1e-12))), (moment, weight)

    return optax.GradientTransformation(lambda params: (0.0, 0.0), update)


def _current(grid: Any, name: str) -> Any:
    """A key's setting, its default, or what the experiment derived for it."""
    experiment, parameter = grid.build(0), parameters_of(grid.factory).get(name)
    value = grid.settings.get(name, parameter.default if parameter else None)
    learner = experiment.learner
    while isinstance(learner, Players | Delayed):  # whose learners a preset gives the same keys
        learner = learner.learners[0] if isinstance(learner, Players) else learner.learner
    for part in getattr(learner, "step_size", None), learner, experiment.problem.agents:
        value = getattr(part, name, None) if value is None else value
    return value
