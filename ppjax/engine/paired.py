"""A derivative from runs at nearby values on shared draws, for a metric that jumps along each path."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ppjax.core.trees import is_traced

_FIRST_SHARE = 0.1  # of the value, or of 1 if that is 0
_MOST_CHANGES = 8  # of the width
_ENOUGH = 0.25  # the share of replicates that should differ between the runs


class Slope(NamedTuple):
    each: Any  # for each replicate
    bias: Any  # what the width of the differences may yet add


def slope(values: Callable[[Any], Any], at: Any, is_valid: Callable[[Any], bool]) -> Slope:
    """`values(x)` gives every replicate's metric. Two widths are extrapolated to none, after Richardson.

    The width is halved while its bias shows through the noise. Otherwise it is doubled while few replicates differ.
    """
    if is_traced(at):
        return _Differences(values, at, (1, 1)).extrapolated(_FIRST_SHARE * (abs(at) + (at == 0)))
    width = _FIRST_SHARE * (abs(float(at)) or 1.0)
    for _ in range(_MOST_CHANGES):
        if any(sides := (is_valid(at + 2 * width), is_valid(at - 2 * width))):
            break
        width /= 2
    differences, growing = _Differences(values, at, sides), None
    for _ in range(_MOST_CHANGES):
        found = differences.extrapolated(width)
        noise = np.std(differences.over(width), ddof=1) / len(found.each) ** 0.5
        fits = np.isfinite(found.each).all() and found.bias <= noise + 1e-9 * abs(found.each.mean())
        is_sparse = np.mean(differences.over(width) != 0) < _ENOUGH
        has_room = all(is_valid(at + 4 * sign * width) for sign, side in zip((1, -1), sides, strict=True) if side)
        if not fits:
            if growing:
                return differences.extrapolated(width / 2)
            width, growing = width / 2, False
        elif is_sparse and has_room and growing is not False and width < 4 * _FIRST_SHARE * max(abs(at), 1):
            width, growing = 2 * width, True
        else:
            break
    return found


def quick_slope(values: Callable[[Any], Any], at: Any, is_valid: Callable[[Any], bool]) -> Slope:
    """From two runs. That will do for a descent in a positive number."""
    low, high = (x if is_valid(x) else at for x in (at / 1.2, at * 1.2))
    return Slope((values(high) - values(low)) / (high - low), 0.0)


class _Differences:
    def __init__(self, values: Callable[[Any], Any], at: Any, sides: tuple[Any, Any]) -> None:
        self.values, self.at, (self.up, self.down), self.known = values, at, sides, dict[float, Any]()

    def over(self, width: Any) -> Any:
        rise = self._value(self.up * width) - self._value(-1 * self.down * width)
        return rise / ((self.up + self.down) * width)

    @np.errstate(all="ignore")
    def extrapolated(self, width: Any) -> Slope:
        narrow, wide = self.over(width), self.over(2 * width)
        correction = (narrow - wide) / (3 if self.up and self.down else 1)
        return Slope(narrow + correction, abs(correction.mean()))

    def _value(self, offset: Any) -> Any:
        if is_traced(offset):
            return self.values(self.at + offset)
        if offset not in self.known:
            self.known[offset] = self.values(self.at + offset)
        return self.known[offset]
