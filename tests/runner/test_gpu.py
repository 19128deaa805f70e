"""What only a real GPU can show. Where there is one, the other tests run on it as well."""

import os

import jax
import numpy as np
import pytest

import ppjax as pp
from tests.helpers import ppjax

pytestmark = pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs a GPU")


@pytest.mark.parametrize(("preset", "rtol"), [("svm", 1e-8), ("gaussian", 1e-3)])  # normal draws are float32
@pytest.mark.parametrize("engine", ["kernel", "scan"])
@pytest.mark.parametrize("platforms", [("cpu", ""), ("", "cpu")], ids=["to the GPU", "to the CPU"])
def test_a_run_goes_on_across_kinds_of_device(preset, rtol, engine, platforms, tmp_path):
    for steps, platform in zip((300, 1000), platforms, strict=True):
        arguments = "run", preset, f"--steps={steps}", "--replicates=40", f"--engine={engine}", "--out", tmp_path
        done = ppjax(*arguments, env=os.environ | {"JAX_PLATFORMS": platform})
        assert done.returncode == 0, done.stderr
    assert "going on from the checkpoints" in done.stderr
    unbroken = pp.simulate(getattr(pp.presets, preset)(), 0, steps=1000, replicates=40)
    np.testing.assert_allclose(pp.load(tmp_path).mse, unbroken.mse, rtol=rtol)


@pytest.mark.parametrize("name", ["gaussian", "svm"])
def test_the_kernel_agrees_with_the_scan_on_a_full_card(name):
    kernel, scan = (
        pp.run(getattr(pp.presets, name), steps=100, replicates=300_001, engine=it) for it in ("kernel", "scan")
    )
    assert kernel.engine == "kernel"
    np.testing.assert_allclose(kernel.values["mse"], scan.values["mse"], rtol=1e-8, atol=0.01 * (name == "gaussian"))


def test_a_replicate_too_large_for_the_card_is_refused():
    samples = jax.devices()[0].memory_stats()["bytes_limit"] // 60
    with pytest.raises(pp.PPJaxError, match=r"need [\d,.]+ GB on each"):
        pp.run(pp.presets.gaussian(batch=10**6, learner_steps=samples // 10**6 + 1), steps=5, replicates=1)
