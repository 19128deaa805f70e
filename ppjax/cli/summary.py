"""What `ppjax run` prints."""

import dataclasses
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from ppjax.analysis import statistics
from ppjax.analysis.axes import worth_showing
from ppjax.analysis.results import Result, label, quantile_suffix
from ppjax.cli.report import plus_minus, table

_MOST_ROWS = 40
_MOST_COLUMNS = 6
_MOST_ENTRIES = 24  # of one metric


def summary(result: Result, quantiles: Sequence[float] = ()) -> str:
    """The first metric that is one number in full, and every other at the last step."""
    first = result.scalar_metrics[:1]
    parts = _in_full(result, *first) if first else [f"mean ± standard error, over {result.replicates:,} replicates"]
    parts += _at_the_end(result, {it: _last_values(result, it, it not in first, quantiles) for it in result.metrics})
    if (hidden := len(result.points) - _MOST_ROWS) > 0:
        parts.append(f"… and {hidden:,} more points, in summary.csv")
    return "\n\n".join(parts)


def _in_full(result: Result, metric: str) -> list[str]:
    """By decade, and then each point's end, paired difference and rate."""
    points = result.points
    names = [label(point) or metric for point in points]
    mean, stderr, _, _ = (np.reshape(field, (len(points), -1)) for field in result.estimate(metric))
    parts = [f"{metric} ± standard error, over {result.replicates:,} replicates"]

    if len(points) <= _MOST_COLUMNS:
        decades = [
            i for i, step in enumerate(result.steps[:-1]) if len(result.steps) <= 12 or str(step).strip("0") in "1"
        ]
        rows = [
            [f"{result.steps[i]:,}", *map(plus_minus, mean[:, i], stderr[:, i], strict=True)] for i in [*decades, -1]
        ]
        parts.append(table([[result.unit, *names], *rows], left=0))

    columns = {
        f"after {result.steps[-1]:,} {result.unit}": list(map(plus_minus, mean[:, -1], stderr[:, -1], strict=True))
    }
    if result.axes:
        gap, gap_error, _, _ = (field[..., -1].ravel() for field in result.difference(metric))
        columns["minus the first (paired)"] = ["", *map(plus_minus, gap[1:], gap_error[1:], strict=True)]
    if (result.steps >= result.steps[-1] / 10).sum() > 1:
        slope, _, low, high = map(np.ravel, result.rate(metric))
        columns["rate, last decade [95%]"] = list(map(_rate, slope, low, high, strict=True))
    columns["diverged"] = [f"{count:,}" for count in result.diverged[..., -1].ravel()]
    parts.append(table([["", *columns], *list(zip(names, *columns.values(), strict=True))[:_MOST_ROWS]]))
    return parts


def _last_values(result: Result, metric: str, with_mean: bool, quantiles: Sequence[float]) -> dict[str, list[str]]:
    """For each of its entries, a cell for each sweep point. Of many entries, the largest are shown."""
    last = dataclasses.replace(
        result, values=jax.tree.map(lambda leaf: np.take(leaf, [-1], len(result.axes)), {metric: result.values[metric]})
    )
    parts, count = last.entries(metric), len(result.points)
    if not (names := [name for part in parts for name in part.names]):
        return {}
    values = np.concatenate([part.values for part in parts], -1).reshape(count, result.replicates, -1)[:_MOST_ROWS]
    mean, stderr, _, _ = statistics.estimate(values, 1)
    sizes = np.nan_to_num(np.abs(mean), nan=np.inf).max(0)
    shown = worth_showing(sizes, _MOST_ENTRIES, hides_zeros=any(axis.kind == "column" for axis in parts[0].axes))
    levels = {quantile_suffix(q): statistics.quantile(values, q, 1).mean for q in quantiles}
    rows: dict[str, list[str]] = {}
    for at in shown:
        rows |= {names[at]: list(map(_rounded, mean[:, at], stderr[:, at], strict=True))} if with_mean else {}
        rows |= {names[at] + suffix: [f"{it:.4g}" for it in level[:, at]] for suffix, level in levels.items()}
    if rest := np.delete(sizes, shown).tolist():
        rows[f"{len(rest):,} more of {metric}"] = [f"within ±{max(rest):.2g}" if max(rest) else "0"] * len(mean)
    return rows


def _at_the_end(result: Result, cells: dict[str, dict[str, list[str]]]) -> Iterator[str]:
    """A column for each sweep point, or if those are many, a row."""
    heading, points = f"after {result.steps[-1]:,} {result.unit}", [label(it) for it in result.points[:_MOST_ROWS]]
    rows = [[name, *each] for own in cells.values() for name, each in own.items()]
    if rows and len(points) <= _MOST_COLUMNS:
        yield table([[heading, *points], *rows])
        return
    for first in range(0, len(rows), _MOST_COLUMNS):
        yield table(list(zip([heading, *points], *rows[first : first + _MOST_COLUMNS], strict=True)))


def _rounded(mean: float, stderr: float) -> str:
    return f"{mean:.4g} ± {stderr:.2g}" if np.isfinite(stderr) else f"{mean:.4g}"


def _rate(slope: float, low: float, high: float) -> str:
    if not np.isfinite(slope):
        return ""
    return f"k^{slope:.2f}" + (f" [{low:.2f}, {high:.2f}]" if np.isfinite(low) else "")
