"""From a file to a frame of raw cells, whose index holds the line numbers."""

import csv
import io
import re
import zipfile
from pathlib import Path

import pandas as pd

from ppjax.core.errors import PPJaxError, unknown

SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 100


def canonical(name: object) -> str:
    """Column names match whatever their case and spacing."""
    return " ".join(str(name).split()).casefold()


def read_file(path: Path, label: str) -> pd.DataFrame:
    """The header is the first line that has `label` as a cell, which also settles the separator."""
    if not path.is_file():
        raise PPJaxError(f"no such data file: {path}")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return pd.read_parquet(path)
        return _parse(_lines(path), label)
    except PPJaxError as error:
        raise PPJaxError(f"{path.name}: {error}") from None
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, csv.Error) as error:
        raise PPJaxError(f"cannot read {path}: {' '.join(str(error).split())}") from None


def _lines(path: Path) -> list[str]:
    whole_lines = {
        "sep": "\x1f",
        "quoting": csv.QUOTE_NONE,
        "header": None,
        "names": ["line"],
        "na_filter": False,
    }
    return pd.read_csv(path, **whole_lines, skip_blank_lines=False, dtype=object, encoding="utf-8-sig")["line"].tolist()


def _parse(lines: list[str], label: str) -> pd.DataFrame:
    number, separator, names = _find_header(lines, label)
    body = lines[number + 1 :]
    rows = [offset for offset, line in enumerate(body) if line.strip(separator + ' \t"')]
    if not rows:
        raise PPJaxError("there are no rows below the header")
    # Spare columns take trailing separators, and the row names that R writes with no heading.
    width = max(len(names), len(next(csv.reader([body[rows[0]]], delimiter=separator))))
    kept = [body[offset] for offset in rows]
    text = "\n".join(kept)
    plain_numbers = separator == "," and '"' not in text

    def parse(columns: int, dtype: type | None) -> pd.DataFrame:
        options = {
            "sep": separator,
            "header": None,
            "skipinitialspace": True,
        }
        return pd.read_csv(io.StringIO(text), **options, names=range(columns), dtype=dtype, low_memory=False)

    try:
        frame = parse(width, None if plain_numbers else str)
    except pd.errors.ParserError as error:
        if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
            line = rows[int(found[1]) - 1] + number + 2
            raise PPJaxError(f"line {line} has {found[2]} cells, but the header has {len(names)}") from None
        raise
    while frame.shape[1] > len(names) and frame.iloc[:, -1].isna().all():
        frame = frame.iloc[:, :-1]
    if frame.shape[1] == len(names) + 1 and _are_row_names(frame.iloc[:, 0]):
        names = ["", *names]
    if frame.shape[1] != len(names):
        raise PPJaxError(f"line {rows[0] + number + 2} has {frame.shape[1]} cells, but the header has {len(names)}")
    frame.columns = pd.Index(names)
    if len(frame) == len(rows):  # not so if a quoted cell spans lines
        frame.index = pd.Index(rows, name="line") + (number + 2)
    frame.attrs["separator"] = separator
    return frame


def _are_row_names(column: pd.Series) -> bool:
    """Rising whole numbers, or distinct words. Anything else may be half of a number cut at its comma."""
    numbers = pd.to_numeric(column, errors="coerce")
    return column.is_unique and (numbers.isna().all() or ((numbers % 1 == 0).all() and numbers.is_monotonic_increasing))


def _find_header(lines: list[str], label: str) -> tuple[int, str, list[str]]:
    candidates = [
        (
            number,
            separator,
            [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))],
        )
        for number, line in enumerate(lines[:_LINES_ABOVE_HEADER])
        for separator in SEPARATORS
        if separator in line
    ]
    named = [found for found in candidates if canonical(label) in map(canonical, found[2])]
    if named:
        return max(named, key=lambda found: _likeness_to_a_header(found[2]))
    if not candidates:
        raise PPJaxError("found no header with cells separated by commas, semicolons, tabs or bars")
    widest = max(candidates, key=lambda found: len(found[2]) + sum(map(bool, found[2])) / 2 - (found[0] > 0))
    raise unknown("column", label, filter(None, widest[2]))


def _likeness_to_a_header(cells: list[str]) -> int:
    """A note above the table may mention the label, but has fewer cells. A row may hold it, but has numbers too."""
    width = max(place for place, cell in enumerate(cells) if cell)
    return width + (not any(re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in cells))
