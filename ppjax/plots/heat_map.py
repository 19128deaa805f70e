"""A metric's last value over a sweep of two keys."""

import itertools
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, Normalize
from matplotlib.figure import Figure

from ppjax.analysis.results import Result, label
from ppjax.analysis.statistics import CONFIDENCE
from ppjax.core.errors import PPJaxError
from ppjax.plots.curves import HIGHEST_RISE
from ppjax.plots.figures import as_plain, label_panels, new_panels
from ppjax.plots.scales import axis_label, is_logarithmic
from ppjax.plots.summaries import summarise

_MOST_PANELS, _MOST_TICKS = 12, 8


def heat_map(
    result: Result,
    metric: str | None = None,
    *,
    ax: Axes | None = None,
    entries: Sequence[str] | None = None,
    scale: str | None = None,
) -> Figure:
    """Draw a metric's mean at the last step, over a sweep of two keys. Grey cells are not finite.

    Args:
        result: A sweep over exactly two keys.
        metric: The name of one that was saved. By default, the first.
        ax: Axes to draw on, in place of a new figure.
        entries: The groups or columns that get a panel each.
        scale: "linear" or "log", for the colours.

    Returns:
        A matplotlib figure.
    """
    if len(result.axes) != 2:
        raise PPJaxError(f"a heat map needs a sweep over two keys, but this one is over {len(result.axes)}")
    summary = summarise(result, metric := metric or result.metrics[0], CONFIDENCE, None, entries)
    names = [", ".join(it) for it in itertools.product(*(factor.labels for factor in summary.entries))]
    if ax and len(names) > 1:
        raise PPJaxError(f"{metric} has several entries; choose one to draw on the axes that are given")
    final = np.ma.masked_invalid(summary.bands[0, ..., -1]).reshape(*summary.bands.shape[1:3], -1)[..., :_MOST_PANELS]
    known, colours = final.compressed(), "viridis"
    norm = Normalize(known.min(), known.max()) if known.size else Normalize()
    if is_logarithmic(metric, known, scale) and known.min(initial=1) > 0 and known.size:
        norm = LogNorm(known.min(), min(known.max(), HIGHEST_RISE * known.min()))
    elif known.size and known.min() < 0 < known.max():
        norm, colours = CenteredNorm(halfrange=np.abs(known).max()), "RdBu_r"

    panels, cmap = [ax] if ax else new_panels(final.shape[-1]), mpl.colormaps[colours].with_extremes(bad="lightgrey")
    for number, panel in enumerate(panels):
        image = panel.imshow(final[..., number], origin="lower", aspect="auto", norm=norm, cmap=cmap)
        panel.set_title(as_plain(names[number]), fontsize="medium")
        for axis, (_, values) in zip((panel.yaxis, panel.xaxis), result.axes, strict=True):
            ticks = range(0, len(values), -(-len(values) // _MOST_TICKS))
            axis.set_ticks(ticks, [as_plain(label({"": values[tick]})[1:]) for tick in ticks])
    remarks = [names[0]] * (len(names) == 1) + [f"after {result.steps[-1]:,} {result.unit}"]
    remarks += ["grey is not finite"] * (known.size < final.size) + [f"{len(panels)} of {len(names)} panels"] * (
        len(panels) < len(names)
    )
    y, x = map(as_plain, result.sweep)
    figure = label_panels(panels, x, y, "; ".join(filter(None, remarks)), [])
    is_cut = known.max(initial=-np.inf) > (norm.vmax or 0)
    figure.colorbar(image, ax=panels, label=axis_label(result, metric), extend="max" if is_cut else "neither")
    return figure
