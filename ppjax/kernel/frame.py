"""Running a body's steps on lazy arrays: what to store, when, and whose memory may be reused."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ppjax.kernel.arrays import Array, ancestry, best_order, fill, fill_in_place, in_place
from ppjax.kernel.ir import Builder, Index, Unsupported, Value
from ppjax.kernel.memory import Buffer, Order
from ppjax.kernel.steps import Body, Variable, Variation

type Rule = Callable[..., Any]

# By primitive. A rule takes the frame, the step and its operands, and gives an array or a list of them.
RULES: dict[str, Rule] = {}

_DEEPEST = 60  # operations in a chain, each of which takes some of Python's stack


def rule(*names: str) -> Callable[[Rule], Rule]:
    return lambda function: RULES.update(dict.fromkeys(names, function)) or function


class Frame:
    """One body's arrays. It may write only to the buffers that it `owns`, and only once nothing else needs them."""

    def __init__(self, builder: Builder, variation: Variation, owns: Iterable[Buffer] = ()) -> None:
        self.builder, self.variation, self.owns, self.scope = builder, variation, set(owns), builder.scope
        self.live: dict[Variable, Array] = {}  # those that a later step reads
        self.held: list[Array] = []  # those that this step does

    def inner(self, owns: Iterable[Buffer] = ()) -> Frame:
        return Frame(self.builder, self.variation, owns)

    @classmethod
    def update(cls, builder: Builder, variation: Variation, body: Body, inputs: list[Buffer], updated: int) -> None:
        """Run `body`, and write its results over the last `updated` of its inputs."""
        results = inputs[len(inputs) - updated :]
        frame = cls(builder, variation, results)
        frame.assign(results, frame.run(body, list(map(Array.stored, inputs))))

    def run(self, body: Body, inputs: Sequence[Array]) -> list[Array]:
        self.live = {it: array for it, array in zip(body.inputs, inputs, strict=True) if it in body.last_uses}
        for number, step in enumerate(body.steps):
            if step.name not in RULES:
                raise Unsupported(step.name)
            self.held = self._read(step.inputs)
            for variable in step.inputs:
                if body.last_uses[variable] == number:
                    self.live.pop(variable, None)
            results = RULES[step.name](self, step, *self.held)
            results, self.held = results if isinstance(results, list) else [results], []
            self.live |= {it: array for it, array in zip(step.outputs, results, strict=True) if it in body.last_uses}
            self.settle(*(array for array in results if array.depth > _DEEPEST))
        self.held, self.live = self._read(body.outputs), {}
        return list(self.held)

    def _read(self, variables: Iterable[Variable]) -> list[Array]:
        return [self.live[it] if it.constant is None else Array.constant(self.builder, it.constant) for it in variables]

    # Making arrays

    def array(
        self, like: Variable | Array, entry: Callable[[Index], Value], *sources: Array, view: bool = False
    ) -> Array:
        return Array(self.builder, like.shape, like.dtype, entry, sources, view)

    def spread(self, array: Array, shape: Sequence[int], axes: Sequence[int] | None = None) -> Array:
        """Broadcast, with `array`'s own axes at `axes`: by default the first ones."""
        axes = range(len(array.shape)) if axes is None else axes
        if (array.shape, tuple(axes)) == (tuple(shape), tuple(range(len(shape)))):
            return array
        kept = {axis for axis, size in zip(axes, array.shape, strict=True) if size > 1}
        kept -= {axes[axis] for axis in array.repeated}
        looped = [axis for axis, size in enumerate(shape) if size > self.builder.unrolled and axis not in kept]
        if kept and looped and not (array.is_small and max(kept) < looped[0]):
            self.settle(array)  # or a loop would work it out at every turn

        def entry(index: Index) -> Value:
            return array[tuple(index[axis] if axis in kept else 0 for axis in axes)]

        spread = Array(self.builder, shape, array.dtype, entry, [array], view=True)
        spread.repeated = {axis for axis, size in enumerate(shape) if size > 1} - kept
        return spread

    def allocate(self, like: Variable | Array, varying: bool) -> Buffer:
        buffer = Buffer.allocate(self.builder, like.shape, like.dtype, self.order(like, varying))
        self.owns.add(buffer)
        return buffer

    def order(self, like: Variable | Array, varying: bool) -> Order:
        is_large = math.prod(like.shape) > self.builder.unrolled
        is_table = is_large and (like.shape, like.dtype) in self.variation.scattered
        if self.builder.threads:
            return Order.INTERLEAVED if is_large and not is_table else Order.SHARED
        return best_order(like.shape, self.builder.lanes, varying, is_table)

    # Storing them

    def settle(self, *arrays: Array) -> None:
        """Store whatever these compute, so that reading them is cheap."""
        for array in arrays:
            if array.view:
                self.settle(*array.sources)
            elif array.size > 1 or array.depth > _DEEPEST:
                self.share(array)
                self._store(array)

    def before_loop(self, *arrays: Array) -> None:
        """Store the large ones among these, which a loop will read at every turn."""
        for array in (array for array in arrays if not array.is_small):
            self.settle(array)
            by_column = array.shape in self.variation.swept and self.order(array, array.varying) is Order.BY_COLUMN
            if by_column and array.buffer and array.buffer.order is not Order.BY_COLUMN:
                self._copy(array)

    def share(self, array: Array) -> None:
        """Before a loop over `array`: store the parts of it that are needed again later."""
        if array.is_small and all(it.is_small for it in ancestry([array])):
            return
        later = ancestry(self._roots(), short_of=array)
        waiting, seen = list(array.sources), set()
        while waiting:
            if (part := waiting.pop()) not in seen:
                seen.add(part)
                if part in later and not part.is_small:
                    self.settle(part)
                else:
                    waiting += part.sources

    def take(self, array: Array, varying: bool) -> Buffer:
        """A buffer that holds this step's operand `array`, to be overwritten. Its own, if nothing else reads that."""
        if array.buffer is None:
            self.share(array)
        if array.buffer is None and not array.view and array.varying == varying:
            self._store(array)
        self.held.remove(array)
        buffer = array.buffer
        if buffer in self.owns and buffer.order is self.order(array, varying) and not array.is_small:
            self._evict(buffer)
            return buffer
        fill(buffer := self.allocate(array, varying), array)
        return buffer

    def rewrite(self, table: Array, varying: bool, rows: Array, write: Callable[[Buffer], Index]) -> Buffer | None:
        """Put this step's operand `rows` in its operand `table` as they are worked out, if that is safe."""
        self.share(rows)
        buffer, held = table.buffer, self.held
        if buffer is None or buffer not in self.owns or buffer.order is not self.order(table, varying):
            return None
        self.held = [array for array in held if array is not table and array is not rows]
        is_free = all(it.buffer is not buffer for it in ancestry(self._roots()))
        self.held = held
        return buffer if is_free and in_place(buffer, lambda: write(buffer)) else None

    def assign(self, buffers: Sequence[Buffer], arrays: Sequence[Array]) -> None:
        """Write all of `arrays` at once, though they may read `buffers`. It is a body's last act."""
        pairs = [(buffer, array) for buffer, array in zip(buffers, arrays, strict=True) if array.buffer is not buffer]
        self.owns -= {array.buffer for buffer, array in zip(buffers, arrays, strict=True) if array.buffer is buffer}
        self.held, small = list(arrays), []
        for buffer, array in pairs:
            if array.is_small:
                self.share(array)
                small.append((buffer, [(at, array[at]) for at in itertools.product(*map(range, array.shape))]))
        self.held = [array for _, array in pairs if not array.is_small]
        for buffer, array in (pair for pair in pairs if not pair[1].is_small):
            self.share(array)
            self.held.remove(array)
            self.owns.discard(buffer)
            self._evict(buffer)
            if array.buffer is not buffer and not fill_in_place(buffer, array):
                self._copy(array)
                fill(buffer, array)
        for buffer, entries in small:
            buffer.store(entries)

    def _roots(self) -> list[Array]:
        return [*self.live.values(), *self.held]

    def _store(self, array: Array) -> None:
        """Over what it is computed from, if that is needed no more."""
        if not array.is_small and array.home is self.scope:
            needed = {it.buffer for it in ancestry(self._roots(), short_of=array)}
            for buffer in (it.buffer for it in ancestry([array]) if it.buffer in self.owns - needed):
                assert buffer is not None
                wanted = array.shape, array.dtype, self.order(array, array.varying)
                if (buffer.shape, buffer.dtype, buffer.order) == wanted and fill_in_place(buffer, array):
                    return array.move_to(buffer)
        return self._copy(array)

    def _copy(self, array: Array) -> None:
        buffer = Buffer.allocate(self.builder, array.shape, array.dtype, self.order(array, array.varying))
        with self.builder.at(array.home):
            fill(buffer, array)
        array.move_to(buffer)
        if array.home is self.scope:
            self.owns.add(buffer)

    def _evict(self, buffer: Buffer) -> None:
        """Leave nothing that reads `buffer`, by the smallest copies that will do."""
        for root in sorted(self._roots(), key=lambda root: root.size):
            for reader in [it for it in ancestry([root]) if it.buffer is buffer]:
                self._copy(root if root.size < reader.size else reader)
