import jax
import jax.numpy as jnp
import numpy as np

from ppjax.kernel.mapping import update_each


def in_kernel(function, lanes, *args):
    """`jax.vmap(function)(*args)`."""

    def run(*args):
        blank = jax.tree.map(lambda it: jnp.zeros(it.shape, it.dtype), jax.eval_shape(jax.vmap(function), *args))
        return update_each(lambda args, _: function(*args), lanes, args, blank)

    return jax.jit(run)(*args)


def assert_as_jax(function, *args, lanes=(1, 8), rtol=1e-13, atol=0.0):
    """With the first axis of each argument over replicates. With no tolerance, the sign of a zero counts too."""
    expected = jax.tree.leaves(jax.jit(jax.vmap(function))(*args))
    for width in lanes:
        for ours, theirs in zip(jax.tree.leaves(in_kernel(function, width, *args)), expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if ours.dtype.kind != "f":
                np.testing.assert_array_equal(ours, theirs)
                continue
            narrow = 1e8 if ours.dtype == np.float32 else 1
            np.testing.assert_allclose(ours, theirs, rtol=rtol * narrow, atol=atol * narrow)
            if not rtol:
                assert np.array_equal(*(np.signbit(it) & ~np.isnan(it) for it in map(np.asarray, (ours, theirs))))
