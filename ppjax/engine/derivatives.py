"""Derivatives of a simulation: through the kernel in a few numbers, and otherwise through the scan."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero

from ppjax.core.errors import NoDerivative
from ppjax.core.names import Named
from ppjax.core.trees import Array, PyTree
from ppjax.engine import layout
from ppjax.engine.smoothness import rough_metrics
from ppjax.engine.tangents import Inputs, Methods, TracedReplicate, WithTangents, numbers, with_slopes
from ppjax.engine.task import Task
from ppjax.kernel.ir import Unsupported
from ppjax.tracing.refusal import refused

MOST_TANGENTS = 8  # carried from step to step; past this, reverse mode is cheaper
_MOST_NUMBERS = 128  # counting those that only the metrics read, such as the target's
_REFUSAL = (
    "a parameter moves a jump, such as the odds of a discrete draw, the gradient of a hinge loss or a count of errors, "
    "or it passes a stop_gradient, so autodiff along the simulated path would be wrong; "
    "pp.gradient takes paired differences instead"
)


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
            if rough_metrics(replicate, inputs, changes):
                raise NoDerivative(_REFUSAL)
            return _jvp(smooth_slopes, inputs, changes)

        def along_changes(value: Array, slope: Array | None) -> Any:
            if slope is None:
                return np.zeros(value.shape, jax.dtypes.float0)
            return jnp.tensordot(slope, numbers(changes, moving), (2, 0)).astype(value.dtype)

        values, slopes = _with_rule(run_fast(WithTangents(replicate, moving)), higher_order)(inputs)
        return values, jax.tree.map(along_changes, values, slopes)

    def rule(inputs: Inputs, changes: dict[int, Any]) -> tuple[Named, Named]:
        rough = rough_metrics(replicate, inputs, changes)
        are_floats = all(jnp.issubdtype(replicate.saved[name].dtype, jnp.inexact) for name in rough)
        if rough and (rough == replicate.saved.keys() - {"finite"} or not are_floats):
            raise NoDerivative(_REFUSAL)
        values, slopes = along_the_paths(inputs, changes)
        moves = 0 * numbers(changes, sorted(changes)).sum()  # so that no refusal is dropped as a constant
        return values, slopes | {
            name: refused(slopes[name] + moves.astype(values[name].dtype), _REFUSAL) for name in rough
        }

    def along_the_paths(inputs: Inputs, changes: dict[int, Any]) -> tuple[Named, Named]:
        carried = sum(change.size for number, change in changes.items() if number in replicate.in_loop)
        if in_kernel and carried <= MOST_TANGENTS and sum(it.size for it in changes.values()) <= _MOST_NUMBERS:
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
