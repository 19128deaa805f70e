"""Rewrites that XLA will not make, applied alike to built-in functions and to users' own.

- (a + b) − a becomes b. Agents are stored as a shift b from their base a, so a cost of moving
  then needs no read of a, and a small shift loses no bits.
- log(1 + eˣ), however it is spelt, gets a derivative that is one sigmoid and cannot overflow. log Φ gets φ/Φ.
- The root of a sum, as in a norm, gets a slope of 0 at 0 in place of NaN.
- A small dot product becomes a product and a sum, which fuse with their neighbours.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from ppjax.core.trees import PyTree, is_traced
from ppjax.tracing import programs
from ppjax.tracing.links import length, log_ndtr, logaddexp

_LONGEST_VECTOR, _LARGEST_MATRIX = 1024, 64  # entries; XLA's libraries are quicker at larger products


def simplified(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`function` with the rewrites applied. Differentiate the result, not the original."""
    return lambda *args: programs.rewritten(function, _Rewriter(), *args)


class _Rewriter:
    def __init__(self) -> None:
        self.history: dict[int, tuple[Any, str, list[Any]]] = {}

    def __call__(self, equation: JaxprEqn, inputs: list[Any], evaluate: Callable[..., list[Any]]) -> list[Any]:
        better = self.rewrite(equation, inputs)
        outputs = evaluate(*inputs) if better is None else [better]
        for output in outputs if better is None or equation.primitive.name == "dot_general" else ():
            self.history[id(output)] = output, equation.primitive.name, inputs
        return outputs

    def operands(self, value: Any, operation: str) -> list[Any]:
        """What `operation` was applied to, if that is how `value` was made."""
        _, made_by, inputs = self.history.get(id(value), (None, None, []))
        return inputs if made_by == operation else []

    def addend(self, total: Any, is_other: Callable[[Any], bool]) -> Any:
        """b, if `total` was made as a + b or b + a and `is_other(a)`."""
        terms = self.operands(total, "add")
        for a, b in zip(terms, reversed(terms), strict=True):
            if is_other(a) and jnp.shape(b) == jnp.shape(total):
                return b
        return None

    def rewrite(self, equation: JaxprEqn, inputs: list[Any]) -> Any:
        match equation.primitive.name, inputs:
            case "sub", [left, right]:
                if (shift := self.addend(right, lambda a: a is left)) is not None:
                    return -shift
                return self.addend(left, lambda a: a is right)
            case "dot_general", [a, b] if a.dtype == b.dtype == np.float64:
                return _small_product(a, b, equation.params["dimension_numbers"])
            case "sqrt", [operand] if self.is_sum(operand):
                return length(operand)
            case "pow", [operand, power] if self.is_sum(operand) and _is_constant(power, 0.5):
                return length(operand)
            case "log1p", [operand]:
                return self.softplus(operand)
            case "log", [operand]:
                return self.softplus(self.addend(operand, lambda a: _is_constant(a, 1)))
            case "custom_jvp_call", [a, b] if _is_jaxs(equation, "logaddexp"):
                return logaddexp(jnp.asarray(a), jnp.asarray(b))
            case "custom_jvp_call", [x] if _is_jaxs(equation, "_log_ndtr") and jnp.result_type(x) == np.float64:
                return log_ndtr(jnp.asarray(x))
        return None

    def is_sum(self, value: Any) -> bool:
        return any(self.operands(value, operation) for operation in ("reduce_sum", "dot_general", "add"))

    def softplus(self, exponential: Any) -> Any:
        exponent = self.operands(exponential, "exp")
        return logaddexp(exponent[0], jnp.zeros_like(exponent[0])) if exponent else None


def _is_jaxs(equation: JaxprEqn, function: str) -> bool:
    source = equation.params["call_jaxpr"].jaxpr.debug_info
    return source.func_name == function and "jax" in Path(source.func_filename).parts


def _small_product(a: Any, b: Any, dimensions: Any) -> Any:
    (over_a, over_b), (batch, _) = dimensions
    largest = _LONGEST_VECTOR if a.ndim == b.ndim else _LARGEST_MATRIX
    if len(over_a) != 1 or batch or min(a.ndim, b.ndim) > 1 or max(a.size, b.size) > largest:
        return None
    a, b = jnp.broadcast_arrays(jnp.moveaxis(a, over_a[0], -1), jnp.moveaxis(b, over_b[0], -1))
    return jnp.sum(a * b, -1)


def _is_constant(value: Any, number: float) -> bool:
    return not is_traced(value) and bool(np.all(np.asarray(value) == number))
