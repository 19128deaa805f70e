"""Features and labels from a file, a DataFrame or arrays."""

import functools
import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppjax.core.errors import PPJaxError, PPJaxWarning, unknown
from ppjax.core.trees import is_traced, namespace
from ppjax.data import cells
from ppjax.data.reading import canonical, read_file


class Table(NamedTuple):
    x: Any
    y: Any
    names: tuple[str, ...]
    dropped: int = 0  # rows with a missing cell
    strategic: tuple[int, ...] | None = None
    identifiers: tuple[str, ...] = ()  # columns that were left out

    def standardized(self) -> "Table":
        """Zero mean and unit variance; a constant column becomes zero."""
        xp, centred = namespace(self.x), self.x - self.x.mean(0)
        varies = xp.ptp(self.x, axis=0) > 0
        return self._replace(x=varies * centred / xp.sqrt(xp.where(varies, (centred**2).mean(0), 1.0)))

    def columns(self, names: Any, kind: str = "strategic column") -> tuple[int, ...]:
        return tuple(_position(self.names, name, kind) for name in _listed(names))

    def about_dropped(self) -> str:
        return f"dropped {self.dropped:,} of {self.dropped + len(self.y):,} rows for missing cells"


def load_table(data: Any, label: Any, strategic: Any, ignore: Any, decimal: str | None, standardize: bool) -> Table:
    if data is None:
        raise PPJaxError("table needs data: a file (--set data=FILE), a DataFrame, or arrays (x, y)")
    if isinstance(data, tuple) and label is None:
        data, label = data
    if label is None:
        raise PPJaxError("table needs label: the name of the column to predict (--set label=NAME)")
    table = read_table(data, label, _listed(ignore), decimal, _listed(strategic))
    for name in table.identifiers:
        note = f"column {name!r} looks like an identifier, so it is left out; to keep it, name it under strategic"
        warnings.warn(note, PPJaxWarning, stacklevel=4)
    if table.dropped:
        warnings.warn(table.about_dropped(), PPJaxWarning, stacklevel=4)
    if not is_traced(table.x):
        for column in np.flatnonzero(np.ptp(table.x, axis=0) == 0):
            warnings.warn(
                f"column {table.names[column]!r} is constant, so it tells nothing", PPJaxWarning, stacklevel=4
            )
    table = table._replace(strategic=None if strategic is None else table.columns(strategic))
    return table.standardized() if standardize else table


def read_table(
    data: Any, label: Any, ignore: tuple[Any, ...] = (), decimal: str | None = None, kept: tuple[Any, ...] = ()
) -> Table:
    """Every complete row. `label` names a column, or holds the labels themselves. No `kept` column is an identifier."""
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        version = (path.stat().st_mtime_ns, path.stat().st_size, path.resolve()) if path.exists() else None
        return _from_file(path, version, str(label), ignore, decimal, kept)
    if is_traced((data, label)):
        return Table(data, 1.0 * (label > 0), tuple(map(str, range(data.shape[1]))))
    if isinstance(data, list) and len(set(map(np.size, data))) > 1:
        raise PPJaxError("the rows of data differ in length")
    if np.ndim(data) != 2:
        raise PPJaxError(
            f"data must have a row for each agent and a column for each feature, not shape {np.shape(data)}"
        )
    frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(np.asarray(data))
    if np.ndim(label):
        if np.shape(label) != (len(frame),):
            raise PPJaxError(f"there are {len(frame):,} rows, but the labels have shape {np.shape(label)}")
        frame, label = frame.assign(**{"(label)": np.asarray(label)}), "(label)"
    return _from_frame(frame, label, ignore, decimal, kept)


@functools.lru_cache(maxsize=2)  # a sweep asks for the same file at every point
def _from_file(path: Path, version: object, label: str, *options: Any) -> Table:
    return _from_frame(read_file(path, label), label, *options)


def _from_frame(
    frame: pd.DataFrame, label: Any, ignore: tuple[Any, ...], decimal: str | None, kept: tuple[Any, ...]
) -> Table:
    separator = frame.attrs.get("separator")
    frame = _named_columns(frame)
    frame = frame.drop(columns=[frame.columns[_position(tuple(frame), name, "column")] for name in ignore])
    label = frame.columns[_position(tuple(frame), label, "column")]
    spared = set(map(canonical, (label, *kept)))
    identifiers = tuple(name for name in frame if canonical(name) not in spared and _is_identifier(frame[name]))
    frame = frame.drop(columns=list(identifiers))
    if frame.shape[1] < 2:
        raise PPJaxError("the table has no column besides the label")

    frame = cells.tidy(frame).dropna(how="all")
    complete = frame.dropna()
    if complete.empty:
        raise PPJaxError(
            f"every row has a missing cell, most often in {frame.isna().sum().idxmax()!r}; fill or ignore it"
        )
    numbers = cells.to_numbers(complete, decimal, separator)
    features = numbers.drop(columns=label)
    x = np.ascontiguousarray(features.to_numpy(float))
    return Table(x, cells.to_labels(numbers[label]), tuple(features), len(frame) - len(complete), None, identifiers)


def _is_identifier(column: pd.Series) -> bool:
    """It counts the rows, or is named as one and never repeats. An array's columns have only numbers for names."""
    name, values = str(column.name), column.dropna()
    is_named = re.search(r"(?i:(^|[\W_])(id|uuid|key)$|^(index|row|row.?(number|no)|no\.?|name)$)|[a-z]I[Dd]$", name)
    if name.isdigit() or not (is_named or (len(values) >= 10 and str(values.iloc[0]).strip() in ("0", "1"))):
        return False
    numbers = pd.to_numeric(values, errors="coerce")
    if is_named:
        return values.is_unique and bool((numbers.isna() | (numbers % 1 == 0)).all())
    return numbers.dtype != bool and bool((numbers.diff().iloc[1:] == 1).all())


def _named_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Without an unnamed index column, or the empty ones that spreadsheets add at the sides."""
    names = pd.Index([str(name).strip() for name in frame.columns])
    unnamed = names.str.fullmatch(r"(Unnamed: \d+(\.\d+)?)?")
    for position in np.flatnonzero(unnamed):
        if not unnamed[:position].all() and frame.iloc[:, position].notna().any():
            raise PPJaxError(f"column {position + 1} holds values but has no name")
    frame = frame.set_axis(names, axis=1).loc[:, ~unnamed]
    repeated = frame.columns[frame.columns.map(canonical).duplicated()]
    if len(repeated):
        raise PPJaxError(f"two columns are named {repeated[0]!r}")
    return frame


def _listed(names: Any) -> tuple[Any, ...]:
    if isinstance(names, str):
        return tuple(name.strip() for name in names.split(",") if name.strip())
    return () if names is None else tuple(np.atleast_1d(np.asarray(names, object)))


def _position(names: tuple[str, ...], name: Any, kind: str) -> int:
    known = [canonical(known) for known in names]
    if canonical(name) not in known:
        raise unknown(kind, name, names)
    return known.index(canonical(name))
