"""The Gaussian problem, whose error is known exactly."""

import numpy as np
import pytest

import ppjax as pp
from benchmarks.loops import gaussian_exact
from tests.helpers import assert_within_error

PAPER = {"zbar": 10.0, "sigma": 50.0, "eps": 0.1, "c0": 500 / 0.9, "c1": 800 / 0.81}


def exact(steps, zbar, sigma, eps, c0, c1, rho):
    return gaussian_exact(np.asarray(steps), zbar, sigma, eps, rho, c0, c1)


@pytest.mark.parametrize(("rho", "at_1000"), [(1.0, 444.3755481), (0.1, 111.3375353), (0.001, 21.64668470)])
def test_the_curve_is_the_exact_recursion_at_every_saved_step(rho, at_1000):
    result = pp.run(pp.presets.gaussian(rho=rho), steps=20_000, replicates=4000, progress=False)
    assert exact([1000], **PAPER, rho=rho)[0] == pytest.approx(at_1000)
    assert_within_error(result.mse, exact(result.steps, **PAPER, rho=rho), result.stderr)


def test_float64_by_default_keeps_the_error_falling_to_ten_million_steps():
    trap = {"zbar": 10, "sigma": 0.1, "eps": 0.9, "rho": 0.01, "c0": 20, "c1": 100}
    result = pp.run(pp.presets.gaussian(**trap), steps=10**7, replicates=128, progress=False)
    assert result.stderr[-1] < 4e-8
    assert_within_error(result.mse[-1], 1.3332e-7, result.stderr[-1])


@pytest.mark.parametrize("start", [2**24 - 20, 2**32 - 20, 2**40])
def test_step_sizes_and_noise_stay_right_in_very_long_runs(start):
    # With c1 = 50 − start, the step sizes are those of a fresh run, if k is exact.
    settings = {"zbar": 10.0, "sigma": 5.0, "eps": 0.3, "rho": 0.5, "c0": 5.0}
    problem = pp.presets.gaussian(**settings).problem
    learner = pp.SA(pp.Partial(lambda offset, count: 5 / (51 + (count - offset)), start))
    result = pp.simulate(pp.Experiment(problem, learner), 0, start=start, steps=start + 300, replicates=4000)
    assert_within_error(result.mse, exact(result.steps - start, **settings, c1=50.0), result.stderr)


def test_immediate_agents_with_a_batch_divide_the_variance():
    result = pp.simulate(pp.presets.gaussian(agents="immediate", batch=4), 0, steps=3000, replicates=3000)
    assert_within_error(result.mse, exact(result.steps, **PAPER | {"sigma": 25.0}, rho=1.0), result.stderr)
    assert result.samples[-1] == 12_000


def test_three_agent_rounds_are_one_faster_round():
    result = pp.simulate(pp.presets.gaussian(rho=0.2, agent_rounds=3), 0, steps=2000, replicates=3000)
    rho = 1 - 0.8**3
    sigma = 50 * 0.2 * np.sqrt(1 + 0.8**2 + 0.8**4) / rho
    assert_within_error(result.mse, exact(result.steps, **PAPER | {"sigma": sigma}, rho=rho), result.stderr)
    assert result.rounds[-1] == 6000


def test_several_learner_steps_draw_fresh_samples_from_the_last_deployment():
    experiment = pp.presets.gaussian(agents="immediate", learner_steps=3, eps=0.8, sigma=4, c0=3, c1=5)
    result = pp.simulate(experiment, 0, steps=50, replicates=20_000, save_at=range(51))
    # The second moments of (θ, deployed θ) about θ_PS = 50.
    moments, expected = np.full((2, 2), 2500.0), [2500.0]
    for k in range(1, 51):
        moments, gamma = np.full((2, 2), moments[0, 0]) if k % 3 == 1 else moments, 3 / (5 + k)
        update = np.array([[1 - gamma, 0.8 * gamma], [0, 1]])
        moments = update @ moments @ update.T + np.diag([(4 * gamma) ** 2, 0])
        expected.append(moments[0, 0])
    assert_within_error(result.mse, expected, result.stderr)
    assert result.rounds[-1] == 17


def test_the_stochastic_ascender_on_a_quadratic_utility_is_autoregressive():
    agents = pp.StochasticAscent(pp.Gaussian(10.0, 0.0, 5.0), pp.QuadraticUtility(0.4), alpha=0.1)
    experiment = pp.Experiment(pp.Problem(pp.SquaredLoss(), agents, 0.0), pp.SA(pp.InverseTime(5, 20)))
    assert pp.stable_point(experiment.problem).theta == pytest.approx(10 / 0.6, abs=1e-10)
    result = pp.simulate(experiment, 0, steps=5000, replicates=3000, save_at=[2000])  # its other start is forgotten
    assert_within_error(result.mse, exact(result.steps, 10.0, 5.0, 0.4, 5.0, 20.0, rho=0.25), result.stderr)


def test_the_bands_and_the_fitted_rate_cover_the_truth_as_often_as_they_claim():
    settings = {"zbar": 1.0, "sigma": 5.0, "eps": 0.1, "c0": 3.0, "c1": 5.0, "rho": 0.5}
    whole = pp.simulate(pp.presets.gaussian(**settings), 0, steps=3000, replicates=40_000)
    truth, fitted = exact(whole.steps, **settings), whole.steps >= 300
    slope = np.polyfit(np.log(whole.steps[fitted]), np.log(truth[fitted]), 1)[0]
    assert slope == pytest.approx(-1, abs=0.02)

    def in_runs_of_100(array):
        return array.reshape(len(whole.steps), 400, 100).swapaxes(0, 1)

    runs = pp.Result({"mse": in_runs_of_100(whole.values["mse"])}, in_runs_of_100(whole.finite), {}, whole.saved_steps)
    _, _, low, high = runs.rate()
    for covered in (low < slope) & (slope < high), (runs.ci_low[:, -1] < truth[-1]) & (truth[-1] < runs.ci_high[:, -1]):
        assert_within_error(covered.mean(), 0.95, np.sqrt(0.95 * 0.05 / 400))
