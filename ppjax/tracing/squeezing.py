"""Do a function's arithmetic with every axis of length 1 left out.

A batch of one leaves reshapes between [n] and [1, n] all through a step. They cost nothing to run,
but XLA's GPU compiler counts each as duplicated code, and so ends a kernel after about two steps.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from ppjax.core.trees import PyTree
from ppjax.tracing import programs

_ELEMENTWISE = frozenset(
    """abs add add_any and ceil clamp convert_element_type copy cos div eq erf exp exp2 expm1 floor ge gt
    integer_pow is_finite le log log1p logistic lt max min mul ne neg not or pow rem round rsqrt
    select_n shift_left shift_right_arithmetic shift_right_logical sign sin sqrt square
    stop_gradient sub tanh xor""".split()
)


def without_unit_axes(function: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """`function(*args)`. XLA cancels the reshape after one operation against that before the next."""
    return programs.rewritten(function, _apply, *args)


def _apply(equation: JaxprEqn, inputs: list[Any], evaluate: Callable[..., list[Any]]) -> list[Any]:
    avals: list[Any] = [atom.aval for atom in (*equation.invars, *equation.outvars)]
    if equation.primitive.name not in _ELEMENTWISE or 1 not in (shape := avals[-1].shape):
        return evaluate(*inputs)
    full = (jnp.broadcast_to(jnp.asarray(x, aval.dtype), shape) for x, aval in zip(inputs, avals, strict=False))
    return [equation.primitive.bind(*map(jnp.squeeze, full), **equation.params).reshape(shape)]
