"""A GPU's quick roots and quotients, which are good to an ulp or two.

Those that round correctly branch to handle the ends of the range, and a thread overlaps no work across a branch.
"""

from ppjax.kernel.ir import Builder, Value, scalar_type


def sqrt(builder: Builder, value: Value) -> Value:
    """Of any float32."""
    return _instruction(builder, "sqrt.approx.f", value)


def divide(builder: Builder, top: Value, bottom: Value) -> Value:
    """`bottom` and its reciprocal must be normal numbers."""
    if bottom.dtype.itemsize == 4:
        return builder.binary("fmul contract", top, _instruction(builder, "rcp.approx.ftz.f", bottom))
    # The guess has 20 bits. With e = 1 − bottom·guess, the reciprocal is guess·(1 + e + e² + …).
    guess = _instruction(builder, "rcp.approx.ftz.d", bottom)
    error = builder.intrinsic("fma", builder.binary("fmul", bottom, -1), guess, builder.constant(1, bottom.dtype))
    reciprocal = builder.intrinsic("fma", guess, builder.intrinsic("fma", error, error, error), guess)
    return builder.binary("fmul contract", top, reciprocal)


def _instruction(builder: Builder, name: str, value: Value) -> Value:
    text = builder.call(scalar_type(value.dtype), f"llvm.nvvm.{name}", builder.operand(value, False))
    return Value(text, value.dtype, False, builder.scope)
