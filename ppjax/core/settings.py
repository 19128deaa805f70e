"""What the value of a factory's key means. It is the same in Python, in a TOML file and on the command line."""

import inspect
import re
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Mapping
from typing import Any

from ppjax.core.errors import PPJaxError

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_WANTED = {"bool": "true or false", "int": "a whole number", "float": "a number", "str": "a name"}
_TAKES_ANYTHING = re.compile(r"\[|any|object|list|tuple|dict|array|sequence|iterable|mapping", re.IGNORECASE)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """An annotation may name what is imported only for a type checker, or defined later."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def interpreted(factory: Callable[..., Any], key: str, value: Any) -> Any:
    """By the key's annotation, or else its default. Arrays, tracers and other objects pass as they are."""
    kinds, is_strict = _kinds(parameters_of(factory).get(key))
    if isinstance(value, str):
        if "str" in kinds or not kinds:
            return value
        value = _TRUTHS.get(value.strip().lower(), value) if kinds == {"bool"} else _guessed(value)
    if kinds == {"bool"} and type(value) is int and value in (0, 1):
        return bool(value)
    if is_strict and "float" not in kinds and "int" in kinds and type(value) is float and value.is_integer():
        return int(value)
    if kinds == {"float"} and type(value) is int and abs(value) >= 2**63:  # NumPy has no such integer
        return float(str(value))
    is_plain = type(value) in (bool, int, float, str, list, tuple, dict)
    fits = type(value).__name__ in kinds or (type(value) is int and "float" in kinds)
    if kinds and is_plain and not fits and (is_strict or isinstance(value, str)):
        raise PPJaxError(f"{key} must be {' or '.join(_WANTED[kind] for kind in sorted(kinds))}, but got {value!r}")
    return value


def from_text(factory: Callable[..., Any], key: str, value: Any) -> Any:
    """The same for a file or a command line, where text is what it looks like unless the key says otherwise."""
    if isinstance(value, str):
        kinds, _ = _kinds(parameters_of(factory).get(key))
        value = value.strip() if kinds else _guessed(value.strip())
    return interpreted(factory, key, value)


def number(name: str, text: str) -> int | float:
    try:
        return int(text) if text.strip().lstrip("+-").replace("_", "").isdigit() else float(text)
    except ValueError:
        raise PPJaxError(f"{name} must be a number, but got {text!r}") from None


def _guessed(text: str) -> Any:
    if text.strip().lower() in ("true", "false"):
        return _TRUTHS[text.strip().lower()]
    try:
        numbers = [number("", part) for part in text.strip().strip("[]").split(",")]
    except PPJaxError:
        return text
    return numbers if len(numbers) > 1 else numbers[0]


def _kinds(parameter: inspect.Parameter | None) -> tuple[set[str], bool]:
    """Which of bool, int, float and str it names, and whether every other plain value is wrong."""
    if parameter is None:
        return set(), False
    if parameter.annotation is parameter.empty:
        kinds = {type(parameter.default).__name__} & _WANTED.keys()
        return {"float"} if kinds == {"int"} else kinds, kinds == {"bool"}
    annotation = parameter.annotation
    if isinstance(annotation, ForwardRef):
        annotation = annotation.evaluate(format=Format.STRING)
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    if optional := re.fullmatch(r"(?:Optional|Union)\[(.*)\]", text):
        text = optional[1].replace(",", "|")
    return {member.strip() for member in text.split("|")} & _WANTED.keys(), not _TAKES_ANYTHING.search(text)
