"""Columns that tell rows apart, and nothing about them."""

import re

import numpy as np
import pandas as pd

from ppjax.data.cells import holds_numbers

_NAMED = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|name)$|^(index|idx|row|row.?(number|num|no)|n[or]\.?|#|surname)$)|[a-z]I[Dd]$"
)
_COUNTED, _RISING = 10, 50  # rows, past which a feature would hardly do that by chance


def is_identifier(column: pd.Series, is_first: bool) -> bool:
    """It is named as one and seldom repeats, or is text that hardly ever does, or numbers the rows."""
    name, values = str(column.name), column.dropna()
    if name.isdigit() or values.empty:  # an array's columns have only numbers for names
        return False
    is_named = bool(_NAMED.search(name))
    if not holds_numbers(values):
        return values.nunique() > (0.5 if is_named else 0.9) * len(values)
    if not (is_named or is_first or str(values.iloc[0]) in ("0", "1", "0.0", "1.0")):
        return False
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    if is_named:
        return values.nunique() > 0.9 * len(values) and not (numbers % 1 > 0).any()
    steps = np.diff(numbers)
    counts = len(values) >= _COUNTED and numbers[0] in (0, 1) and (steps == 1).all()
    return bool(counts or (is_first and len(values) >= _RISING and (steps > 0).all() and (numbers % 1 == 0).all()))
