"""Short text tables for the terminal."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ppjax.analysis.attractors import vector
from ppjax.analysis.axes import theta_axes, theta_names
from ppjax.analysis.solving import Solution
from ppjax.analysis.statistics import Estimate
from ppjax.model.problem import Problem

NAMES = {"ps": "θ_PS", "po": "θ_PO", "nash": "θ_Nash"}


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


def solution_fields(found: Mapping[str, Solution], problem: Problem) -> dict[str, Any]:
    """θ_PS's details have plain names, and the others' end in _po and _nash."""
    fields = {"columns": theta_names(problem)}
    for key, it in found.items():
        fields[f"theta_{key}"] = jax.tree.map(np.atleast_1d, it.theta) if it.converged else None
        details = {"status": it.status, "residual": it.residual, "error": it.error, "local": it.local}
        if key == "ps":
            fields["others"] = [jax.tree.map(np.atleast_1d, other) for other in it.others]
        fields |= {name + f"_{key}" * (key != "ps"): value for name, value in details.items()}
    return fields


def solutions(found: Mapping[str, Solution], problem: Problem) -> str:
    """A θ whose entries have names is a table, with a column for each point."""
    lines, columns = [], dict[str, Any]()
    has_names = any(axis.names for axis in theta_axes(problem))
    for key, it in found.items():
        error = f", standard error {it.error:.1e}" if it.converged and it.error > 1e-10 else ""
        local = "; it is only local, as there may be others" if it.local and not it.others else ""
        if has_names:
            columns |= {NAMES[key]: it.theta} if it.converged else {}
            columns |= {f"other {number}": other for number, other in enumerate(it.others, 1)}
            others = "; it is only local, as the others attract too" * bool(it.others)
            lines.append(f"{NAMES[key]}: {it.status}, residual {it.residual:.1e}{error}{local}{others}")
            continue
        lines += [f"{NAMES[key]} = {_entries(it.theta)}"] * bool(it.converged)
        lines.append(f"  {it.status}, residual {it.residual:.1e}{error}{local}")
        lines += ["  it is only local; these attract too:"] * bool(it.others) + [
            f"  {_entries(other)}" for other in it.others
        ]
    return "\n".join([_by_entry(theta_names(problem), columns, ".10g"), ""] * bool(columns) + lines)


def interval_fields(found: Estimate, problem: Problem) -> dict[str, Any]:
    """Of the first replicate."""
    fields = jax.tree.map(
        lambda leaf: np.atleast_1d(leaf[0]), dict(zip(("theta", *Estimate._fields[1:]), found, strict=True))
    )
    return {"columns": theta_names(problem), **fields}


def interval(fields: Mapping[str, Any], confidence: float) -> str:
    headings = {"theta": "θ", "stderr": "standard error", "ci_low": f"{confidence:.0%} from", "ci_high": "to"}
    return _by_entry(fields["columns"], {heading: fields[key] for key, heading in headings.items()}, ".6g")


def _by_entry(names: Any, columns: Mapping[str, Any], digits: str) -> str:
    cells = ([f"{entry:{digits}}" for entry in vector(theta)] for theta in columns.values())
    return table([["", *columns], *zip(vector(names).tolist(), *cells, strict=True)])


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
