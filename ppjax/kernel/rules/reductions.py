"""Sums and their like, and matrix products."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ppjax.kernel import scalars
from ppjax.kernel.arrays import Array, every_index
from ppjax.kernel.frame import Frame, rule
from ppjax.kernel.ir import BOOL, Builder, Index, Value
from ppjax.kernel.memory import Buffer, Order
from ppjax.kernel.steps import Step, Variable

_OPERATIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or", "xor": "xor"}


@rule(*(f"reduce_{name}" for name in _OPERATIONS))
def _reduce(frame: Frame, step: Step, operand: Array) -> Array:
    return _reduced(
        frame, _OPERATIONS[step.name.removeprefix("reduce_")], operand, step.params["axes"], step.outputs[0]
    )


@rule("dot_general")
def _dot(frame: Frame, step: Step, *pair: Array) -> Array:
    builder, (result,), (contracted, batch) = frame.builder, step.outputs, step.params["dimension_numbers"]
    shape, free = (*result.shape, *(pair[0].shape[axis] for axis in contracted[0])), itertools.count(len(batch[0]))

    def factor(side: int) -> Array:
        places = {axis: at for at, axis in enumerate(batch[side])}
        places |= {axis: at for at, axis in enumerate(contracted[side], len(result.shape))}
        axes = [places[axis] if axis in places else next(free) for axis in range(len(pair[side].shape))]
        return frame.spread(pair[side], shape, axes)

    a, b, is_logical = factor(0), factor(1), result.dtype == BOOL

    def product(index: Index) -> Value:
        return scalars.apply(
            builder, "mul", {}, result.dtype, *(scalars.convert(builder, it[index], result.dtype) for it in (a, b))
        )

    products = Array(builder, shape, result.dtype, product, (a, b))
    frame.held = [products]
    return _reduced(frame, "or" if is_logical else "add", products, range(len(result.shape), len(shape)), result)


def _reduced(frame: Frame, operation: str, operand: Array, axes: Sequence[int], result: Variable) -> Array:
    builder, axes = frame.builder, sorted(axes)
    lengths = [operand.shape[axis] for axis in axes]

    def combine(index: Index, inners: Sequence[Index]) -> Value:
        def whole(inner: Index) -> Index:
            own, others = iter(inner), iter(index)
            return tuple(next(own if axis in axes else others) for axis in range(len(operand.shape)))

        return _in_pairs(
            builder,
            operation,
            [operand[whole(inner)] for inner in inners] or [_neutral(builder, operation, result.dtype)],
        )

    def in_a_loop(indices: list[Index], shape: tuple[int, ...]) -> Array:
        totals = Buffer.allocate(builder, shape, result.dtype, Order.LANES_LAST if operand.varying else Order.SHARED)
        places = list(itertools.product(*map(range, shape)))
        totals.store((at, _neutral(builder, operation, result.dtype)) for at in places)
        with every_index(builder, lengths) as inners:
            terms = [
                (at, totals.load(at, {}), combine(index, inners)) for at, index in zip(places, indices, strict=True)
            ]
            totals.store((at, _accumulate(builder, operation, total, term)) for at, total, term in terms)
        return Array.stored(totals)

    if math.prod(lengths) <= builder.unrolled:
        return frame.array(result, lambda index: combine(index, list(itertools.product(*map(range, lengths)))), operand)
    if math.prod(result.shape) > builder.unrolled:
        return frame.array(result, lambda index: in_a_loop([index], ())[()], operand)
    frame.share(operand)
    totals = in_a_loop(list(itertools.product(*map(range, result.shape))), result.shape)
    frame.owns.add(totals.buffer)  # type: ignore[arg-type]
    return totals


def _accumulate(builder: Builder, operation: str, total: Value, term: Value) -> Value:
    if operation == "add" and total.dtype.kind == "f" and builder.vectorises:
        return builder.binary("fadd contract reassoc", total, term)  # so that LLVM may vectorise along the sum
    return scalars.apply(builder, operation, {}, total.dtype, total, term)


def _in_pairs(builder: Builder, operation: str, terms: list[Value]) -> Value:
    """A few running totals, which hide each other's latency and let products fuse."""
    totals = terms[: math.isqrt(len(terms))]
    for number, term in enumerate(terms[len(totals) :]):
        at = number % len(totals)
        totals[at] = scalars.apply(builder, operation, {}, term.dtype, totals[at], term)
    return totals[0] if len(totals) == 1 else _in_pairs(builder, operation, totals)


def _neutral(builder: Builder, operation: str, dtype: np.dtype) -> Value:
    if dtype.kind == "f":
        low, high = -np.inf, np.inf
    else:
        low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return builder.constant({"mul": 1, "and": -1, "max": low, "min": high}.get(operation, 0), dtype)
