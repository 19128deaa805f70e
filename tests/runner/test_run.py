"""Sweeps, result files, and carrying on from a folder."""

import json

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr

import ppjax as pp
from benchmarks.loops import gaussian_exact
from ppjax.runner.contract import compilations
from tests.helpers import assert_within_error, clusters

pytestmark = pytest.mark.filterwarnings("error::ppjax.PPJaxWarning")


def run(experiment=pp.presets.gaussian, seed=0, **options):
    return pp.run(experiment, seed, **{"steps": 1000, "replicates": 64, "progress": False, "workers": 2} | options)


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
        return pp.presets.gaussian(batch=batch)

    sweep = {"name": ["=1+1", r"$\bad{$ <b>"], "batch": [1, 2]}
    result = run(factory, 7, sweep=sweep, metrics={"pair": lambda now: {"a": now.theta * np.ones(2)}}, out=tmp_path)
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert list(summary) == "name batch step mse stderr ci_low ci_high replicates diverged".split()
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


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU runs these as one tile")
def test_bundled_tiles_take_fewer_calls_and_extend_like_any_other(tmp_path, work):
    experiment = pp.presets.svm(m=30, d=12)
    run(experiment, steps=10_000, replicates=99, out=tmp_path)
    assert len(work) < 99
    result = run(experiment, steps=20_000, replicates=130, out=tmp_path)
    assert sum(work) < 145 * 20_000  # the last bundle has spare replicates; starting again would take 180
    expected = pp.simulate(experiment, 0, steps=20_000, replicates=130)
    np.testing.assert_allclose(result.values["mse"], expected.values["mse"], rtol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0, and is now 1"),
        ({"settings": {"rho": 0.2}}, "rho was the default, and is now 0.2"),
        ({"sweep": {"rho": [0.1]}}, "sweep was"),
        ({"steps": 500}, "can grow but not shrink"),
        ({"replicates": 8}, "can grow but not shrink"),
        ({"save_at": [5]}, "saved at other steps"),
        ({"metrics": "theta"}, "metrics was"),
        ({"experiment": pp.presets.svm}, "experiment was gaussian, and is now svm"),
    ],
)
def test_another_configuration_is_refused_and_nothing_is_touched(change, message, finished):
    before = {path: path.read_bytes() for path in finished.rglob("*.*") if path.name != ".lock"}
    with pytest.raises(pp.PPJaxError, match=message):
        run(out=finished, **change)
    assert before == {path: path.read_bytes() for path in finished.rglob("*.*") if path.name != ".lock"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    run(out=folder)
    return folder


def test_changed_data_code_or_captured_numbers_are_noticed(tmp_path):
    def build(x, scale, rate, loss=None):
        def own_loss(theta, z):
            return scale * (z[0] @ theta - z[1]) ** 2

        agents = pp.GradientAscent(x, clusters()[1], pp.QuadraticUtility(0.1), 0.05)
        return pp.Experiment(
            pp.Problem(loss or own_loss, agents, np.zeros(3), target=None), pp.SA(optimizer=optax.sgd(rate))
        )

    x = clusters()[0]
    run(build(x, 1, 0.01), out=tmp_path)
    run(build(x.copy(), 1.0, 0.01), out=tmp_path)
    for other, message in [
        (build(x[::-1], 1, 0.01), "the data in problem.agents.features.rows have changed"),
        (build(x, 2, 0.01), "problem.loss.scale was 1, and is now 2"),
        (build(x, 1, 0.02), "learner.optimizer.* was -0.01"),
        (build(x, 1, 0.01, lambda theta, z: theta @ theta), "problem.loss was own_loss"),
    ]:
        with pytest.raises(pp.PPJaxError, match=message):
            run(other, out=tmp_path)


@pytest.mark.parametrize("damage", ["flipped bit", "cut short", "pickle"])
def test_a_damaged_checkpoint_is_named_and_not_trusted(damage, tmp_path):
    expected = run(out=tmp_path)
    victim = next((tmp_path / "checkpoints").glob("*.npz"))
    content = bytearray(victim.read_bytes())
    content[len(content) // 2] ^= 1
    victim.write_bytes(content[:100] if damage == "cut short" else content)
    if damage == "pickle":
        np.savez(victim, index=np.array([print], object))
    with pytest.warns(pp.PPJaxWarning, match=f"{victim.name} is damaged"):
        assert np.array_equal(run(out=tmp_path).values["mse"], expected.values["mse"])


def test_a_folder_with_someone_elses_results_is_left_alone(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(pp.PPJaxError, match=r"summary\.csv exists"):
        run(out=tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"


def test_a_run_that_cannot_start_does_not_claim_its_folder(tmp_path):
    with pytest.raises(pp.PPJaxError, match="could not be solved"):
        run(settings={"eps": 1}, out=tmp_path)
    assert np.isfinite(run(out=tmp_path).mse).all()
