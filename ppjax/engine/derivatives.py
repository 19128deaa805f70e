"""Derivatives of a simulation: through the kernel in a few numbers, and otherwise through the scan."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero

from ppjax.core.errors import PPJaxError
from ppjax.core.names import Named
from ppjax.core.trees import Array, PyTree
from ppjax.engine import layout
from ppjax.engine.loop import run_until
from ppjax.engine.tangents import Inputs, Methods, TracedReplicate, WithTangents, numbers, with_slopes
from ppjax.engine.task import Task
from ppjax.kernel.ir import Unsupported
from ppjax.tracing import dataflow, programs

_MOST_TANGENTS = 8  # carried from step to step; past this, reverse mode is cheaper
_MOST_NUMBERS = 128  # counting those that only the metrics read, such as the target's


def simulate_with_derivatives(
    task: Task, fast: Callable[[Methods], Named], smooth: Callable[[Methods], Named], in_kernel: bool
) -> Named:
    """`fast` cannot be differentiated, and `smooth` can. On the CPU, `vmap` runs `fast` in a loop."""
    found: Inputs = []
    replicate = TracedReplicate(task, found)

    def run_fast(methods: TracedReplicate | WithTangents) -> Callable[[Inputs], PyTree]:
        def run(inputs: Inputs) -> PyTree:
            return fast(methods.given(inputs))

        return sequential_vmap(run) if layout.on_cpu() else run

    def run_smooth(inputs: Inputs) -> Named:
        return smooth(replicate.given(inputs))

    def through_kernel(inputs: Inputs, changes: dict[int, Any]) -> tuple[Named, Named]:
        """The slopes do not depend on the changes, so reverse mode can use them too."""
        moving = sorted(changes)

        def smooth_slopes(inputs: Inputs) -> tuple[Named, Named]:
            values, slopes = with_slopes(lambda inputs, _: run_smooth(inputs), inputs, moving, None, None)
            return values, jax.tree.map(lambda slope: jnp.moveaxis(slope, 0, 2), slopes)

        def higher_order(inputs: Inputs, changes: dict[int, Any]) -> Any:
            _refuse_jumps(replicate, inputs, changes)
            return _jvp(smooth_slopes, inputs, changes)

        def along_changes(value: Array, slope: Array | None) -> Any:
            if slope is None:
                return np.zeros(value.shape, jax.dtypes.float0)
            return jnp.tensordot(slope, numbers(changes, moving), (2, 0)).astype(value.dtype)

        values, slopes = _with_rule(run_fast(WithTangents(replicate, moving)), higher_order)(inputs)
        return values, jax.tree.map(along_changes, values, slopes)

    def rule(inputs: Inputs, changes: dict[int, Any]) -> tuple[Named, Named]:
        _refuse_jumps(replicate, inputs, changes)
        carried = sum(change.size for number, change in changes.items() if number in replicate.in_loop)
        if in_kernel and carried <= _MOST_TANGENTS and sum(it.size for it in changes.values()) <= _MOST_NUMBERS:
            with contextlib.suppress(Unsupported):
                return through_kernel(inputs, changes)
        return _jvp(run_smooth, inputs, changes)

    return _with_rule(run_fast(replicate), rule)(found)


def _with_rule(function: Callable[[Inputs], PyTree], rule: Callable[..., Any]) -> Callable[[Inputs], PyTree]:
    """`rule(inputs, changes)` gets the tangents that are not zero, by number."""
    custom = jax.custom_jvp(function)

    def jvp(primals: tuple[Inputs], tangents: tuple[Inputs]) -> Any:
        return rule(*primals, {number: it for number, it in enumerate(*tangents) if not isinstance(it, SymbolicZero)})

    custom.defjvp(jvp, symbolic_zeros=True)
    return custom


def _jvp(function: Callable[[Inputs], PyTree], inputs: Inputs, changes: dict[int, Any]) -> tuple[PyTree, PyTree]:
    def of_changed(changed: dict[int, Any]) -> PyTree:
        return function([changed.get(number, value) for number, value in enumerate(inputs)])

    return jax.jvp(of_changed, ({number: inputs[number] for number in changes},), (changes,))


def _refuse_jumps(replicate: TracedReplicate, inputs: Inputs, changes: dict[int, Any]) -> None:
    def one_run(inputs: Inputs) -> PyTree:
        methods, root, k = replicate.given(inputs), jnp.uint64(0), jnp.int64(0)
        return methods.save(run_until(methods, 1, k, k, root, methods.init(root, k)), k)

    if dataflow.jumps_by_chance(programs.make(one_run, inputs)[0].jaxpr, [at in changes for at in range(len(inputs))]):
        raise PPJaxError(
            "a parameter changes the odds of a discrete draw among the agents, so a derivative along the simulated "
            "path would be wrong; compare nearby values with a sweep, which pairs their draws. If the step is in "
            "fact continuous, write it with jnp.maximum, jnp.clip or jnp.abs"
        )
