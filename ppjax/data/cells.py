"""From raw cells to numbers and categories, never by a silent guess."""

import re

import numpy as np
import pandas as pd

from ppjax.core.errors import PPJaxError
from ppjax.core.spelling import canonical, printable

MISSING = frozenset({"", "na", "n/a", "nan", "-nan", "null", "#n/a", "#na", "<na>", "?", "-", "."})
TRUTHS = {"true": 1, "yes": 1, "y": 1, "t": 1, "false": 0, "no": 0, "n": 0, "f": 0}
_NONE = "none"  # missing among numbers, but a common name for a category

_SPACE, _CURRENCY = "[ \u00a0\u202f]", "[$€£¥]"
_NUMBER = re.compile(
    rf"[+−-]?({_CURRENCY}{_SPACE}?-?)?(\d*([.,]\d+|\b{_SPACE}\d{{3}})*\.?(?<=[\d.])(e[+−-]?\d+)?|inf|infinity)"
    rf"({_SPACE}?(%|{_CURRENCY}))?",
    re.IGNORECASE,
)
# A number whose mark can only be decimal, and one whose mark may group thousands.
_SURELY_DECIMAL = r"[+-]?(?![1-9]\d{{0,2}}{mark}\d{{3}}$)(\d*|[1-9]\d{{0,2}}({other}\d{{3}})+){mark}\d+(e[+-]?\d+)?"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}({other}\d{{3}})+({mark}\d*)?"
_SPACED = rf"[+-]?[1-9]\d{{0,2}}({_SPACE}\d{{3}})+([.,]\d*)?"
_JUDGED = 2000  # distinct cells, by which a column's kind is told


def is_number(cell: str) -> bool:
    """Whether it is meant as one, with any marks, currency or percent sign."""
    return cell != "." and _NUMBER.fullmatch(cell) is not None


def tidy(column: pd.Series) -> pd.Series:
    """With text trimmed, and every spelling of a missing cell made NA."""
    if _is_numeric(column):
        return column
    text = column.astype("string").str.strip()
    text = text.mask(text.str.lower().isin(MISSING))
    is_none = text.str.lower().isin([_NONE])
    return text.mask(is_none) if is_none.any() and holds_numbers(text[~is_none]) else text


def holds_numbers(column: pd.Series) -> bool:
    """Mostly numbers, among which a word is a slip and not a category; or only yes and no."""
    if _is_numeric(column):
        return True
    counts = column.value_counts(sort=False).iloc[:_JUDGED]
    are_numbers = np.array([is_number(cell) for cell in counts.index], bool)
    by_row, by_value = 2 * counts[are_numbers].sum() >= counts.sum(), 2 * are_numbers.sum() > len(counts)
    return bool(by_row or by_value or _are_truths(counts.index))


def to_numbers(frame: pd.DataFrame, decimal: str | None, separator: str | None) -> pd.DataFrame:
    """Tidy columns as floats, with NaN where a cell is missing."""
    if decimal not in (None, ".", ","):
        raise PPJaxError(f"decimal must be '.' or ',', not {decimal!r}")
    texts = {name: _bare(column.dropna()) for name, column in frame.items() if not _is_numeric(column)}
    mark = decimal or _decimal_mark(list(texts.values()), separator)
    return pd.DataFrame(
        {name: _to_floats(column, texts.get(name), mark) for name, column in frame.items()}, frame.index
    )


def to_categories(column: pd.Series) -> pd.Categorical:
    """In order, numbers first. Spellings that differ in case, spacing or a final full stop count as the commonest."""
    codes, values = pd.factorize(column)
    names = [printable(_in_words(value)) for value in values]
    keys = list(map(category_key, names))
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    spelt = {keys[at]: names[at] for at in np.argsort(-counts, kind="stable")[::-1]}
    places = {key: place for place, key in enumerate(sorted(spelt, key=lambda key: (isinstance(key, str), key)))}
    return pd.Categorical.from_codes(np.array([*map(places.get, keys), -1])[codes], [spelt[key] for key in places])


def category_key(value: object) -> str | float:
    key = canonical(value).removesuffix(".")
    return float(key) if re.fullmatch(r"[+-]?\d{1,15}(\.\d+)?", key) else key


def _in_words(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float | np.floating) else str(value)


def _is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column)


def _are_truths(cells: pd.Index) -> bool:
    """Letters stand for yes and no only as y and n, or as t and f."""
    words = {cell.lower() for cell in cells[: 4 * len(TRUTHS)]}
    return words <= TRUTHS.keys() and not (words & {"y", "n"} and words & {"t", "f"})


def _bare(column: pd.Series) -> pd.Series:
    """In lower case, with no currency or percent sign."""
    text = column.str.lower().str.replace("−", "-")
    if not (has_sign := text.str.contains(f"{_CURRENCY}|%")).any():
        return text
    signs = text[has_sign].str.extract(f"({_CURRENCY}|%)", expand=False)
    if (is_other := signs != signs.iloc[0]).any():
        raise PPJaxError(f"{_cell(column[has_sign][is_other])}, but other cells there are in {signs.iloc[0]}")
    return text.str.replace(f"{_SPACE}?({_CURRENCY}|%){_SPACE}?", "", regex=True)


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
    comma = _first(commas, _pattern(_SURELY_DECIMAL, ","))
    point = _first(columns, _pattern(_SURELY_DECIMAL, "."))
    if comma and point:
        raise PPJaxError(f"decimal commas and points are mixed: {comma}, but {point}")
    if comma or point:
        return "," if comma else "."
    if doubtful := _first(columns, r"[+-]?\d+([.,]\d{3})+"):
        raise PPJaxError(f"{doubtful}, which may be a decimal or thousands; set decimal to '.' or ','")
    return "."


def _to_floats(column: pd.Series, text: pd.Series | None, mark: str) -> np.ndarray:
    """`text` holds the bare cells that are not missing, unless the column is numeric already."""
    numbers, present = np.full(len(column), np.nan), column.notna().to_numpy()
    if text is None:
        numbers[present] = column[present]
    elif _are_truths(text.unique()):
        numbers[present] = text.map(TRUTHS)
    else:
        other = "," if mark == "." else "."
        text = text.mask(text.str.fullmatch(_SPACED), text.str.replace(_SPACE, "", regex=True))
        text = text.mask(text.str.fullmatch(_pattern(_GROUPED, mark)), text.str.replace(other, ""))
        text = text.str.replace(other, "?").str.replace(mark, ".")
        if (unreadable := pd.to_numeric(text, errors="coerce").isna().to_numpy()).any():
            raise PPJaxError(
                f"{_cell(column[present][unreadable])}, which is not a number as the others are; "
                "fix it, or name the column under categorical or ignore"
            )
        numbers[present] = text.astype(object).astype(float) / np.where(column[present].str.endswith("%"), 100, 1)
    if np.isinf(numbers).any():
        raise PPJaxError(f"{_cell(column[np.isinf(numbers)])}, which is infinite")
    return numbers
