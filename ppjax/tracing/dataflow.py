"""Which values of a traced program depend on which, with no evaluation."""

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

from ppjax.core.trees import PyTree
from ppjax.tracing import programs, traces

SAMPLING = "ppjax_sampling"  # the `jax.named_scope` of code that draws and moves agents


class Source(enum.Flag):
    NONE = 0
    INPUT = enum.auto()  # the inputs in question, by a path that autodiff follows
    STEP = enum.auto()  # the same by one that it does not, such as a comparison; the value may yet be smooth in them
    CHANCE = enum.auto()  # a random key
    JUMP = enum.auto()  # a step that is taken to be real: a draw whose odds they change, or a loop whose length they do


_DRAWS = frozenset("lt le gt ge floor ceil round sign argmax argmin random_binomial random_poisson".split())
_STEPS = frozenset("floor ceil round sign rem stop_gradient".split())  # and whatever gives no float
_OWN_DERIVATIVE = frozenset("custom_jvp_call custom_vjp_call call_hi_primitive".split())
_TRUSTED = programs.PPJAX_SOURCE, programs.JAX_SOURCE


def depends_on(function: Callable[[PyTree], PyTree], argument: PyTree) -> bool:
    """Whether the result of `function` reads its argument at all."""
    jaxpr = traces.trace_afresh(function, argument).program.closed.jaxpr
    return bool(union(propagate(jaxpr, [Source.INPUT] * len(jaxpr.invars))) & (Source.INPUT | Source.STEP))


def sources(function: Callable[[PyTree], PyTree], argument: PyTree) -> PyTree:
    """How each leaf of the result depends on the argument."""
    program, shapes = programs.make(function, argument)
    found = propagate(program.jaxpr, [Source.INPUT] * len(program.in_avals))
    return jax.tree.unflatten(jax.tree.structure(shapes), found)


def propagate(jaxpr: Any, inputs: Sequence[Source], sampling: bool = False) -> list[Source]:
    sources = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> Source:
        return Source.NONE if isinstance(atom, Literal) else sources.get(atom, Source.NONE)

    for equation in jaxpr.eqns:
        inside = sampling or SAMPLING in str(equation.source_info.name_stack)
        outputs = _through(equation, [read(atom) for atom in equation.invars], inside)
        sources.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def is_root(equation: JaxprEqn) -> bool:
    """Whether its first operand, found by a search, gets its derivative from the others."""
    is_custom = equation.primitive.name == "custom_jvp_call"
    return is_custom and equation.params["call_jaxpr"].jaxpr.debug_info.func_name == "implicit_root"


def union(sources: Sequence[Source]) -> Source:
    return functools.reduce(operator.or_, sources, Source.NONE)


def _through(equation: JaxprEqn, inputs: list[Source], sampling: bool) -> list[Source]:
    name, params, together = equation.primitive.name, equation.params, union(inputs)
    if name in _OWN_DERIVATIVE:
        return [_through_own_derivative(params, union(inputs[is_root(equation) :]))] * len(equation.outvars)
    inner = [] if name == "custom_linear_solve" else list(jaxprs_in_params(params))
    if name == "scan":
        constants, carried = scan_sizes(params)
        return _loop(inner[0], inputs, constants, carried, sampling)
    if name == "while":
        skipped, constants = params["cond_nconsts"], params["body_nconsts"]
        outputs = _loop(params["body_jaxpr"].jaxpr, inputs[skipped:], constants, len(equation.outvars), sampling)
        (going_on,) = propagate(params["cond_jaxpr"].jaxpr, inputs[:skipped] + outputs, sampling=sampling)
        if Source.STEP in going_on and Source.INPUT in together:
            going_on |= Source.JUMP  # to probe such a loop with made-up numbers might never end
        return [output | going_on for output in outputs]
    if name == "cond":
        branches = [propagate(branch, inputs[1:], sampling=sampling) for branch in inner]
        return [union(outputs) | inputs[0] for outputs in zip(*branches, strict=True)]
    if len(inner) == 1 and (len(inner[0].invars), len(inner[0].outvars)) == (len(inputs), len(equation.outvars)):
        return propagate(inner[0], inputs, sampling=sampling)

    to_integer = name == "convert_element_type" and params["new_dtype"].kind in "biu"
    if name == "random_wrap":
        together |= Source.CHANCE
    elif name in ("gather", "dynamic_slice") and Source.STEP not in union(inputs[1:]):
        together = inputs[0] | (together & Source.JUMP)  # picking a row blindly is smooth in what the rows hold
    elif (name in _DRAWS or to_integer) and sampling and (Source.INPUT | Source.CHANCE) in together:
        together |= Source.JUMP
    is_step = name in _STEPS or (name == "sort" and len(inputs) > 1)
    floats = (jnp.issubdtype(getattr(atom.aval, "dtype", bool), jnp.inexact) for atom in equation.outvars)
    return [together if is_float and not is_step else _stepped(together) for is_float in floats]


def _through_own_derivative(params: Any, together: Source) -> Source:
    """JAX's rules and ppjax's are right. A user's may pass straight through a step."""
    if "_prim" in params:
        is_trusted = type(params["_prim"]).__module__.startswith(("jax._src.numpy", "jax._src.nn"))
    else:
        is_trusted = (params["call_jaxpr"].jaxpr.debug_info.func_filename or "").startswith(_TRUSTED)
    return together if is_trusted else together | _stepped(together)


def _stepped(source: Source) -> Source:
    return source & ~Source.INPUT | Source.STEP if Source.INPUT in source else source


def scan_sizes(params: Any) -> tuple[int, int]:
    constants, carry, _ = params["ft_in"].unpack()
    return len(constants), len(carry)


def _loop(body: Any, inputs: list[Source], constants: int, carried: int, sampling: bool) -> list[Source]:
    while True:
        outputs = propagate(body, inputs, sampling=sampling)
        before = inputs[constants : constants + carried]
        after = [old | new for old, new in zip(before, outputs, strict=False)]
        if after == before:
            return after + outputs[carried:]
        inputs = inputs[:constants] + after + inputs[constants + carried :]
