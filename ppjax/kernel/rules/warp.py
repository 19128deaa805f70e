"""Values that pass between the threads of a warp."""

import numpy as np

from ppjax.kernel.arrays import Array
from ppjax.kernel.frame import Frame, rule
from ppjax.kernel.ir import INDEX, Builder, Value
from ppjax.kernel.memory import WARP
from ppjax.kernel.steps import Step

_WORD = np.dtype(np.uint32)  # what one shuffle carries


@rule("across_warp")
def _across_warp(frame: Frame, step: Step, table: Array) -> Array:
    builder, (result,) = frame.builder, step.outputs
    own = table[Value("%lane", INDEX, False, builder.root), *[0] * (len(table.shape) - 1)]
    return frame.array(result, lambda index: _from_thread(builder, own, builder.position(index[0])), view=True)


def _from_thread(builder: Builder, own: Value, lane: Value) -> Value:
    whole = np.dtype(f"u{max(own.dtype.itemsize, _WORD.itemsize)}")
    bits = builder.cast("bitcast" if own.dtype.kind == "f" else "zext", own, whole)
    source, found = builder.operand(builder.cast("trunc", lane, _WORD), False), builder.constant(0, whole)
    for shift in range(0, 8 * whole.itemsize, 8 * _WORD.itemsize):
        word = builder.operand(builder.cast("trunc", builder.binary("lshr", bits, shift), _WORD), False)
        text = builder.call("i32", "llvm.nvvm.shfl.sync.idx.i32", "i32 -1", word, source, f"i32 {WARP - 1}")
        part = builder.cast("zext", Value(text, _WORD, False, builder.scope), whole)
        found = builder.binary("or", found, builder.binary("shl", part, shift))
    return builder.cast("bitcast" if own.dtype.kind == "f" else "trunc", found, own.dtype)
