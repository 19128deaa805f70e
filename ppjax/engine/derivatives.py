"""Give a function that cannot be differentiated the derivatives of one that can."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero

from ppjax.core.errors import PPJaxError
from ppjax.core.trees import PyTree
from ppjax.tracing import dataflow


def evaluate_with_derivatives(fast: Callable[[], PyTree], smooth: Callable[[], PyTree]) -> PyTree:
    """`fast()`, except under `grad` or `jvp`, where `smooth()` gives both value and derivative.

    Derivatives reach whatever the two close over. On the CPU, `vmap` runs `fast` in a loop.
    """
    fast_program, shapes = jax.make_jaxpr(fast, return_shape=True)()
    smooth_program = jax.make_jaxpr(smooth)()
    fast_jaxpr, smooth_jaxpr = fast_program.jaxpr, smooth_program.jaxpr

    def run_fast(inputs: list[Any]) -> list[Any]:
        return jax.core.eval_jaxpr(fast_jaxpr, inputs)

    @jax.custom_jvp
    def run(fast_inputs: list[Any], smooth_inputs: list[Any]) -> list[Any]:
        return (sequential_vmap(run_fast) if jax.default_backend() == "cpu" else run_fast)(fast_inputs)

    def run_jvp(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[list[Any], list[Any]]:
        inputs = primals[1]
        moving = {i: tangent for i, tangent in enumerate(tangents[1]) if not isinstance(tangent, SymbolicZero)}

        if dataflow.jumps_by_chance(smooth_jaxpr, [i in moving for i in range(len(inputs))]):
            raise PPJaxError(
                "a parameter changes the odds of a discrete draw among the agents, so a derivative along the simulated "
                "path would be wrong; compare nearby values with a sweep, which pairs their draws. If the step is in "
                "fact continuous, write it with jnp.maximum, jnp.clip or jnp.abs"
            )

        def run_smooth(changed: dict[int, Any]) -> list[Any]:
            return jax.core.eval_jaxpr(smooth_jaxpr, [changed.get(i, value) for i, value in enumerate(inputs)])

        return jax.jvp(run_smooth, ({i: inputs[i] for i in moving},), (moving,))

    run.defjvp(run_jvp, symbolic_zeros=True)
    outputs = run(list(fast_program.consts), list(smooth_program.consts))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)
