"""The measurements as Markdown tables and a plot."""

import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Row = dict[str, Any]


def _table(header: str, rows: Iterable[list[str]]) -> str:
    return "\n".join(
        [f"| {header} |", "|---" * (header.count("|") + 1) + "|", *(f"| {' | '.join(row)} |" for row in rows)]
    )


def _ratio(row: Row, slow: str, fast: str) -> float:
    return row["ns"][slow] / row["ns"][fast]


def _figures(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _forward_cells(row: Row) -> dict[str, str]:
    ns, speed_up = row["ns"], _ratio(row, "Numba", "pp.run")
    names = {"pp.run": "`pp.run`", "Numba": "Numba", "plain JAX": "Plain JAX", "NumPy": "NumPy"}
    cells = {"Case": row["name"]} | {f"{name}, ns": _figures(ns[who]) for who, name in names.items() if who in ns}
    cells["× Numba"] = f"**{speed_up:.2f}**" + (f" (target {row['target']:g})" if speed_up < row["target"] else "")
    cells["× plain JAX"] = f"{_ratio(row, 'plain JAX', 'pp.run'):.1f}"
    if "scan" in ns:
        cells["× the scan"] = f"{_ratio(row, 'scan', 'pp.run'):.2f}"
        cells["60 saves, s"] = f"{row['saving_seconds']:.2f}"
    if "command" in ns:
        cells["Command, × Numba"] = f"{_ratio(row, 'Numba', 'command'):.2f}"
    if "pp.simulate" in ns:
        cells["`simulate`, × one thread"] = f"{_ratio(row, 'Numba, one thread', 'pp.simulate'):.2f}"
    cells["Compile, s"] = f"{row['compile_seconds']['pp.run']:.1f}"
    cells["One step, s"] = f"{row['fixed_seconds']['pp.run']:.2f}"
    cells["Peak, MB"] = f"{row['peak_megabytes']['pp.run']:,.0f}"
    return cells


def forward(rows: list[Row]) -> str:
    cells = [_forward_cells(row) for row in rows]
    columns = list(max(cells, key=len))
    workloads: dict[str, list[float]] = {}
    for row in filter(lambda row: row["workload"], rows):
        workloads.setdefault(row["workload"], []).append(_ratio(row, "Numba", "pp.run"))
    means = {name: statistics.geometric_mean(ratios) for name, ratios in workloads.items()}
    text = _table(" | ".join(columns), ([row.get(column, "") for column in columns] for row in cells))
    if means:
        each = ", ".join(f"{name} {mean:.2f}" for name, mean in means.items())
        text += f"\n\nGeometric mean against Numba: {statistics.geometric_mean(means.values()):.2f} ({each})."
    return text


def reverse(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        forward, reverse = row["seconds"]["forward"], row["seconds"]["reverse"]
        numbers = f"{forward:.2f}", f"{reverse:.2f}", f"**{reverse / forward:.1f}**", f"{row['peak_megabytes']:,.0f}"
        return [row["name"], f"{row['steps']:,} × {row['replicates']}", *numbers]

    return _table("Case | Steps × replicates | Forward, s | Gradient, s | Ratio | Peak, MB", map(cells, rows))


def differences(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        ours, theirs = row["seconds"]["pp.gradient"], row["seconds"]["Numba"]
        return [row["name"], f"{ours:.2f}", f"{theirs:.2f}", f"**{theirs / ours:.1f}**"]

    return _table("Case | `pp.gradient`, s | Four Numba runs, s | Ratio", map(cells, rows))


def utilities(rows: list[Row]) -> str:
    cells = ([row["name"], _figures(row["ns"]["pp.run"]), f"**{_ratio(row, 'Numba', 'pp.run'):.2f}**"] for row in rows)
    return _table("Case | `pp.run`, ns | × Numba for U_lg", cells)


def networks(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        return [
            str(row["replicates"]),
            _figures(row["ns"]["pp.run"] / 1e3),
            f"**{_ratio(row, 'plain JAX', 'pp.run'):.2f}**",
        ]

    return _table("Replicates | `pp.run`, µs | × plain JAX", map(cells, rows))


def metrics(rows: list[Row]) -> str:
    return _table("For a network | Seconds", ([name, f"{time:.3f}"] for row in rows for name, time in row.items()))


def learners(rows: list[Row]) -> str:
    cells: dict[str, list[str]] = {}
    for row in rows:
        cells.setdefault(row["name"], [row["name"]]).extend(
            [f"{row['ns']['pp.run']:,.1f}", f"**{_ratio(row, 'NumPy', 'pp.run'):,.1f}**"]
        )
    batches = dict.fromkeys(row["batch"] for row in rows)
    return _table("Learner | " + " | ".join(f"Batch {batch:,}, ns | × NumPy" for batch in batches), cells.values())


def several(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        times = [_figures(row["ns"][who]) for who in ("pp.run", "Numba")]
        starting = f"{row['compile_seconds']:.1f}", f"{row['fixed_seconds']:.2f}"
        return [row["name"], *times, f"**{_ratio(row, 'Numba', 'pp.run'):.2f}**", *starting]

    return _table("Case | `pp.run`, ns | Numba, ns | × Numba | Compile, s | One step, s", map(cells, rows))


def plot(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(8, 1.5 + 0.24 * len(rows)), layout="constrained")
    ax, names = figure.subplots(), [row["name"] for row in rows]
    for who, marker in ("pp.run", "o"), ("plain JAX", "s"), ("NumPy", "^"):
        if who in rows[0]["ns"]:
            ax.plot([_ratio(row, "Numba", who) for row in rows], names, marker, label=who)
    ax.plot([row["target"] for row in rows], names, "k|", ms=12, label="target")
    ax.axvline(1, color="black", lw=0.6)
    ax.set(xscale="log", xlabel="speed, as a multiple of the Numba loop's", ylim=(len(rows) - 0.5, -0.5))
    ax.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=120)
