"""Asking for the rows that a later step will read."""

import numpy as np

from ppjax.kernel.arrays import Array, ancestry
from ppjax.kernel.frame import Frame, rule
from ppjax.kernel.ir import Builder, Index, Position, Value
from ppjax.kernel.rules.indexing import as_position
from ppjax.kernel.steps import Step

_CACHE_LINE = 64


@rule("prefetch")
def _prefetch(frame: Frame, step: Step, now: Array, later: Array, *tables: Array) -> Array:
    """Row by row among the other work, which is much faster than all at once."""
    builder, asked = frame.builder, list[Index]()
    stored = [table for table in tables if table.size and all(it.view for it in ancestry([table]))]

    def entry(index: Index) -> Value:
        if all(_in_same_loops(index, other) for other in asked):
            asked.append(index)
            for table in stored:
                _ask(builder, table, builder.clamp(as_position(builder, later[index]), table.shape[0] - 1))
        return now[index]

    return frame.array(now, entry, now, later, view=True)


def _in_same_loops(a: Index, b: Index) -> bool:
    return all(x is y for x, y in zip(a, b, strict=True) if isinstance(x, Value) or isinstance(y, Value))


def _ask(builder: Builder, table: Array, row: Position) -> None:
    columns = list(np.ndindex(table.shape[1:]))
    is_padded = all(it.buffer.room[-1] % 4 == 0 for it in ancestry([table]) if it.buffer)
    wanted = columns[:: _CACHE_LINE // table.dtype.itemsize] + ([] if is_padded else columns[-1:])
    if isinstance(row, Value):
        builder.prefetching = True
        for column in dict.fromkeys(wanted):
            table.entry((row, *column))
        builder.prefetching = False
