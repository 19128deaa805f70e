"""Operations on one entry, with XLA's results for NaN, overflow and division by zero."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ppjax.kernel import approximate, elementary
from ppjax.kernel.ir import BOOL, Builder, Unsupported, Value, scalar_type
from ppjax.kernel.steps import Body, flatten

# For floats, signed integers, and unsigned ones or booleans. Multiplies and adds may fuse; there is no other fast-math.
_INSTRUCTIONS = {
    "add": ("fadd contract", "add", "add"),
    "add_any": ("fadd contract", "add", "add"),
    "sub": ("fsub contract", "sub", "sub"),
    "mul": ("fmul contract", "mul", "mul"),
    **{name: (name,) * 3 for name in ("and", "or", "xor")},
}
_COMPARISONS = {name: (f"o{name}", f"s{name}", f"u{name}") for name in ("lt", "le", "gt", "ge")}
_COMPARISONS |= {"eq": ("oeq", "eq", "eq"), "ne": ("une", "ne", "ne")}
_INTRINSICS = {"max": ("maximum", "smax", "umax"), "min": ("minimum", "smin", "umin")}
_INTRINSICS |= {name: (name,) * 3 for name in ("sqrt", "floor", "ceil", "fma", "fmuladd")} | {
    "population_count": ("ctpop",) * 3
}
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}
# The C library's, a lane at a time, or on a GPU libdevice's. They are seldom in a gradient.
_LIBRARY = frozenset(
    "acos acosh asin asinh atan atan2 atanh cbrt cos cosh exp2 lgamma nextafter pow sin sinh tan".split()
)
_OTHERS = "abs bitcast_convert_type convert_element_type div neg rem round select_n".split()

NAMES = frozenset([*_INSTRUCTIONS, *_COMPARISONS, *_INTRINSICS, *_SHIFTS, *_LIBRARY, *_OTHERS, *elementary.FUNCTIONS])


def apply(builder: Builder, name: str, params: dict[str, Any], dtype: np.dtype, *values: Value) -> Value:
    """`dtype` is the result's."""
    a, b = values[0], values[-1]
    kind = {"f": 0, "i": 1}.get(a.dtype.kind, 2)
    match name:
        case _ if name in _INSTRUCTIONS:
            a, b = (convert(builder, value, dtype) for value in values)
            return builder.binary(_INSTRUCTIONS[name][kind], a, b)
        case _ if name in _COMPARISONS:
            return builder.compare(_COMPARISONS[name][kind], a, b)
        case "sqrt" if builder.threads and dtype.itemsize == 4:
            return approximate.sqrt(builder, a)
        case _ if name in _INTRINSICS:
            return builder.intrinsic(_INTRINSICS[name][kind], *values)
        case _ if name in _SHIFTS:
            return _shift(builder, _SHIFTS[name], a, b)
        case _ if name in _LIBRARY:
            return _from_library(builder, name, [convert(builder, value, dtype) for value in values])
        case "convert_element_type":
            return convert(builder, a, dtype)
        case "bitcast_convert_type":
            return builder.cast("bitcast", a, dtype)
        case "select_n":
            return _choose(builder, a, values[1:])
        case "div" | "rem" if kind:
            return _divide(builder, name, a, b)
        case "div":
            return builder.binary("fdiv", a, b)
        case "rem":
            return _from_library(builder, "fmod", [a, b])  # LLVM's own is inexact on a GPU
        case "neg" if kind:
            return builder.binary("sub", builder.constant(0, dtype), a)
        case "neg":
            return builder.value(f"fneg {builder.operand(a, a.varying)}", dtype, a.varying)
        case "abs":
            return builder.intrinsic("abs", a, flags=("i1 false",)) if kind else builder.intrinsic("fabs", a)
        case "round":
            return builder.intrinsic("roundeven" if params["rounding_method"] else "round", a)
    options = tuple((key, params[key]) for key in ("y",) if key in params)
    body = _traced(elementary.FUNCTIONS[name], options, *(it.dtype for it in values))
    return _spell_out(builder, body, values, builder.threads and name in elementary.WITH_MODERATE_DIVISORS)


def convert(builder: Builder, value: Value, dtype: np.dtype) -> Value:
    old = value.dtype
    if dtype == BOOL and old != BOOL:
        return builder.compare("une" if old.kind == "f" else "ne", value, 0)
    if old.kind == "f" and dtype.kind != "f":
        return _to_integer(builder, value, dtype)
    if dtype.kind == "f":
        longer = "fpext" if dtype.itemsize > old.itemsize else "fptrunc"
        return builder.cast({"f": longer, "i": "sitofp"}.get(old.kind, "uitofp"), value, dtype)
    extension = "sext" if old.kind == "i" else "zext"
    return builder.cast("trunc" if dtype.itemsize < old.itemsize else extension, value, dtype)


def _to_integer(builder: Builder, value: Value, dtype: np.dtype) -> Value:
    """It saturates, and NaN is 0."""
    limits, whole = np.iinfo(dtype), builder.cast("fptosi" if dtype.kind == "i" else "fptoui", value, dtype)
    for word, bound, result in ("ole", limits.min, limits.min), ("oge", limits.max + 1, limits.max), ("uno", 0, 0):
        whole = builder.select(builder.compare(word, value, float(bound)), builder.constant(result, dtype), whole)
    return whole


def _choose(builder: Builder, which: Value, cases: tuple[Value, ...]) -> Value:
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        reached = (
            which
            if which.dtype == BOOL
            else builder.compare("sge" if which.dtype.kind == "i" else "uge", which, number)
        )
        chosen = builder.select(reached, case, chosen)
    return chosen


def _shift(builder: Builder, word: str, a: Value, b: Value) -> Value:
    width = 8 * a.dtype.itemsize
    beyond = builder.binary(word, a, width - 1) if word == "ashr" else builder.constant(0, a.dtype)
    return builder.select(builder.compare("ult", b, width), builder.binary(word, a, b), beyond)


def _divide(builder: Builder, name: str, a: Value, b: Value) -> Value:
    """x/0 has every bit set and x % 0 is x. The quotient that overflows wraps."""
    by_zero = traps = builder.compare("eq", b, 0)
    if signed := a.dtype.kind == "i":
        overflows = builder.binary("and", builder.compare("eq", a, np.iinfo(a.dtype).min), builder.compare("eq", b, -1))
        traps = builder.binary("or", by_zero, overflows)
    result = builder.binary(("s" if signed else "u") + name, a, builder.select(traps, builder.constant(1, a.dtype), b))
    return builder.select(by_zero, a if name == "rem" else builder.constant(-1, a.dtype), result)


def _from_library(builder: Builder, name: str, values: list[Value]) -> Value:
    dtype = values[0].dtype
    function = "__nv_" * builder.threads + name + "f" * (dtype.itemsize == 4)

    def one(lane: int) -> Value:
        operands = (builder.operand(builder.lane(value, lane), False) for value in values)
        text = builder.call(scalar_type(dtype), function, *operands, pure=True)
        return Value(text, dtype, False, builder.scope)

    return builder.from_lanes(list(map(one, range(builder.lanes)))) if any(it.varying for it in values) else one(0)


@functools.cache
def _traced(function: Callable[..., Any], options: tuple[tuple[str, Any], ...], *dtypes: np.dtype) -> Body:
    operands = (jax.ShapeDtypeStruct((), dtype) for dtype in dtypes)
    with jax.enable_x64(True):
        return flatten(jax.make_jaxpr(functools.partial(function, **dict(options)))(*operands))


def _spell_out(builder: Builder, body: Body, inputs: tuple[Value, ...], divides_quickly: bool) -> Value:
    values = dict(zip(body.inputs, inputs, strict=True))
    for step in body.steps:
        if step.name not in NAMES:
            raise Unsupported(step.name)
        operands = (
            values[it] if it.constant is None else builder.constant(it.constant, it.dtype) for it in step.inputs
        )
        if divides_quickly and step.name == "div":
            values[step.outputs[0]] = approximate.divide(builder, *operands)
        else:
            values[step.outputs[0]] = apply(builder, step.name, step.params, step.outputs[0].dtype, *operands)
    (result,) = body.outputs
    return values[result] if result.constant is None else builder.constant(result.constant, result.dtype)
