"""What there is to predict: one of two classes, one of several, or a number."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppjax.core.errors import PPJaxError, some_of, unknown
from ppjax.core.spelling import listed
from ppjax.data.cells import TRUTHS, category_key, to_categories

TASKS = "binary", "multiclass", "regression"
_MOST_DOUBTFUL = 20  # distinct whole numbers, which may be classes or a count
_MOST_CLASSES = 100


class Labels(NamedTuple):
    y: Any  # 0 or 1, the class's number, or the value
    task: str
    about: str
    classes: tuple[str, ...] = ()  # if there are several
    positive: int | None = None  # which of those the agents want


def read_labels(cells: pd.Series, numbers: np.ndarray | None, task: str | None, positive: Any) -> Labels:
    """`numbers` are the values of `cells`, if those are numbers, or yes and no."""
    name = f"the label {cells.name!r}"
    if task not in (None, *TASKS):
        raise unknown("task", task, TASKS)
    distinct = None if numbers is None else np.unique(numbers)
    if task is None and positive is None and distinct is not None and len(distinct) > 2:
        if len(distinct) <= _MOST_DOUBTFUL and (distinct % 1 == 0).all():
            shown = some_of([f"{value:g}" for value in distinct])
            raise PPJaxError(f"{name} holds {shown}; set task to multiclass or regression, or name the positive class")
        task = "regression"
    if task == "regression":
        if distinct is None or len(distinct) == 1 or positive is not None:
            raise PPJaxError(
                f"regression needs numbers that vary, and no positive class; {name} starts with {str(cells.iloc[0])!r}"
            )
        return Labels(numbers, task, f"a number from {distinct[0]:g} to {distinct[-1]:g}")

    if numbers is None:
        categories = to_categories(cells)
        codes, classes = categories.codes, list(categories.categories)
        keys = list(map(category_key, classes))
    else:
        values, first, codes = np.unique(numbers, return_index=True, return_inverse=True)
        keys, classes = values.tolist(), [str(it).removesuffix(".0") for it in cells.iloc[first[: _MOST_CLASSES + 1]]]
    if len(keys) == 1:
        raise PPJaxError(f"{name} has only one class: every row is {classes[0]}")
    if len(keys) > _MOST_CLASSES:
        raise PPJaxError(f"{name} has {len(keys):,} classes ({some_of(classes)}); the limit is {_MOST_CLASSES}")
    wanted = _wanted(positive, keys, classes, name)

    if task == "multiclass" or (task is None and len(classes) > 2 and not wanted):
        if len(wanted) > 1:
            raise PPJaxError("with task=multiclass, positive names the one class that the agents want")
        about = f"{len(classes)} classes ({some_of(classes)})"
        return Labels(codes.astype(float), "multiclass", about, tuple(classes), wanted[0] if wanted else None)
    if not wanted and keys not in ([0, 1], [-1, 1]):
        raise PPJaxError(
            f"{name} holds {some_of(list(map(repr, classes)))}; set positive to the class that counts as 1"
        )
    y = np.isin(codes, wanted := wanted or [1]) * 1.0
    if y.all():
        raise PPJaxError(f"positive names every class of {name}")
    sides = (some_of([it for at, it in enumerate(classes) if (at in wanted) == side]) for side in (True, False))
    return Labels(y, "binary", f"{next(sides)} ({y.mean():.1%} of rows) against {next(sides)}")


def _wanted(positive: Any, keys: list[Any], classes: list[str], name: str) -> list[int]:
    """The places of the classes that `positive` names. One's name may have a comma in it."""
    places = {key: place for place, key in enumerate(keys)} | {category_key(it): at for at, it in enumerate(classes)}
    places = {word: places[truth] for word, truth in TRUTHS.items() if keys == [0, 1]} | places
    names = [positive] if isinstance(positive, str) and category_key(positive) in places else listed(positive)
    for each in names:
        if category_key(each) not in places:
            raise PPJaxError(f"positive is {each!r}, but {name} holds {some_of(list(map(repr, classes)))}")
    return sorted({places[category_key(each)] for each in names})
