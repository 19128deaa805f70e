"""Carry out a request: in one batch, or with as many replicates as its precision takes."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppjax.analysis.results import Result
from ppjax.analysis.statistics import skewness
from ppjax.core.errors import PPJaxError, warn
from ppjax.runner.batch import Batch
from ppjax.runner.points import Points
from ppjax.storage.folder import Folder
from ppjax.storage.records import Ledger

_LEAST, _FIRST_PILOT = 64, 128  # replicates
_MARGIN = 1.1  # on the replicates that a pilot asks for, so that a second batch is seldom needed
_USUAL_SKEW = 2.8  # of a squared normal; more is a sign of large values yet to come


def carry_out(points: Points, folder: Folder | None, workers: int, progress: bool) -> Result:
    request = points.request
    ledger, notes = folder.checkpoints if folder else Ledger(), []

    engines: Any = folder.manifest["engines"] if folder else []

    def note(text: str) -> None:
        if text not in notes:
            notes.append(text)
            warn(text)

    def run(replicates: int, is_pilot: bool = False) -> Result:
        if folder:
            folder.aim_for(max(_LEAST, folder.replicates_before) if is_pilot else replicates)
        return Batch(points, replicates, ledger, workers, note, engines, is_pilot).run(progress)

    for key in points.grid.idle_settings():
        note(f"{key} is set, but nothing in this experiment uses it")
    if request.precision:
        least = max(_LEAST, folder.replicates_before if folder else 0)
        result = _to_precision(run, request.precision, min(least, request.replicates), request.replicates, note)
    else:
        result = run(request.replicates)
    return dataclasses.replace(result, notes=tuple(notes), engine=" and ".join(sorted(engines)))


def _to_precision(
    run: Callable[..., Result], precision: float, least: int, most: int, note: Callable[[str], None]
) -> Result:
    """To stop once the error looks small would favour runs that have missed the rare large values, and so low means.

    So a pilot on other draws, which is not reported, sets the number. More are added only if no outlier is the reason.
    """
    pilot, needed = _FIRST_PILOT, float(most)
    while least < most:
        needed = min(_MARGIN * pilot * _shortfall(_last_values(run(pilot, True)), precision, 2) ** 2, most)
        if needed <= 4 * pilot or needed == most:
            break
        pilot = min(math.ceil(needed / 3), 4 * pilot)
    replicates = max(math.ceil(needed), least)
    while (shortfall := _shortfall(values := _last_values(result := run(replicates)), precision, 0)) > 1:
        short = values[np.array([_shortfall(row[None], precision, 0) > 1 for row in values])]
        squares = (short - short.mean(1, keepdims=True)) ** 2
        left = f"the relative standard error is {shortfall * precision:.2g}"
        if replicates == most:
            note(f"at the cap of {replicates:,} replicates, {left.replace(' is ', ' is still ')}")
            break
        if (squares.max(1) > squares.sum(1) / 2).all():
            note(f"{left}, mostly from one replicate; adding more only then would bias the mean low")
            break
        replicates = min(most, math.ceil(replicates * np.clip(_MARGIN * shortfall**2, 1.25, 16)))
    return result


def _last_values(result: Result) -> np.ndarray:
    """Of the first metric, as [sweep point, replicate]."""
    if not result.scalar_metrics:
        raise PPJaxError("precision needs a target, or a metric that is one number")
    return result.values[result.scalar_metrics[0]][..., -1, :].reshape(-1, result.replicates).astype(float)


@np.errstate(all="ignore")
def _shortfall(values: np.ndarray, precision: float, caution: float) -> float:
    """The relative standard error over `precision`, at the worst sweep point that has not diverged."""
    root = values.shape[1] ** 0.5
    excess = np.maximum(np.abs(skewness(values, 1)) - _USUAL_SKEW, 0)
    errors = values.std(1, ddof=1) / root / np.abs(values.mean(1)) * (1 + caution * excess / root)
    return float(np.nan_to_num(errors, posinf=1e6).max() / precision)
