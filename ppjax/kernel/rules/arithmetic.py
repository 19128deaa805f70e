"""Operations that act entry by entry."""

import numpy as np

from ppjax.kernel import scalars
from ppjax.kernel.arrays import Array
from ppjax.kernel.frame import Frame, rule
from ppjax.kernel.ir import Index, Value
from ppjax.kernel.steps import Step

# A loop that ends at one of these overlaps more of its turns than one that goes on to use the result. That is worth a
# second pass while the arrays are in the cache.
_SLOW, _MOST_STAGED = ("logistic", "tanh"), 4096


@rule(*scalars.NAMES)
def _entry_by_entry(frame: Frame, step: Step, *operands: Array) -> Array:
    (result,) = step.outputs
    arrays = [frame.spread(operand, result.shape) for operand in operands]

    def entry(index: Index) -> Value:
        return scalars.apply(frame.builder, step.name, step.params, result.dtype, *[array[index] for array in arrays])

    repeated = set.intersection(*(array.repeated for array in arrays))
    shape = [1 if axis in repeated else size for axis, size in enumerate(result.shape)]
    made = Array(frame.builder, shape, result.dtype, entry, arrays)
    if step.name in _SLOW and not made.is_small and made.size <= _MOST_STAGED and not frame.builder.threads:
        frame.settle(made)
    return frame.spread(made, result.shape)


@rule("bitcast_convert_type", "random_wrap", "random_unwrap")
def _same_bits(frame: Frame, step: Step, operand: Array) -> Array:
    """Between sizes, the shorter type has one more axis, with the low bits first."""
    builder, (result,) = frame.builder, step.outputs
    old, new = (np.dtype(f"u{dtype.itemsize}") for dtype in (operand.dtype, result.dtype))

    def entry(index: Index) -> Value:
        if new.itemsize == old.itemsize:
            return builder.cast("bitcast", operand[index], result.dtype)
        if new.itemsize < old.itemsize:
            distance = builder.cast("trunc", builder.position(builder.times(index[-1], 8 * new.itemsize)), old)
            bits = builder.cast(
                "trunc", builder.binary("lshr", builder.cast("bitcast", operand[index[:-1]], old), distance), new
            )
        else:
            bits = builder.constant(0, new)
            for part in range(operand.shape[-1]):
                word = builder.cast("zext", builder.cast("bitcast", operand[*index, part], old), new)
                bits = builder.binary("or", bits, builder.binary("shl", word, 8 * old.itemsize * part))
        return builder.cast("bitcast", bits, result.dtype)

    return frame.array(result, entry, operand)


@rule("iota")
def _iota(frame: Frame, step: Step) -> Array:
    builder, (result,), axis = frame.builder, step.outputs, step.params["dimension"]

    def entry(index: Index) -> Value:
        at = index[axis]
        return builder.constant(at, result.dtype) if isinstance(at, int) else scalars.convert(builder, at, result.dtype)

    return frame.array(result, entry, view=True)
