"""LLVM IR as text. A value is a scalar that all lanes share, or a vector if it varies between them."""

import contextlib
import dataclasses
import itertools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

UNROLLED = 40  # the most entries of an array that are spelt out, rather than looped over

_UNROLLED_IN_THREADS = 64  # more overflow a thread's registers; but up to there, any other memory is far slower
_MOST_INSTRUCTIONS = 60_000  # LLVM takes seconds over more

BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)


class Unsupported(Exception):
    """The message names what the kernel cannot do."""


@dataclasses.dataclass(eq=False)
class Scope:
    """Straight code. A loop's or a branch's is joined to its parent's last, so the parent can grow meanwhile."""

    outer: tuple[Scope, ...] = ()
    lines: list[str] = dataclasses.field(default_factory=list)
    memo: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @property
    def depth(self) -> int:
        return len(self.outer)

    def is_within(self, other: Scope) -> bool:
        return other is self or other in self.outer


@dataclasses.dataclass(eq=False, slots=True)
class Value:
    text: str
    dtype: np.dtype
    varying: bool
    scope: Scope


type Position = int | Value
type Index = tuple[Position, ...]


def scalar_type(dtype: np.dtype) -> str:
    return {"float64": "double", "float32": "float", "bool": "i1"}.get(dtype.name) or f"i{8 * dtype.itemsize}"


class Builder:
    """With `threads`, its one lane is a GPU's thread."""

    def __init__(self, lanes: int, threads: bool = False) -> None:
        self.lanes, self.threads, self.numbers = lanes, threads, itertools.count()
        self.vectorises = lanes == 1 and not threads  # whether LLVM is to fill its vectors along the arrays
        self.unrolled = _UNROLLED_IN_THREADS if threads else UNROLLED
        self.scope = self.root = Scope()
        self.entry: list[str] = []  # stack allocations
        self.globals: set[str] = set()
        self.scratch_bytes = 0
        self.prefetching = False  # whether a load is only to ask for its cache line

    def type(self, dtype: np.dtype, varying: bool) -> str:
        return f"<{self.lanes} x {scalar_type(dtype)}>" if varying else scalar_type(dtype)

    def name(self, kind: str = "v") -> str:
        if (number := next(self.numbers)) > _MOST_INSTRUCTIONS:
            raise Unsupported("a step of so many operations")
        return f"%{kind}{number}"

    def do(self, *lines: str) -> None:
        self.scope.lines += lines

    def assign(self, text: str) -> str:
        self.do(f"{(name := self.name())} = {text}")
        return name

    def value(self, text: str, dtype: np.dtype, varying: bool = False) -> Value:
        return Value(self.assign(text), dtype, varying, self.scope)

    def constant(self, number: Any, dtype: Any = INDEX) -> Value:
        dtype, number = np.dtype(dtype), np.asarray(number).astype(dtype).item()
        text = f"0x{struct.pack('>d', number).hex()}" if dtype.kind == "f" else str(int(number))
        return Value(text, dtype, False, self.root)

    def operand(self, value: Value, varying: bool) -> str:
        """With its type, and repeated in every lane if need be."""
        kind, one = self.type(value.dtype, varying), f"{scalar_type(value.dtype)} {value.text}"
        if value.varying or not varying:
            return f"{kind} {value.text}"
        if not value.text.startswith("%"):
            return f"{kind} splat ({one})"
        if (key := ("splat", value)) not in self.scope.memo:
            first = self.assign(f"insertelement {kind} poison, {one}, i32 0")
            everywhere = f"<{self.lanes} x i32> zeroinitializer"
            self.scope.memo[key] = self.assign(f"shufflevector {kind} {first}, {kind} poison, {everywhere}")
        return f"{kind} {self.scope.memo[key]}"

    def binary(self, word: str, a: Value, b: Position | float, dtype: np.dtype | None = None) -> Value:
        b = b if isinstance(b, Value) else self.constant(b, a.dtype)
        varying = a.varying or b.varying
        second = self.operand(b, varying).removeprefix(self.type(b.dtype, varying))
        return self.value(f"{word} {self.operand(a, varying)},{second}", dtype or a.dtype, varying)

    def compare(self, word: str, a: Value, b: Position | float) -> Value:
        return self.binary(f"{'fcmp' if a.dtype.kind == 'f' else 'icmp'} {word}", a, b, BOOL)

    def select(self, condition: Value, yes: Value, no: Value) -> Value:
        varying = condition.varying or yes.varying or no.varying
        choices = f"{self.operand(yes, varying)}, {self.operand(no, varying)}"
        return self.value(f"select {self.operand(condition, condition.varying)}, {choices}", yes.dtype, varying)

    def cast(self, word: str, value: Value, dtype: np.dtype) -> Value:
        if scalar_type(value.dtype) == scalar_type(dtype):
            return dataclasses.replace(value, dtype=dtype)
        text = f"{word} {self.operand(value, value.varying)} to {self.type(dtype, value.varying)}"
        return self.value(text, dtype, value.varying)

    def call(self, result: str, function: str, *operands: str, pure: bool = False) -> str:
        """Each operand comes with its type."""
        kinds = (text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in operands)
        self.globals.add(
            f"declare {result} @{function}({', '.join(kinds)}) nounwind{' willreturn memory(none)' * pure}"
        )
        if result == "void":
            self.do(f"call void @{function}({', '.join(operands)})")
            return ""
        return self.assign(f"call {result} @{function}({', '.join(operands)})")

    def intrinsic(self, name: str, *values: Value, flags: tuple[str, ...] = ()) -> Value:
        dtype, varying = values[0].dtype, any(value.varying for value in values)
        suffix = f"v{self.lanes}" * varying + (f"f{8 * dtype.itemsize}" if dtype.kind == "f" else scalar_type(dtype))
        operands = (self.operand(value, varying) for value in values)
        return Value(
            self.call(self.type(dtype, varying), f"llvm.{name}.{suffix}", *operands, *flags), dtype, varying, self.scope
        )

    def lane(self, value: Value, lane: int) -> Value:
        if value.varying and (value, lane) not in self.scope.memo:
            text = f"extractelement {self.operand(value, True)}, i32 {lane}"
            self.scope.memo[value, lane] = self.value(text, value.dtype)
        return self.scope.memo.get((value, lane), value)

    def from_lanes(self, values: list[Value]) -> Value:
        kind, vector = self.type(values[0].dtype, True), "poison"
        for lane, value in enumerate(values):
            vector = self.assign(f"insertelement {kind} {vector}, {self.operand(value, False)}, i32 {lane}")
        return Value(vector, values[0].dtype, True, self.scope)

    def any(self, mask: Value) -> Value:
        if not mask.varying:
            return mask
        return Value(
            self.call("i1", f"llvm.vector.reduce.or.v{self.lanes}i1", self.operand(mask, True)), BOOL, False, self.scope
        )

    # Positions, worked out here if they are known

    def position(self, position: Position) -> Value:
        return position if isinstance(position, Value) else self.constant(position)

    def add(self, a: Position, b: Position) -> Position:
        if isinstance(a, int):
            return a + b if isinstance(b, int) else self.add(b, a)
        return a if b == 0 else self._shared("add", a, b)

    def times(self, a: Position, factor: int) -> Position:
        return a * factor if isinstance(a, int) else a if factor == 1 else self._shared("mul", a, factor)

    def divmod(self, a: Position, size: int) -> tuple[Position, Position]:
        if isinstance(a, int):
            return divmod(a, size)
        return (a, 0) if size == 1 else (self._shared("udiv", a, size), self._shared("urem", a, size))

    def clamp(self, a: Position, most: int) -> Position:
        if isinstance(a, int) or most == 0:
            return min(max(a, 0), most) if isinstance(a, int) else 0
        with self.at(a.scope):
            if (key := ("clamp", a, most)) not in self.scope.memo:
                self.scope.memo[key] = self.intrinsic(
                    "smin", self.intrinsic("smax", a, self.constant(0)), self.constant(most)
                )
            return self.scope.memo[key]

    def _shared(self, word: str, a: Value, b: Position) -> Value:
        """One value for one sum, so that what is looked up by it is found again."""
        with self.at(deepest(a.scope, (b,))):
            if (key := (word, a, b)) not in self.scope.memo:
                self.scope.memo[key] = self.binary(word, a, b)
            return self.scope.memo[key]

    # Control flow

    @contextlib.contextmanager
    def at(self, scope: Scope) -> Iterator[Scope]:
        before, self.scope = self.scope, scope
        try:
            yield scope
        finally:
            self.scope = before

    def inner(self) -> contextlib.AbstractContextManager[Scope]:
        return self.at(Scope((*self.scope.outer, self.scope)))

    def join_loop(self, test: Scope, going_on: Value, body: Scope) -> None:
        head, inside, end = (self.name("b") for _ in range(3))
        self.do(f"br label {head}", f"{head[1:]}:", *test.lines, f"br i1 {going_on.text}, label {inside}, label {end}")
        self.do(f"{inside[1:]}:", *body.lines, f"br label {head}", f"{end[1:]}:")

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        with self.inner() as body:
            yield
        inside, end = self.name("b"), self.name("b")
        self.do(f"br i1 {condition.text}, label {inside}, label {end}", f"{inside[1:]}:", *body.lines)
        self.do(f"br label {end}", f"{end[1:]}:")

    @contextlib.contextmanager
    def loop(self, count: Position) -> Iterator[Value]:
        counter = self.stack("i64")
        with self.inner() as test:
            now = self.value(f"load i64, ptr {counter}", INDEX)
            going_on = self.compare("slt", now, count)
        with self.inner() as body:
            yield Value(now.text, INDEX, False, body)
            self.do(f"store i64 {self.assign(f'add nuw nsw i64 {now.text}, 1')}, ptr {counter}")
        self.do(f"store i64 0, ptr {counter}")
        self.join_loop(test, going_on, body)

    def skip(self, pointer: str, size: int, count: Value) -> str:
        """`count` times `size` bytes further on."""
        return self.assign(f"getelementptr inbounds [{size} x i8], ptr {pointer}, i64 {count.text}")

    def stack(self, kind: str) -> str:
        self.entry.append(f"{(name := self.name('s'))} = alloca {kind}, align 64")
        return name


def deepest(scope: Scope, index: Index) -> Scope:
    """The outermost place in `scope` where every position is known."""
    for position in index:
        if isinstance(position, Value) and position.scope.depth > scope.depth:
            scope = position.scope
    return scope
