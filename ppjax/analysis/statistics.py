"""Means over replicates, with their errors. Works on NumPy arrays and on tracers alike."""

from typing import Any, NamedTuple

import numpy as np

from ppjax.core.trees import PyTree, namespace, widened
from ppjax.core.validation import require

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A Monte Carlo estimate. Each field has the shape of what is estimated.

    Attributes:
        mean: The estimate: a mean over the replicates, or the quantile or rate that was asked for.
        stderr: Its standard error.
        ci_low: The lower end of its confidence interval, which is at 95% by default.
        ci_high: The upper end.
    """

    mean: PyTree
    stderr: PyTree
    ci_low: PyTree
    ci_high: PyTree


def require_confidence(confidence: float) -> None:
    require("confidence", confidence, "between 0 and 1", lambda level: (level > 0) & (level < 1))


@np.errstate(all="ignore")  # a diverged replicate is meant to show as inf or NaN
def estimate(values: Any, axis: int = -1, confidence: float = CONFIDENCE, positive: bool = False) -> Estimate:
    """Student's interval along `axis`, lengthened on the side to which the values are skewed.

    For `positive` values it is taken on the log scale, which suits a squared error and never dips
    below zero.
    """
    from scipy.special import stdtrit  # slow to import

    require_confidence(confidence)
    xp, count, values = namespace(values), values.shape[axis], widened(values)
    mean = values.mean(axis)
    # Scaling first keeps the squares of huge errors from overflowing.
    unit = xp.abs(values).max(axis, keepdims=True) + np.finfo(float).tiny
    deviations = (values - xp.expand_dims(mean, axis)) / unit
    stderr = unit.squeeze(axis) * xp.sqrt((xp.abs(deviations) ** 2).sum(axis) / np.float64(count * (count - 1)))
    half_width = stdtrit(count - 1, (1 + confidence) / 2) * stderr
    # This is about three times Cornish and Fisher's term, as a sample that lacks the rare values understates its skew.
    lean = 0 if values.dtype.kind == "c" else 2 * skewness(deviations, axis) / count**0.5
    below, above = half_width * (1 + xp.maximum(-lean, 0)), half_width * (1 + xp.maximum(lean, 0))
    if not positive:
        return Estimate(mean, stderr, mean - below, mean + above)
    scale = xp.where(mean > 0, mean, 1.0)
    return Estimate(mean, stderr, mean * xp.exp(-below / scale), mean * xp.exp(above / scale))


@np.errstate(all="ignore")
def quantile(values: Any, q: float, axis: int = -1, confidence: float = CONFIDENCE) -> Estimate:
    """NumPy's linear quantile, between the order statistics that hold the true one whatever the law.

    With too few values for that, an end is infinite. The standard error is from the spacing of the values near it.
    """
    from scipy.special import bdtr  # slow to import

    require("a quantile", q, "from 0 to 1", lambda level: (level >= 0) & (level <= 1))
    require_confidence(confidence)
    xp, count = namespace(values), values.shape[axis]
    ordered = xp.moveaxis(xp.sort(widened(values) * 1.0, axis), axis, 0)  # NaN comes last

    def at(level: float) -> Any:
        below, share = divmod(np.clip(level, 0, 1) * (count - 1), 1)
        low, high = ordered[int(below)], ordered[int(below) + bool(share)]
        return xp.where(low == high, low, low + share * (high - low))

    def order_statistic(rank: int) -> Any:
        return ordered[rank] if 0 <= rank < count else xp.full_like(ordered[0], np.inf if rank >= 0 else -np.inf)

    fewer, tail = bdtr(np.arange(count), count, q), (1 - confidence) / 2  # the odds that at most so many lie below it
    spread = (q * (1 - q) / count) ** 0.5
    levels = np.clip([q - 2 * spread, q + 2 * spread], 0, 1)
    stderr = (at(levels[1]) - at(levels[0])) * spread / np.ptp(levels) * (1 if count > 1 else np.nan)
    ends = int((fewer <= tail).sum()) - 1, int((fewer < 1 - tail).sum())
    return Estimate(at(q), stderr, *map(order_statistic, ends))


@np.errstate(all="ignore")
def skewness(values: Any, axis: int) -> Any:
    """0 where they do not vary."""
    xp, deviations = namespace(values), values - values.mean(axis, keepdims=True)
    squares = deviations * deviations
    variance = squares.sum(axis) / max(values.shape[axis] - 1, 1)
    return (squares * deviations).mean(axis) / xp.where(variance > 1e-200, variance, 1.0) ** 1.5


def with_bias(found: Estimate, bias: Any) -> Estimate:
    """Wider by a `bias` whose sign is not known."""
    stderr = namespace(found, bias).hypot(found.stderr, bias)
    return Estimate(found.mean, stderr, found.ci_low - bias, found.ci_high + bias)


@np.errstate(all="ignore")
def fit_slope(steps: np.ndarray, values: Any, confidence: float = CONFIDENCE) -> Estimate:
    """The least-squares slope of log(mean of `values`) on log(steps), for values[…, step, replicate].

    Points on one curve share their replicates, so the error comes from leaving each replicate out (the jackknife), not
    from the residuals.
    """
    xp, others = namespace(values), max(values.shape[-1] - 1, 1)
    centred = np.log(steps) - np.log(steps).mean()
    weights = (centred / (centred**2).sum())[:, None]
    mean = values.mean(-1, keepdims=True)
    pulls = -others * xp.log1p(xp.maximum((1 - values / mean) / others, np.finfo(float).eps - 1))
    return estimate((weights * (xp.log(mean) + pulls - pulls.mean(-1, keepdims=True))).sum(-2), confidence=confidence)
