"""Functions, known by what they compute now.

A Python function object says nothing of that, since globals, helpers and arrays change under it.
"""

import contextlib
import dataclasses
import importlib
import itertools
import pickle
import random
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.tree_util import Partial

from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node
from ppjax.core.recent import Recent
from ppjax.core.trees import Array, PyTree, is_traced
from ppjax.tracing import programs
from ppjax.tracing.fingerprints import Fingerprint

_LIBRARIES = frozenset({"builtins", "jax", "jaxlib", "numpy", "optax", "ppjax"})
_EPOCHS_KEPT = 4  # after which JAX's memory of their traces is freed
_TRACES_IF_SUSPECT = 16  # a coin may well fall alike twice

# JAX remembers the trace of a function given to `jit`, `cond` or `scan`, but only within one value of this.
_epoch, _epochs = jax.make_user_context(None), itertools.count()
_steady = Recent[str, bool](4096)  # the programs that have been traced twice


def forgetting(forget: bool) -> contextlib.AbstractContextManager[Any]:
    """Whether JAX must trace anew all that it has traced before, which is slower."""
    epoch = next(_epochs) if forget else None
    if epoch and epoch % _EPOCHS_KEPT == 0:
        # This cache has no bound, and its public `clear_caches` would drop compiled code too. No result depends on it.
        with contextlib.suppress(ImportError, AttributeError):
            importlib.import_module("jax._src.interpreters.partial_eval").trace_to_jaxpr.cache_clear()
    return _epoch(epoch)


class Program:
    """A jaxpr without the tracers that it captured, so that it can outlive them. Equal ones compute the same."""

    def __init__(self, closed: Any, inputs: Sequence[object]) -> None:
        self.fingerprint, self.inputs = Fingerprint(closed, inputs), inputs
        self.closed = ClosedJaxpr(closed.jaxpr, [None if is_traced(value) else value for value in closed.consts])

    def __call__(self, captured: Sequence[Any], *leaves: Any) -> list[Any]:
        tracers = iter(captured)
        constants = [next(tracers) if value is None else value for value in self.closed.consts]
        return jax.core.eval_jaxpr(self.closed.jaxpr, constants, *leaves)

    def __hash__(self) -> int:
        return hash(self.fingerprint.digest)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Program) or self.fingerprint.digest != other.fingerprint.digest:
            return False
        return self is other or all(not it.opaque and it.is_current() for it in (self.fingerprint, other.fingerprint))


class Trace(NamedTuple):
    program: Program
    captured: list[Any]  # tracers of a transformation further out
    shapes: PyTree  # of the result


def trace(function: Callable[..., PyTree], *args: PyTree, inputs: Sequence[str] | None = None) -> Trace:
    """`inputs` names the leaves of `args`, which otherwise go by number."""
    closed, shapes = programs.make(function, *args)
    program = Program(closed, range(len(closed.in_avals)) if inputs is None else inputs)
    return Trace(program, [value for value in closed.consts if is_traced(value)], shapes)


def trace_afresh(function: Callable[..., PyTree], *args: PyTree, inputs: Sequence[str] | None = None) -> Trace:
    """The same, with nothing of the user's taken from JAX's memory. A function that traces at random is refused."""
    generators = _global_generators()
    first = trace(function, *args, inputs=inputs)
    nested = first.program.fingerprint.nests_users_code

    def again() -> Trace:
        with forgetting(True) if nested else contextlib.nullcontext():
            return trace(function, *args, inputs=inputs)

    first = again() if nested else first
    suspect = generators != _global_generators()
    if suspect or not _steady.get(first.program.fingerprint.digest):
        for _ in range(_TRACES_IF_SUSPECT if suspect else 1):
            _require_same(first.program.fingerprint, again().program.fingerprint)
        _steady.put(first.program.fingerprint.digest, True)
    return first


def as_pytree(function: Callable[[Array], Array], x: Array) -> Partial:
    """`function`, as an argument that `jit` knows by what it computes. It returns a list."""
    return Partial(*trace(function, x)[:2])


def holds_users_code(tree: PyTree) -> bool:
    """Whether any class or function in `tree` is one that a running program might redefine or reconfigure."""
    found = []

    def visit(node: Any) -> bool:
        if isinstance(node, types.FunctionType):
            found.append(bool(node.__closure__) or _is_users(node))
        elif isinstance(node, Partial):
            found.append(holds_users_code(node.func))
        else:
            found.append(_is_users(type(node)) or (callable(node) and not isinstance(node, Node)))
        if isinstance(node, Node):
            found.append(
                holds_users_code(
                    [getattr(node, it.name) for it in dataclasses.fields(node) if it.metadata.get("static")]
                )
            )
        return False

    jax.tree.leaves(tree, visit)
    return any(found)


def _is_users(code: Any) -> bool:
    return (code.__module__ or "").partition(".")[0] not in _LIBRARIES


def _global_generators() -> bytes:
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


def _require_same(first: Fingerprint, second: Fingerprint) -> None:
    if first.digest != second.digest:
        part = next((part for part, it in first.parts.items() if second.parts.get(part) != it), "the experiment")
        raise PPJaxError(
            f"{part} traces differently each time, as it would if it called np.random, read the clock or counted its "
            "calls. Python code runs once, so every step and replicate would share that one value; draw from the key "
            "with jax.random or pp.random, or make the value beforehand"
        )
