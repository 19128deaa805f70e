"""A table as matrices of agents. All that is fitted to the data is fitted to the training rows alone."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppjax.core import machine
from ppjax.core.errors import PPJaxError, some_of, warn
from ppjax.core.trees import is_traced, namespace
from ppjax.core.validation import require, require_count
from ppjax.data.contents import Contents
from ppjax.model.people import Columns, Groups, Holdout

_COPIES = 4  # of the matrix, while it is made and run


class Table(NamedTuple):
    x: Any
    y: Any
    columns: Columns
    sources: tuple[str, ...]  # the table's own column behind each of those
    groups: Groups | None
    holdout: Holdout | None


class ChosenRows(NamedTuple):
    training: np.ndarray
    held_out: np.ndarray


def split_rows(count: int, rows: int | None, holdout: float, seed: int) -> ChosenRows:
    """Both in the table's order. A larger subsample contains a smaller one."""
    if is_traced(holdout):
        raise PPJaxError("holdout sets a shape, so it cannot be traced")
    require("holdout", holdout, "a share, at least 0 and below 1", lambda share: (share >= 0) & (share < 1))
    if (rows := count if rows is None else require_count("rows", rows, least=2)) > count:
        raise PPJaxError(f"rows = {rows:,} is more than the {count:,} usable rows of the table")
    held = round(holdout * rows)
    if holdout and not 0 < held < rows - 1:
        raise PPJaxError(
            f"holdout = {holdout:g} of {rows:,} rows leaves {held:,} to test on and {rows - held:,} to train on"
        )
    order = np.random.default_rng(require_count("data_seed", seed, least=0)).permutation(count)
    return ChosenRows(np.sort(order[held:rows]), np.sort(order[:held]))


def to_table(contents: Contents, split: ChosenRows, standardize: bool, intercept: bool) -> Table:
    """A category becomes a column of 0 or 1 for each of its values, and is not standardised."""
    order, size = np.concatenate(split), len(split.training)
    names, sources = _names(contents.features, intercept)
    if len(order) * len(names) > (most := machine.memory() // (8 * _COPIES)):
        raise PPJaxError(
            f"{len(order):,} rows of {len(names):,} columns are more than the {most:,} cells that fit; set rows"
        )
    categories = {name: it for name, it in contents.features.items() if isinstance(it, pd.Categorical)}
    numbers = {
        name: _imputed(name, it[order], size) for name, it in contents.features.items() if name not in categories
    }
    scaled, blocks, centres, scales = _scaled(numbers, size, standardize), [], [], []
    for name in contents.features:
        block, centre, scale = scaled.get(name) or (_one_hot(name, categories[name][order], size), 0.0, 1.0)
        blocks.append(block := block.reshape(len(order), -1))
        centres += [centre] * block.shape[1]
        scales += [scale] * block.shape[1]

    y = contents.labels.y[order]
    if not is_traced(y) and np.ptp(y[:size]) == 0:
        raise PPJaxError(f"the {size:,} training rows all have one label; use more rows")
    if contents.labels.task == "regression":
        y, _, _ = _scaled({contents.label: y}, size, standardize)[contents.label]
    xp = namespace(blocks)
    x = xp.concatenate([*blocks, np.ones((len(order), int(intercept)))], axis=1)
    columns = Columns(names, xp.array(centres + [0.0] * intercept), xp.array(scales + [1.0] * intercept))
    training, held_out = (
        None if (it := contents.groups) is None else Groups(it.codes[rows].astype(int), tuple(it.categories))
        for rows in split
    )
    holdout = Holdout(x[size:], y[size:], groups=held_out) if len(split.held_out) else None
    return Table(x[:size], y[:size], columns, sources, training, holdout)


def warn_of_losses(contents: Contents) -> None:
    for name in contents.identifiers:
        warn(
            f"column {name!r} looks like an identifier, so it is left out; "
            "to keep it, name it under strategic or categorical"
        )
    if contents.dropped:
        warn(contents.about_dropped())


def describe(contents: Contents, split: ChosenRows, table: Table, standardize: bool) -> list[str]:
    """How the table was read."""
    categories = [name for name, it in contents.features.items() if isinstance(it, pd.Categorical)]
    numbers = [name for name in contents.features if name not in categories]
    order, scaled = np.concatenate(split), ", standardised" * standardize
    imputed = sum(int(pd.isna(it[order]).sum()) for it in contents.features.values() if not is_traced(it))
    lines = {
        f"read {contents.source}": f"{len(contents.labels.y):,} usable rows"
        + f", of which {len(split.training):,} are agents"
        + f" and {len(split.held_out):,} are held out" * bool(len(split.held_out))
        + f"; {imputed:,} missing cells are imputed" * bool(imputed),
        f"  label {contents.label}": contents.labels.about + scaled * (contents.labels.task == "regression"),
        f"  numbers{scaled}": _counted(numbers),
        f"  categories, as {sum(map(table.sources.count, categories)):,} columns of 0 or 1": _counted(categories),
        "  left out as identifiers": _counted(contents.identifiers),
        "  groups": table.groups and _counted([f"{name} ({size:,})" for name, size in table.groups.sizes().items()]),
    }
    return [f"{heading}: {text}" for heading, text in lines.items() if text]


def _counted(names: Any) -> str:
    return some_of(names) + f" ({len(names):,} in all)" * (len(names) > 8)


def _names(features: dict[str, Any], intercept: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    pairs = [
        (name + suffix, name)
        for name, column in features.items()
        for suffix in ([f"={it}" for it in column.categories] if isinstance(column, pd.Categorical) else [""])
    ]
    pairs += [("(intercept)" if "intercept" in features else "intercept", "")] * intercept
    return tuple(name for name, _ in pairs), tuple(source for _, source in pairs)


def _one_hot(name: str, column: pd.Categorical, training: int) -> np.ndarray:
    """A missing cell takes the commonest value."""
    known = _known(name, column.codes[:training], column.codes[:training] >= 0)
    _warn_if_constant(name, np.ptp(known) > 0)
    codes = np.where(column.codes < 0, np.bincount(known).argmax(), column.codes)
    return codes[:, None] == np.arange(len(column.categories))


def _imputed(name: str, column: Any, training: int) -> Any:
    if is_traced(column) or not (missing := np.isnan(column)).any():
        return column
    return np.where(missing, np.median(_known(name, column[:training], ~missing[:training])), column)


def _known(name: str, values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    if not is_known.any():
        raise PPJaxError(f"column {name!r} is missing in every training row; ignore it")
    return values[is_known]


def _scaled(columns: dict[str, Any], training: int, standardize: bool) -> dict[str, tuple[Any, Any, Any]]:
    """Each one's values, centre and scale. Standardised, a constant column is zero."""
    if not columns:
        return {}
    # As one matrix: the order of these sums sets the last bits, by which a folder knows its data.
    x = (xp := namespace(columns)).column_stack(list(columns.values()))
    varies, centre, scale = xp.ptp(x[:training], axis=0) > 0, np.zeros(len(columns)), np.ones(len(columns))
    for name, own in zip(columns, varies, strict=True):
        _warn_if_constant(name, own)
    if standardize:
        centre = x[:training].mean(0)
        scale = xp.sqrt(xp.where(varies, ((x[:training] - centre) ** 2).mean(0), 1.0))
        x = varies * (x - centre) / scale
    return dict(zip(columns, zip(x.T, centre, scale, strict=True), strict=True))


def _warn_if_constant(name: str, varies: Any) -> None:
    if not is_traced(varies) and not varies:
        warn(f"column {name!r} is constant, so it tells nothing")
