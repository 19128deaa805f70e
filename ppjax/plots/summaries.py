"""The numbers that a plot of one metric shows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppjax.analysis import statistics
from ppjax.analysis.axes import worth_showing
from ppjax.analysis.results import Result
from ppjax.core.errors import PPJaxError, unknown
from ppjax.plots.factors import Factor

_MOST_ENTRIES = 10  # along one axis of a metric


class Summary(NamedTuple):
    """`bands` holds the centre and both ends, as [3, *sweep, *entries, step]."""

    bands: np.ndarray
    entries: list[Factor]
    about: str


def summarise(
    result: Result, metric: str, confidence: float, quantiles: Sequence[float] | None, chosen: Sequence[str] | None
) -> Summary:
    """The mean and its confidence band, or the median and two `quantiles`, of the `chosen` entries or the largest."""
    values, factors = _with_factors(result, metric)
    first, replicates = len(result.axes), f"{result.replicates:,} replicates"
    if quantiles is None:
        mean, _, low, high = statistics.estimate(values, -1, confidence, positive=metric == "mse")
        bands, about = np.stack([mean, low, high]), f"mean of {replicates}, {confidence:.0%} band"
    elif len(quantiles := sorted(quantiles)):
        bands = np.stack([statistics.quantile(values, q).mean for q in (0.5, quantiles[0], quantiles[-1])])
        about = f"median of {replicates}" + f", quantiles {quantiles[0]:g} to {quantiles[-1]:g}" * (quantiles != [0.5])
    else:
        raise PPJaxError("quantiles must list the two ends of the band, such as 0.1 and 0.9")
    about = about if result.replicates > 1 else "one replicate"

    known = [text for factor in factors for text in factor.labels]
    for name in set(chosen := [chosen] if isinstance(chosen, str) else list(chosen or ())) - set(known):
        raise unknown(f"entry of {metric}", name, known)
    for axis, factor in enumerate(factors, first):
        kept: Any = [factor.labels.index(name) for name in chosen if name in factor.labels]
        if not kept:
            sizes = np.abs(np.nan_to_num(np.moveaxis(bands[0], axis, 0))).reshape(
                len(factor.labels), -1, bands.shape[-1]
            )
            kept = worth_showing(sizes[..., -1].max(1), _MOST_ENTRIES, hides_zeros=factor.name == "column")
            about += f"; the {len(kept)} largest of {len(sizes):,}" * (len(kept) < len(sizes))
        bands = bands.take(kept, 1 + axis)
        factors[axis - first] = factor._replace(labels=[factor.labels[at] for at in kept])
    return Summary(bands, [Factor.of_entries(factor.name, factor.labels) for factor in factors], about)


def _with_factors(result: Result, metric: str) -> tuple[np.ndarray, list[Factor]]:
    """The values as [*sweep, *entries, step, replicate]."""
    parts = result.entries(metric)
    if not sum(part.values.size for part in parts):
        raise PPJaxError(f"{metric} holds no numbers, so there is nothing to plot")
    factors = [Factor("entry", [name for part in parts for name in part.names])]
    if len(parts) == 1:
        factors = [Factor(axis.kind, list(axis.names or ())) for axis in parts[0].axes if axis.names != ("mean",)]
    values = np.moveaxis(np.concatenate([part.values for part in parts], -1), -1, len(result.axes))
    sweep, rest = values.shape[: len(result.axes)], values.shape[-2:]
    return values.reshape(*sweep, *(len(factor.labels) for factor in factors), *rest), factors
