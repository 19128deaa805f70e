"""Everything that a run is asked to do."""

import dataclasses

import numpy as np

from ppjax.analysis.metrics import Metrics
from ppjax.runner.sweeps import Grid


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
    engine: str
