"""The presets' keys as text, each with its default and a line of explanation from a docstring."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ppjax.core import docstrings
from ppjax.core.settings import parameters_of
from ppjax.presets.agents import AGENTS, adjust_problem
from ppjax.presets.keys import Choice
from ppjax.presets.learners import LEARNERS, make_learner, make_learners, of_each_player

type Keys = Mapping[str, inspect.Parameter]


def keywords(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return {name: it for name, it in parameters_of(function).items() if it.kind is it.KEYWORD_ONLY}


PROBLEM_KEYS, LEARNER_KEYS = keywords(adjust_problem), keywords(make_learner) | keywords(make_learners)
_SHARED = {**PROBLEM_KEYS, **LEARNER_KEYS}
_MEANINGS = {
    name: text
    for function in (adjust_problem, make_learner, make_learners)
    for name, text in docstrings.arguments(function.__doc__).items()
}
_ALWAYS = "learner batch learner_steps agent_rounds delay agents theta0 target".split()
_KEY_WIDTH = 22  # characters, past which an explanation starts further right


def keys_that_matter(
    name: str, docstring: str, own: Keys, defaults: Mapping[str, Any], values: Mapping[str, Iterable[Any]]
) -> str:
    """A preset's `own`, those of the learners and agents among `values`, and those that always count."""
    learners = [it for value in _listed(values.get("learner", ["sa"])) for it in of_each_player(value)]
    blocks = [
        own_keys(name, docstring, own),
        _of_choices("learner", learners, LEARNERS, defaults),
        _of_choices("agents", _listed(values.get("agents")), AGENTS, defaults),
        keys_of_every_preset(defaults),
    ]
    return "\n\n".join(filter(None, blocks))


def own_keys(name: str, docstring: str, own: Keys) -> str:
    defaults = {key: it.default for key, it in own.items()}
    return _block(f"{name}: {docstrings.summary(docstring)}", defaults, docstrings.arguments(docstring))


def of_factory(name: str, factory: Callable[..., Any]) -> str:
    """A user's own, with whatever its docstring's `Args:` say."""
    parameters, meanings = parameters_of(factory), docstrings.arguments(factory.__doc__)
    defaults = {key: None if it.default is it.empty else it.default for key, it in parameters.items()}
    return _block(f"{name}: {docstrings.summary(factory.__doc__)}", defaults, dict.fromkeys(defaults, "") | meanings)


def keys_of_every_preset(defaults: Mapping[str, Any]) -> str:
    return _shared("Every preset also takes:", _ALWAYS, defaults)


def all_choices(key: str, choices: Mapping[str, Choice]) -> str:
    """Each with the names of its keys, and then those keys once."""
    width = max(map(len, choices))
    lines = [f"  {name:<{width}}  {it.summary}" + f" [{it.keys}]" * bool(it.keys) for name, it in choices.items()]
    keys = _shared(f"Keys for {key}=NAME:", _read_by(choices), {})
    return "\n".join([f"{key}=NAME, with [the keys that it reads]:", *lines, "", keys])


def _of_choices(key: str, names: list[Any], choices: Mapping[str, Choice], defaults: Mapping[str, Any]) -> str:
    chosen = {name: choices[name] for name in names if isinstance(name, str) and name in choices}
    heading = "\n".join(f"{key}={name}: {it.summary}" for name, it in chosen.items())
    return _shared(heading, _read_by(chosen), defaults)


def _read_by(choices: Mapping[str, Choice]) -> list[str]:
    return [key for it in choices.values() for key in it.keys.split()]


def _shared(heading: str, keys: Iterable[str], defaults: Mapping[str, Any]) -> str:
    return _block(heading, {key: defaults.get(key, _SHARED[key].default) for key in keys}, _MEANINGS)


def _block(heading: str, defaults: Mapping[str, Any], meanings: Mapping[str, str]) -> str:
    settings = {key: key if value is None else f"{key}={_as_typed(value)}" for key, value in defaults.items()}
    return "\n".join([heading, *(f"  {setting:<{_KEY_WIDTH}}  {meanings[key]}" for key, setting in settings.items())])


def _as_typed(value: Any) -> str:
    """As `--set` takes it."""
    if isinstance(value, tuple):
        return ",".join(map(_as_typed, value))
    return f"{value:g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)


def _listed(values: Any) -> list[Any]:
    """A sweep that is no list is refused later, with a message of its own."""
    return list(values) if isinstance(values, list | tuple) else []
