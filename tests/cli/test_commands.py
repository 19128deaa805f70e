import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ppjax as pp
from tests.helpers import assert_within_error, ppjax

FACTORY = """
import ppjax as pp

def make(shift: float = 0.5, scalar: bool = True):
    loss = pp.SquaredLoss() if scalar else lambda theta, z: theta - z
    problem = pp.Problem(loss, pp.Immediate(pp.Gaussian([1.0, 2.0], shift)), [0.0, 0.0])
    return pp.Experiment(problem, pp.SA(pp.InverseTime(4, 10)))
"""


@pytest.mark.slow
def test_the_float32_trap_from_a_fresh_process(tmp_path):
    settings = [f"--set={pair}" for pair in ("sigma=0.1", "eps=0.9", "rho=0.01", "c0=20", "c1=100")]
    done = ppjax("run", "gaussian", *settings, "--steps=1e7", "--replicates=128", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / "results").iterdir()
    last = pd.read_csv(folder / "summary.csv").iloc[-1]
    assert last.stderr < 4e-8
    assert_within_error(last.mse, 1.3332e-7, last.stderr)
    assert f"{last.mse:.3e}" in done.stdout
    assert (folder / "mse.png").read_bytes().startswith(b"\x89PNG")


def test_help_loads_no_jax():
    script = "import sys, ppjax.cli.commands; sys.exit('jax' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_solve_finds_a_point_that_repels(cli):
    answer = json.loads(cli("solve", "gaussian", "--set", "eps=1.5", "--json"))
    assert answer["theta_ps"] == pytest.approx([-20])
    assert answer["status"] == "converged"


def test_a_toml_file_with_a_factory_and_then_its_plots(cli, tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/mine.py").write_text(FACTORY)
    toml = 'factory = "mine.py:make"\nsteps = 50\nout = "out"\nmetrics = ["theta"]\n[sweep]\nshift = [0.0, 0.5]\n'
    (tmp_path / "study/study.toml").write_text(toml)
    cli("run", "study/study.toml", "--steps", "2000", "--sweep", "scalar=true")
    theta = pp.load("study/out").select(shift=0.5, scalar=True).estimate("theta")
    assert_within_error(theta.mean[-1], [2, 4], theta.stderr[-1])
    for kind, magic in ("pdf", b"%PDF"), ("svg", b"<?xml"):
        cli("plot", "study/out", "--format", kind, "--against", "samples")
        assert all(
            (tmp_path / f"study/out/{name}.{kind}").read_bytes().startswith(magic) for name in ("mse", "mse-heatmap")
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run gausian", "did you mean 'gaussian'"),
        ("run gaussian --set eps=-1", "eps must be finite and at least 0"),
        ("run gaussian --sweep eps=0.1,-1", "eps=-1: eps must be"),
        ("run gaussian --set eps=abc", "eps must be a number"),
        ("run gaussian --set theta0=abc", "theta0 must be numeric"),
        ("run gaussian --set eps", "expected KEY=VALUE"),
        ("run svm --set active=3000", "more than the number of agents"),
        ("run credit --set data=nowhere.csv", "no such data file: nowhere.csv"),
        ("run nowhere.toml", "cannot read nowhere.toml"),
        ("run typo.toml", "did you mean 'steps'"),
        ("run mine.py:make --set scalar=false", "the loss must return a scalar"),
        ("run gaussian --out mine.py", "cannot use mine.py as an output folder"),
        ("solve gaussian --set eps=1", "no solution found"),
        ("plot .", "there are no results"),
    ],
)
def test_bad_input_exits_with_one_line(arguments, message, cli, tmp_path):
    (tmp_path / "mine.py").write_text(FACTORY)
    (tmp_path / "typo.toml").write_text('preset = "svm"\nstep = 5')
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        cli(*arguments.split())
    assert not (tmp_path / "results").exists() or not any((tmp_path / "results").iterdir())


@pytest.mark.slow
def test_check_tune_and_the_optimum(cli):
    assert json.loads(cli("check", "gaussian", "--json"))["constants"]["L_hat"]["value"] == "inf"
    assert json.loads(cli("solve", "linear", "--optimal", "--json"))["theta_po"] == pytest.approx([-2.5])
    points = np.array(re.findall(r"(?m)(?:= |^  )(-?[\d.]+)$", cli("solve", "cosine")), float)
    assert points[0] == pytest.approx(np.pi) and len(points) > 1
    np.testing.assert_allclose(points * np.sin(points), 0, atol=1e-6)  # the mean field of each that is named
    tuned = json.loads(cli("tune", "gaussian", "--parameter=c0", "--steps=200", "--iterations=30", "--json"))
    assert tuned["after"]["mean"] < tuned["before"]["mean"] / 2


@pytest.mark.slow
def test_reproduce_draws_what_it_can_and_says_what_it_left_out(cli, tmp_path):
    assert "Left out for want of the credit table (--data): credit-a" in cli("reproduce", "--out=paper", "--quick")
    assert {path.name for path in (tmp_path / "paper").iterdir()} == {"gaussian.png", "svm.png", "comparison.csv"}
    table = pd.read_csv(tmp_path / "paper/comparison.csv").set_index(["figure", "curve"])
    for curve, settings in ("greedy deploy", {"agents": "immediate"}), ("ρ = 0.001", {"rho": 0.001}):
        steps = table["at"]["gaussian", curve]
        same = pp.simulate(pp.presets.gaussian(**settings), 0, steps=steps, replicates=4, save_at=())
        assert table.ours["gaussian", curve] == pytest.approx(same.mse[-1], rel=1e-4)
