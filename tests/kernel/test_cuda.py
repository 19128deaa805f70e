"""The kernel with a thread for each replicate: its memory, its launches, and its PTX."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppjax as pp
from ppjax.core import rows
from ppjax.kernel import cuda, driver, scalars
from ppjax.kernel.hints import across_warp
from ppjax.kernel.mapping import update_each
from ppjax.kernel.memory import WARP
from ppjax.kernel.packing import pack, unpack
from tests.gpu import assemble, on_gpu
from tests.kernel.against_jax import in_kernel

pytestmark = pytest.mark.usefixtures("x64")


def move(weights, who, state):
    """It writes some rows of one array and all of another, and needs scratch space of both kinds."""
    table, swept = state
    marks = jnp.zeros(70).at[who].add(1.0)
    table = rows.scatter(table, who, rows.take(table, who) @ weights + marks[who[0]])
    return table, jnp.cumsum(swept)[::-1] / 70 + marks * weights[0, 0]


def inputs(*leading):
    rng = np.random.default_rng(0)
    who = rng.permuted(np.broadcast_to(np.arange(70), (*leading, 70)), axis=-1)[..., :2]
    return who, (rng.normal(size=(*leading, 70, 3)), rng.normal(size=(*leading, 70)))


def in_threads(weights, who, state, scattered=True):
    return unpack(update_each(lambda *own: move(weights, *own), WARP, who, pack(state, WARP, scattered), True))


def in_jax(weights, who, state):
    return jax.vmap(move, (None, 0, 0))(weights, who, state)


def assert_close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-12, atol=1e-13), found, expected)


@pytest.mark.parametrize("scattered", [False, True])
@pytest.mark.parametrize(("scratch", "threads"), [(cuda.MOST_SCRATCH, 192), (1, 64)], ids=["at once", "in turns"])
def test_threads_keep_to_their_own_memory_and_take_turns_if_scratch_is_short(scratch, threads, scattered, monkeypatch):
    monkeypatch.setattr(cuda, "MOST_SCRATCH", scratch)
    weights, (who, state) = np.eye(3) + 0.3, inputs(5 * WARP)
    with on_gpu() as launches:
        assert_close(
            jax.jit(lambda *args: in_threads(*args, scattered))(weights, who, state), in_jax(weights, who, state)
        )
    assert [launch.threads for launch in launches] == [threads]


def test_any_vmap_is_one_launch():
    weights, (who, state) = np.random.default_rng(1).normal(size=(2, 3, 3)), inputs(3, WARP)

    def nested(function):
        return jax.jit(jax.vmap(jax.vmap(function, (0, None, None)), (None, None, 0)))(weights, who[0], state)

    with on_gpu() as launches:
        assert_close(nested(in_threads), nested(in_jax))
    assert [launch.threads for launch in launches] == [3 * 2 * WARP]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float32", "float64"])
def test_a_thread_reads_the_entry_that_another_worked_out(dtype):
    def read(at):
        table = ((jnp.arange(WARP) - 9) * (7 + 2.0**-40)).astype(dtype)
        return rows.row(across_warp(table[:, None]), at)

    at = np.random.default_rng(0).integers(WARP, size=2 * WARP)
    with on_gpu() as launches:
        np.testing.assert_array_equal(in_kernel(read, "threads", at), jax.vmap(read)(at))
    assert "shfl.sync" in launches[0].ptx


def test_the_ptx_leaves_the_driver_nothing_to_fuse():
    with on_gpu() as launches:
        in_kernel(lambda x: (x * x, x + 3), "threads", np.ones(WARP))
    assert set(re.findall(r"\b(?:add|mul)\S*\.f64", launches[0].ptx)) == {"add.rn.f64", "mul.rn.f64"}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_ptx_of_every_library_function_is_whole(dtype):
    binary = jax.lax.atan2, jax.lax.nextafter, jax.lax.pow, jax.lax.rem
    unary = [getattr(jax.lax, name) for name in sorted(scalars._LIBRARY) if getattr(jax.lax, name) not in binary]

    def everything(x):
        return jnp.stack([it(x) for it in unary] + [it(x + 3, x) for it in binary])

    x = np.linspace(0.1, 1.9, WARP, dtype=dtype)
    with on_gpu() as launches:
        np.testing.assert_allclose(in_kernel(everything, "threads", x), jax.vmap(everything)(x), atol=1e-5, rtol=1e-5)
    for architecture in "sm_75", "sm_90":
        assemble(launches[0].ptx, architecture)


def test_an_error_of_the_driver_is_named(monkeypatch):
    class Failing:
        def cuInit(self, flags):
            return 100

        def cuGetErrorString(self, status, text):
            text._obj.value = b"no CUDA-capable device is detected"

    monkeypatch.setattr(driver, "_cuda", Failing)
    with pytest.raises(pp.PPJaxError, match=r"cuInit failed with CUDA error 100, no CUDA-capable.*engine=scan"):
        driver.load("", "main")
