"""Compile a module to PTX, and call it from inside an XLA program on an NVIDIA GPU."""

import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.experimental.buffer_callback import buffer_callback

from ppjax.core.trees import Array
from ppjax.kernel import driver, native
from ppjax.kernel.ir import Unsupported
from ppjax.kernel.lowering import Module
from ppjax.kernel.memory import WARP
from ppjax.kernel.threads import BLOCK

MOST_SCRATCH = 1 << 30  # bytes; past this, fewer threads take the replicates in turns

_OLDEST_CARD, _OLDEST_PTX = "sm_60", "+ptx60"  # the driver compiles that for any later card


def ptx(module: Module) -> str:
    library = _libdevice() if "@__nv_" in module.text else b""
    with native.lock:
        target = native.machine("nvptx64-nvidia-cuda", _OLDEST_CARD, _OLDEST_PTX)
        text = target.emit_assembly(native.optimised(module.text, target, library=library))
    # The driver fuses only what names no rounding. It may unroll a loop first, and then a pause would change the bits.
    return re.sub(r"\b(add|sub|mul)(?=\.f(32|64)\b)", r"\1.rn", text)


def call(module: Module, replicates: int, shared: Sequence[Array], own: Sequence[Array], updated: int) -> list[Array]:
    """The results are the last `updated` of the `own` arrays. Under `vmap`, one launch still does it all."""
    return _for_points(module, 1, replicates, [jnp.expand_dims(array, 0) for array in shared], list(own), updated)


def _for_points(
    module: Module, points: int, each: int, shared: list[Array], own: list[Array], updated: int
) -> list[Array]:
    """A `shared` array has a first axis of 1 or `points`, and the `own` hold one point's replicates after another's."""
    run = custom_vmap(functools.partial(_launch, module, points, each, updated))

    @run.def_vmap
    def more_points(size: int, batched: list[list[bool]], shared: list[Array], own: list[Array]) -> Any:
        def merged(array: Array, is_batched: bool, length: int | None = None) -> Array:
            array = array if is_batched else array[None]
            return lax.collapse(jnp.broadcast_to(array, (size, length or array.shape[1], *array.shape[2:])), 0, 2)

        shared = [
            merged(array, is_batched, points) if is_batched or len(array) > 1 else array
            for array, is_batched in zip(shared, batched[0], strict=True)
        ]
        results = _for_points(
            module, size * points, each, shared, list(map(merged, own, batched[1], strict=True)), updated
        )
        return [it.reshape(size, len(it) // size, *it.shape[1:]) for it in results], [True] * updated

    return run(shared, own)


def _launch(module: Module, points: int, each: int, updated: int, shared: list[Array], own: list[Array]) -> list[Array]:
    kernel, count, first = _kernel(module), points * each, module.arrays - updated
    block_bytes = BLOCK // WARP * module.scratch_bytes
    blocks = min(math.ceil(count / BLOCK), max(MOST_SCRATCH // max(block_bytes, 1), 1))
    numbers = [blocks * BLOCK, count, each, *(int(len(array) > 1) for array in shared)]

    def on_stream(context: Any, results: list[Any], *operands: Any) -> None:
        *new, scratch = results
        driver.launch(kernel, blocks, BLOCK, context, numbers, [scratch, *operands[:first], *new])

    results = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in own[len(own) - updated :]]
    scratch = jax.ShapeDtypeStruct((blocks, block_bytes or 1), np.uint8)
    aliases = {first + number: number for number in range(updated)}
    return buffer_callback(on_stream, [*results, scratch], input_output_aliases=aliases)(*shared, *own)[:-1]


@functools.cache
def _kernel(module: Module) -> Any:
    return driver.load(ptx(module), "replicates")


@functools.cache
def _libdevice() -> bytes:
    """NVIDIA's mathematical functions, which JAX's CUDA packages bring with them."""
    try:
        from cuda.pathfinder import find_bitcode_lib

        return Path(find_bitcode_lib("device")).read_bytes()
    except ImportError, RuntimeError:
        raise Unsupported("a function such as sin or pow without libdevice, which the cuda extras install") from None
