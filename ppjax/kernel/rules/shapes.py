"""Operations that only change where an entry stands."""

import itertools
from collections.abc import Callable, Iterable

from ppjax.kernel.arrays import Array
from ppjax.kernel.frame import Frame, rule
from ppjax.kernel.ir import Index, Position, Value
from ppjax.kernel.steps import Step


def _view(frame: Frame, step: Step, operand: Array, source: Callable[[Index], Iterable[Position]]) -> Array:
    return frame.array(step.outputs[0], lambda index: operand[tuple(source(index))], operand, view=True)


@rule("broadcast_in_dim")
def _broadcast(frame: Frame, step: Step, operand: Array) -> Array:
    return frame.spread(operand, step.outputs[0].shape, step.params["broadcast_dimensions"])


@rule("transpose")
def _transpose(frame: Frame, step: Step, operand: Array) -> Array:
    order = list(step.params["permutation"])
    return _view(frame, step, operand, lambda index: (index[order.index(axis)] for axis in range(len(order))))


@rule("slice")
def _slice(frame: Frame, step: Step, operand: Array) -> Array:
    builder = frame.builder
    starts = step.params["start_indices"]
    strides = step.params["strides"] or [1] * len(operand.shape)

    def source(index: Index) -> Iterable[Position]:
        axes = zip(index, strides, starts, strict=True)
        return [builder.add(builder.times(at, int(stride)), int(start)) for at, stride, start in axes]

    return _view(frame, step, operand, source)


@rule("rev")
def _reverse(frame: Frame, step: Step, operand: Array) -> Array:
    def source(index: Index) -> Iterable[Position]:
        for axis, (at, size) in enumerate(zip(index, operand.shape, strict=True)):
            yield frame.builder.add(frame.builder.times(at, -1), size - 1) if axis in step.params["dimensions"] else at

    return _view(frame, step, operand, source)


@rule("reshape", "squeeze")
def _reshape(frame: Frame, step: Step, operand: Array) -> Array:
    builder, shape = frame.builder, step.outputs[0].shape
    order = (step.name == "reshape" and step.params["dimensions"]) or range(len(operand.shape))
    if operand.shape == shape and list(order) == sorted(order):
        return operand

    def source(index: Index) -> Iterable[Position]:
        """Axes are merged only until both shapes have a boundary, so most indices pass through untouched."""
        found: dict[int, Position] = dict.fromkeys(order, 0)
        old, flat, span = [axis for axis in order if operand.shape[axis] > 1], 0, 1
        for at, size in zip(index, shape, strict=True):
            flat, span = (builder.add(builder.times(flat, size), at), span * size) if size > 1 else (flat, span)  # type: ignore[assignment]
            spans = list(itertools.accumulate((operand.shape[axis] for axis in old), lambda a, b: a * b))
            if span in spans:
                (first, *rest), old = old[: spans.index(span) + 1], old[spans.index(span) + 1 :]
                for axis in reversed(rest):
                    flat, found[axis] = builder.divmod(flat, operand.shape[axis])  # type: ignore[assignment]
                found[first], flat, span = flat, 0, 1
        return (found[axis] for axis in range(len(operand.shape)))

    return _view(frame, step, operand, source)


@rule("concatenate")
def _concatenate(frame: Frame, step: Step, *operands: Array) -> Array:
    builder, axis = frame.builder, step.params["dimension"]
    parts = [operand for operand in operands if operand.shape[axis]]
    starts = list(itertools.accumulate((part.shape[axis] for part in parts[:-1]), initial=0))

    def entry(index: Index) -> Value:
        def of(part: Array, start: int) -> Value:
            own = builder.clamp(builder.add(index[axis], -start), part.shape[axis] - 1)
            return part[*index[:axis], own, *index[axis + 1 :]]

        if isinstance(at := index[axis], int):
            return of(
                *next((part, start) for part, start in zip(parts[::-1], starts[::-1], strict=True) if start <= at)
            )
        value = of(parts[0], 0)
        for part, start in zip(parts[1:], starts[1:], strict=True):
            value = builder.select(builder.compare("sge", at, start), of(part, start), value)
        return value

    return frame.array(step.outputs[0], entry, *parts, view=True)


@rule("pad")
def _pad(frame: Frame, step: Step, operand: Array, padding: Array) -> Array:
    builder = frame.builder

    def entry(index: Index) -> Value:
        source, tests = [], []
        for at, size, (low, high, between) in zip(index, operand.shape, step.params["padding_config"], strict=True):
            if not (low or high or between):
                source.append(at)
                continue
            own, gap = builder.divmod(builder.add(at, -int(low)), int(between) + 1)
            if not size or (isinstance(own, int) and (gap or not 0 <= own < size)):
                return padding[()]
            if isinstance(own, Value):
                tests += [builder.compare("ult", own, size), builder.compare("eq", builder.position(gap), 0)]
            source.append(builder.clamp(own, size - 1))
        value = operand[tuple(source)]
        for test in tests:
            value = builder.select(test, value, padding[()])
        return value

    return frame.array(step.outputs[0], entry, operand, padding, view=True)
