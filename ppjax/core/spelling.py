"""Columns and features as users spell their names."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np

from ppjax.core.errors import unknown


def canonical(name: object) -> str:
    """Names match whatever their case, spacing and Unicode form."""
    return unicodedata.normalize("NFKC", printable(name)).casefold()


def printable(name: object) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(name)).split())


def listed(names: Any) -> tuple[str, ...]:
    """From a list, or from text with commas."""
    if isinstance(names, str):
        return tuple(name.strip() for name in names.split(",") if name.strip())
    return () if names is None else tuple(map(str, np.atleast_1d(np.asarray(names, object))))


def found(name: object, known: Collection[str], kind: str = "column") -> str:
    """`name` as the table spells it."""
    for spelling in known:
        if canonical(spelling) == canonical(name):
            return spelling
    raise unknown(kind, name, known)
