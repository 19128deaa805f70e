"""Figures with one look, made without pyplot, so that no window opens and no global state is kept."""

import io
import math
import tempfile
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppjax.core.errors import unknown
from ppjax.storage.atomic import replacing

FORMATS = ("png", "pdf", "svg")
# Okabe and Ito's colours, which colour-blind readers can tell apart, and two more.
PALETTE = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #000000 #999999 #882255 #999933".split()
_SIZE, _PANEL = (6.4, 4.0), (2.6, 2.3)  # inches
_MARGINS = 1.8, 0.7  # beside and below the panels, for the legend and the labels


class _Figure(Figure):
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with mpl.rc_context({"pdf.fonttype": 42}):  # as publishers refuse Type 3 fonts
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def new_axes() -> Axes:
    return new_panels(1)[0]


def new_panels(count: int, across: int | None = None) -> list[Axes]:
    """Row by row, with shared scales."""
    across = across or (2 if count == 4 else min(count, 3))
    down = math.ceil(count / across)
    size = _SIZE if count == 1 else (_MARGINS[0] + across * _PANEL[0], _MARGINS[1] + down * _PANEL[1])
    panels = list(
        _Figure(size, layout="constrained").subplots(down, across, sharex=True, sharey=True, squeeze=False).flat
    )
    for spare in range(count, len(panels)):
        panels[spare].remove()
        panels[spare - across].tick_params(axis="x", labelbottom=True)
    for ax in panels[:count]:
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_prop_cycle(color=PALETTE)
    return panels[:count]


def label_panels(panels: list[Axes], x: str, y: str, title: str, legend: list[Any], outside: bool = True) -> Figure:
    """Once for all of them. With no `legend`, the lines' own labels make it."""
    figure: Any = panels[0].figure
    if len(panels) > 1:
        across = panels[0].get_gridspec().ncols  # type: ignore[union-attr]
        for ax in panels[-across:]:
            ax.set_xlabel(x)
        for ax in panels[::across]:
            ax.set_ylabel(y)
        figure.suptitle(as_plain(title), fontsize="medium")
    else:
        panels[0].set(xlabel=x, ylabel=y)
        panels[0].set_title(as_plain(title), fontsize="medium")
    if handles := legend or panels[0].get_legend_handles_labels()[0]:
        options: dict[str, Any] = {"fontsize": "small", "frameon": False}
        labels = [str(handle.get_label()) for handle in handles]
        if len(panels) > 1:
            figure.legend(handles, labels, loc="outside right center", **options)
        else:
            options |= {"loc": "upper left", "bbox_to_anchor": (1, 1)} if outside else {}
            panels[0].legend(handles, labels, **options)
    return figure


def save(figure: Figure, path: Path) -> None:
    kind = path.suffix.lstrip(".").lower()
    if kind not in FORMATS:
        raise unknown("image format", kind, FORMATS)
    with replacing(path) as partial:
        figure.savefig(partial, format=kind, dpi=150)


def save_gif(animation: Any, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, replacing(path) as partial:  # Pillow goes by the file's suffix
        animation.save(whole := Path(folder, "animation.gif"), writer="pillow")
        partial.write_bytes(whole.read_bytes())


def as_plain(text: str) -> str:
    """Users' text. matplotlib reads mathematics between dollar signs, and hides a label that starts with _."""
    text = "".join(it if it.isprintable() else " " for it in text).replace("$", r"\$")
    return r"$\_$" + text[1:] if text.startswith("_") else text
