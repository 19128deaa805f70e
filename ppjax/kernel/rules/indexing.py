"""Reading and writing at indices that are known only at run time. None can reach outside its array."""

import functools
import itertools
from collections.abc import Sequence

from jax.lax import GatherScatterMode

from ppjax.kernel import scalars
from ppjax.kernel.arrays import Array, ancestry, every_index
from ppjax.kernel.frame import Frame, rule
from ppjax.kernel.ir import INDEX, Builder, Index, Position, Unsupported, Value
from ppjax.kernel.memory import Buffer
from ppjax.kernel.steps import Step

_COMBINING = "add", "sub", "mul", "min", "max"


def as_position(builder: Builder, value: Value) -> Position:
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
    corner = (as_position(builder, starts[axis]) if axis in starts else 0 for axis in range(len(shape)))
    return [builder.clamp(at, whole - size) for at, whole, size in zip(corner, shape, sizes, strict=True)]


def _is_inside(builder: Builder, starts: dict[int, Value], shape: Sequence[int], sizes: Sequence[int]) -> Value:
    wanted = (
        (builder.position(as_position(builder, start)), shape[axis] - sizes[axis]) for axis, start in starts.items()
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
    sliced = frame.array(
        result, lambda index: operand[tuple(map(builder.add, corner, index, strict=True))], operand, view=True
    )
    sliced.varying |= any(start.varying for start in starts)
    return sliced


@rule("dynamic_update_slice")
def _dynamic_update_slice(frame: Frame, step: Step, operand: Array, update: Array, *starts: Array) -> Array:
    builder = frame.builder
    corner = _window(builder, _scalars(starts), operand.shape, update.shape)
    buffer = frame.take(operand, any(it.varying for it in (operand, update, *starts)))
    frame.share(update)
    with every_index(builder, update.shape) as indices:
        buffer.store([(tuple(map(builder.add, corner, index, strict=True)), update[index]) for index in indices])
    return Array.stored(buffer)


@rule("gather")
def _gather(frame: Frame, step: Step, operand: Array, indices: Array) -> Array:
    builder = frame.builder
    (result,) = step.outputs
    numbers = step.params["dimension_numbers"]
    sizes = step.params["slice_sizes"]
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

    if is_view := builder.lanes == 1 and sizes[-1] > builder.unrolled:  # long rows are as cheap to read where they are
        frame.settle(indices)
    return frame.array(result, entry, operand, indices, view=is_view)


@rule("scatter", *(f"scatter-{name}" for name in _COMBINING))
def _scatter(frame: Frame, step: Step, operand: Array, indices: Array, updates: Array) -> Array:
    builder, numbers, operation = frame.builder, step.params["dimension_numbers"], step.name.partition("-")[2]
    if not operation and (applied := step.params["update_jaxpr"]) is not None and applied.eqns:
        raise Unsupported(".at[].apply")
    windowed = _others(len(operand.shape), numbers.inserted_window_dims, numbers.operand_batching_dims)
    window = dict(zip(windowed, numbers.update_window_dims, strict=True))
    sizes = [updates.shape[window[axis]] if axis in window else 1 for axis in range(len(operand.shape))]
    outer, mode = _others(len(updates.shape), numbers.update_window_dims), step.params["mode"]

    def write_window(buffer: Buffer, which: Index, entries: list[Index]) -> Index:
        starts = {axis: indices[*which, at] for at, axis in enumerate(numbers.scatter_dims_to_operand_dims)}
        batch = {
            axis: which[at]
            for axis, at in zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
        }
        corner, pieces, stores = _window(builder, starts, operand.shape, sizes), dict[object, list[Value]](), []
        for index in entries:
            offsets = batch | {axis: index[at] for axis, at in window.items()}
            target = tuple(builder.add(at, offsets.get(axis, 0)) for axis, at in enumerate(corner))
            value = updates[index]
            if operation:
                value = scalars.apply(builder, operation, {}, value.dtype, buffer.load(target, pieces), value)
            if mode == GatherScatterMode.FILL_OR_DROP:
                value = builder.select(
                    _is_inside(builder, starts, operand.shape, sizes), value, buffer.load(target, pieces)
                )
            stores.append((target, value))
        buffer.store(stores)
        return stores[0][0]

    def write(buffer: Buffer, looped: int = 0) -> Index:
        order = [*outer, *numbers.update_window_dims]
        with every_index(builder, [updates.shape[axis] for axis in order], looped) as sorted_indices:
            for which, group in itertools.groupby(sorted_indices, lambda index: index[: len(outer)]):
                entries = [tuple(index[order.index(axis)] for axis in range(len(order))) for index in group]
                target = write_window(buffer, which, entries)
        return target

    if not (updates.size and operand.size):
        return operand
    frame.settle(indices)
    varying = any(it.varying for it in (operand, indices, updates))
    has_distinct_rows = (
        step.params["unique_indices"]
        and mode == GatherScatterMode.PROMISE_IN_BOUNDS
        and len(outer) == 1
        and set(numbers.scatter_dims_to_operand_dims) <= set(numbers.inserted_window_dims)
    )
    is_long = not updates.is_small or any(not (it.view or it.is_small) for it in ancestry([updates]))
    if (
        has_distinct_rows
        and is_long
        and (table := frame.rewrite(operand, varying, updates, functools.partial(write, looped=1)))
    ):
        return Array.stored(table)
    frame.settle(updates)
    write(buffer := frame.take(operand, varying))
    return Array.stored(buffer)


def _others(count: int, *axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(count) if not any(axis in some for some in axes)]
