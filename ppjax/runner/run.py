"""`pp.run`: a preset, a factory or an experiment in; a result, and its files, out."""

import contextlib
import signal
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ppjax.analysis.metrics import Metrics, named
from ppjax.analysis.results import Result
from ppjax.core.errors import PPJaxError
from ppjax.core.interrupts import stopping_on
from ppjax.core.machine import default_workers
from ppjax.core.precision import under_transformation
from ppjax.core.streams import seed_words
from ppjax.core.validation import require, require_count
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
    seed: Any = 0,
    *,
    steps: int,
    replicates: int = 20,
    settings: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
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
    """Simulate on all cores, devices and hosts, with the draws that `simulate` would make.

    `experiment` is an `Experiment`, or a preset or function that builds one from `settings`.
    `sweep` gives lists of values for more of its keys; every combination is run on shared draws.
    With `precision`, replicates are added until the last error's relative standard error is that
    small, up to `replicates`. With `out`, the run is checkpointed in that folder, resumes from it,
    and leaves its results there, plotted `against` any unit or swept key, and with any `quantiles`
    over the replicates. `on_result` is called before those files are written. `per` is what `steps`
    and `save_at` count: steps, samples, rounds or deployments. A sweep over `learner` counts samples
    by default. `engine` is "kernel", "scan", or "auto" for the faster; both make the same draws.
    """
    if under_transformation():
        raise PPJaxError("pp.run is host code; under jit, grad or vmap, use pp.simulate")
    require("precision", precision, "above 0", lambda value: value > 0)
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
