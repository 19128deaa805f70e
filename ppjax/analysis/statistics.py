"""Means over replicates, with their errors. Works on NumPy arrays and on tracers alike."""

from typing import Any, NamedTuple

import numpy as np

from ppjax.core.trees import namespace, widened
from ppjax.core.validation import require

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A Monte Carlo mean, its standard error, and a confidence interval."""

    mean: Any
    stderr: Any
    ci_low: Any
    ci_high: Any


@np.errstate(all="ignore")  # a diverged replicate is meant to show as inf or NaN
def estimate(values: Any, axis: int = -1, confidence: float = CONFIDENCE, positive: bool = False) -> Estimate:
    """Student's interval along `axis`.

    For `positive` values it is taken on the log scale, which suits a squared error's skew and
    never dips below zero.
    """
    from scipy.special import stdtrit  # slow to import

    require("confidence", confidence, "between 0 and 1", lambda level: (level > 0) & (level < 1))
    xp, count, values = namespace(values), values.shape[axis], widened(values)
    mean = values.mean(axis)
    # Scaling first keeps the squares of huge errors from overflowing.
    unit = xp.abs(values).max(axis, keepdims=True) + np.finfo(float).tiny
    deviations = (values - xp.expand_dims(mean, axis)) / unit
    stderr = unit.squeeze(axis) * xp.sqrt((xp.abs(deviations) ** 2).sum(axis) / np.float64(count * (count - 1)))
    half_width = stdtrit(count - 1, (1 + confidence) / 2) * stderr
    if not positive:
        return Estimate(mean, stderr, mean - half_width, mean + half_width)
    factor = xp.exp(half_width / xp.where(mean > 0, mean, 1.0))
    return Estimate(mean, stderr, mean / factor, mean * factor)


@np.errstate(all="ignore")
def fit_slope(steps: np.ndarray, values: Any, confidence: float = CONFIDENCE) -> Estimate:
    """The least-squares slope of log(mean of `values`) on log(steps), for values[…, step, replicate].

    Points on one curve share their replicates, so the error comes from each replicate's
    influence on the slope, not from the residuals.
    """
    xp = namespace(values)
    centred = np.log(steps) - np.log(steps).mean()
    weights = (centred / (centred**2).sum())[:, None]
    mean = values.mean(-1, keepdims=True)
    return estimate((weights * (xp.log(mean) + values / mean - 1)).sum(-2), confidence=confidence)
