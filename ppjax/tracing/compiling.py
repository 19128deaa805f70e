"""`jax.jit` with XLA options, where JAX allows them and this XLA still knows them."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

from ppjax.core.precision import under_transformation

F = TypeVar("F", bound=Callable[..., Any])

# XLA stops at 256-bit vectors unless told otherwise, and its highest level unrolls loops that
# are better vectorised.
RUNS_LONG = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 2}
# For code that takes longer to compile than to run.
RUNS_ONCE = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}


def jit(options: dict[str, Any], **arguments: Any) -> Callable[[F], F]:
    """Only an outermost call takes options; under the caller's own transformation they are left out."""

    def decorate(function: F) -> F:
        @functools.cache
        def compiled(outermost: bool) -> Callable[..., Any]:
            known = {name: value for name, value in options.items() if outermost and _is_known(name, value)}
            return jax.jit(function, compiler_options=known or None, **arguments)

        return cast(F, functools.wraps(function)(lambda *args: compiled(not under_transformation())(*args)))

    return decorate


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return jax.default_backend() == "cpu"
