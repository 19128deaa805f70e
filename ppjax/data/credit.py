"""The paper's preparation of the Give Me Some Credit table."""

import logging
import warnings
from typing import Any

import numpy as np

from ppjax.core.errors import PPJaxError, PPJaxWarning
from ppjax.data.table import Table, read_table

_LABEL = "SeriousDlqin2yrs"
_STRATEGIC = "RevolvingUtilizationOfUnsecuredLines,NumberOfOpenCreditLinesAndLoans,NumberRealEstateLoansOrLines"
_NEGATIVES = 10_000
# The shape of the paper's rows, and β + ‖X‖²/(4m), which changes with the choice of them.
_SHAPE, _SMOOTHNESS = (18_357, 10), 4.72075879618


def load_credit(data: Any) -> Table:
    """Standardise all complete rows, then keep every positive and the first 10,000 negatives."""
    if data is None:
        raise PPJaxError(
            "credit needs the Give Me Some Credit table, which ppjax cannot ship: download cs-training.csv "
            "from https://www.kaggle.com/c/GiveMeSomeCredit/data and pass --set data=PATH (data=PATH in Python)"
        )
    table = read_table(data, _LABEL).standardized()
    logging.getLogger("ppjax").info("credit: %s", table.about_dropped())
    kept = np.concatenate([np.flatnonzero(table.y == 1), np.flatnonzero(table.y == 0)[:_NEGATIVES]])
    x, m = table.x[kept], len(kept)
    if x.shape != _SHAPE or abs(1000 / m + (np.sum(x**2) + m) / (4 * m) - _SMOOTHNESS) > 1e-6:
        warnings.warn(
            f"this credit table's rows differ from the paper's (it gives {m:,} agents with {x.shape[1]} features, and "
            f"{table.about_dropped()}); it may be shuffled, filtered or edited, so results will differ too",
            PPJaxWarning,
            stacklevel=4,
        )
    return table._replace(x=x, y=table.y[kept], strategic=table.columns(_STRATEGIC, "credit column"))
