"""From lines of text to a frame of raw cells, whose index holds the line numbers."""

import csv
import io
import re
import statistics
from typing import NamedTuple

import pandas as pd

from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.spelling import canonical
from ppjax.data.cells import MISSING, is_number

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_LINES_ABOVE_HEADER = 100
_NO_HEADER = "if the file has no header, set header=false, and its columns are c1, c2, …"


class _Line(NamedTuple):
    number: int  # from 0
    separator: str
    cells: list[str]


def parse(lines: list[str], label: str, header: bool | None, separators: str = "".join(_SEPARATORS)) -> pd.DataFrame:
    """The header is the line that has `label` as a cell. Unless `header` is true, it must also differ from the rows."""
    opening = lines[: 2 * _LINES_ABOVE_HEADER]
    rows = max((_split_all(opening, separator) for separator in separators), key=_likeness_to_a_table)
    if header is False:
        first = _first_row(rows)
        frame = _frame(lines, first.number, first.separator, _usual_width(rows))
        frame = frame.loc[:, frame.notna().any().idxmax() : frame.notna().any()[::-1].idxmax()]
        frame.columns = pd.Index([f"c{number}" for number in range(1, frame.shape[1] + 1)])
        where = f"no header, rows from line {first.number + 1}"
    else:
        first = _find_header(opening, label, separators, rows)
        if header is None:
            _require_unlike_rows(first, _split_all(opening, first.separator), label)
        frame = _under_header(lines, first)
        where = f"header on line {first.number + 1}"
    frame.attrs = {"separator": first.separator, "layout": f"{_SEPARATORS[first.separator]}, {where}"}
    return frame


def _split_all(lines: list[str], separator: str) -> list[_Line]:
    """The lines that have several cells."""

    def split(line: str) -> list[str]:
        if separator == " ":
            return [cell.strip('"') for cell in re.findall(r'"[^"]*"|[^ \t]+', line)]
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]

    every = (_Line(number, separator, split(line)) for number, line in enumerate(lines))
    return [line for line in every if len(line.cells) > 1 and any(line.cells)]


def _usual_width(rows: list[_Line]) -> int:
    return statistics.mode([len(row.cells) for row in reversed(rows)] or [0])


def _likeness_to_a_table(rows: list[_Line]) -> float:
    """The right separator gives many rows of one width, and leaves numbers whole."""
    width = _usual_width(rows)
    regular = [row.cells for row in rows if len(row.cells) == width]
    regular = [cells for cells in regular if any(map(is_number, cells))] or regular
    numbers = sum(is_number(cell) for cells in regular for cell in cells) / max(width, 1)
    return (len(regular) + numbers) * (0.99 if rows and rows[0].separator == " " else 1)


def _first_row(rows: list[_Line]) -> _Line:
    """Only a title is passed over: a line with no number, which is spaced or sized unlike the rows."""
    width = _usual_width(rows)
    for row in rows:
        filled = sum(map(bool, row.cells))
        is_odd = len(row.cells) != width if row.separator == " " else filled == 1 or 2 * len(row.cells) <= width
        if not is_odd or any(map(is_number, row.cells)):
            return row
    raise PPJaxError("found no rows with cells separated by commas, semicolons, tabs, bars or spaces")


def _find_header(lines: list[str], label: str, separators: str, rows: list[_Line]) -> _Line:
    # Any sentence has spaces, so those count only if they are what separates the rows.
    spaced = [row for row in rows if row.separator == " " and 0 <= _usual_width(rows) - len(row.cells) <= 1]
    marked = sorted(line for it in separators.strip(" ") for line in _split_all(lines[:_LINES_ABOVE_HEADER], it))
    for candidates in marked, spaced[::-1]:  # where a title has as many words, the header is the later line
        if named := [line for line in candidates if canonical(label) in map(canonical, line.cells)]:
            return max(named, key=lambda line: _likeness_to_a_header(line.cells))
    if not (candidates := spaced or marked):
        raise PPJaxError("found no header with cells separated by commas, semicolons, tabs, bars or spaces")
    widest = max(candidates, key=lambda line: len(line.cells) + sum(map(bool, line.cells)) / 2 - (line.number > 0))
    if any(map(is_number, widest.cells)) or re.fullmatch(r"c\d+", label):
        raise PPJaxError(f"no line has the label {label!r} as a cell; {_NO_HEADER}")
    raise unknown("column", label, filter(None, widest.cells))


def _likeness_to_a_header(cells: list[str]) -> int:
    """A note above the table may mention the label, but has fewer cells. A row may hold it, but has numbers too."""
    return max(place for place, cell in enumerate(cells) if cell) + (not any(map(is_number, cells)))


def _require_unlike_rows(header: _Line, lines: list[_Line], label: str) -> None:
    """A header has a word where the rows have numbers, or a label that is none of its values, or counts the columns."""
    names = list(map(canonical, header.cells))
    others = [line.cells for line in lines if line.number != header.number and len(line.cells) >= len(names)]
    # From the right, as rows may start with a name that has no heading.
    for name, *cells in zip(names, *(row[-len(names) :] if row[-1] else row for row in others), strict=False):
        values = [cell for cell in map(canonical, cells) if cell not in MISSING]
        is_word = name not in MISSING and not is_number(name)
        if is_word and (
            2 * sum(map(is_number, values)) > len(values) or (name == canonical(label) and name not in values)
        ):
            return
    numbered = [name for name in names if name]
    if len(numbered) < 3 or numbered != list(map(str, range(len(numbered)))):
        raise PPJaxError(
            f"line {header.number + 1} has {label!r}, but looks like a row; {_NO_HEADER}; "
            "if it is the header, set header=true"
        )


def _under_header(lines: list[str], header: _Line) -> pd.DataFrame:
    names = header.cells
    frame = _frame(lines, header.number + 1, header.separator, len(names))
    while frame.shape[1] > len(names) and frame.iloc[:, -1].isna().all():
        frame = frame.iloc[:, :-1]
    if frame.shape[1] == len(names) + 1 and _are_row_names(frame.iloc[:, 0]):
        names = ["", *names]
    if frame.shape[1] != len(names):
        raise PPJaxError(f"line {frame.index[0]} has {frame.shape[1]} cells, but the header has {len(names)}")
    return frame.set_axis(names, axis=1)


def _are_row_names(column: pd.Series) -> bool:
    """Rising whole numbers, or distinct words. Anything else may be half of a number cut at its comma."""
    numbers = pd.to_numeric(column, errors="coerce")
    return column.is_unique and (numbers.isna().all() or ((numbers % 1 == 0).all() and numbers.is_monotonic_increasing))


def _frame(lines: list[str], start: int, separator: str, width: int) -> pd.DataFrame:
    numbers = [number for number in range(start, len(lines)) if lines[number].strip(separator + ' \t"')]
    if not numbers:
        raise PPJaxError("there are no rows below the header")
    text = "\n".join(lines[number] for number in numbers)
    # Spare columns take trailing separators, and the row names that R writes with no heading.
    room = max(width, _usual_width(_split_all([lines[numbers[0]]], separator)))
    try:
        frame = pd.read_csv(
            io.StringIO(text),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            names=range(room),
            dtype=None if separator == "," and '"' not in text else str,  # only then is a point surely decimal
            na_values=[""] if separator == " " else ["", "NA", "NaN", "nan", "?"],
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if not (found := re.search(r"in line (\d+), saw (\d+)", str(error))):
            raise
        raise PPJaxError(
            f"line {numbers[int(found[1]) - 1] + 1} has {found[2]} cells, but the table has {width}"
        ) from None
    is_aligned = len(frame) == len(numbers)  # not so if a quoted cell spans lines
    frame.index = pd.Index(numbers, name="line") + 1 if is_aligned else frame.index + 1
    if separator == " " and (is_short := frame.iloc[:, -1].isna()).any():
        raise PPJaxError(f"line {is_short.idxmax()} has too few cells, and spaces do not show which is missing")
    return frame
