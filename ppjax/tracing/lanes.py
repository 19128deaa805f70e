"""A `vmap` that keeps its axes last throughout.

`jax.vmap` moves them to the front whenever a scalar meets a vector, and the CPU then vectorises
over a few features in place of many agents. Here a value of shape s is held as s + lanes, where a
lane axis has length 1 if the value does not vary along it.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from ppjax.core.trees import Array, PyTree
from ppjax.tracing import programs

ELEMENTWISE = frozenset(
    """abs add add_any and ceil clamp convert_element_type copy cos div eq erf exp exp2 expm1 floor ge gt
    integer_pow is_finite le log log1p logistic lt max min mul ne neg not or pow rem round rsqrt
    select_n shift_left shift_right_arithmetic shift_right_logical sign sin sqrt square
    stop_gradient sub tanh xor""".split()
)
_LONGEST_UNROLLED_SUM = 224
_STORED_SLICES = 16


def map_lanes(function: Callable[..., PyTree], axes: int, *args: PyTree) -> PyTree:
    """Apply `function` along the last `axes` axes of every leaf of `args`, which broadcast."""
    leaves = jax.tree.leaves(args)
    lanes = jnp.broadcast_shapes(*(leaf.shape[-axes:] for leaf in leaves))
    one_lane = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[:-axes], leaf.dtype), args)
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*one_lane)
    outputs = programs.interpret(program, leaves, functools.partial(_apply, axes))

    def fill(value: Any, like: Any) -> Array:
        return jnp.broadcast_to(_with_lanes(value, like.shape, axes), like.shape + lanes)

    return jax.tree.map(fill, jax.tree.unflatten(jax.tree.structure(shapes), outputs), shapes)


def _with_lanes(value: Any, shape: tuple[int, ...], axes: int) -> Array:
    return value if jnp.ndim(value) > len(shape) else jnp.reshape(value, shape + (1,) * axes)


def _apply(axes: int, equation: JaxprEqn, inputs: list[Any], evaluate: Callable[..., list[Any]]) -> list[Any]:
    avals: list[Any] = [atom.aval for atom in equation.invars]
    varying = [jnp.ndim(value) > aval.ndim for value, aval in zip(inputs, avals, strict=True)]
    if not any(varying):
        return evaluate(*inputs)
    lanes = jnp.broadcast_shapes(*(x.shape[-axes:] for x, varies in zip(inputs, varying, strict=True) if varies))

    def filled(index: int, shape: tuple[int, ...] | None = None) -> Array:
        value = _with_lanes(jnp.asarray(inputs[index], avals[index].dtype), avals[index].shape, axes)
        return jnp.broadcast_to(value, (avals[index].shape if shape is None else shape) + lanes)

    params, result = equation.params, getattr(equation.outvars[0].aval, "shape", ())
    match equation.primitive.name:
        case name if name in ELEMENTWISE:
            return [equation.primitive.bind(*(filled(i, result) for i in range(len(inputs))), **params)]
        case "broadcast_in_dim":
            kept = (*params["broadcast_dimensions"], *range(len(result), len(result) + axes))
            return [lax.broadcast_in_dim(inputs[0], result + lanes, kept)]
        case "squeeze":
            return [inputs[0].reshape(result + lanes)]
        case "concatenate":
            return [jnp.concatenate([filled(i) for i in range(len(inputs))], params["dimension"])]
        case "reduce_sum":
            return [_sum(inputs[0], params["axes"])]

    in_axes = tuple(-1 if varies else None for varies in varying)
    for _ in lanes:
        evaluate = jax.vmap(evaluate, in_axes, -1)
    full = (jnp.broadcast_to(x, a.shape + lanes) if v else x for x, a, v in zip(inputs, avals, varying, strict=True))
    return evaluate(*full)


def _sum(value: Array, axes: tuple[int, ...]) -> Array:
    """Short sums are spelt out, since XLA would call a library for them instead of fusing them."""
    if not 0 < math.prod(value.shape[axis] for axis in axes) <= _LONGEST_UNROLLED_SUM:
        return value.sum(axes, dtype=value.dtype)
    for axis in sorted(axes, reverse=True):
        # XLA stores what it sums in this many slices or more, so no more are left to it.
        parts = fold(value, _STORED_SLICES, axis)
        terms = (lax.index_in_dim(part, i, axis, keepdims=False) for part in parts for i in range(part.shape[axis]))
        value = functools.reduce(operator.add, terms)
    return value


def fold(value: Array, width: int, axis: int) -> list[Array]:
    """One or two arrays, at most `width` long on `axis`, whose entries along it have the sum that `value`'s have."""
    length = value.shape[axis]
    *pieces, rest = (lax.slice_in_dim(value, at, min(at + width, length), axis=axis) for at in range(0, length, width))
    return [functools.reduce(operator.add, pieces), rest] if pieces else [rest]
