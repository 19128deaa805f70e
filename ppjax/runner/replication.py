"""Carry out a request: in one batch, or in growing ones until it is precise enough."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from ppjax.analysis.results import Result
from ppjax.core.errors import PPJaxError, PPJaxWarning
from ppjax.runner.batch import Batch
from ppjax.runner.points import Points
from ppjax.storage.folder import Folder
from ppjax.storage.records import Ledger

_FIRST_BATCH = 64  # enough that a small standard error is not just luck


def carry_out(points: Points, folder: Folder | None, workers: int, progress: bool) -> Result:
    request = points.request
    ledger, notes = folder.checkpoints if folder else Ledger(), []

    engines: Any = folder.manifest["engines"] if folder else []

    def note(text: str) -> None:
        if text not in notes:
            notes.append(text)
            warnings.warn(text, PPJaxWarning, stacklevel=2)

    replicates = request.replicates
    if request.precision:
        replicates = min(replicates, max(_FIRST_BATCH, folder.replicates_before if folder else 0))
    while True:
        if folder:
            folder.aim_for(replicates)
        result = Batch(points, replicates, ledger, workers, note, engines).run(progress)
        if not request.precision or (shortfall := _relative_error(result) / request.precision) <= 1:
            break
        if replicates == request.replicates:
            left = _relative_error(result)
            note(f"at the cap of {replicates:,} replicates, the relative standard error is still {left:.2g}")
            break
        replicates = min(request.replicates, math.ceil(replicates * np.clip(1.1 * shortfall**2, 1.25, 16)))
    return dataclasses.replace(result, notes=tuple(notes), engine=" and ".join(sorted(engines)))


def _relative_error(result: Result) -> float:
    """Of the first metric at the last step, at the worst sweep point that has not diverged."""
    if not result.scalar_metrics:
        raise PPJaxError("precision needs a target, or a metric that is one number")
    mean, stderr, _, _ = result.estimate(result.scalar_metrics[0])
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(stderr[..., -1] / np.abs(mean[..., -1]), posinf=1e6).max())
