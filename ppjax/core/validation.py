"""Refusing numbers that are out of range."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ppjax.core.errors import PPJaxError
from ppjax.core.trees import PyTree


def require(name: str, value: PyTree, rule: str = "finite", holds: Callable[[Any], Any] = np.isfinite) -> None:
    """Refuse a concrete value that is not finite or breaks `holds`. Tracers pass."""
    for leaf in jax.tree.leaves(value):
        if not isinstance(leaf, jax.core.Tracer):
            if (array := np.asarray(leaf)).dtype.kind in "OSU":
                raise PPJaxError(f"{name} must be {rule}, but got {leaf!r}")
            broken = array[~(np.isfinite(array) & holds(array))]
            if broken.size:
                raise PPJaxError(f"{name} must be {rule}, but got {broken[0]:g}")


def require_non_negative(name: str, value: PyTree) -> None:
    require(name, value, "finite and at least 0", lambda x: x >= 0)


def require_positive(name: str, value: PyTree) -> None:
    require(name, value, "finite and above 0", lambda x: x > 0)


def require_share(name: str, value: PyTree) -> None:
    require(name, value, "above 0 and at most 1", lambda x: (x > 0) & (x <= 1))


def require_count(name: str, value: Any, least: int = 1, most: int = 2**62) -> int:
    """`value` as an int; 1e6 counts as one."""
    if isinstance(value, jax.core.Tracer):
        raise PPJaxError(f"{name} sets a shape, so it must be a Python integer and cannot be traced")
    is_whole = isinstance(value, numbers.Integral) or (isinstance(value, numbers.Real) and float(value).is_integer())
    if isinstance(value, bool) or not is_whole or value < least:
        raise PPJaxError(f"{name} must be a whole number, at least {least}, but got {value!r}")
    if value > most:
        raise PPJaxError(f"{name} must be at most {most:,}, but got {value!r}")
    return int(value)
