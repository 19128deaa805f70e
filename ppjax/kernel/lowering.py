"""A function of one replicate, as an LLVM module that runs many."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import ppjax.kernel.rules  # noqa: F401
from ppjax.kernel.frame import Frame
from ppjax.kernel.ir import INDEX, Builder, Value
from ppjax.kernel.memory import Buffer, Order
from ppjax.kernel.steps import Variable, Variation, flatten

type Packing = Mapping[int, tuple[Order, tuple[int, ...]]]

_ATTRIBUTES = 'noinline "prefer-vector-width"="512"'


class Module(NamedTuple):
    text: str
    arrays: int
    scratch_bytes: int


def lower(program: Any, shared: int, updated: int, lanes: int, packed: Packing) -> Module:
    """It defines `tiles(count, scratch, *arrays)`, which runs `count` tiles of `lanes` replicates.

    The first `shared` inputs are the same for every replicate, and the others have replicates on a first axis.
    The results take the place of the last `updated` inputs. `packed` has the order and room of those others, by
    number, that are not plain arrays.
    """
    body, builder, variation = flatten(program), Builder(lanes), Variation(lanes)
    variation.of(body, tuple(number >= shared and lanes > 1 for number in range(len(body.inputs))))
    pointers = [f"%array{number}" for number in range(len(body.inputs))]
    common = [
        Buffer(builder, at, it.shape, it.dtype, Order.SHARED)
        for at, it in zip(pointers, body.inputs[:shared], strict=False)
    ]
    with builder.loop(Value("%count", INDEX, False, builder.root)) as tile:
        plain = Order.LANES_FIRST if lanes > 1 else Order.SHARED
        own = [
            _tile_of(builder, pointers[shared + number], it, tile, *packed.get(number, (plain, it.shape)))
            for number, it in enumerate(body.inputs[shared:])
        ]
        Frame.update(builder, variation, body, common + own, updated)
    parameters = "".join(f", ptr noalias {pointer}" for pointer in pointers)
    head = f"define void @tiles(i64 %count, ptr noalias %scratch{parameters}) {_ATTRIBUTES} {{"
    text = "\n".join([*sorted(builder.globals), head, *builder.entry, *builder.root.lines, "ret void", "}"])
    return Module(text, len(pointers), builder.scratch_bytes)


def _tile_of(
    builder: Builder, pointer: str, like: Variable, tile: Value, order: Order, room: tuple[int, ...]
) -> Buffer:
    start = builder.skip(pointer, builder.lanes * math.prod(room) * like.dtype.itemsize, tile)
    return Buffer(builder, start, like.shape, like.dtype, order, room)
