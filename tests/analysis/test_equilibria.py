import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

import ppjax as pp
from tests.helpers import assert_within_error, clusters, population


@pytest.mark.parametrize("eps", [0, 0.1, 0.999, 1.5, 40])
def test_the_gaussian_stable_point_on_both_sides_of_the_threshold(eps):
    solution = pp.stable_point(pp.presets.gaussian(eps=eps).problem)
    assert solution.status == "converged"
    assert solution.theta == pytest.approx(10 / (1 - eps), rel=1e-11)
    assert solution.residual < 1e-9
    assert solution.error < 1e-9


@pytest.mark.slow
def test_a_linear_shift_in_many_dimensions_is_solved_exactly():
    rng = np.random.default_rng(0)
    mean, shift = rng.normal(size=8), rng.normal(size=(8, 8))
    problem = pp.Problem(pp.SquaredLoss(), pp.Immediate(pp.Gaussian(mean, shift, 3.0)), np.zeros(8))
    np.testing.assert_allclose(pp.stable_point(problem).theta, np.linalg.solve(np.eye(8) - shift, mean), atol=1e-10)


@pytest.mark.parametrize("eps", [0.5, 10, 1000])
def test_the_logistic_stable_point_zeroes_an_independent_mean_field(eps):
    theta, (base, y) = pp.stable_point(population(pp.LogisticUtility(eps)).problem).theta, clusters()
    # The best response moves along θ, so one scalar equation gives it.
    gains = [
        optimize.brentq(lambda g: g - label + special.expit(score + eps * g * theta @ theta), -1, 1, xtol=1e-15)  # noqa: B023
        for score, label in zip(base @ theta, y, strict=True)
    ]
    x = base + eps * np.outer(gains, theta)
    np.testing.assert_allclose((special.expit(x @ theta) - y) @ x / 40 + 0.2 * theta, 0, atol=1e-10)


def test_of_several_stable_points_the_one_found_is_the_one_that_learning_reaches():
    # h(θ) = θ − 0.1 − 2·tanh θ has a root that repels right beside θ_0, and two that attract.
    law = pp.Gaussian(0.1, lambda theta: 2 * jnp.tanh(theta))
    root = optimize.brentq(lambda theta: theta - 0.1 - 2 * np.tanh(theta), 1, 3, xtol=1e-14)
    assert pp.stable_point(pp.Problem(pp.SquaredLoss(), pp.Immediate(law), 0.0)).theta == pytest.approx(root, abs=1e-10)


def test_a_projection_moves_the_stable_point_and_binds_the_learner():
    experiment = pp.presets.gaussian(sigma=1)
    problem = experiment.problem.replace(projection=lambda theta: jnp.clip(theta, -1, 4))
    assert pp.stable_point(problem).theta == pytest.approx(4, abs=1e-12)
    assert pp.simulate(experiment.replace(problem=problem), 0, steps=500, replicates=8).mse[-1] < 1e-20


def test_a_failed_solve_says_why_and_is_never_a_target():
    experiment = pp.presets.gaussian(eps=1)
    solution = pp.stable_point(experiment.problem)
    assert (solution.status, np.isnan(solution.theta)) == ("no solution found", True)
    assert pp.stable_point(pp.presets.gaussian(eps=1, zbar=0, sigma=0).problem).status == "not unique"
    with pytest.raises(pp.PPJaxError, match="could not be solved"):
        pp.simulate(experiment, 0, steps=10)


def test_separable_data_with_no_penalty_have_no_stable_point():
    x = np.array([[-1.0], [1.0]])
    assert not pp.stable_point(
        pp.presets.table(data=(x, np.array([0, 1])), l2=0, eps=0, intercept=False).problem
    ).converged


@pytest.mark.slow
def test_a_sampled_map_reports_its_error_and_a_run_says_when_that_shows():
    def sampler(key, theta):
        return jax.random.poisson(key, 4.0) + 0.5 * theta

    problem = pp.Problem(pp.SquaredLoss(), pp.Immediate(pp.Sampled(sampler)), 0.0)
    solution = pp.stable_point(problem)
    true_error = 2 / 0.5 / np.sqrt(2**18)
    assert_within_error(solution.theta, 8, true_error)
    assert_within_error(solution.error, true_error, true_error / np.sqrt(2 * 31))

    experiment = pp.Experiment(problem, pp.SA(pp.InverseTime(2, 5)))
    assert not pp.simulate(experiment, 0, steps=100, replicates=16).notes
    with pytest.warns(pp.PPJaxWarning, match="known only to within"):
        pp.simulate(experiment, 0, steps=20_000, replicates=16)
