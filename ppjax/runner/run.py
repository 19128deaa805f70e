"""`pp.run`: a preset, a factory or an experiment in; a result, and its files, out."""

import contextlib
import signal
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ppjax.analysis.metrics import Metrics, named
from ppjax.analysis.results import Result, Swept
from ppjax.core.errors import PPJaxError
from ppjax.core.interrupts import stopping_on
from ppjax.core.machine import default_workers
from ppjax.core.precision import under_transformation
from ppjax.core.streams import seed_words
from ppjax.core.trees import Seed
from ppjax.core.validation import require_count, require_positive
from ppjax.engine.layout import require_engine
from ppjax.engine.limits import MOST_REPLICATES
from ppjax.engine.saving import saved_steps
from ppjax.model.experiment import Experiment
from ppjax.runner import hosts, outputs
from ppjax.runner.points import Points
from ppjax.runner.replication import carry_out
from ppjax.runner.request import Request
from ppjax.runner.resuming import claim
from ppjax.runner.sweeps import Grid


def run(
    experiment: Experiment | Callable[..., Experiment],
    seed: Seed = 0,
    *,
    steps: int,
    replicates: int = 20,
    settings: Mapping[str, object] | None = None,
    sweep: Mapping[str, Iterable[Swept]] | None = None,
    save_at: Iterable[int] | None = None,
    metrics: Metrics = (),
    quantiles: Iterable[float] = (),
    precision: float | None = None,
    out: str | Path | None = None,
    per: str | None = None,
    against: str | None = None,
    start: int = 0,
    engine: str = "auto",
    workers: int | None = None,
    progress: bool = True,
    on_result: Callable[[Result], None] | None = None,
) -> Result:
    """Simulate many replicates on all cores, devices and hosts, with sweeps, progress and checkpoints.

    It makes the draws that `simulate` would. It is host code, so under `jit`, `grad` or `vmap`, use `simulate`.

    Args:
        experiment: An `Experiment`, or a preset or any function that builds one from keywords.
        seed: An integer or a JAX key.
        steps: How long to run, in the unit `per`.
        replicates: The number of independent runs; with a `precision`, the most.
        settings: Keywords for the preset or function.
        sweep: Lists of values for more of its keywords. Every combination is run, on shared draws.
        save_at: The steps to save besides the last. By default, 0 and about ten to a decade.
        metrics: What to save besides the squared error: names, or a dictionary of names and functions of a `Snapshot`.
        quantiles: Levels over the replicates, to add to the files in `out`.
        precision: Add replicates until the last error's relative standard error is this small.
        out: A folder for checkpoints, tables and plots. The same call resumes from it, and a longer one extends it.
        per: What `steps` and `save_at` count: "steps", "samples", "rounds" or "deployments". By default it is steps, or
            samples in a sweep over `learner`.
        against: The horizontal axis of the plots in `out`: one of those units, or a swept key.
        start: The number of updates counted as done already, which shifts the step sizes.
        engine: "kernel", "scan", or "auto" for the faster. They make the same draws.
        workers: The number of threads. By default, one for each core that this process may use.
        progress: Whether to show a bar once the run has taken a second.
        on_result: Called with the result before the files in `out` are written.

    Returns:
        A `Result`, whose arrays have a leading axis for each swept key.

    Examples:
        >>> import ppjax as pp
        >>> result = pp.run(pp.presets.gaussian, sweep={"sigma": [5, 50]}, steps=1000, save_at=[10, 100])
        >>> result.mse.shape
        (2, 3)
        >>> print(result.select(sigma=5).mse[-1] < result.select(sigma=50).mse[-1])
        True
    """
    if under_transformation():
        raise PPJaxError("pp.run is host code; under jit, grad or vmap, use pp.simulate")
    require_positive("precision", precision)
    with jax.enable_x64(True), stopping_on(signal.SIGINT):
        request = Request(
            as_grid(experiment, settings or {}, sweep or {}),
            np.asarray(seed_words(seed)),
            require_count("start", start, least=0),
            saved_steps(steps, save_at, start),
            require_count("replicates", replicates, least=2 if precision else 1, most=MOST_REPLICATES),
            named(metrics),
            precision,
            per or ("samples" if "learner" in (sweep or {}) else "steps"),
            require_engine(engine),
        )
        outputs.check_names(request, against, quantiles := list(quantiles))
        workers = default_workers() if workers is None else require_count("workers", workers, most=4096)
        points = Points(request, stored=out is not None)
        with claim(Path(out), points) if out is not None else contextlib.nullcontext() as folder:
            result = carry_out(points, folder, workers, progress)
            try:
                if on_result:
                    on_result(result)
            finally:  # a closed pipe, or any other fault in showing the result, must not lose it
                if folder and hosts.is_first():
                    folder.record()
                    outputs.write(result, folder.path, folder.manifest, against, quantiles)
    return result


def as_grid(experiment: Any, settings: Mapping[str, Any], sweep: Mapping[str, Iterable[Any]]) -> Grid:
    if callable(experiment):
        return Grid(experiment, settings, sweep)
    if hasattr(experiment, "recipe"):
        factory, own_settings = experiment.recipe
        return Grid(factory, {**own_settings, **settings}, sweep)
    if settings or sweep:
        raise PPJaxError("to set or sweep keys, pass a preset, or a function that builds the experiment from them")

    def custom() -> Experiment:
        return experiment

    return Grid(custom, {}, {})
