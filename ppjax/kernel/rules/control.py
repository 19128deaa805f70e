"""Loops and branches. Where lanes disagree, all go through the code, and each keeps only its own results."""

from collections.abc import Sequence

from ppjax.kernel import scalars
from ppjax.kernel.arrays import Array, every_index
from ppjax.kernel.frame import Frame, rule
from ppjax.kernel.ir import Position, Value
from ppjax.kernel.memory import Buffer
from ppjax.kernel.steps import Step


def _varying(frame: Frame, step: Step, operands: Sequence[Array]) -> tuple[bool, ...]:
    return frame.variation.through(step, tuple(operand.varying for operand in operands))


def _now(buffers: Sequence[Buffer]) -> list[Array]:
    return [Array.stored(buffer) for buffer in buffers]


def _where(frame: Frame, mask: Value, new: Array, old: Array) -> Array:
    chosen = frame.array(old, lambda index: frame.builder.select(mask, new[index], old[index]), new, old)
    chosen.varying = True
    return chosen


def _row(frame: Frame, array: Array, at: Position) -> Array:
    return Array(frame.builder, array.shape[1:], array.dtype, lambda index: array[at, *index], [array], view=True)


@rule("while")
def _while(frame: Frame, step: Step, *operands: Array) -> list[Array]:
    builder = frame.builder
    tested = step.params["cond_nconsts"]
    first = step.params["cond_nconsts"] + step.params["body_nconsts"]
    frame.before_loop(*operands[:first])
    carried = list(map(frame.take, operands[first:], _varying(frame, step, operands), strict=True))
    with builder.inner() as test:
        mask = frame.inner().run(step.bodies[0], [*operands[:tested], *_now(carried)])[0][()]
        going_on = builder.any(mask)
    with builder.inner() as body:
        inner, old = frame.inner(() if mask.varying else carried), _now(carried)
        new = inner.run(step.bodies[1], [*operands[tested:first], *old])
        inner.assign(
            carried, [_where(inner, mask, *pair) for pair in zip(new, old, strict=True)] if mask.varying else new
        )
    builder.join_loop(test, going_on, body)
    return _now(carried)


@rule("scan")
def _scan(frame: Frame, step: Step, *operands: Array) -> list[Array]:
    builder, length, first = frame.builder, step.params["length"], step.params["num_consts"]
    count, varying = step.params["num_carry"], _varying(frame, step, operands)
    frame.before_loop(*operands[:first])
    frame.settle(*operands[first + count :])
    carried = list(map(frame.take, operands[first : first + count], varying[:count], strict=True))
    stacked = list(map(frame.allocate, step.outputs[count:], varying[count:], strict=True))
    with builder.loop(length) as turn:
        at = builder.add(builder.times(turn, -1), length - 1) if step.params["reverse"] else turn
        inner, rows = frame.inner(carried), [_row(frame, array, at) for array in operands[first + count :]]
        results = inner.run(step.bodies[0], [*operands[:first], *_now(carried), *rows])
        for buffer, row in zip(stacked, results[count:], strict=True):
            inner.share(row)
            with every_index(builder, row.shape) as indices:
                buffer.store([((at, *index), row[index]) for index in indices])
        inner.assign(carried, results[:count])
    return _now(carried + stacked)


@rule("cond")
def _cond(frame: Frame, step: Step, which: Array, *operands: Array) -> list[Array]:
    builder, last = frame.builder, len(step.bodies) - 1
    results = list(map(frame.allocate, step.outputs, _varying(frame, step, (which, *operands)), strict=True))
    frame.settle(*(operand for operand in operands if not operand.is_small))
    chosen = builder.position(builder.clamp(scalars.convert(builder, which[()], builder.constant(0).dtype), last))
    for number, branch in enumerate(step.bodies):
        mask = builder.compare("eq", chosen, number)
        with builder.only_if(builder.any(mask)):
            inner = frame.inner()
            new = inner.run(branch, operands)
            masked = mask.varying and number  # the first may write every lane, as later ones then write their own
            inner.assign(
                results,
                [_where(inner, mask, *pair) for pair in zip(new, _now(results), strict=True)] if masked else new,
            )
    return _now(results)
