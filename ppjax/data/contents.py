"""What a table holds: its usable rows, with each column as numbers or categories, or left out."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppjax.core.errors import PPJaxError, some_of, unknown
from ppjax.core.spelling import canonical, found, printable
from ppjax.data import cells
from ppjax.data.files import read_file
from ppjax.data.identifiers import is_identifier
from ppjax.data.labels import Labels, read_labels

_MOST_CATEGORIES = 1000


class Reading(NamedTuple):
    """The keys of `table` that say how to read it. `kept` columns are no identifiers."""

    label: str
    header: bool | None = None
    sheet: str | int | None = None
    decimal: str | None = None
    missing: str = "drop"
    task: str | None = None
    positive: Any = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    split: tuple[str, ...] = ()


class Contents(NamedTuple):
    features: dict[str, Any]  # each an array with NaN where a cell is missing, or a `pd.Categorical`
    labels: Labels
    label: str
    groups: pd.Categorical | None
    grouping: tuple[str, ...]  # the columns that make those
    dropped: int  # rows with a missing cell
    identifiers: tuple[str, ...]
    parts: pd.Categorical | None = None  # whose learner each row is
    source: str = "the table"

    def about_dropped(self) -> str:
        return f"dropped {self.dropped:,} of {self.dropped + len(self.labels.y):,} rows for missing cells"


def read(data: str | os.PathLike[str] | pd.DataFrame, reading: Reading) -> Contents:
    if isinstance(data, pd.DataFrame):
        if reading.header is not None or reading.sheet is not None:
            raise PPJaxError("header and sheet are for files, and data is not one")
        return _from_frame(data, reading)
    path = Path(data).expanduser()
    return _from_file(path, path.exists() and (path.stat().st_mtime_ns, path.stat().st_size, path.resolve()), reading)


@functools.lru_cache(maxsize=2)  # a sweep asks for the same file at every point
def _from_file(path: Path, version: object, reading: Reading) -> Contents:
    frame = read_file(path, reading.label, reading.header, reading.sheet)
    layout = f" ({frame.attrs['layout']})" if "layout" in frame.attrs else ""
    return _from_frame(frame, reading)._replace(source=path.name + layout)


def _from_frame(frame: pd.DataFrame, reading: Reading) -> Contents:
    if reading.missing not in ("drop", "impute"):
        raise unknown("value of missing", reading.missing, ("drop", "impute"))
    separator, frame = frame.attrs.get("separator"), _named_columns(frame)
    (label,), ignore, categorical, group, split = (
        [found(name, frame.columns) for name in names]
        for names in ([reading.label], reading.ignore, reading.categorical, reading.group, reading.split)
    )
    if label in ignore:
        raise PPJaxError(f"{label!r} is the label, so it cannot be ignored")
    frame = pd.DataFrame(
        {name: cells.tidy(it) for name, it in frame.items() if name not in ignore or name in (*group, *split)}
    )
    frame = frame.dropna(how="all")
    spared = set(map(canonical, (label, *categorical, *group, *split, *reading.kept)))
    identifiers = [
        name for at, name in enumerate(frame) if canonical(name) not in spared and is_identifier(frame[name], at == 0)
    ]
    features = [name for name in frame if name not in (label, *ignore, *identifiers)]
    if not features:
        others = f", and {some_of(identifiers)}, which look like identifiers" if identifiers else ""
        raise PPJaxError(f"the table has no column besides the label{others}")

    needed = frame[list(dict.fromkeys([label] if reading.missing == "impute" else [label, *features, *group, *split]))]
    usable = frame[needed.notna().all(axis=1).to_numpy()]
    if usable.empty:
        raise PPJaxError(
            f"every row has a missing cell, most often in {needed.isna().sum().idxmax()!r}; fill or ignore it"
        )
    numeric = [name for name in (*features, label) if name not in categorical and cells.holds_numbers(usable[name])]
    numbers = {
        name: it.to_numpy() for name, it in cells.to_numbers(usable[numeric], reading.decimal, separator).items()
    }
    return Contents(
        {name: numbers[name] if name in numbers else _categories(usable[name]) for name in features},
        read_labels(usable[label], numbers.get(label), reading.task, reading.positive),
        label,
        _groups(usable[group]) if group else None,
        tuple(group),
        len(frame) - len(usable),
        tuple(identifiers),
        _groups(usable[split]) if split else None,
    )


def _categories(column: pd.Series) -> pd.Categorical:
    if len((categories := cells.to_categories(column)).categories) > _MOST_CATEGORIES:
        raise PPJaxError(
            f"column {column.name!r} has {len(categories.categories):,} categories ({some_of(categories.categories)}); "
            f"the limit is {_MOST_CATEGORIES:,}, so merge some, or ignore it"
        )
    return categories


def _groups(columns: pd.DataFrame) -> pd.Categorical:
    """Every combination that occurs. Nobody's group is guessed: those with none form their own."""
    each = [_categories(column) for _, column in columns.items()]
    combinations, codes = np.unique(np.column_stack([it.codes for it in each]), axis=0, return_inverse=True)
    names = [
        ", ".join(it.categories[code] if code >= 0 else "(missing)" for it, code in zip(each, row, strict=True))
        for row in combinations
    ]
    return pd.Categorical.from_codes(codes.ravel(), names)


def _named_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Without an unnamed index column, or the empty ones that spreadsheets add at the sides."""
    names = pd.Index([printable(name) for name in frame.columns])
    unnamed = names.str.fullmatch(r"(Unnamed: \d+(\.\d+)?)?")
    for position in np.flatnonzero(unnamed):
        if not unnamed[:position].all() and frame.iloc[:, position].notna().any():
            raise PPJaxError(f"column {position + 1} holds values but has no name")
    frame = frame.set_axis(names, axis=1).loc[:, ~unnamed]
    repeated = frame.columns[frame.columns.map(canonical).duplicated()]
    if len(repeated):
        raise PPJaxError(f"two columns are named {repeated[0]!r}")
    return frame
