import contextlib

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.kernel.mapping import update_each
from ppjax.kernel.memory import WARP
from tests.gpu import on_gpu


def in_kernel(function, lanes, *args):
    """`jax.vmap(function)(*args)`. `lanes` may be "threads", for a GPU's."""
    threads, count = lanes == "threads", len(jax.tree.leaves(args)[0])

    def run(*args):
        args = jax.tree.map(lambda it: it[np.arange(count + -count % WARP) % count], args) if threads else args
        blank = jax.tree.map(lambda it: jnp.zeros(it.shape, it.dtype), jax.eval_shape(jax.vmap(function), *args))
        results = update_each(lambda args, _: function(*args), WARP if threads else lanes, args, blank, threads)
        return jax.tree.map(lambda it: it[:count], results)

    with on_gpu() if threads else contextlib.nullcontext():
        return jax.block_until_ready(jax.jit(run)(*args))


def assert_as_jax(function, *args, lanes=(1, 8, "threads"), rtol=1e-13, atol=0.0):
    """With the first axis of each argument over replicates. With no tolerance, the sign of a zero counts too."""
    expected = jax.tree.leaves(jax.jit(jax.vmap(function))(*args))
    for width in lanes:
        for ours, theirs in zip(jax.tree.leaves(in_kernel(function, width, *args)), expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if ours.dtype.kind != "f":
                np.testing.assert_array_equal(ours, theirs)
                continue
            narrow = 1e8 if ours.dtype == np.float32 else 1
            flushed = np.finfo(ours.dtype).tiny * (width == "threads")  # XLA on a CPU has no smaller numbers
            np.testing.assert_allclose(ours, theirs, rtol=rtol * narrow, atol=atol * narrow + flushed)
            if not rtol:
                assert np.array_equal(*(np.signbit(it) & ~np.isnan(it) for it in map(np.asarray, (ours, theirs))))
