"""From a text file, an archive, a workbook or a Parquet file to a frame of raw cells."""

import contextlib
import csv
import io
import lzma
import tarfile
import zipfile
import zlib
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit
from pandas.io.common import get_handle
from python_calamine import CalamineError

from ppjax.core.errors import PPJaxError, some_of
from ppjax.core.spelling import found
from ppjax.data.parsing import parse

_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_MOST_BYTES = 1 << 30
_DAMAGED = (
    *(ValueError, OSError, EOFError, csv.Error, CalamineError),
    *(zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error),
)


def read_file(path: Path, label: str, header: bool | None, sheet: str | int | None) -> pd.DataFrame:
    if not path.is_file():
        raise PPJaxError(f"no such data file: {path}")
    try:
        _require_size(path.stat().st_size)
        if path.suffix.lower() in _WORKBOOKS:
            return _from_workbook(path, label, header, sheet)
        if sheet is not None:
            raise PPJaxError(f"only a workbook ({', '.join(_WORKBOOKS)}) has a sheet")
        if path.suffix.lower() in (".parquet", ".pq"):
            return pd.read_parquet(path)
        return parse(_lines(_text(path)), label, header)
    except PPJaxError as error:
        raise PPJaxError(f"{path.name}: {error}") from None
    except _DAMAGED as error:
        raise PPJaxError(f"cannot read {path}: {' '.join(str(error).split())}") from None


def _text(path: Path) -> str:
    with get_handle(path, "rb", compression="infer", is_text=False) as file:
        _require_size(len(content := file.handle.read(_MOST_BYTES + 1)))
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup if content else ""
    if text is None or "\0" in text:
        raise PPJaxError("this is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark")
    return text


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline=None).read().split("\n")


def _require_size(size: int) -> None:
    if size > _MOST_BYTES:
        raise PPJaxError(f"it holds more than {_MOST_BYTES >> 30} GiB; pass the rows that you need as a DataFrame")


def _from_workbook(path: Path, label: str, header: bool | None, sheet: str | int | None) -> pd.DataFrame:
    """The sheet that is asked for, or else the only one that holds such a table."""
    with pd.ExcelFile(path, engine="calamine") as book:
        names, tables = list(map(str, book.sheet_names)), {}

        def table(name: str) -> pd.DataFrame:
            cells = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
            cells = cells.replace(r"[\r\n]+", " ", regex=True)
            frame = parse(_lines(cells.to_csv(header=False, index=False)), label, header, separators=",")
            frame.attrs["layout"] = f"sheet {name!r}"
            return frame

        if sheet is not None:
            by_number = {str(number): name for number, name in enumerate(names, 1) if str(number) not in names}
            return table(by_number.get(str(sheet)) or found(sheet, names, "sheet"))
        for name in names:
            with contextlib.suppress(PPJaxError):
                tables[name] = table(name)
        if len(tables) > 1:
            raise PPJaxError(f"the sheets {some_of(list(map(repr, tables)))} all have a column {label!r}; set sheet")
        if not tables and len(names) > 1:
            raise PPJaxError(
                f"no table with a column {label!r} was found in {some_of(list(map(repr, names)))}; set sheet"
            )
        return tables.popitem()[1] if tables else table(names[0])
