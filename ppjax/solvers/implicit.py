"""Derivatives of a root from the equation that it solves, not from the search for it.

Unlike `lax.custom_root`, this leaves the search outside, and shows `dataflow` the equation's own steps.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from ppjax.core.trees import Array, PyTree

type Function = Callable[[Array], Array]


def undifferentiated(search: Callable[[], PyTree]) -> PyTree:
    """`search()`, with no derivative carried into it by the values that it captures."""
    program, shapes = jax.make_jaxpr(search, return_shape=True)()
    outputs = jax.core.eval_jaxpr(program.jaxpr, lax.stop_gradient(program.consts))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def as_root_of(function: Function, x: Array, solve: Callable[[Function, Array], Array], witness: Any = 0.0) -> Array:
    """x, with the derivatives that keep `function(x)` at zero as the values that it captures change.

    `witness`, any value of `function`, shows the steps that it takes, and stands for x in a search for jumps.
    """
    program = jax.make_jaxpr(function)(x)
    equation = program.jaxpr  # without the captured values, which may belong to a trace that has ended

    def residual(x: Array, captured: list[Any]) -> Array:
        return jax.core.eval_jaxpr(equation, captured, x)[0]

    @jax.custom_jvp
    def implicit_root(x: Array, witness: Any, captured: list[Any]) -> Array:  # `dataflow` knows this name
        return x

    @implicit_root.defjvp
    def follow(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        x, captured = implicit_root(*primals), primals[2]
        _, push = jax.jvp(lambda captured: residual(x, captured), (captured,), (tangents[2],))
        _, slope = jax.linearize(lambda x: residual(x, captured), x)
        return x, -solve(slope, push)

    return implicit_root(x, witness, list(program.consts))
