"""Float64 inside ppjax, with no change to JAX's global settings."""

import functools
import signal
from collections.abc import Callable

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from ppjax.core.errors import PPJaxError
from ppjax.core.interrupts import stopping_on
from ppjax.core.trees import PyTree


def under_transformation() -> bool:
    """Whether the caller is inside `jit`, `grad`, `vmap` or the like."""
    with jax.core.eval_context():
        outside = get_opaque_trace_state()
    return get_opaque_trace_state() != outside


def require_x64() -> None:
    """Switching x64 on inside a trace breaks `jit` and `grad`, so there the user has to."""
    if under_transformation() and jax.dtypes.canonicalize_dtype(float) != np.float64:
        raise PPJaxError(
            "under jit, grad or vmap, ppjax needs float64 to be on already: put the outermost call "
            "inside `with jax.enable_x64(True):`, or call jax.config.update('jax_enable_x64', True)"
        )


def to_numpy(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: np.array(x)[()] if isinstance(x, jax.Array) else x, tree)


def entry_point[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run in float64 and return NumPy arrays, or tracers to a caller's own transformation."""

    @functools.wraps(function)
    def in_float64(*args: P.args, **kwargs: P.kwargs) -> R:
        if under_transformation():
            require_x64()
            return function(*args, **kwargs)
        with jax.enable_x64(True), stopping_on(signal.SIGINT):
            return to_numpy(function(*args, **kwargs))

    return in_float64
