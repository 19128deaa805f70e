"""A derivative that is refused only if it is used, so that other results of the same call keep theirs."""

import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ppjax.core.errors import NoDerivative
from ppjax.core.trees import Array

_refused = Primitive("ppjax_refused")


def refused(tangent: Array, message: str) -> Array:
    """NaN in forward mode, which cannot know what is used. Reverse mode raises `NoDerivative`."""
    return _refused.bind(tangent, message=message)


def _not_a_number(tangent: Array, message: str) -> Array:
    return jnp.full_like(tangent, jnp.nan)


def _transpose(cotangent: Array, tangent: object, message: str) -> list[Array]:
    raise NoDerivative(message)


_refused.def_impl(_not_a_number)
_refused.def_abstract_eval(lambda tangent, message: tangent)
mlir.register_lowering(_refused, mlir.lower_fun(_not_a_number, multiple_results=False))
ad.deflinear2(_refused, _transpose)
batching.defvectorized(_refused)
