"""Work out beforehand the expensive numbers of a loop that follow from its counter alone, such as a step size.

Left in the loop on a GPU, each is either a kernel of its own, or repeated by every thread.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from ppjax.core import rows
from ppjax.core.trees import Array, PyTree
from ppjax.tracing import programs

Body = Callable[[Array, PyTree], PyTree]

# Besides what is slow, the test of whether a step is void.
_EXPENSIVE = frozenset("and cos div exp log log1p pow rsqrt sin sqrt".split())


def tabulated(body: Body, length: int, carry: PyTree) -> Body:
    """`body(counter, carry)` for counters below `length`, and carries shaped like this one."""
    program, shapes = jax.make_jaxpr(body, return_shape=True)(jnp.uint32(0), carry)

    def ahead(counter: Array) -> dict[int, Array]:
        found, places = {}, itertools.count()

        def if_known(equation: JaxprEqn, inputs: list[Any], evaluate: Callable[..., list[Any]]) -> list[Any]:
            place = next(places)
            if any(value is None for value in inputs) or equation.effects:
                return [None] * len(equation.outvars)
            outputs = evaluate(*inputs)
            if equation.primitive.name in _EXPENSIVE and jnp.ndim(outputs[0]) == 0:
                found[place] = outputs[0]
            return outputs

        programs.interpret(program, [counter, *(None for _ in jax.tree.leaves(carry))], if_known)
        return found

    tables = jax.vmap(ahead)(jnp.arange(length, dtype=jnp.uint32))

    def looking_up(counter: Array, carry: PyTree) -> PyTree:
        places = itertools.count()

        def look_up(equation: JaxprEqn, inputs: list[Any], evaluate: Callable[..., list[Any]]) -> list[Any]:
            return [rows.row(tables[place], counter)] if (place := next(places)) in tables else evaluate(*inputs)

        outputs = programs.interpret(program, [jnp.uint32(counter), *jax.tree.leaves(carry)], look_up)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return looking_up
