"""The paper's preparation of the Give Me Some Credit table."""

import logging
from typing import Any

import numpy as np

from ppjax.core.errors import PPJaxError, warn
from ppjax.data.moves import Moves, places
from ppjax.data.sources import read_any
from ppjax.data.table import Table, split_rows, to_table

_LABEL = "SeriousDlqin2yrs"
_STRATEGIC = "RevolvingUtilizationOfUnsecuredLines,NumberOfOpenCreditLinesAndLoans,NumberRealEstateLoansOrLines"
_NEGATIVES = 10_000
# The shape of the paper's rows with the intercept, and β + ‖X‖²/(4m), which changes with the choice of them.
_SHAPE, _SMOOTHNESS = (18_357, 11), 4.72075879618


def load_credit(data: Any) -> tuple[Table, Moves]:
    """Standardise all complete rows, then keep every positive and the first 10,000 negatives."""
    if data is None:
        raise PPJaxError(
            "credit needs the Give Me Some Credit table, which ppjax cannot ship: download cs-training.csv "
            "from https://www.kaggle.com/c/GiveMeSomeCredit/data and pass --set data=PATH (data=PATH in Python)"
        )
    contents = read_any(data, _LABEL)
    table = to_table(contents, split_rows(len(contents.labels.y), None, 0, 0), standardize=True, intercept=True)
    logging.getLogger("ppjax").info("credit: %s", contents.about_dropped())
    kept = np.concatenate([np.flatnonzero(table.y == 1), np.flatnonzero(table.y == 0)[:_NEGATIVES]])
    x, m = table.x[kept], len(kept)
    if x.shape != _SHAPE or abs(1000 / m + np.sum(x**2) / (4 * m) - _SMOOTHNESS) > 1e-6:
        warn(
            f"this credit table's rows differ from the paper's (it gives {m:,} agents with {x.shape[1] - 1} features, "
            f"and {contents.about_dropped()}); it may be shuffled, filtered or edited, so results will differ too"
        )
    return table._replace(x=x, y=table.y[kept]), Moves(places(table, _STRATEGIC, "credit"))
