"""The forms that `data` may take in Python: a path, a DataFrame, an array, or a pair (x, y)."""

import os
from typing import Any

import numpy as np
import pandas as pd

from ppjax.core.errors import PPJaxError
from ppjax.core.spelling import listed
from ppjax.core.trees import is_traced
from ppjax.data.contents import Contents, Reading, read
from ppjax.data.labels import Labels

_LABEL, _GROUP = "(label)", "(group)"


def read_any(data: Any, label: Any, group: Any = None, **options: Any) -> Contents:
    """`label` and `group` name columns, or hold a value for each row. `options` are the rest of a `Reading`."""
    if data is None:
        raise PPJaxError("table needs data: a file (--set data=FILE), a DataFrame, or arrays (x, y)")
    if isinstance(data, tuple) and label is None:
        data, label = data
    if label is None:
        raise PPJaxError("table needs label: the name of the column to predict (--set label=NAME)")
    if isinstance(data, str | os.PathLike):
        return read(data, Reading(str(label), group=listed(group), **options))
    if isinstance(data, list) and len(set(map(np.size, data))) > 1:
        raise PPJaxError("the rows of data differ in length")
    if np.ndim(data) != 2:
        raise PPJaxError(
            f"data must have a row for each agent and a column for each feature, not shape {np.shape(data)}"
        )
    if is_traced((data, label)):
        return _traced(data, label, group, options)

    frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(np.asarray(data))
    if np.ndim(label):
        frame, label = _with_column(frame, _LABEL, label), _LABEL
    if np.ndim(group) and (len(group) == len(frame) or not set(listed(group)) <= set(map(str, frame.columns))):
        frame, group = _with_column(frame, _GROUP, group), _GROUP
        options["ignore"] = (*options.get("ignore", ()), _GROUP)
    return read(frame, Reading(str(label), group=listed(group), **options))


def _with_column(frame: pd.DataFrame, name: str, values: Any) -> pd.DataFrame:
    if np.shape(values) != (len(frame),):
        raise PPJaxError(f"there are {len(frame):,} rows, but the {name.strip('()')}s have shape {np.shape(values)}")
    return frame.assign(**{name: np.asarray(values)})


def _traced(x: Any, label: Any, group: Any, options: dict[str, Any]) -> Contents:
    """Traced numbers cannot be looked at, so a table of stand-ins is read, and they are put back."""
    stand_ins = np.full(x.shape, 0.5), np.arange(len(x)) % 2 if is_traced(label) else label
    contents = read_any(*stand_ins, group, **options)
    if contents.dropped or options.get("categorical") or not np.ndim(label):
        raise PPJaxError("traced data must be all numbers, with its labels in an array of their own and none missing")
    if is_traced(label) and options.get("task") == "multiclass":
        raise PPJaxError("several classes cannot be traced")
    is_value = options.get("task") == "regression"
    labels = Labels(label if is_value else 1.0 * (label > 0), contents.labels.task, "traced")
    features = {name: x[:, int(name)] for name in contents.features}
    return contents._replace(features=features, labels=labels if is_traced(label) else contents.labels)
