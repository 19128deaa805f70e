"""Where arrays are kept, and how lanes read and write different rows of them."""

import dataclasses
import enum
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ppjax.kernel.ir import BOOL, Builder, Index, Position, Scope, Value, scalar_type

WARP = 32  # threads that a GPU runs in step

_MOST_ON_STACK = 4096  # bytes of one array. LLVM keeps it in registers if every index is known
_CACHED = 1 << 20  # bytes of a table, up to which a prefetch costs more than it saves
_PIECE = 4  # entries of a row that a lane loads at once


class Order(enum.Enum):
    SHARED = "one copy for all lanes"
    BY_COLUMN = "the same with its first axis last, so that a single lane's loop over that axis vectorises"
    LANES_LAST = "[…, lane]: an entry of every lane is one vector"
    LANES_FIRST = "[lane, …]: a lane's row is in one cache line"
    INTERLEAVED = "[…, thread]: one thread's part of LANES_LAST, so that a warp reads an entry in one access"

    @property
    def varies(self) -> bool:
        return self in (Order.LANES_LAST, Order.LANES_FIRST)


def padded(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A table's shape, with rows of whole pieces. Those need no mask, and a load can take them from a recent store."""
    return (*shape[:-1], shape[-1] + -shape[-1] % _PIECE) if len(shape) > 1 and shape[-1] > 2 else shape


def part_of_thread(pointer: str, room: tuple[int, ...], dtype: np.dtype, order: Order) -> str:
    """The instruction that finds this thread's array among those of its warp."""
    apart = 1 if order is Order.INTERLEAVED else math.prod(room)
    return f"getelementptr inbounds [{apart * dtype.itemsize} x i8], ptr {pointer}, i64 %lane"


@dataclasses.dataclass(eq=False)
class Buffer:
    """Every index must be in range. `room` is the shape with its padding, which may hold anything."""

    builder: Builder
    pointer: str
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Order
    room: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self.room = self.room or self.shape
        self.kept = np.dtype(np.uint8) if self.dtype == BOOL else self.dtype
        self.loads: list[tuple[Index, Scope]] | None = None  # if a list: each index read, and where

    @classmethod
    def allocate(cls, builder: Builder, shape: tuple[int, ...], dtype: np.dtype, order: Order) -> Buffer:
        room = padded(shape) if order is Order.LANES_FIRST else shape
        size = math.prod(room) * dtype.itemsize * (builder.lanes if order.varies else 1)
        # A GPU's driver sets a stack aside for every thread that the card can hold.
        if math.prod(room) <= builder.unrolled if builder.threads else size <= _MOST_ON_STACK:
            return cls(builder, builder.stack(f"[{max(size, 1)} x i8]"), shape, dtype, order, room)
        name, offset = builder.name("s"), builder.scratch_bytes
        builder.entry.append(f"{name} = getelementptr inbounds i8, ptr %scratch, i64 {offset}")
        if builder.threads:
            part, name, size = part_of_thread(name, room, dtype, order), builder.name("s"), size * WARP
            builder.entry.append(f"{name} = {part}")
        builder.scratch_bytes += -(-size // 64) * 64
        return cls(builder, name, shape, dtype, order, room)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def load(self, index: Index, pieces: dict[object, list[Value]]) -> Value:
        """`pieces` remembers the parts of rows that have been read since the last write."""
        builder, (start, column, length) = self.builder, self._locate(index)
        if builder.prefetching:
            copies = builder.lanes if self.order.varies else 1
            for pointer in self._pointers(start, column) if copies * self.nbytes > _CACHED else ():
                builder.call("void", "llvm.prefetch.p0", pointer, "i32 0", "i32 3", "i32 1")
            return builder.constant(0, self.dtype)
        if self.loads is not None:
            self.loads.append((index, builder.scope))
        if self._is_one_access(start):
            varying = self.order is Order.LANES_LAST
            text = f"load {builder.type(self.kept, varying)}, {self._pointers(start, column)[0]}"
            value = builder.value(f"{text}, align {self.kept.itemsize}", self.kept, varying)
        elif length > 1 and self.order is not Order.LANES_LAST:
            first = max(min(column - column % _PIECE, length - _PIECE), 0)
            if (start, first) not in pieces:
                pieces[start, first] = _load_rows(builder, self._pointers(start, first), self.kept, min(length, _PIECE))
            value = pieces[start, first][column - first]
        else:
            loads = (f"load {scalar_type(self.kept)}, {pointer}" for pointer in self._pointers(start, column))
            value = builder.from_lanes([builder.value(text, self.kept) for text in loads])
        return builder.compare("ne", value, 0) if self.dtype == BOOL else value

    def store(self, entries: Iterable[tuple[Index, Value]]) -> None:
        builder, rows = self.builder, defaultdict[Position, dict[int, Value]](dict)
        for index, value in entries:
            start, column, _ = self._locate(index)
            rows[start][column] = builder.cast("zext", value, self.kept)
            if self.order is Order.LANES_FIRST and len(index) > 1 and index[-1] == self.shape[-1] - 1:
                spare = range(column + 1, column + 1 + padded(self.shape)[-1] - self.shape[-1])
                rows[start] |= dict.fromkeys(
                    spare[: self.room[-1] - self.shape[-1]], Value("poison", self.kept, False, builder.root)
                )
        for start, row in rows.items():
            in_pieces = self.order is Order.LANES_FIRST and len(row) > 1 and max(row) - min(row) + 1 == len(row)
            for first in range(min(row), max(row) + 1, _PIECE) if in_pieces else ():
                first = max(min(first, max(row) + 1 - _PIECE), min(row))
                values = [row[column] for column in range(first, first + min(len(row), _PIECE))]
                _store_rows(builder, self._pointers(start, first), values)
            for column, value in () if in_pieces else row.items():
                for lane, pointer in enumerate(self._pointers(start, column)):
                    whole = self._is_one_access(start)
                    text = builder.operand(
                        value if whole else builder.lane(value, lane), whole and self.order is Order.LANES_LAST
                    )
                    builder.do(f"store {text}, {pointer}, align {self.kept.itemsize}")

    def _locate(self, index: Index) -> tuple[Position, int, int]:
        """Where a row starts, the column, and the row's length. The row spans the last axes whose index is known."""
        builder, column, length = self.builder, 0, 1
        if self.order is Order.BY_COLUMN:
            flat: Position = 0
            for position, size in zip((*index[1:], index[0]), (*self.shape[1:], self.shape[0]), strict=True):
                flat = builder.add(builder.times(flat, size), position)
            return flat, 0, 1
        split = max((axis + 1 for axis, position in enumerate(index) if isinstance(position, Value)), default=0)
        start: Position = 0
        for position, size in zip(index[:split], self.room, strict=False):
            start = builder.add(builder.times(start, size), position)
        for known, size in zip(index[split:], self.room[split:], strict=True):
            assert isinstance(known, int)
            column, length = column * size + known, length * size
        return builder.times(start, length), column, length

    def _is_one_access(self, start: Position) -> bool:
        return self.order is not Order.LANES_FIRST and not (isinstance(start, Value) and start.varying)

    def _pointers(self, start: Position, column: int) -> list[str]:
        """One, or one for each lane."""
        builder, kind = self.builder, scalar_type(self.kept)
        step = {Order.LANES_LAST: builder.lanes, Order.INTERLEAVED: WARP}.get(self.order, 1)
        apart = {Order.LANES_LAST: 1, Order.LANES_FIRST: math.prod(self.room)}.get(self.order, 0)
        offsets = builder.position(builder.times(start, step))

        def pointer(lane: int) -> str:
            row = builder.assign(
                f"getelementptr inbounds {kind}, ptr {self.pointer}, i64 {builder.lane(offsets, lane).text}"
            )
            return "ptr " + builder.assign(
                f"getelementptr inbounds {kind}, ptr {row}, i64 {column * step + lane * apart}"
            )

        return [pointer(lane) for lane in range(1 if self._is_one_access(start) else builder.lanes)]


def _load_rows(builder: Builder, pointers: list[str], dtype: np.dtype, count: int) -> list[Value]:
    """A short vector for each lane, transposed by shuffles. Gather instructions are slower."""
    kind, width = scalar_type(dtype), _PIECE
    piece, mask, suffix = _piece(builder, dtype, count)
    align = f"i32 {dtype.itemsize}"
    parts = [
        builder.call(piece, f"llvm.masked.load.{suffix}", it, align, mask, f"{piece} zeroinitializer")
        for it in pointers[::2] + pointers[1::2]
    ]
    while width < builder.lanes:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts, width = [_shuffle(builder, kind, width, a, b, range(2 * width)) for a, b in pairs], 2 * width
    woven = _weave(builder, kind, (parts[0], parts[2]), (parts[1], parts[3]))
    picks = ([column // 2 * 2 + at // 2 * 4 + at % 2 for at in range(width)] for column in range(_PIECE))
    columns = (_shuffle(builder, kind, width, *woven[column % 2], order) for column, order in enumerate(picks))
    return [Value(column, dtype, True, builder.scope) for column in columns]


def _store_rows(builder: Builder, pointers: list[str], values: list[Value]) -> None:
    dtype, width = values[0].dtype, builder.lanes
    kind, (piece, mask, suffix) = scalar_type(dtype), _piece(builder, dtype, len(values))
    parts = [builder.operand(value, True).partition("> ")[2] for value in values] + ["poison"] * (_PIECE - len(values))
    woven = _weave(builder, kind, (parts[0], parts[1]), (parts[2], parts[3]))
    for lane, pointer in enumerate(pointers):
        at = lane - lane % 2
        row = _shuffle(builder, kind, width, *woven[lane % 2], [at, at + 1, width + at, width + at + 1])
        builder.call("void", f"llvm.masked.store.{suffix}", f"{piece} {row}", pointer, f"i32 {dtype.itemsize}", mask)


def _weave(builder: Builder, kind: str, *pairs: tuple[str, str]) -> list[tuple[str, str]]:
    """The even entries of each pair of vectors, by turns, and then the odd ones. These are the cheapest shuffles."""
    width = builder.lanes
    orders = ([at - at % 2 + odd + at % 2 * width for at in range(width)] for odd in (0, 1))
    return [
        (_shuffle(builder, kind, width, *pairs[0], order), _shuffle(builder, kind, width, *pairs[1], order))
        for order in orders
    ]


def _piece(builder: Builder, dtype: np.dtype, count: int) -> tuple[str, str, str]:
    """A piece's type, the mask of its first `count` entries, and the name of that type in an intrinsic."""
    kind, mask = f"<{_PIECE} x i1>", "splat (i1 1)"
    if count < _PIECE:
        with builder.at(builder.root) as root:  # LLVM makes worse shuffles if it knows which entries are idle
            if (key := ("mask", count)) not in root.memo:
                slot = builder.stack(kind)
                builder.do(
                    f"store volatile {kind} <{', '.join(f'i1 {int(at < count)}' for at in range(_PIECE))}>, ptr {slot}"
                )
                root.memo[key] = builder.assign(f"load volatile {kind}, ptr {slot}")
            mask = root.memo[key]
    name = f"v{_PIECE}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}.p0"
    return f"<{_PIECE} x {scalar_type(dtype)}>", f"{kind} {mask}", name


def _shuffle(builder: Builder, kind: str, width: int, a: str, b: str, order: Sequence[int]) -> str:
    picks = ", ".join(f"i32 {at}" for at in order)
    return builder.assign(
        f"shufflevector <{width} x {kind}> {a}, <{width} x {kind}> {b}, <{len(order)} x i32> <{picks}>"
    )
