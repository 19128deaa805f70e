"""A description of an experiment that changes whenever its results would."""

import dataclasses
import functools
import hashlib
import inspect
import marshal
import numbers
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

CHECKSUM = "sha256:"

# Their code may change with an upgrade, which must not orphan a run.
_LIBRARIES = frozenset({"ppjax", "optax", "jax", "jaxlib", "numpy", "scipy", *sys.stdlib_module_names})


def describe(value: Any) -> dict[str, str]:
    """Every number, array checksum, class and function in `value`, by where it stands."""
    return {path.lstrip("."): text for path, text in _walk(value, "", frozenset())}


def checksum(data: Any) -> str:
    return CHECKSUM + hashlib.sha256(data).hexdigest()


def _walk(value: Any, path: str, parents: frozenset[int]) -> Iterator[tuple[str, str]]:
    if id(value) in parents:
        return
    text, parts = _open(value)
    if text is not None:
        yield path, text
    for name, part in parts.items():
        yield from _walk(part, f"{path}.{name}", parents | {id(value)})


def _open(value: Any) -> tuple[str | None, Mapping[Any, Any]]:
    """What to say of `value` itself, and the parts to look into."""
    match value:
        case str() | bool():
            return str(value), {}
        case numbers.Real():
            return f"{float(value):.13g}", {}  # derived numbers may differ in the last bit between machines
        case jax.Array() if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return _open(jax.random.key_data(value))
        case np.ndarray() | jax.Array() if value.dtype.kind in "biuf":
            if value.ndim == 0:
                return _open(value.item())
            return f"{checksum(np.ascontiguousarray(value))} {list(value.shape)}", {}
        case functools.partial():
            function = getattr(value.func, "fun", value.func)  # JAX wraps a nested partial
            return _open(function)[0], {**_open(function)[1], **dict(enumerate(value.args)), **value.keywords}
        case Mapping():
            return None, value
        case tuple() | list():
            return None, dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
        case types.MethodType():
            return value.__name__, {"self": value.__self__}
        case types.FunctionType():
            return _code(value), _captured(value)
        case type() | types.ModuleType() | None:
            return None, {}
    if dataclasses.is_dataclass(value):
        return _code(type(value)), {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "__wrapped__"):
        return _open(value.__wrapped__)
    return (_code(type(value)), getattr(value, "__dict__", {})) if _is_users(type(value)) else (None, {})


def _is_users(code: Any) -> bool:
    return (code.__module__ or "").partition(".")[0] not in _LIBRARIES


def _code(code: Any) -> str:
    if not _is_users(code):
        return code.__qualname__
    try:
        source = inspect.getsource(code).encode()
    except (OSError, TypeError):  # typed at a prompt
        functions = [code] if hasattr(code, "__code__") else filter(inspect.isfunction, vars(code).values())
        source = marshal.dumps([(f.__code__.co_code, f.__code__.co_names, f.__code__.co_consts) for f in functions], 2)
    return f"{code.__name__}, code {hashlib.sha256(source).hexdigest()[:12]}"


def _captured(function: types.FunctionType) -> dict[str, Any]:
    """The values that a function reads from around it. A ready-made optimiser keeps its numbers there."""
    if function.__module__ and function.__module__.partition(".")[0] in _LIBRARIES - {"optax"}:
        return {}
    closure = inspect.getclosurevars(function)
    defaults: dict[Any, Any] = {**dict(enumerate(function.__defaults__ or ())), **(function.__kwdefaults__ or {})}
    return {**closure.nonlocals, **({**closure.globals, **defaults} if _is_users(function) else {})}
