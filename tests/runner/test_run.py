"""Sweeps, result files, and extending a run."""

import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppjax as pp
from benchmarks.loops import gaussian_exact
from ppjax.runner.contract import compilations
from tests.helpers import assert_within_error, run

pytestmark = pytest.mark.filterwarnings("error::ppjax.PPJaxWarning")


def test_a_sweep_compiles_once_shares_draws_and_pairs_its_differences():
    alone = run(pp.presets.gaussian(eps=0.2, rho=0.55))
    with compilations() as seen:
        result = run(pp.presets.gaussian(sigma=50), sweep={"eps": [0.1, 0.2], "rho": [0.5, 0.55]})
    assert not seen
    assert np.array_equal(result.select(eps=0.2, rho=0.55).values["mse"], alone.values["mse"])

    exact = [gaussian_exact(result.steps, 10, 50, 0.2, rho, 500 / 0.8, 800 / 0.64)[-1] for rho in (0.5, 0.55)]
    difference = result.difference(rho=0.5)
    assert_within_error(difference.mean[1, 1, -1], exact[1] - exact[0], difference.stderr[1, 1, -1])
    assert difference.stderr[1, 1, -1] < result.stderr[1, 1, -1] / 5


def test_points_that_diverge_or_have_no_stable_point_do_not_stop_the_rest(tmp_path):
    with pytest.warns(pp.PPJaxWarning) as caught:
        result = run(sweep={"eps": [0.5, 1, 9]}, settings={"rho": 1}, out=tmp_path)
    assert [str(note.message).split(":")[0] for note in caught] == ["eps=1", "eps=9"]
    assert np.isfinite(result.mse[:, -1]).tolist() == [True, False, False]
    assert pd.read_csv(tmp_path / "summary.csv").groupby("eps").diverged.last().tolist() == [0, 0, 64]


def test_a_run_stops_at_the_precision_asked_for_or_says_that_it_did_not():
    result = run(precision=0.05, replicates=100_000)
    assert result.stderr[-1] <= 0.05 * result.mse[-1]
    assert 400 < result.replicates < 3000  # a squared normal needs about 2/0.05² = 800
    np.testing.assert_allclose(result.values["mse"][:, :64], run().values["mse"], rtol=1e-6)
    with pytest.warns(pp.PPJaxWarning, match="at the cap of 64 replicates"):
        run(precision=0.001)


def test_the_files_hold_the_result_and_how_it_was_made(tmp_path):
    def factory(name, batch):
        return pp.presets.gaussian(batch=batch, zbar=len(name))

    sweep = {"name": ["=1+1", r"$\bad{$ <b>"], "batch": [1, 2]}
    result = run(factory, 7, sweep=sweep, metrics={"pair": lambda now: {"a": now.theta * np.ones(2)}}, out=tmp_path)
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert list(summary)[:10] == "name batch step mse stderr ci_low ci_high replicates diverged pair.a[0]".split()
    assert summary.name[0] == "'=1+1"
    np.testing.assert_allclose(summary.mse, result.mse.ravel())
    assert "<b>" not in result._repr_html_()

    data = xr.load_dataset(tmp_path / "results.nc")
    assert data.mse_replicates.dims == ("name", "batch", "step", "replicate")
    assert data.samples.sel(name="=1+1", batch=2, step=1000) == 2000
    assert (data.seed, data.format_version, json.loads(data.configuration)["sweep"]) == (7, 1, sweep)
    assert json.loads(data.versions)["ppjax"] == pp.__version__
    loaded = pp.load(tmp_path)
    assert loaded.sweep == result.sweep
    assert np.array_equal(loaded.values["pair.a"], result.values["pair"]["a"])
    assert np.array_equal(pp.heat_map(loaded).axes[0].images[0].get_array(), result.mse[..., -1])


def test_a_finished_run_is_extended_without_redoing_it(tmp_path, work):
    experiment = pp.presets.svm(m=30)
    run(experiment, steps=350, out=tmp_path)
    longer = run(experiment, out=tmp_path)
    wider = run(experiment, replicates=128, out=tmp_path)
    run(experiment, replicates=128, out=tmp_path)
    assert sum(work) == 128 * 1000
    assert np.array_equal(longer.values["mse"], run(experiment).values["mse"])
    np.testing.assert_allclose(wider.values["mse"], run(experiment, replicates=128).values["mse"], rtol=1e-9)


@pytest.mark.parametrize("way", ["global", "array"])
@pytest.mark.slow
def test_each_point_runs_the_code_as_its_factory_left_it(way):
    settings, memory = {}, np.zeros(8)
    buffer = memory[-memory.ctypes.data % 64 // 8 :][:1]  # so aligned, JAX would share it

    def loss(theta, z):
        return jnp.sum((theta - z) ** 2 + settings["l2"] * theta**2) / 2

    def build(l2):
        settings["l2"], buffer[0] = l2, l2
        agents = pp.Immediate(pp.Gaussian([6.0], 0.0, 0.0))
        return pp.Experiment(pp.Problem(loss if way == "global" else pp.SquaredLoss(buffer), agents, [0.0]), pp.SA(0.2))

    result = run(build, sweep={"l2": [0, 1, 2]}, replicates=2, metrics="theta")
    np.testing.assert_allclose(result.values["theta"][:, -1, 0, 0], [6, 3, 2])
    assert result.mse[:, -1].max() < 1e-20


def test_a_fault_in_showing_the_result_does_not_lose_it(tmp_path):
    def closed_pipe(result):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        run(out=tmp_path, on_result=closed_pipe)
    assert np.array_equal(pp.load(tmp_path).mse, run().mse)


def test_a_warning_points_at_the_line_that_called_ppjax():
    with pytest.warns(pp.PPJaxWarning, match="radius is set") as said:
        pp.run(pp.presets.gaussian(radius=2.0), steps=2)
    assert [it.filename for it in said] == [__file__]
