"""Short text tables for the terminal."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ppjax.analysis.attractors import vector
from ppjax.analysis.results import Result, label
from ppjax.analysis.solving import Solution

_MOST_ROWS = 40
_MOST_COLUMNS = 6


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Aligned columns; the first `left` hold text, and the rest numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = (
        [cell.ljust(w) if i < left else cell.rjust(w) for i, (cell, w) in enumerate(zip(row, widths, strict=True))]
        for row in rows
    )
    return "\n".join("  ".join(row).rstrip() for row in aligned)


def plus_minus(mean: float, stderr: float) -> str:
    return f"{mean:.3e} ± {stderr:.1e}" if np.isfinite(stderr) else f"{mean:.3e}"


def summary(result: Result) -> str:
    """The first metric by decade, then each point's end, paired difference and rate."""
    if not result.scalar_metrics:
        return repr(result)
    metric, points = result.scalar_metrics[0], result.points
    names = [label(point) or metric for point in points]
    mean, stderr, _, _ = (np.reshape(field, (len(points), -1)) for field in result.estimate(metric))
    parts = [f"{metric} ± standard error, over {result.replicates:,} replicates"]

    if len(points) <= _MOST_COLUMNS:
        decades = [
            i for i, step in enumerate(result.steps[:-1]) if len(result.steps) <= 12 or str(step).strip("0") in "1"
        ]
        rows = [[f"{result.steps[i]:,}", *map(plus_minus, mean[:, i], stderr[:, i])] for i in [*decades, -1]]
        parts.append(table([[result.unit, *names], *rows], left=0))

    columns = {f"after {result.steps[-1]:,} {result.unit}": list(map(plus_minus, mean[:, -1], stderr[:, -1]))}
    if result.axes:
        gap, gap_error, _, _ = (field[..., -1].ravel() for field in result.difference(metric))
        columns["minus the first (paired)"] = ["", *map(plus_minus, gap[1:], gap_error[1:])]
    if (result.steps >= result.steps[-1] / 10).sum() > 1:
        slope, _, low, high = map(np.ravel, result.rate(metric))
        columns["rate, last decade [95%]"] = list(map(_rate, slope, low, high))
    for other in result.scalar_metrics[1:]:
        columns[other] = list(map(plus_minus, *(field[..., -1].ravel() for field in result.estimate(other)[:2])))
    columns["diverged"] = [f"{count:,}" for count in result.diverged[..., -1].ravel()]
    parts.append(table([["", *columns], *list(zip(names, *columns.values(), strict=True))[:_MOST_ROWS]]))
    if len(points) > _MOST_ROWS:
        parts.append(f"… and {len(points) - _MOST_ROWS:,} more points, in summary.csv")
    return "\n\n".join(parts)


def _rate(slope: float, low: float, high: float) -> str:
    if not np.isfinite(slope):
        return ""
    return f"k^{slope:.2f}" + (f" [{low:.2f}, {high:.2f}]" if np.isfinite(low) else "")


def solution_fields(found: Mapping[str, Solution]) -> dict[str, Any]:
    """θ_PS's details have plain names, and θ_PO's end in _po."""
    fields = {}
    for key, it in found.items():
        fields[f"theta_{key}"] = jax.tree.map(np.atleast_1d, it.theta) if it.converged else None
        details = {"status": it.status, "residual": it.residual, "error": it.error, "local": it.local}
        if key == "ps":
            fields["others"] = [jax.tree.map(np.atleast_1d, other) for other in it.others]
        fields |= {name + "_po" * (key == "po"): value for name, value in details.items()}
    return fields


def solutions(found: Mapping[str, Solution]) -> str:
    lines = []
    for key, it in found.items():
        error = f", standard error {it.error:.1e}" if it.converged and it.error > 1e-10 else ""
        local = "; it is only local, as there may be others" if it.local and not it.others else ""
        lines += [f"θ_{key.upper()} = {_entries(it.theta)}"] * bool(it.converged)
        lines.append(f"  {it.status}, residual {it.residual:.1e}{error}{local}")
        lines += ["  it is only local; these attract too:"] * bool(it.others) + [
            f"  {_entries(other)}" for other in it.others
        ]
    return "\n".join(lines)


def _entries(theta: Any) -> str:
    return " ".join(f"{entry:.10g}" for entry in vector(theta))


def tuning(found: Any, metric: str) -> str:
    rows = [["", *found.start, f"{metric}, on fresh seeds"]]
    for name, point, value in ("start", found.start, found.before), ("tuned", found.parameters, found.after):
        rows.append([name, *(f"{number:.6g}" for number in point.values()), plus_minus(*value[:2])])
    return f"{table(rows)}\n\npaired difference {plus_minus(*found.difference[:2])}"


def as_json(value: Any) -> str:
    """Strict JSON: NaN becomes null, and an infinity the string "inf"."""

    def plain(value: Any) -> Any:
        if dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
            value = vars(value) if dataclasses.is_dataclass(value) else value._asdict()
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, float) and not np.isfinite(value):
            return None if np.isnan(value) else str(value)
        return value

    return json.dumps(plain(value))
