"""Error curves and heat maps."""

import io
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from ppjax.analysis.costs import UNITS
from ppjax.analysis.results import Result, label
from ppjax.analysis.statistics import CONFIDENCE
from ppjax.core.errors import PPJaxError, unknown
from ppjax.storage.atomic import replacing

FORMATS = ("png", "pdf", "svg")
_MOST_IN_LEGEND = 12
_HIGHEST_RISE = 1e12  # above the start; a diverging curve leaves the plot rather than flatten the rest


def plot(
    result: Result,
    metric: str | None = None,
    *,
    against: str | None = None,
    overlays: Mapping[str, Any] | None = None,
    title: str | None = None,
    ax: Axes | None = None,
    name: str | None = None,
    confidence: float = CONFIDENCE,
) -> Figure:
    """A metric's mean and confidence band for each sweep point, against steps, samples, rounds or deployments.

    `overlays` are further curves shaped like `result.mse`, such as a prediction, by their labels.
    To compare results, draw each on the same `ax` with its own `name`.
    """
    against = against or result.unit
    if against not in UNITS:
        raise unknown("unit", against, UNITS)
    metric, ax = _scalar_metric(result, metric), ax or new_axes()
    mean, _, low, high = result.estimate(metric, confidence)
    across, shown = np.where(result.spent[against] > 0, result.spent[against], np.nan), result.steps > 0
    points = list(itertools.product(*(enumerate(values) for values in result.sweep.values())))
    logarithmic = not (mean[..., shown] < 0).any() and (mean[..., shown] > 0).any()
    ceiling = _HIGHEST_RISE * max(1.0, np.nan_to_num(np.abs(mean[..., 0]), posinf=0).max())

    for number, point in enumerate(points):
        at: Any = (*(index for index, _ in point), shown)
        text = name or label({key: value for key, (_, value) in zip(result.sweep, point, strict=True)}) or "simulated"
        lost = result.diverged[at][-1]
        colour: Any = mpl.colormaps["viridis"](number / len(points)) if len(points) > 10 else None
        curve = np.where(np.abs(mean[at]) < ceiling, mean[at], np.nan)
        in_legend = number % -(-len(points) // _MOST_IN_LEGEND) == 0
        entry = as_plain(text + (f" ({lost} diverged)" if lost else "")) if in_legend else None
        (line,) = ax.plot(across[at], curve, color=colour, label=entry, marker="o" if shown.sum() < 8 else None)
        ax.fill_between(
            across[at], low[at], high[at], where=np.isfinite(curve), color=line.get_color(), alpha=0.2, lw=0
        )
        for style, (kind, overlay) in zip(itertools.cycle(["--", "-."]), (overlays or {}).items()):
            values = np.broadcast_to(overlay, mean.shape)[at]
            colour = "black" if len(points) == 1 else line.get_color()
            ax.plot(across[at], values, style, color=colour, lw=1, label=None if number else as_plain(kind))

    ax.set(
        xscale="log",
        yscale="log" if logarithmic else "linear",
        xlabel=UNITS[against],
        ylabel=_axis_label(metric),
    )
    if metric == "mse" and logarithmic and name is None:
        _draw_slope(ax, across, mean)
    if overlays and logarithmic:  # an overlay may plunge far below the curves
        ax.set_ylim(bottom=max(ax.get_ylim()[0], np.nanmin(np.where(mean > 0, mean, np.nan)) / 10))
    band = (
        f"mean of {result.replicates:,} replicates, {confidence:.0%} band" if result.replicates > 1 else "one replicate"
    )
    ax.set_title(as_plain(f"{title}: {band}" if title else band), fontsize="medium")
    ax.grid(alpha=0.25)
    ax.legend(fontsize="small", frameon=False)
    return ax.figure  # type: ignore[return-value]


def heat_map(result: Result, metric: str | None = None, *, ax: Axes | None = None) -> Figure:
    """A metric's mean at the last step, over a sweep of two keys. Grey cells are not finite."""
    if len(result.axes) != 2:
        raise PPJaxError(f"a heat map needs a sweep over two keys, but this one is over {len(result.axes)}")
    metric, ax = _scalar_metric(result, metric), ax or new_axes()
    final = np.ma.masked_invalid(result.estimate(metric).mean[..., -1])
    norm = Normalize()
    if final.count() and final.min() > 0:
        norm = LogNorm(final.min(), min(final.max(), _HIGHEST_RISE * final.min()))
    colours = mpl.colormaps["viridis"].with_extremes(bad="lightgrey")
    image = ax.imshow(final, origin="lower", aspect="auto", norm=norm, cmap=colours)
    for axis, (key, values) in zip((ax.yaxis, ax.xaxis), result.axes, strict=True):
        ticks = range(0, len(values), -(-len(values) // 12))
        axis.set_ticks(ticks, [as_plain(label({"": values[tick]})[1:]) for tick in ticks])
        axis.set_label_text(as_plain(key))
    ax.set_title(
        f"at step {result.steps[-1]:,}" + ("; grey is not finite" if final.count() < final.size else ""),
        fontsize="medium",
    )
    ax.figure.colorbar(image, label=_axis_label(metric), extend="max" if final.max() > (norm.vmax or 0) else "neither")
    return ax.figure  # type: ignore[return-value]


def save(figure: Figure, path: Path) -> None:
    kind = path.suffix.lstrip(".").lower()
    if kind not in FORMATS:
        raise unknown("image format", kind, FORMATS)
    with replacing(path) as partial:
        figure.savefig(partial, format=kind, dpi=150)


def new_axes() -> Axes:
    """Without pyplot, so that no window opens and no global state is kept."""
    return _NotebookFigure(figsize=(6.8, 4.4), layout="constrained").subplots()


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def as_plain(text: str) -> str:
    """Users' text, which matplotlib would read as mathematics between dollar signs."""
    return text.replace("$", r"\$")


def _scalar_metric(result: Result, metric: str | None) -> str:
    if not result.scalar_metrics:
        raise PPJaxError("there is nothing to plot: no saved metric is a single number")
    if metric not in (None, *result.scalar_metrics):
        raise unknown("scalar metric", metric, result.scalar_metrics)
    return metric or result.scalar_metrics[0]


def _axis_label(metric: str) -> str:
    return "E‖θ − target‖²" if metric == "mse" else metric.replace("_", " ")


def _draw_slope(ax: Axes, across: np.ndarray, mean: np.ndarray) -> None:
    """A line of slope −1 just under the lowest curve's last stretch."""
    ends = np.where(mean[..., -1] > 0, mean[..., -1], np.inf)
    end = across[..., -1].flat[ends.argmin()]
    if np.isfinite(ends.min()) and end >= 100:
        ax.plot([end / 10, end], [5 * ends.min(), ends.min() / 2], ":", color="grey", label="slope −1")
