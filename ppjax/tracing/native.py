"""Ask XLA's CPU compiler for one native function in place of a kernel per operation.

Starting a kernel takes longer than a whole simulated step. The request is an experimental hint, so
it is made only for operations known to compile under it. Anything else runs as ordinary kernels:
slower, with the same results.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn

from ppjax.core.trees import PyTree
from ppjax.tracing.lanes import ELEMENTWISE
from ppjax.tracing.programs import equations

_REDUCTIONS = frozenset("argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_sum".split())
_OTHERS = frozenset(
    """bitcast_convert_type broadcast_in_dim closed_call concatenate cond custom_jvp_call custom_linear_solve
    custom_vjp_call custom_vmap_call dynamic_slice dynamic_update_slice gather iota jit optimization_barrier pad
    random_bits random_split random_wrap reshape rev scan slice split squeeze stack tile transpose unstack
    while""".split()
)
_LARGEST_REDUCTION = 4095  # XLA hands larger ones, and matrix products, to a library that the hint cannot call


def natively(loop: Callable[..., PyTree], state: PyTree, *args: PyTree) -> PyTree:
    """`loop(state, *args)`, as one native function where XLA is known to manage that.

    The result must not be differentiated or vmapped, since both bring in other operations.
    """
    program, shapes = jax.make_jaxpr(loop, return_shape=True)(state, *args)
    changing, constant = jax.tree.leaves(state), (program.consts, jax.tree.leaves(args))

    def run(changing: list[Any], constant: tuple[list[Any], list[Any]]) -> PyTree:
        outputs = jax.core.eval_jaxpr(program.jaxpr, constant[0], *changing, *constant[1])
        # XLA aborts on an argument that it has optimised away, so hand every one back.
        return outputs, lax.optimization_barrier(constant)

    nonempty = all(jnp.size(leaf) for leaf in jax.tree.leaves((changing, constant)))
    if nonempty and all(map(_compiles_natively, equations(program.jaxpr))):
        # For the same reason, it must not see that an argument is a constant.
        result = jax.jit(run)(*lax.optimization_barrier((changing, constant)))
        outputs, _ = lax.optimization_barrier(set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false"))
    else:
        outputs, _ = run(changing, constant)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _compiles_natively(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name in _REDUCTIONS:
        operands: list[Any] = [atom.aval for atom in equation.invars]
        return all(math.prod(operand.shape) <= _LARGEST_REDUCTION for operand in operands)
    return name in ELEMENTWISE or name in _OTHERS
