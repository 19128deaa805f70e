"""What tells a plot's curves apart: swept keys and a metric's entries, as colours, line styles and panels."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.lines import Line2D

from ppjax.analysis.results import label
from ppjax.core.errors import PPJaxError, unknown
from ppjax.plots.figures import PALETTE, as_plain

_STYLES = "-", "--", ":", "-."
_MOST_PANELS = _MOST_IN_LEGEND = 12
_LONGEST = 36  # characters of a label, past which the legend would squeeze the plot


class Factor(NamedTuple):
    name: str
    labels: list[str]
    ranks: np.ndarray | None = None  # from 0 to 1, if its values are ordered

    @classmethod
    def swept(cls, key: str, values: Sequence[Any]) -> Factor:
        is_ordered = all(type(value) in (int, float) for value in values)
        ranks = np.argsort(np.argsort(values)) / max(len(values) - 1, 1) if is_ordered else None
        return cls(key, [label({key: value}) for value in values], ranks)

    @classmethod
    def of_entries(cls, kind: str, names: Sequence[str]) -> Factor:
        """A bare number would not say what it counts."""
        return cls(kind, [name if any(map(str.isalpha, name)) else f"{kind} {name}" for name in names])

    @property
    def order(self) -> list[int]:
        return list(range(len(self.labels))) if self.ranks is None else np.argsort(self.ranks).tolist()

    def color(self, level: int) -> Any:
        if self.ranks is None and len(self.labels) <= len(PALETTE):
            return PALETTE[level]
        rank = level / len(self.labels) if self.ranks is None else self.ranks[level]
        return mpl.colormaps["viridis"](0.85 * rank)  # its last yellows are too pale for a line


class Line(NamedTuple):
    at: tuple[int, ...]  # its level of each factor
    label: str
    color: Any
    style: Any


class Design:
    """Colour takes the factor with most levels, line style the next if it has few, and panels the rest."""

    def __init__(self, factors: list[Factor], color: str | None, panels: str | None, has_panels: bool) -> None:
        self.factors, names = factors, [factor.name for factor in factors]
        for name in {color, panels} - {None, *names}:
            raise unknown("key to tell curves apart by", name, names)
        if panels and (panels == color or not has_panels):
            raise PPJaxError(f"{panels} cannot have panels if it has the colours, or on axes that are given")
        free = [at for at, it in enumerate(factors) if it.name != panels and (len(it.labels) > 1 or it.name == color)]
        free.sort(key=lambda at: (names[at] != color, -len(factors[at].labels), factors[at].ranks is None))
        self.colored, rest = free[:1], free[1:]
        self.styled = [at for at in rest if len(factors[at].labels) <= len(_STYLES)][:1] if has_panels else rest
        self.paneled = [at for at, name in enumerate(names) if name == panels or (at in rest and at not in self.styled)]
        self.hues_in_legend = _thinned(self._levels(self.colored), _MOST_IN_LEGEND)
        self.every_panel = self._levels(self.paneled)
        self.panels = _thinned(self.every_panel, _MOST_PANELS)

    @property
    def is_simple(self) -> bool:
        """Whether each line's own label can stand in the legend."""
        return not (self.styled or self.paneled)

    def lines(self, panel: dict[int, int]) -> Iterator[Line]:
        for hue, (number, dash) in itertools.product(self._levels(self.colored), enumerate(self._levels(self.styled))):
            levels = dict.fromkeys(range(len(self.factors)), 0) | panel | hue | dash
            yield Line(tuple(levels.values()), self.label(levels), self._color(hue), _style(number))

    def label(self, levels: dict[int, int]) -> str:
        texts = filter(None, (self.factors[at].labels[level] for at, level in levels.items()))
        return as_plain(
            ", ".join(it if len(it) <= _LONGEST else f"{it[: _LONGEST // 2]}…{it[-_LONGEST // 2 :]}" for it in texts)
        )

    def in_legend(self, line: Line) -> bool:
        return {at: line.at[at] for at in self.colored} in self.hues_in_legend

    def legend(self) -> list[Line2D]:
        hues = self.hues_in_legend * bool(self.colored)
        dashes = self._levels(self.styled)[:_MOST_IN_LEGEND] * bool(self.styled)
        return [Line2D([], [], color=self._color(hue), label=self.label(hue)) for hue in hues] + [
            Line2D([], [], color="0.25", ls=_style(number), label=self.label(dash))
            for number, dash in enumerate(dashes)
        ]

    def _color(self, hue: dict[int, int]) -> Any:
        return next((self.factors[at].color(level) for at, level in hue.items()), None)

    def _levels(self, factors: list[int]) -> list[dict[int, int]]:
        every = itertools.product(*(self.factors[at].order for at in factors))
        return [dict(zip(factors, levels, strict=True)) for levels in every]


def _style(number: int) -> Any:
    return _STYLES[number] if number < len(_STYLES) else (0, (5, 1.5, *(1, 1.5) * (number - 2)))


def _thinned(items: Sequence[Any], most: int) -> list[Any]:
    """Evenly, with both ends."""
    return [items[at] for at in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]
