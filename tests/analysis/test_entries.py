"""Every entry of every metric has a name, in tables, files and JSON."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppjax as pp
from ppjax.analysis import statistics
from tests.helpers import SIGMAS, census, run, study

KEYS = "data=people.csv label=pay positive=high ignore=band,wage group=sex holdout=0.25".split()


@pytest.mark.slow
def test_a_study_from_the_file_to_its_figures(cli, tmp_path):
    census().replace({"Male": "=1+1 $x$"}).to_csv("people.csv", index=False)
    keys, groups = [f"--set={key}" for key in KEYS], ["=1+1 $x$", "Female"]
    metrics = [f"--metric={name}" for name in ("burden_by_group", "theta", "features")]
    printed = cli(
        "run",
        "table",
        *keys,
        *metrics,
        "--sweep=eps=0,2",
        "--steps=300",
        "--replicates=5",
        "--quantiles=0.5",
        "--out=out",
    )
    result, table = pp.load("out"), pd.read_csv("out/summary.csv").iloc[-1]
    burden, theta, features = (result.values[name][-1, -1] for name in ("burden_by_group", "theta", "features"))

    assert (result.names("burden_by_group"), result.target) == (groups, "θ_PS")
    assert table["burden_by_group[Female]"] == pytest.approx(burden[:, 1].mean())
    assert table["burden_by_group[Female]_stderr"] == pytest.approx(burden[:, 1].std(ddof=1) / 5**0.5)
    assert table["theta[job=None]_median"] == pytest.approx(np.median(theta[:, 2]))
    assert table["features[mean, hours]"] == pytest.approx(features[..., 4].mean())
    for name in "burden_by_group[=1+1 $x$]", "theta[intercept]", "features[mean, school]":
        assert f" {table[name]:.4g} ± " in next(line for line in printed.splitlines() if line.startswith(name))
    stored = xr.load_dataset("out/results.nc").sel(eps=2, step=300)
    assert stored.theta.sel(theta_dim_0="hours") == pytest.approx(theta[:, 4].mean())
    assert stored.burden_by_group.sel(burden_by_group_dim_0="Female") == pytest.approx(burden[:, 1].mean())
    assert {path.stem for path in (tmp_path / "out").glob("*.png")} == {"mse", "burden_by_group", "theta", "features"}

    solved = json.loads(cli("solve", "table", *keys, "--set=eps=2", "--json"))
    assert solved["columns"] == result.names("theta")
    assert np.sum(np.square(solved["theta_ps"])) == pytest.approx(result.mse[1, 0])
    assert ["hours", f"{solved['theta_ps'][4]:.10g}"] in map(
        str.split, cli("solve", "table", *keys, "--set=eps=2").splitlines()
    )

    drawn = cli("plot", "out", "--agents=school,hours", "--format=gif", "--save-at=10", "--at=eps=2").strip()
    assert (tmp_path / drawn).read_bytes().startswith(b"GIF")
    census().to_csv("people.csv", index=False)
    with pytest.raises(SystemExit, match=r"no longer the one in out: the data in .* have changed"):
        cli("plot", "out", "--feature=hours")


def test_names_that_differ_between_sweep_points_give_way_to_numbers():
    frame = census().assign(home=["rent", "own"] * 120)
    result = run(
        study(frame, target="none"),
        sweep={"group": ["sex", "home"]},
        metrics=["acceptance_by_group", "theta"],
        steps=1,
        replicates=2,
    )
    assert (result.names("acceptance_by_group"), result.names("theta")[0]) == (["0", "1"], "school")


def test_trees_complex_numbers_and_huge_arrays_have_columns():
    rng = np.random.default_rng(0)
    values = {
        "tree": {"w": rng.normal(size=(1, 3, 2, 2))},
        "wave": np.full((1, 3), 1 + 2j),
        "huge": rng.normal(size=(1, 3, 3000, 2)),
    }
    row = pp.Result(values, np.ones((1, 3), bool), {}, (7,)).to_frame().iloc[0]
    expected = [values["tree"]["w"][..., 1, 0].mean(), 2, values["huge"][..., 1].mean()]
    assert row[["tree.w[1, 0]", "wave[imaginary]", "huge[mean, 1]"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("q", "count"), [(0.5, 20), (0.9, 200), (0.25, 1000)])
def test_a_quantile_is_numpys_and_its_interval_covers(q, count):
    draws, truth = np.random.default_rng(3).exponential(size=(4000, count)), -np.log(1 - q)
    found = statistics.quantile(draws, q)
    np.testing.assert_allclose(found.mean, np.quantile(draws, q, axis=1))
    assert 0.95 - SIGMAS * 0.0035 < np.mean((found.ci_low <= truth) & (truth <= found.ci_high)) < 0.985
    assert found.stderr.mean() == pytest.approx(found.mean.std(), rel=0.15)


def test_a_median_outlasts_diverged_replicates_and_few_give_no_bounds():
    median = pp.Result({"mse": np.array([[np.nan, 1, 3, np.inf, 2]])}, np.ones((1, 5), bool), {}, (7,)).median()
    assert (median.mean, median.ci_low, median.ci_high) == (3, -np.inf, np.inf)
