"""A function of one replicate, as a CUDA kernel that gives each replicate a thread."""

import math
from typing import Any

from ppjax.kernel.frame import Frame
from ppjax.kernel.ir import INDEX, Builder, Value
from ppjax.kernel.lowering import Module, Packing
from ppjax.kernel.memory import WARP, Buffer, Order, part_of_thread
from ppjax.kernel.steps import Variable, Variation, flatten

BLOCK = 2 * WARP  # threads; so few that a small run still spreads over the card

_ORDERS = {Order.LANES_LAST: Order.INTERLEAVED, Order.LANES_FIRST: Order.SHARED}
_PROLOGUE = f"""
%block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
%place = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
%first = mul nuw i32 %block, {BLOCK}
%short = add nuw i32 %first, %place
%thread = zext i32 %short to i64
%warp = udiv i64 %thread, {WARP}
%lane = urem i64 %thread, {WARP}
"""
_DECLARATIONS = [f"declare i32 @llvm.nvvm.read.ptx.sreg.{name}.x()" for name in ("ctaid", "tid")]


def lower_to_threads(program: Any, shared: int, updated: int, packed: Packing) -> Module:
    """As `lower` does for `WARP` lanes. It defines `replicates(threads, count, each, *per_point, scratch, *arrays)`.

    The `count` replicates are those of several points, which have `each`. A shared array whose `per_point` is 1 has
    a copy for every point. The `threads` take the replicates in turns, and every warp needs `scratch_bytes`.
    """
    body, builder, variation = flatten(program), Builder(1, threads=True), Variation(1)
    variation.of(body, (False,) * len(body.inputs))
    numbers = ["%threads", "%count", "%each", *(f"%per_point{number}" for number in range(shared))]
    thread, threads, count, each, *per_point = (Value(it, INDEX, False, builder.root) for it in ["%thread", *numbers])
    pointers = [f"%array{number}" for number in range(len(body.inputs))]

    ahead = builder.binary("sub", builder.binary("add", count, threads), builder.binary("add", thread, 1))
    with builder.loop(builder.binary("udiv", ahead, threads)) as turn:
        replicate = builder.binary("add", builder.binary("mul", turn, threads), thread)
        point, warp = builder.binary("udiv", replicate, each), builder.binary("udiv", replicate, WARP)
        buffers = [
            _of_point(builder, pointers[number], it, builder.binary("mul", point, per_point[number]))
            for number, it in enumerate(body.inputs[:shared])
        ] + [
            _of_thread(builder, pointers[shared + number], it, warp, *packed.get(number, (Order.LANES_FIRST, it.shape)))
            for number, it in enumerate(body.inputs[shared:])
        ]
        Frame.update(builder, variation, body, buffers, updated)

    # XLA aligns every buffer to 16 bytes or more, which lets a thread load two entries at once.
    parameters = [f"i64 {it}" for it in numbers] + [f"ptr noalias align 16 {it}" for it in ["%spare", *pointers]]
    lines = [
        *sorted(builder.globals),
        *_DECLARATIONS,
        f"define ptx_kernel void @replicates({', '.join(parameters)}) {{",
    ]
    lines += [_PROLOGUE, f"%scratch = getelementptr inbounds [{builder.scratch_bytes} x i8], ptr %spare, i64 %warp"]
    text = "\n".join([*lines, *builder.entry, *builder.root.lines, "ret void", "}"])
    return Module(text, len(pointers), builder.scratch_bytes)


def _of_point(builder: Builder, pointer: str, like: Variable, point: Value) -> Buffer:
    start = builder.skip(pointer, math.prod(like.shape) * like.dtype.itemsize, point)
    return Buffer(builder, start, like.shape, like.dtype, Order.SHARED)


def _of_thread(
    builder: Builder, pointer: str, like: Variable, warp: Value, order: Order, room: tuple[int, ...]
) -> Buffer:
    start = builder.skip(pointer, WARP * math.prod(room) * like.dtype.itemsize, warp)
    own = builder.assign(part_of_thread(start, room, like.dtype, _ORDERS[order]))
    return Buffer(builder, own, like.shape, like.dtype, _ORDERS[order], room)
