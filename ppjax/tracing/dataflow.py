"""Which values of a traced program depend on which, with no evaluation."""

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

from ppjax.core.trees import PyTree
from ppjax.tracing import traces

SAMPLING = "ppjax_sampling"  # the `jax.named_scope` of code that draws and moves agents


class Source(enum.Flag):
    NONE = 0
    INPUT = enum.auto()  # the inputs in question
    CHANCE = enum.auto()  # a random key
    JUMP = enum.auto()  # a step function of both, taken while sampling


_STEP_FUNCTIONS = frozenset("lt le gt ge floor ceil round sign argmax argmin random_binomial random_poisson".split())
_OWN_DERIVATIVE = frozenset("custom_jvp_call custom_vjp_call custom_linear_solve".split())


def depends_on(function: Callable[[PyTree], PyTree], argument: PyTree) -> bool:
    """Whether the result of `function` reads its argument at all."""
    jaxpr = traces.trace_afresh(function, argument).program.closed.jaxpr
    return Source.INPUT in _union(propagate(jaxpr, [Source.INPUT] * len(jaxpr.invars)))


def jumps_by_chance(jaxpr: Any, inputs: Sequence[bool]) -> bool:
    """Whether the marked inputs change the odds of a discrete draw that the outputs depend on."""
    marks = [Source.INPUT if marked else Source.NONE for marked in inputs]
    return Source.JUMP in _union(propagate(jaxpr, marks))


def propagate(jaxpr: Any, inputs: Sequence[Source], sampling: bool = False) -> list[Source]:
    sources = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> Source:
        return Source.NONE if isinstance(atom, Literal) else sources.get(atom, Source.NONE)

    for equation in jaxpr.eqns:
        inside = sampling or SAMPLING in str(equation.source_info.name_stack)
        outputs = _through(equation, [read(atom) for atom in equation.invars], inside)
        sources.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _union(sources: Sequence[Source]) -> Source:
    return functools.reduce(operator.or_, sources, Source.NONE)


def _through(equation: JaxprEqn, inputs: list[Source], sampling: bool) -> list[Source]:
    name, params, together = equation.primitive.name, equation.params, _union(inputs)
    inner = [] if name in _OWN_DERIVATIVE else list(jaxprs_in_params(params))
    if name == "scan":
        constants, carried = scan_sizes(params)
        return _loop(inner[0], inputs, constants, carried, sampling)
    if name == "while":
        skipped, constants = params["cond_nconsts"], params["body_nconsts"]
        outputs = _loop(params["body_jaxpr"].jaxpr, inputs[skipped:], constants, len(equation.outvars), sampling)
        (going_on,) = propagate(params["cond_jaxpr"].jaxpr, inputs[:skipped] + outputs, sampling=sampling)
        return [output | going_on for output in outputs]
    if name == "cond":
        branches = [propagate(branch, inputs[1:], sampling=sampling) for branch in inner]
        return [_union(outputs) | inputs[0] for outputs in zip(*branches, strict=True)]
    if len(inner) == 1 and (len(inner[0].invars), len(inner[0].outvars)) == (len(inputs), len(equation.outvars)):
        return propagate(inner[0], inputs, sampling=sampling)

    to_integer = name == "convert_element_type" and params["new_dtype"].kind in "biu"
    if name == "random_wrap":
        together |= Source.CHANCE
    elif name == "stop_gradient":
        together &= ~Source.INPUT
    elif name in ("gather", "dynamic_slice") and Source.INPUT not in _union(inputs[1:]):
        together = inputs[0] | (together & Source.JUMP)  # picking a row blindly is smooth in what the rows hold
    elif (name in _STEP_FUNCTIONS or to_integer) and sampling and (Source.INPUT | Source.CHANCE) in together:
        together |= Source.JUMP
    return [together] * len(equation.outvars)


def scan_sizes(params: Any) -> tuple[int, int]:
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carry, _ = params["ft_in"].unpack()  # jax ≥ 0.11
    return len(constants), len(carry)


def _loop(body: Any, inputs: list[Source], constants: int, carried: int, sampling: bool) -> list[Source]:
    while True:
        outputs = propagate(body, inputs, sampling=sampling)
        before = inputs[constants : constants + carried]
        after = [old | new for old, new in zip(before, outputs, strict=False)]
        if after == before:
            return after + outputs[carried:]
        inputs = inputs[:constants] + after + inputs[constants + carried :]
