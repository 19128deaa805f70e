"""Whole runs in the GPU's kernel, against the scan."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppjax as pp
from ppjax.core.random import as_key
from ppjax.presets.learners import LEARNERS
from tests.engine.test_engines import OWN
from tests.gpu import assemble, on_gpu
from tests.helpers import clusters, population, run
from tests.presets.test_field import with_learner


def preset(name):
    if name == "credit":  # its table cannot be shipped, so this has only its shape
        return pp.presets.table(data=clusters(18_357, 10), strategic=[0, 5, 7], utility="logistic")
    return pp.presets.PRESETS[name](**{"data": clusters()} if name == "table" else {})


CASES = {f"preset {name}": (preset, name) for name in pp.presets.PRESETS}
CASES |= {f"learner {name}": (with_learner, name) for name in LEARNERS}
CASES |= {f"own {name}": (OWN.get, name) for name in OWN if name != "network"}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sampled
def test_the_threads_agree_with_the_scan_and_their_ptx_assembles(case, record_property):
    build, name = CASES[case]
    experiment = build(name).replace(problem=build(name).problem.replace(target=None))
    options = {"steps": 30, "replicates": 3, "save_at": [7], "metrics": "theta"}
    with on_gpu() as launches:
        threads = pp.simulate(experiment, 0, engine="kernel", **options)
    scan = pp.simulate(experiment, 0, engine="scan", **options)
    # Normal draws are float32.
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5), threads.values, scan.values)
    for architecture in "sm_75", "sm_90":
        registers, spilt = assemble(launches[0].ptx, architecture)
        record_property("ptx", (case, architecture, registers, spilt))
        assert not spilt or name not in ("gaussian", "svm", "credit")


def halving(k):
    """A step size that takes a table, a branch, a key and an open loop to work out."""
    halvings = jax.lax.while_loop(lambda n: 2**n < k, lambda n: n + 1, 0)
    jitter = jax.random.uniform(jax.random.fold_in(as_key(jnp.uint64(1)), k), dtype=float)
    return jnp.array([0.5, 0.2, 0.3])[k % 3] * jax.lax.cond(k < 60, lambda: 1.0, lambda: jitter) / halvings


def test_a_warp_shares_what_follows_from_the_step_wherever_the_run_pauses():
    experiment = population(active=4, target=None).replace(learner=pp.SA(halving))

    def ends(engine, save_at):
        options = {"start": 29, "steps": 130, "replicates": 40, "metrics": "theta"}
        return pp.simulate(experiment, 0, engine=engine, save_at=save_at, **options).values["theta"][-1]

    with on_gpu() as launches:
        unbroken, paused = ends("kernel", []), ends("kernel", [31, 32, 33, 64, 101])
    assert "shfl.sync" in launches[0].ptx
    np.testing.assert_array_equal(paused, unbroken)
    np.testing.assert_allclose(unbroken, ends("scan", []), rtol=1e-9)


def test_on_a_gpu_the_kernel_has_to_be_asked_for():
    with on_gpu() as launches:
        assert run(steps=5).engine == "scan"
    assert not launches


def study(c0, shift):
    agents = pp.GradientAscent(clusters()[0] + shift, clusters()[1], pp.LogisticUtility(2.0), 0.5, active=4)
    return pp.Experiment(pp.Problem(pp.LogisticLoss(0.2), agents, np.zeros(3)), pp.SA(pp.InverseTime(c0, 10)))


SWEEP = {"sweep": {"c0": [2.0, 5.0, 7.0], "shift": [0.0, 0.5]}, "save_at": [9]}


@pytest.mark.parametrize(("memory", "threads"), [(None, 6 * 64), (2 << 20, 2 * 64)], ids=["roomy", "cramped"])
@pytest.mark.slow
def test_a_sweep_of_small_points_shares_its_launches(memory, threads, monkeypatch):
    expected = run(study, steps=40, replicates=33, engine="scan", **SWEEP)
    if memory:
        monkeypatch.setattr("ppjax.engine.layout.machine", type("Card", (), {"device_memory": lambda: memory}))
    with on_gpu() as launches:
        found = run(study, steps=40, replicates=33, engine="kernel", **SWEEP)
    np.testing.assert_allclose(found.values["mse"], expected.values["mse"], rtol=1e-9)
    assert {launch.threads for launch in launches} == {threads // jax.local_device_count()}


@pytest.mark.slow
def test_a_sweep_goes_on_between_the_threads_and_another_engine_with_more_replicates(tmp_path):
    run(study, steps=10, replicates=5, engine="scan", out=tmp_path, **SWEEP)
    with on_gpu():
        run(study, steps=25, replicates=33, engine="kernel", out=tmp_path, **SWEEP)
    found, expected = (run(study, steps=40, replicates=33, engine="scan", out=it, **SWEEP) for it in (tmp_path, None))
    np.testing.assert_allclose(found.values["mse"], expected.values["mse"], rtol=1e-9)


@pytest.mark.thorough
def test_a_wide_tiles_saves_all_arrive():
    options = {"steps": 90, "replicates": 4200, "save_at": range(90), "workers": 1}
    with on_gpu():
        found = run(engine="kernel", **options)
    np.testing.assert_allclose(found.values["mse"], run(engine="scan", **options).values["mse"], rtol=1e-4, atol=1e-3)


@pytest.mark.thorough
def test_the_contract_holds():
    with on_gpu() as launches:
        pp.check_contract(population(active=4), steps=10, engine="kernel")
    assert launches


def test_derivatives_and_vmap_go_through_the_threads(x64):
    def error(eps, engine):
        experiment = population(pp.QuadraticUtility(eps), active=4, target=np.zeros(3))
        return pp.simulate(experiment, 0, steps=30, replicates=20, save_at=(), engine=engine).mse[-1]

    slopes, eps = jax.jit(jax.vmap(jax.grad(error), (0, None)), static_argnums=1), jnp.array([1.0, 2.0, 3.0, 4.0])
    with on_gpu() as launches:
        found = np.asarray(slopes(eps, "kernel"))
    np.testing.assert_allclose(found, slopes(eps, "scan"), rtol=1e-9)
    assert [launch.threads for launch in launches] == [4 * 32]
