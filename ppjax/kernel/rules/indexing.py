"""Reading and writing at indices that are known only at run time. None can reach outside its array."""

import functools
import itertools
from collections.abc import Sequence

from jax.lax import GatherScatterMode

from ppjax.kernel import scalars
from ppjax.kernel.arrays import Array, ancestry, every_index
from ppjax.kernel.frame import Frame, rule
from ppjax.kernel.ir import INDEX, Builder, Index, Position, Unsupported, Value
from ppjax.kernel.steps import Step

_CACHE_LINE = 64
_COMBINING = {"add": "add", "sub": "sub", "mul": "mul", "min": "min", "max": "max"}


def _position(builder: Builder, value: Value) -> Position:
    if not value.text.startswith("%"):
        return int(value.text)
    with builder.at(value.scope) as scope:
        if (key := ("position", value)) not in scope.memo:
            wide = (
                builder.intrinsic("umin", value, builder.constant(2**62, value.dtype))
                if value.dtype == "uint64"
                else value
            )
            scope.memo[key] = scalars.convert(builder, wide, INDEX)
        return scope.memo[key]


def _window(builder: Builder, starts: dict[int, Value], shape: Sequence[int], sizes: Sequence[int]) -> list[Position]:
    """Its corner, moved inside."""
    corner = (_position(builder, starts[axis]) if axis in starts else 0 for axis in range(len(shape)))
    return [builder.clamp(at, whole - size) for at, whole, size in zip(corner, shape, sizes, strict=True)]


def _is_inside(builder: Builder, starts: dict[int, Value], shape: Sequence[int], sizes: Sequence[int]) -> Value:
    wanted = (
        (builder.position(_position(builder, start)), shape[axis] - sizes[axis]) for axis, start in starts.items()
    )
    tests = [builder.compare("ule", at, most) for at, most in wanted]
    return functools.reduce(functools.partial(builder.binary, "and"), tests, builder.constant(True, bool))


def _scalars(arrays: Sequence[Array]) -> dict[int, Value]:
    return {axis: array[()] for axis, array in enumerate(arrays)}


@rule("dynamic_slice")
def _dynamic_slice(frame: Frame, step: Step, operand: Array, *starts: Array) -> Array:
    builder, (result,) = frame.builder, step.outputs
    frame.settle(operand)
    corner = _window(builder, _scalars(starts), operand.shape, result.shape)
    sliced = frame.array(result, lambda index: operand[tuple(map(builder.add, corner, index))], operand, view=True)
    sliced.varying |= any(start.varying for start in starts)
    return sliced


@rule("dynamic_update_slice")
def _dynamic_update_slice(frame: Frame, step: Step, operand: Array, update: Array, *starts: Array) -> Array:
    builder = frame.builder
    corner = _window(builder, _scalars(starts), operand.shape, update.shape)
    buffer = frame.take(operand, any(it.varying for it in (operand, update, *starts)))
    frame.share(update)
    with every_index(builder, update.shape) as indices:
        buffer.store([(tuple(map(builder.add, corner, index)), update[index]) for index in indices])
    return Array.stored(buffer)


@rule("gather")
def _gather(frame: Frame, step: Step, operand: Array, indices: Array) -> Array:
    builder, (result,), numbers, sizes = (
        frame.builder,
        step.outputs,
        step.params["dimension_numbers"],
        step.params["slice_sizes"],
    )
    frame.settle(operand)
    windowed = _others(len(operand.shape), numbers.collapsed_slice_dims, numbers.operand_batching_dims)

    def entry(index: Index) -> Value:
        which = tuple(index[axis] for axis in _others(len(index), numbers.offset_dims))
        starts = {axis: indices[*which, at] for at, axis in enumerate(numbers.start_index_map)}
        offsets = {axis: index[at] for axis, at in zip(windowed, numbers.offset_dims, strict=True)}
        offsets |= {
            axis: which[at]
            for axis, at in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
        }
        corner = _window(builder, starts, operand.shape, sizes)
        value = operand[tuple(builder.add(at, offsets.get(axis, 0)) for axis, at in enumerate(corner))]
        if step.params["mode"] != GatherScatterMode.FILL_OR_DROP:
            return value
        filling = builder.constant(step.params["fill_value"], result.dtype)
        return builder.select(_is_inside(builder, starts, operand.shape, sizes), value, filling)

    return frame.array(result, entry, operand, indices)


@rule("scatter", *(f"scatter-{name}" for name in _COMBINING))
def _scatter(frame: Frame, step: Step, operand: Array, indices: Array, updates: Array) -> Array:
    builder, numbers, operation = frame.builder, step.params["dimension_numbers"], step.name.partition("-")[2]
    if not operation and (applied := step.params["update_jaxpr"]) is not None and applied.eqns:
        raise Unsupported(".at[].apply")
    windowed = _others(len(operand.shape), numbers.inserted_window_dims, numbers.operand_batching_dims)
    window = dict(zip(windowed, numbers.update_window_dims, strict=True))
    sizes = [updates.shape[window[axis]] if axis in window else 1 for axis in range(len(operand.shape))]
    frame.settle(updates, indices)
    buffer = frame.take(operand, any(it.varying for it in (operand, indices, updates)))

    def write(which: Index, entries: list[Index]) -> None:
        starts = {axis: indices[*which, at] for at, axis in enumerate(numbers.scatter_dims_to_operand_dims)}
        batch = {
            axis: which[at]
            for axis, at in zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
        }
        corner, pieces, stores = _window(builder, starts, operand.shape, sizes), dict[object, list[Value]](), []
        for index in entries:
            offsets = batch | {axis: index[at] for axis, at in window.items()}
            target, value = (
                tuple(builder.add(at, offsets.get(axis, 0)) for axis, at in enumerate(corner)),
                updates[index],
            )
            if operation:
                value = scalars.apply(builder, operation, {}, value.dtype, buffer.load(target, pieces), value)
            if step.params["mode"] == GatherScatterMode.FILL_OR_DROP:
                value = builder.select(
                    _is_inside(builder, starts, operand.shape, sizes), value, buffer.load(target, pieces)
                )
            stores.append((target, value))
        buffer.store(stores)

    outer = _others(len(updates.shape), numbers.update_window_dims)
    order = [*outer, *numbers.update_window_dims]
    if updates.size and operand.size:
        with every_index(builder, [updates.shape[axis] for axis in order]) as sorted_indices:
            for which, group in itertools.groupby(sorted_indices, lambda index: index[: len(outer)]):
                write(which, [tuple(index[order.index(axis)] for axis in range(len(order))) for index in group])
    return Array.stored(buffer)


@rule("prefetch")
def _prefetch(frame: Frame, step: Step, anchor: Array, rows: Array, *tables: Array) -> Array:
    builder = frame.builder
    stored = [table for table in tables if table.size and all(it.view for it in ancestry([table]))]
    with every_index(builder, rows.shape) as indices:
        for index, table in itertools.product(indices, stored):
            row = builder.clamp(_position(builder, rows[index]), table.shape[0] - 1)
            columns = list(itertools.product(*map(range, table.shape[1:])))
            builder.prefetching = isinstance(row, Value)
            for column in dict.fromkeys([*columns[:: _CACHE_LINE // table.dtype.itemsize], columns[-1]]):
                table.entry((row, *column))
            builder.prefetching = False
    return anchor


def _others(count: int, *axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(count) if not any(axis in some for some in axes)]
