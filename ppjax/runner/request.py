"""Everything that a run is asked to do."""

import dataclasses
import json
import os
from typing import Any

import numpy as np

from ppjax.analysis import metrics as metrics_module
from ppjax.analysis.metrics import Metrics
from ppjax.runner.sweeps import Grid
from ppjax.storage.checkpoints import FORMAT_VERSION
from ppjax.storage.identity import describe


@dataclasses.dataclass(frozen=True)
class Request:
    grid: Grid
    seed: np.ndarray  # as 32-bit words
    start: int
    stops: np.ndarray
    replicates: int  # with a precision, the most to run
    metrics: Metrics
    precision: float | None
    per: str  # what `stops` counts

    def manifest(self) -> dict[str, Any]:
        """The request as JSON. Its `points` hold all that decides the results, however it was set."""
        points, names = [], {}
        for number in range(len(self.grid.points)):
            experiment = self.grid.build(number)
            names = metrics_module.resolve(self.metrics, experiment.problem.target is not None)
            points.append(describe({"problem": experiment.problem, "learner": experiment.learner, "metrics": names}))
        manifest = {
            "format_version": FORMAT_VERSION,
            "experiment": self.grid.name,
            "preset": self.grid.name if hasattr(self.grid.factory, "run_defaults") else None,
            "settings": self.grid.settings,
            "sweep": dict(self.grid.axes),
            "seed": int.from_bytes(self.seed.astype(">u4").tobytes()),
            "start": self.start,
            "per": self.per,
            "steps": self.stops[-1],
            "saved_steps": self.stops.tolist(),
            "replicates": self.replicates,
            "precision": self.precision,
            "metrics": sorted(names),
            "points": points,
        }
        return json.loads(json.dumps(manifest, default=_plain))


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and np.size(value) <= 100:
        return value.tolist()
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
