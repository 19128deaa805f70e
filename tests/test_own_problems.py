"""Problems that no preset gives, against closed forms and plain loops. `pytest -m thorough` takes every entry point."""

import json
import warnings

import numpy as np
import pytest
from scipy import optimize

import ppjax as pp
from tests.helpers import SIGMAS, assert_within_error, gap_in_errors
from tests.own_problems import PROBLEMS

STEPS = 150
QUICK = "a sale", "a quantile", "lognormal", "a backlog", "rivals", "a hinge", "a norm as cost", "a quartic cost"
pytestmark = pytest.mark.filterwarnings("ignore:the target is known only")


@pytest.fixture(params=PROBLEMS)
def own(request):
    return PROBLEMS[request.param]


def stable(own):
    """θ_PS and its error. The late iterates of a loop are off by about their variance, besides."""
    if own.stable is not None:
        return own.stable, 1e-8
    ends = own.loop(own.p, 20_000, 32)
    return ends.mean(0), (ends.var(0).sum() / 32) ** 0.5 + ends.var(0).sum()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.thorough) for name in PROBLEMS]
)
@pytest.mark.sampled
def test_a_run_follows_a_plain_loop_and_is_measured_from_the_stable_point(name):
    own = PROBLEMS[name]
    metrics = {"theta": "theta", "target": lambda now: now.target}
    result = pp.run(own.experiment(own.p), steps=STEPS, replicates=1000, metrics=metrics, progress=False)
    ours, theirs = result.values["theta"][-1].reshape(1000, -1), own.loop(own.p, STEPS, 1000)
    assert max(gap_in_errors(ours, theirs), gap_in_errors(ours**2, theirs**2)) < SIGMAS
    truth, error = stable(own)
    sampling = 4e-3 * isinstance(own.build(own.p).agents.distribution(), pp.Sampled | pp.GaussianNoise)
    assert_within_error(result.values["target"][0, 0], truth, max(error, sampling / 2))


@pytest.mark.thorough
def test_the_solvers_and_the_theory(own, cli, tmp_path, monkeypatch):
    problem, (truth, error) = own.build(own.p), stable(own)
    solution = pp.stable_point(problem)
    assert_within_error(solution.theta, truth, np.hypot(error, solution.error))
    assert solution.error < 0.01
    np.testing.assert_allclose(pp.check(own.experiment(own.p)).theta_ps, solution.theta)
    monkeypatch.setitem(pp.presets.PRESETS, "own", lambda p=1.0: own.experiment(p))
    np.testing.assert_allclose(
        json.loads(cli("solve", "own", f"--set=p={own.p}", "--json"))["theta_ps"], np.ravel(solution.theta)
    )

    best = pp.optimal_point(problem)
    assert best.converged
    if own.risk:
        expected = optimize.minimize_scalar(own.risk, bounds=np.clip(own.bounds, -5, 5), options={"xatol": 1e-9}).x
        assert_within_error(best.theta, expected, best.error + 1e-6)

    result = pp.run(own.experiment(own.p), steps=3000, replicates=4000, progress=False)
    try:
        predicted = pp.predict(own.experiment(own.p), steps=3000).mse
    except pp.PPJaxError as refusal:
        assert "simulate it" in str(refusal)
    else:
        assert (np.abs(predicted - result.mse) <= 0.15 * result.mse + 3 * result.stderr).all()


@pytest.mark.thorough
def test_gradients_and_tuning(own):
    def first(now):
        return now.theta.ravel()[0]

    slope = pp.gradient(own.experiment, {"p": own.p}, steps=STEPS, replicates=2000, metric=first).gradient["p"]
    up, down = (own.loop(own.p * (1 + it), STEPS, 4000)[:, 0] for it in (0.05, -0.05))
    rises = (up - down) / (0.1 * own.p)
    assert_within_error(
        slope.mean, rises.mean(), np.hypot(slope.stderr, rises.std() / 4000**0.5) + 0.002 * abs(slope.mean)
    )
    assert slope.stderr < 0.2 * abs(slope.mean) + 0.01

    with warnings.catch_warnings(action="ignore", category=pp.PPJaxWarning):
        tuning = pp.tune(
            own.experiment,
            {"c0": 0.5},
            settings={"p": own.p},
            steps=STEPS,
            replicates=32,
            iterations=12,
            progress=False,
        )
    assert tuning.difference.ci_high < 0
