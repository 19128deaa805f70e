"""Arrays as functions from an index to a value.

Nothing is computed until an entry is asked for. So a chain of operations becomes one loop, an entry that nobody
reads costs nothing, and a change of shape is only a change of index.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ppjax.kernel.ir import UNROLLED, Builder, Index, Position, Value, deepest
from ppjax.kernel.memory import Buffer, Order


class Array:
    """`entry(index)` emits the code for one entry, from those of `sources`. A `view` only picks among them."""

    def __init__(
        self,
        builder: Builder,
        shape: Sequence[int],
        dtype: np.dtype,
        entry: Callable[[Index], Value],
        sources: Iterable[Array] = (),
        view: bool = False,
    ) -> None:
        self.builder, self.shape, self.dtype, self.entry, self.view = builder, tuple(shape), dtype, entry, view
        self.sources, self.home, self.entries = tuple(sources), builder.scope, dict[Index, Value]()
        self.varying: bool = any(source.varying for source in self.sources)
        self.depth: int = 1 + max((source.depth for source in self.sources), default=0)
        self.buffer: Buffer | None = None
        self.repeated = set[int]()  # axes along which it is known not to change

    @classmethod
    def stored(cls, buffer: Buffer) -> Array:
        """What `buffer` holds now."""
        array = cls(buffer.builder, buffer.shape, buffer.dtype, NotImplemented)
        array.move_to(buffer)
        return array

    @classmethod
    def constant(cls, builder: Builder, values: np.ndarray) -> Array:
        alike = values.tobytes() == np.resize(values.ravel()[:1], values.size).tobytes()

        def entry(index: Index) -> Value:
            if alike or all(isinstance(position, int) for position in index):
                return builder.constant(values.flat[0] if alike else values[index], values.dtype)  # type: ignore[index]
            if array not in builder.root.memo:
                name, data = "@" + builder.name("table")[1:], "\\" + values.tobytes().hex("\\")
                builder.globals.add(f'{name} = private constant [{values.nbytes} x i8] c"{data}", align 64')
                builder.root.memo[array] = Buffer(builder, name, values.shape, values.dtype, Order.SHARED), {}
            buffer, pieces = builder.root.memo[array]
            return buffer.load(index, pieces)

        array = cls(builder, values.shape, values.dtype, entry, view=True)
        array.repeated = {axis for axis, size in enumerate(values.shape) if alike and size > 1}
        return array

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_small(self) -> bool:
        return self.size <= self.builder.unrolled

    @property
    def is_uniform(self) -> bool:
        return not self.varying and all(size == 1 or axis in self.repeated for axis, size in enumerate(self.shape))

    def __getitem__(self, index: Index) -> Value:
        if index not in self.entries:
            with self.builder.at(deepest(self.home, index)):
                self.entries[index] = self.entry(index)
        return self.entries[index]

    def move_to(self, buffer: Buffer) -> None:
        """From now on, read it from `buffer`, which has been filled with it."""
        pieces: dict[object, list[Value]] = {}
        self.buffer, self.sources, self.view, self.depth = buffer, (), True, 0
        self.entry, self.varying = lambda index: buffer.load(index, pieces), buffer.order.varies


def ancestry(arrays: Iterable[Array], short_of: Array | None = None) -> dict[Array, None]:
    """These, and all that they are computed from, in a fixed order."""
    found, waiting = dict[Array, None](), list(arrays)
    while waiting:
        if (array := waiting.pop()) not in found and array is not short_of:
            found[array] = None
            waiting += array.sources
    return found


def looped_axes(shape: Sequence[int], unrolled: int = UNROLLED) -> int:
    return next(axes for axes in range(len(shape) + 1) if math.prod(shape[axes:]) <= unrolled)


def best_order(shape: Sequence[int], lanes: int, varying: bool, is_table: bool) -> Order:
    """A table is an array of which a step touches only some rows."""
    is_tall = len(shape) > 1 and looped_axes(shape) == 1 and shape[0] > UNROLLED
    if lanes == 1 and is_tall and not is_table:
        return Order.BY_COLUMN
    return Order.SHARED if not varying else Order.LANES_FIRST if is_table else Order.LANES_LAST


@contextlib.contextmanager
def every_index(builder: Builder, shape: Sequence[int], looped: int = 0) -> Iterator[list[Index]]:
    """Open loops over the first axes, at least `looped` of them, and give the indices that the last ones spell out."""
    axes = max(looped_axes(shape, builder.unrolled), looped)
    with contextlib.ExitStack() as loops:
        outer: list[Position] = [loops.enter_context(builder.loop(size)) if size > 1 else 0 for size in shape[:axes]]
        yield [(*outer, *inner) for inner in itertools.product(*map(range, shape[axes:]))]


def fill(buffer: Buffer, array: Array) -> Index:
    """Returns one of the indices that the last loop's turn writes to."""
    if not array.size:
        return ()
    if buffer.order is Order.LANES_FIRST and array.is_uniform:  # any order will do, and this one has whole vectors
        value, buffer = array[(0,) * len(array.shape)], dataclasses.replace(buffer, order=Order.LANES_LAST)
        with every_index(buffer.builder, buffer.room) as indices:
            buffer.store([(index, value) for index in indices])
        return ()
    with every_index(buffer.builder, array.shape) as indices:
        buffer.store([(index, array[index]) for index in indices])
    return indices[0]


def in_place(buffer: Buffer, write: Callable[[], Index]) -> bool:
    """Emit `write`, which is like `fill` and may read `buffer`, unless it might read what it has written."""
    builder, buffer.loads = buffer.builder, []
    with builder.inner() as trial:
        turn = [(axis, at) for axis, at in enumerate(write()) if isinstance(at, Value)]
    loads, buffer.loads = buffer.loads, None
    if any(index[axis] is not at for index, scope in loads for axis, at in turn if scope.is_within(at.scope)):
        return False
    builder.do(*trial.lines)
    return True


def fill_in_place(buffer: Buffer, array: Array) -> bool:
    return in_place(buffer, lambda: fill(buffer, array))
