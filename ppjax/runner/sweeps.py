"""The experiments of a sweep."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ppjax.analysis.results import label
from ppjax.core.errors import PPJaxError, unknown
from ppjax.model.experiment import Experiment, require_experiment

MOST_POINTS = 100_000


class Grid:
    """Every combination of the swept values, each built by `factory(**settings, **point)`."""

    def __init__(
        self,
        factory: Callable[..., Experiment],
        settings: Mapping[str, Any],
        sweep: Mapping[str, Iterable[Any]],
    ) -> None:
        self.factory, self.settings = (
            factory,
            {key: value for key, value in settings.items() if key not in sweep},
        )
        _check_keys(factory, [*settings, *sweep])
        self.axes = tuple((key, _axis(key, values)) for key, values in sweep.items())
        self.shape = tuple(len(values) for _, values in self.axes)
        if math.prod(self.shape) > MOST_POINTS:
            raise PPJaxError(f"the sweep has {math.prod(self.shape):,} points; the limit is {MOST_POINTS:,}")
        combinations = itertools.product(*(values for _, values in self.axes))
        self.points = [dict(zip(sweep, values, strict=True)) for values in combinations]
        self.name = getattr(factory, "__name__", "experiment")
        self.is_preset = hasattr(factory, "run_defaults")
        self.build = functools.lru_cache(maxsize=16)(self._build)  # each may hold its own copy of the data

    def _build(self, point: int) -> Experiment:
        try:
            return require_experiment(self.factory(**self.settings, **self.points[point]))
        except PPJaxError as error:
            raise PPJaxError(self.about(point, str(error)) if point else str(error)) from None

    def about(self, point: int, note: str) -> str:
        """`note`, prefixed with the point that it concerns."""
        return f"{label(self.points[point])}: {note}" if self.axes else note


def _check_keys(factory: Callable[..., Experiment], keys: list[str]) -> None:
    parameters = inspect.signature(factory).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for key in keys:
        if key not in parameters:
            raise unknown("key", key, parameters)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL and name not in keys:
            raise PPJaxError(f"the experiment needs a value for {name}")


def _axis(key: str, values: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise PPJaxError(f"sweep {key} over a list of values, not {values!r}")
    axis = tuple(value if isinstance(value, str) or np.ndim(value) else np.asarray(value).item() for value in values)
    if not axis or not all(isinstance(value, str | int | float) for value in axis):
        raise PPJaxError(f"the sweep over {key} needs one or more numbers or names")
    if len(set(axis)) < len(axis):
        raise PPJaxError(f"the sweep over {key} repeats a value")
    return axis
