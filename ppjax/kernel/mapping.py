"""`vmap`, by compiling the function into one native loop over replicates."""

from collections.abc import Callable

import jax
import numpy as np

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree
from ppjax.kernel import cpu, cuda
from ppjax.kernel.lowering import lower
from ppjax.kernel.packing import is_packed, unpack
from ppjax.kernel.threads import lower_to_threads
from ppjax.tracing import programs

_MOST_EMBEDDED = 1024  # entries of a constant that is written into the code, where it may be folded away


def update_each(
    function: Callable[[PyTree, PyTree], PyTree], lanes: int, fixed: PyTree, state: PyTree, threads: bool = False
) -> PyTree:
    """`jax.vmap(function)(fixed, state)`, for a result like `state`, whose memory it takes. Raises `Unsupported`.

    The number of replicates is a multiple of `lanes`, which is 1 or a power of two from 4. With `threads`, it runs
    on a GPU, and the lanes are a warp. What `function` captures is shared. Leaves of `state` may be `Packed`, and
    then stay so.
    """
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), (fixed, unpack(state)))
    traced, shapes = programs.make(function, *one)
    if trees.types(jax.tree.leaves(shapes)) != trees.types(jax.tree.leaves(one[1])):
        raise TypeError(f"the function must return {trees.types(one[1])}, but returns {trees.types(shapes)}")
    passed = [
        number
        for number, value in enumerate(traced.consts)
        if trees.is_traced(value) or np.size(value) > _MOST_EMBEDDED
    ]

    def with_passed(shared: list[Array], own: list[Array]) -> list[Array]:
        given = dict(zip(passed, shared, strict=True))
        return jax.core.eval_jaxpr(
            traced.jaxpr, [given.get(number, it) for number, it in enumerate(traced.consts)], *own
        )

    shared = [traced.consts[number] for number in passed]
    own = jax.tree.leaves((fixed, state))
    old = jax.tree.leaves(state)
    leaves = enumerate(jax.tree.leaves((fixed, state), is_packed))
    packed = {number: (leaf.order, leaf.room) for number, leaf in leaves if is_packed(leaf)}
    program = programs.make(with_passed, shared, jax.tree.leaves(one))[0]
    replicates = len(jax.tree.leaves(unpack((fixed, state)))[0])
    operands = trees.without_keys(shared), trees.without_keys(own), len(old)
    if threads:
        new = cuda.call(lower_to_threads(program, len(shared), len(old), packed), replicates, *operands)
    else:
        new = cpu.call(lower(program, len(shared), len(old), lanes, packed), lanes, replicates // lanes, *operands)
    return jax.tree.unflatten(jax.tree.structure(state), map(trees.with_key_like, new, old, strict=True))
