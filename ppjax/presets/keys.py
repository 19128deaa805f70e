"""The values of keys that take a name from a list, or several numbers."""

from typing import Any, NamedTuple

import numpy as np

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import as_leaves
from ppjax.core.validation import require


class Choice(NamedTuple):
    """A learner or a kind of agents, as a preset offers it by name."""

    summary: str
    keys: str = ""  # those that it reads, separated by spaces
    batch: int = 1  # a learner's default


def as_numbers(name: str, value: Any) -> Any:
    """A key's value, in which a tuple is a list of numbers and not a pytree."""

    def listed(value: Any) -> Any:
        return list(map(listed, value)) if isinstance(value, tuple | list) else value

    if isinstance(value, tuple | list) and trees.is_traced(value):
        return trees.namespace(value).array(listed(value), float)
    return as_leaves(listed(value), name)


def numbers(name: str, value: Any) -> Any:
    if isinstance(found := as_numbers(name, value), dict | list) or not hasattr(found, "shape"):
        raise PPJaxError(f"{name} must be a number or a list of them, but got {value!r}")
    return found


def vector(name: str, value: Any, flattened: bool = False) -> Any:
    if not (found := numbers(name, value)).size or (found.ndim > 1 and not flattened):
        raise PPJaxError(f"{name} must be a number or a list of them, but has shape {found.shape}")
    require(name, found)
    return 1.0 * found.reshape(-1)


def entries(name: str, value: Any, count: int) -> Any:
    if np.shape(found := numbers(name, value)) not in ((), (1,), (count,)):
        raise PPJaxError(f"{name} must be one number or {count:,} of them, but has shape {np.shape(found)}")
    return np.ones(count) * found
