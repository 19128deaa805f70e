"""The experiments of a sweep."""

import dis
import functools
import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ppjax.analysis.results import label
from ppjax.core.errors import PPJaxError, unknown, warning_once
from ppjax.core.settings import interpreted, parameters_of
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
        self.factory, self.is_preset = factory, hasattr(factory, "run_defaults")
        if self.is_preset:
            factory.require_keys(settings, sweep)  # type: ignore[attr-defined]
        else:
            _check_keys(factory, [*settings, *sweep])
        self.settings = {key: interpreted(factory, key, value) for key, value in settings.items() if key not in sweep}
        self.axes = tuple((key, _axis(factory, key, values)) for key, values in sweep.items())
        self.shape = tuple(len(values) for _, values in self.axes)
        if math.prod(self.shape) > MOST_POINTS:
            raise PPJaxError(f"the sweep has {math.prod(self.shape):,} points; the limit is {MOST_POINTS:,}")
        combinations = itertools.product(*(values for _, values in self.axes))
        self.points = [dict(zip(sweep, values, strict=True)) for values in combinations]
        self.name = factory_name(factory)
        self.said = set[str]()
        self.build = functools.lru_cache(maxsize=16)(self._build)  # each may hold its own copy of the data

    def _build(self, point: int) -> Experiment:
        try:
            with warning_once(self.said):
                return require_experiment(self.factory(**self.settings, **self.points[point]))
        except PPJaxError as error:
            raise PPJaxError(self.about(point, str(error)) if point else str(error)) from None

    def idle_settings(self) -> list[str]:
        """The keys that are set, and that nothing uses at any point."""
        if not self.is_preset:
            return [key for key in self.settings if _is_never_read(self.factory, key)]
        idle = list(self.settings)
        unlike = {tuple(it for it in point.values() if isinstance(it, str | bool)): point for point in self.points}
        with warning_once(self.said):
            for point in unlike.values():
                idle = idle and self.factory.idle_keys(self.settings | point, idle)  # type: ignore[attr-defined]
        return idle

    def about(self, point: int, note: str) -> str:
        """`note`, prefixed with the point that it concerns."""
        return f"{label(self.points[point])}: {note}" if self.axes else note


def factory_name(factory: Callable[..., Experiment]) -> str:
    return getattr(factory.func if isinstance(factory, functools.partial) else factory, "__name__", "experiment")


def _is_never_read(factory: Callable[..., Experiment], key: str) -> bool:
    """To call a user's factory with other values might be slow or unsafe, so only its code is looked at."""
    if not inspect.isfunction(factory) or hasattr(factory, "__wrapped__") or key not in parameters_of(factory):
        return False
    names = {name for step in dis.get_instructions(factory) for name in re.findall(r"\w+", step.argrepr)}
    return not names & {key, "locals", "vars", "eval"}


def _check_keys(factory: Callable[..., Experiment], keys: list[str]) -> None:
    parameters = parameters_of(factory)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for key in keys:
        if key not in parameters:
            raise unknown("key", key, parameters)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL and name not in keys:
            raise PPJaxError(f"the experiment needs a value for {name}")


def _axis(factory: Callable[..., Experiment], key: str, values: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(values, str | dict) or not isinstance(values, Iterable):
        raise PPJaxError(f"sweep {key} over a list of values, not {values!r}")
    plain = (value.item() if getattr(value, "shape", None) == () else value for value in values)
    axis = tuple(interpreted(factory, key, value) for value in plain)
    if not axis or not all(isinstance(value, str | int | float) for value in axis):
        raise PPJaxError(f"the sweep over {key} needs one or more numbers or names")
    if len(set(axis)) < len(axis):
        raise PPJaxError(f"the sweep over {key} repeats a value")
    return axis
