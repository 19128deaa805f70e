"""A preset: a named problem with default settings, and the keys that every preset shares."""

import contextlib
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from ppjax.core import docstrings, trees
from ppjax.core.errors import PPJaxError, did_you_mean
from ppjax.core.settings import interpreted
from ppjax.model.experiment import Experiment
from ppjax.presets.agents import adjust_problem
from ppjax.presets.learners import make_learners
from ppjax.presets.listing import LEARNER_KEYS, PROBLEM_KEYS, keys_that_matter, keywords
from ppjax.presets.setup import Setup

type Learning = Mapping[str, Any] | Callable[[Mapping[str, Any]], Mapping[str, Any]]


class Preset:
    """Call it with keywords to get an `Experiment`. `run_defaults` are the command line's."""

    def __init__(
        self, build: Callable[..., Setup], run_defaults: dict[str, Any], learning: Learning, like: object
    ) -> None:
        self.build, self.run_defaults, self._learning = build, run_defaults, learning
        self.keys = [keywords(build), PROBLEM_KEYS, LEARNER_KEYS]
        self.__name__ = build.__name__
        self.__signature__ = inspect.Signature([key for stage in self.keys for key in stage.values()])
        described = docstrings.arguments(like.__doc__) | docstrings.arguments(build.__doc__)
        self.__doc__: str = docstrings.with_arguments(build.__doc__ or "", described, self.keys[0])

    def __repr__(self) -> str:
        return f"<preset {self.__name__}: {', '.join(self.keys[0])}>"

    def __call__(self, **settings: Any) -> Experiment:
        self.require_keys(settings)
        settings = {key: interpreted(self, key, value) for key, value in settings.items()}
        experiment = self._finish(setup := self.build(**self._of_stage(0, settings)), settings)
        for line in setup.summary:
            logging.getLogger("ppjax").info("%s", line)
        # Not fields, so a changed copy does not claim to be this preset, and jit does not see them.
        vars(experiment).update(recipe=(self, settings), summary="\n".join(setup.summary))
        return experiment

    def describe(self, settings: Mapping[str, Any], sweep: Mapping[str, Iterable[Any]] | None = None) -> str:
        """The keys that matter with the learners and agents that are set or swept."""
        defaults = self.learning(settings)
        values = {key: [value] for key, value in {**defaults, **settings}.items()} | dict(sweep or {})
        return keys_that_matter(self.__name__, self.__doc__, self.keys[0], defaults, values)

    def require_keys(self, settings: Mapping[str, Any], sweep: Mapping[str, Iterable[Any]] | None = None) -> None:
        for key in (*settings, *(sweep or ())):
            if key not in (known := self.__signature__.parameters):
                hint = f"; {guess}" if (guess := did_you_mean(key, known)) else ""
                raise PPJaxError(f"unknown {self.__name__} key {key!r}{hint}\n\n{self.describe(settings, sweep)}")

    def learning(self, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        """The defaults of the learner's keys, where they differ from the usual."""
        return self._learning(settings) if callable(self._learning) else self._learning

    def idle_keys(self, settings: dict[str, Any], among: list[str]) -> list[str]:
        """Those for which another number would give the very same experiment."""
        # A problem's own keys are all used, unless its agents or its learner are replaced.
        is_whole = not {"agents", "learner"} & settings.keys()
        doubted = [
            key for key in among if type(settings[key]) in (bool, int, float) and not (is_whole and key in self.keys[0])
        ]
        if not doubted:
            return []
        setup = self.build(**self._of_stage(0, settings))

        def is_idle(key: str) -> bool:
            value = settings[key]
            for other in [not value] if isinstance(value, bool) else [value // 2 or value / 2 or 1, value + 1]:
                with contextlib.suppress(PPJaxError):
                    changed = settings | {key: other}
                    own = self.build(**self._of_stage(0, changed)) if key in self.keys[0] else setup
                    return _are_equal(self._finish(own, changed), self._finish(setup, settings))
            return False

        return list(filter(is_idle, doubted))

    def _finish(self, setup: Setup, settings: dict[str, Any]) -> Experiment:
        setup = setup._replace(problem=adjust_problem(setup.problem, **self._of_stage(1, settings)))
        return Experiment(
            setup.problem, make_learners(setup, **{**self.learning(settings), **self._of_stage(2, settings)})
        )

    def _of_stage(self, stage: int, settings: dict[str, Any]) -> dict[str, Any]:
        return {key: settings[key] for key in self.keys[stage] if key in settings}


def _are_equal(a: Experiment, b: Experiment) -> bool:
    (ours, one), (theirs, other) = map(jax.tree.flatten, trees.without_keys((a, b)))
    return str(one) == str(other) and all(x is y or np.array_equal(x, y) for x, y in zip(ours, theirs, strict=True))


def preset(
    learning: Learning | None = None, like: Callable[..., Any] | None = None, **run_defaults: Any
) -> Callable[[Callable[..., Setup]], Preset]:
    """`learning` holds defaults for the learner's keys, or makes them from the settings. `like` describes some keys."""
    return lambda build: Preset(build, run_defaults, learning or {}, like)
