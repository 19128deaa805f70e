"""A preset: a named problem with default settings, and the keys that every preset shares."""

import inspect
from collections.abc import Callable
from typing import Any

from ppjax.core.errors import unknown
from ppjax.model.experiment import Experiment
from ppjax.presets.agents import adjust_problem
from ppjax.presets.learners import make_learner
from ppjax.presets.setup import Setup


def keywords(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return {name: it for name, it in inspect.signature(function).parameters.items() if it.kind is it.KEYWORD_ONLY}


class Preset:
    """Call it with keywords to get an `Experiment`. `run_defaults` are the command line's."""

    def __init__(self, build: Callable[..., Setup], run_defaults: dict[str, Any]) -> None:
        self.build, self.run_defaults = build, run_defaults
        self.__name__, self.__doc__ = build.__name__, build.__doc__
        self.keys = [keywords(stage) for stage in (build, adjust_problem, make_learner)]
        self.__signature__ = inspect.Signature([key for stage in self.keys for key in stage.values()])

    def __repr__(self) -> str:
        return f"<preset {self.__name__}: {', '.join(self.__signature__.parameters)}>"

    def __call__(self, **settings: Any) -> Experiment:
        for key in settings:
            if key not in self.__signature__.parameters:
                raise unknown(f"{self.__name__} key", key, self.__signature__.parameters)
        own, of_problem, of_learner = ({key: settings[key] for key in stage if key in settings} for stage in self.keys)
        setup = self.build(**own)
        setup = setup._replace(problem=adjust_problem(setup.problem, **of_problem))
        experiment = Experiment(setup.problem, make_learner(setup, **of_learner))
        # Not a field, so a changed copy does not claim to be this preset, and jit does not see it.
        vars(experiment)["recipe"] = self, settings
        return experiment


def preset(**run_defaults: Any) -> Callable[[Callable[..., Setup]], Preset]:
    return lambda build: Preset(build, run_defaults)
