"""From raw cells to numbers and labels, never by a silent guess."""

import numpy as np
import pandas as pd

from ppjax.core.errors import PPJaxError

_MISSING = ["", "na", "n/a", "nan", "null", "none", "#n/a", "?", "-", "."]
_WORDS = {"true": "1", "yes": "1", "y": "1", "t": "1", "false": "0", "no": "0", "n": "0", "f": "0"}
# A number whose mark can only be decimal, and one whose mark may group thousands.
_SURELY_DECIMAL = r"[+-]?(?![1-9]\d{{0,2}}{mark}\d{{3}}$)(\d*|[1-9]\d{{0,2}}({other}\d{{3}})+){mark}\d+(e[+-]?\d+)?"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}({other}\d{{3}})+({mark}\d*)?"
_SPACE = "[ \u00a0\u202f]"
_SPACED = rf"[+-]?[1-9]\d{{0,2}}({_SPACE}\d{{3}})+([.,]\d*)?"


def tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Text cells trimmed and in lower case, with every spelling of a missing cell made NA."""

    def tidy_column(column: pd.Series) -> pd.Series:
        if _is_numeric(column):
            return column
        text = column.astype("string").str.strip().str.lower().str.replace("−", "-")
        return text.mask(text.isin(_MISSING))

    return pd.DataFrame({name: tidy_column(column) for name, column in frame.items()})


def to_numbers(frame: pd.DataFrame, decimal: str | None, separator: str | None) -> pd.DataFrame:
    """A tidy frame with no missing cells, as floats."""
    if decimal not in (None, ".", ","):
        raise PPJaxError(f"decimal must be '.' or ',', not {decimal!r}")
    texts = [column for _, column in frame.items() if not _is_numeric(column)]
    mark = decimal or _decimal_mark(texts, separator)
    return pd.DataFrame({name: _to_floats(column, mark) for name, column in frame.items()})


def to_labels(column: pd.Series) -> np.ndarray:
    """0/1 from 0/1 or ±1."""
    classes = sorted(set(column.unique()))
    if len(classes) == 1:
        raise PPJaxError(f"the label {column.name!r} has only one class: every row is {classes[0]:g}")
    if classes not in ([0, 1], [-1, 1]):
        shown = ", ".join(f"{value:g}" for value in classes[:6]) + (", …" if len(classes) > 6 else "")
        raise PPJaxError(f"the label {column.name!r} must be 0/1, ±1, true/false or yes/no, but holds {shown}")
    return (column > 0).to_numpy(float)


def _is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column)


def _pattern(template: str, mark: str) -> str:
    return template.format(mark=f"[{mark}]", other="[,]" if mark == "." else "[.]")


def _first(columns: list[pd.Series], pattern: str) -> str | None:
    """Where the first cell that matches is, if there is one."""
    for column in columns:
        matches = column[column.str.fullmatch(pattern)]
        if len(matches):
            return _cell(matches)
    return None


def _cell(cells: pd.Series) -> str:
    return f"{cells.index.name or 'row'} {cells.index[0]}, column {cells.name!r}, has {str(cells.iloc[0])!r}"


def _decimal_mark(columns: list[pd.Series], separator: str | None) -> str:
    commas = [column[column.str.contains(",", regex=False)] for column in columns]
    if separator != ";" and not any(map(len, commas)):
        return "."
    comma, point = (
        _first(commas, _pattern(_SURELY_DECIMAL, ",")),
        _first(columns, _pattern(_SURELY_DECIMAL, ".")),
    )
    if comma and point:
        raise PPJaxError(f"decimal commas and points are mixed: {comma}, but {point}")
    if comma or point:
        return "," if comma else "."
    if doubtful := _first(columns, r"[+-]?\d+([.,]\d{3})+"):
        raise PPJaxError(f"{doubtful}, which may be a decimal or thousands; set decimal to '.' or ','")
    return "."


def _to_floats(column: pd.Series, mark: str) -> pd.Series:
    numbers = column
    if not _is_numeric(column):
        other = "," if mark == "." else "."
        # Letters stand for yes and no only where the whole column is made of them.
        text = column.map(_WORDS) if column.isin(_WORDS).all() else column
        text = text.mask(text.str.fullmatch(_SPACED), text.str.replace(_SPACE, "", regex=True))
        text = text.mask(text.str.fullmatch(_pattern(_GROUPED, mark)), text.str.replace(other, ""))
        text = text.str.replace(other, "?").str.replace(mark, ".")
        unreadable = pd.to_numeric(text, errors="coerce").isna()
        if unreadable.any():
            raise PPJaxError(f"{_cell(column[unreadable])}, which is not a number; fix it, or ignore the column")
        numbers = text.astype(object)
    numbers = numbers.astype(float)
    if np.isinf(numbers).any():
        raise PPJaxError(f"{_cell(column[np.isinf(numbers)])}, which is infinite")
    return numbers
