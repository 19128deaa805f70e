"""Other processors than this one."""

import platform

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ppjax.kernel import cpu, native
from ppjax.kernel.lowering import lower
from tests.kernel.against_jax import assert_as_jax

pytestmark = pytest.mark.usefixtures("on_the_cpu_in_x64")


def move(who, table):
    rows = table[who]
    return table.at[who].set(rows + jax.nn.sigmoid(rows.sum(1, keepdims=True)) * jnp.log1p(rows**2) - jnp.floor(rows))


WHO, TABLE = np.arange(16).reshape(8, 2), np.random.default_rng(0).normal(size=(8, 20, 3))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
@pytest.mark.parametrize("processor", ["x86-64", "x86-64-v3"], ids=["SSE2", "AVX2"])
def test_older_instruction_sets_give_the_same(processor, monkeypatch):
    if processor.endswith("v3") and not cpu.llvm.get_host_cpu_features().get("avx2"):
        pytest.skip("this machine has no AVX2")
    target = native.machine
    monkeypatch.setattr(native, "machine", lambda: target(cpu=processor))
    monkeypatch.setattr(cpu, "_address", cpu._address.__wrapped__)
    assert_as_jax(move, WHO, TABLE, lanes=(1, 8), atol=1e-14)


def test_it_compiles_for_arm():
    module, target = (
        lower(jax.make_jaxpr(move)(WHO[0], TABLE[0]), 0, 1, 8, {}),
        native.machine("aarch64-linux-gnu", "neoverse-n1"),
    )
    assert "fmla\tv" in target.emit_assembly(native.optimised(module.text, target))
