"""A metric's curves, against the steps or against a swept key."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppjax.analysis.costs import UNITS
from ppjax.analysis.results import Result
from ppjax.analysis.statistics import CONFIDENCE
from ppjax.core.errors import unknown
from ppjax.core.trees import ArrayLike
from ppjax.plots.factors import Design, Factor
from ppjax.plots.figures import as_plain, label_panels, new_panels
from ppjax.plots.scales import axis_label, is_logarithmic
from ppjax.plots.summaries import Summary, summarise

HIGHEST_RISE = 1e12  # above the start; a diverging curve leaves the plot rather than flatten the rest
_SLOPE = "slope −1"
_FEW_POINTS = 8  # on a curve, below which each gets a marker
_MOST_INSIDE = 6  # curves, for a legend within the axes


def plot(
    result: Result,
    metric: str | None = None,
    *,
    against: str | None = None,
    overlays: Mapping[str, ArrayLike] | None = None,
    title: str | None = None,
    ax: Axes | None = None,
    name: str | None = None,
    confidence: float = CONFIDENCE,
    quantiles: Sequence[float] | None = None,
    entries: Sequence[str] | None = None,
    scale: str | None = None,
    color: str | None = None,
    panels: str | None = None,
) -> Figure:
    """Draw a metric's mean and confidence band, for each sweep point and each of its entries.

    Args:
        result: From `run`, `simulate` or `load`.
        metric: The name of one that was saved. By default, the first.
        against: "steps", "samples", "rounds" or "deployments"; or a swept key, to draw the last step against.
        overlays: More curves shaped like `result.mse`, such as a prediction, by their labels.
        title: What the heading starts with. If it is empty, the figure has none.
        ax: Axes to draw on, in place of a new figure.
        name: This result's label, where several share one `ax`.
        confidence: The band's level.
        quantiles: Two levels over the replicates. The median is then drawn, with the band between them.
        entries: The groups or columns to draw. By default, the ten largest.
        scale: "linear" or "log".
        color: What the colours tell apart: a swept key, or "group", "column" or "class".
        panels: What gets a panel each, likewise.

    Returns:
        A matplotlib figure.

    Examples:
        >>> import ppjax as pp
        >>> figure = pp.plot(pp.run(pp.presets.gaussian, sweep={"rho": [0.1, 1]}, steps=1000))
        >>> figure.axes[0].get_legend_handles_labels()[1][:2]
        ['rho=0.1', 'rho=1']
    """
    metric, against = metric or result.metrics[0], against or result.unit
    if against not in (*result.sweep, *UNITS):
        raise unknown("unit or swept key", against, [*UNITS, *result.sweep])
    summary, horizontal = summarise(result, metric, confidence, quantiles, entries), _Horizontal(result, against)
    curves = _Curves(result, summary, horizontal, overlays or {})
    swept = [Factor.swept(key, values) for key, values in result.axes if key != against]
    design = Design(swept + summary.entries, color, panels, has_panels=ax is None)
    axes = [ax] if ax else new_panels(len(design.panels))
    for ax, panel in zip(axes, design.panels, strict=True):
        curves.draw(ax, design, panel, name, unnamed="simulated" if overlays or metric == "mse" else "")
        horizontal.set_scale(ax)

    first, stands_alone = axes[0], name is None and not horizontal.is_key
    if is_logarithmic(metric, curves.centre, scale):
        first.set_yscale("log")
        if metric == "mse" and stands_alone and len(axes) == 1:
            _draw_slope(first, curves.across, curves.centre)
        if overlays:  # an overlay may plunge far below the curves
            first.set_ylim(bottom=max(first.get_ylim()[0], curves.centre[curves.centre > 0].min() / 10))
    elif "burden" in metric and stands_alone:
        _cut_early_spikes(first, curves.high)

    remarks, lost = [summary.about + horizontal.about], result.diverged[..., -1].sum()
    if len(design.panels) < len(design.every_panel):
        remarks.append(f"{len(design.panels)} of {len(design.every_panel):,} panels")
    if lost and (horizontal.is_key or not design.is_simple):  # otherwise the legend says so
        remarks.append(f"{lost:,} diverged")
    heading = "; ".join(remarks) if title is None else title and f"{title}: {'; '.join(remarks)}"
    guides = [line for line in first.lines if line.get_label() in (*curves.overlays, _SLOPE)]
    legend = [] if design.is_simple else design.legend() + guides
    is_crowded = bool(legend) or curves.centre[..., 0].size > _MOST_INSIDE
    return label_panels(
        axes, horizontal.label, axis_label(result, metric, quantiles is None), heading, legend, is_crowded
    )


class _Horizontal:
    """Steps in some unit, from the first after 0; or a swept key's values, in order, at the last step."""

    def __init__(self, result: Result, against: str) -> None:
        self.shown: np.ndarray
        self.is_key = against in result.sweep and against not in UNITS
        if not self.is_key:
            self.label, self.about, self.shown = UNITS[against], "", result.steps > 0
            self.positions = np.where(result.spent[against] > 0, result.spent[against], np.nan)
            return
        self.label, self.about = as_plain(against), f", after {result.steps[-1]:,} {result.unit}"
        self.axis, self.values = list(result.sweep).index(against), result.sweep[against]
        self.is_ordered = Factor.swept(against, self.values).ranks is not None
        places = np.array(self.values, float) if self.is_ordered else np.arange(len(self.values))
        self.shown = np.argsort(places)
        self.positions = places.reshape(-1, *[1] * (len(result.axes) - self.axis))

    def along(self, values: np.ndarray) -> np.ndarray:
        """From [*sweep, …, step], with this last."""
        return (np.moveaxis(values[..., -1], self.axis, -1) if self.is_key else values)[..., self.shown]

    def set_scale(self, ax: Axes) -> None:
        if not self.is_key or (self.is_ordered and 0 < 100 * self.positions.min() <= self.positions.max()):
            ax.set_xscale("log")
        elif not self.is_ordered:
            ax.set_xticks(range(len(self.values)), [as_plain(str(value)) for value in self.values])


class _Curves:
    """Every array is [*factors, point on the horizontal axis]."""

    def __init__(self, result: Result, summary: Summary, horizontal: _Horizontal, overlays: Mapping[str, Any]) -> None:
        ceiling = HIGHEST_RISE * max(1.0, np.nan_to_num(np.abs(summary.bands[0, ..., 0]), posinf=0).max())
        centre, self.low, self.high = (horizontal.along(band) for band in summary.bands)
        self.centre = np.where(np.abs(centre) < ceiling, centre, np.nan)
        self.is_joined = not horizontal.is_key or horizontal.is_ordered
        self.marker = "o" if horizontal.is_key or centre.shape[-1] < _FEW_POINTS else None

        def for_each_entry(values: Any) -> np.ndarray:
            """From [*sweep, step]."""
            entry_axes = tuple(range(-1 - len(summary.entries), -1))
            values = np.expand_dims(np.broadcast_to(values, result.diverged.shape), entry_axes)
            return np.broadcast_to(horizontal.along(values), centre.shape)

        self.across, self.lost = for_each_entry(horizontal.positions), for_each_entry(result.diverged)[..., -1]
        self.overlays = {as_plain(kind): for_each_entry(overlay) for kind, overlay in overlays.items()}

    def draw(self, ax: Axes, design: Design, panel: dict[int, int], name: str | None, unnamed: str) -> None:
        lines = list(design.lines(panel))
        for line in lines:
            at, text = line.at, as_plain(name) if name else line.label or unnamed
            text = (text + f" ({self.lost[at]} diverged)" * bool(self.lost[at])).strip()
            look: Any = {"color": None if name else line.color, "ls": line.style, "marker": self.marker, "ms": 4}
            (drawn,) = ax.plot(
                self.across[at], self.centre[at], label="_" * (not design.in_legend(line)) + text, **look
            )
            band: Any = {"color": drawn.get_color(), "alpha": 0.2 if len(lines) <= 3 else 0.1, "lw": 0}
            if self.is_joined:
                ax.fill_between(self.across[at], self.low[at], self.high[at], np.isfinite(self.centre[at]), **band)
            else:  # nothing lies between two names
                drawn.set_linestyle("")
                ax.vlines(self.across[at], self.low[at], self.high[at], drawn.get_color(), line.style)
            # Where dashes already mean something, an overlay gets markers.
            styles = itertools.cycle(["+", "x"] if design.styled else ["--", "-."])
            for style, (kind, values) in zip(styles, self.overlays.items(), strict=False):
                color = "black" if len(lines) == 1 else drawn.get_color()
                ax.plot(
                    self.across[at],
                    values[at],
                    style,
                    color=color,
                    lw=1,
                    ms=4,
                    label=kind if line is lines[0] else None,
                )
        ax.set_title(design.label(panel), fontsize="medium")
        ax.grid(alpha=0.25)


def _draw_slope(ax: Axes, across: np.ndarray, mean: np.ndarray) -> None:
    """A line of slope −1 just under the lowest curve's last stretch."""
    ends = np.where(mean[..., -1] > 0, mean[..., -1], np.inf)
    end = across[..., -1].flat[ends.argmin()]
    if np.isfinite(ends.min()) and end >= 100:
        ax.plot([end / 10, end], [5 * ends.min(), ends.min() / 2], color="grey", lw=0.8, label=_SLOPE)


def _cut_early_spikes(ax: Axes, high: np.ndarray) -> None:
    """A barely trained model's burden can be so large that it would flatten all that follows."""
    later = high[..., 2 * high.shape[-1] // 3 :]
    if 0 < (size := later[np.isfinite(later)].max(initial=0)) < ax.get_ylim()[1] / 3:
        ax.set_ylim(0, 1.5 * size)
