"""The error is measured from a point that the run approaches, or the run says that it is not."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

import ppjax as pp
from tests.helpers import assert_within_error, clusters, population, run

PEAK = optimize.brentq(lambda theta: theta - 2 * np.tanh(theta), 1, 3, xtol=1e-14)


def two_points(pull=2.0):
    law = pp.Gaussian(0.0, pp.Partial(lambda pull, theta: pull * jnp.tanh(theta), pull))
    return pp.Experiment(pp.Problem(pp.SquaredLoss(), pp.Immediate(law), 0.1), pp.SA(pp.InverseTime(5, 20)))


def test_each_replicate_is_measured_from_the_nearest_stable_point_and_that_is_checkpointed(tmp_path, work):
    options = {"sweep": {"pull": [0.5, 2.0]}, "metrics": "theta", "out": tmp_path}
    with pytest.warns(pp.PPJaxWarning, match=r"pull=2: several stable points attract") as caught:
        result = run(two_points, **options)
    theta = result.values["theta"]
    np.testing.assert_allclose(result.values["mse"], [theta[0] ** 2, (np.abs(theta[1]) - PEAK) ** 2], atol=1e-9)
    shares = {
        float(point): float(share) for share, point in re.findall(r"([\d.]+)% at \((\S+)\)", str(caught[0].message))
    }
    assert shares == pytest.approx(
        {1.91501: 100 * np.mean(theta[1, -1] > 0), -1.91501: 100 * np.mean(theta[1, -1] < 0)}, abs=0.06
    )

    work.clear()
    with pytest.warns(pp.PPJaxWarning, match="several"):
        assert np.array_equal(run(two_points, **options).values["mse"], result.values["mse"])
        alone = pp.simulate(two_points(), 0, steps=1000, replicates=64)
    assert not work
    np.testing.assert_allclose(alone.mse, result.mse[1], rtol=1e-5)


@pytest.mark.slow
def test_a_gradient_is_of_the_error_from_the_nearest_too():
    def tail(pull):  # γσ²/(2h′ − 1/c0)
        peak = optimize.brentq(lambda theta: theta - pull * np.tanh(theta), 1, 3, xtol=1e-14)
        return 5 / 2020 / (2 * (1 - pull / np.cosh(peak) ** 2) - 0.2)

    value, gradient = pp.gradient(two_points, {"pull": 2.0}, steps=2000, replicates=1000)
    assert_within_error(value.mean, tail(2), value.stderr)
    assert_within_error(gradient["pull"].mean, (tail(2.001) - tail(1.999)) / 0.002, gradient["pull"].stderr)


@pytest.mark.slow
def test_solve_lists_both_of_the_credit_tables_points_and_its_alpha_is_stable(credit_data):
    problem = pp.presets.credit(data=credit_data, utility="logistic", eps=10).problem
    solution = pp.stable_point(problem)
    assert solution.local
    assert [point[0] for point in (solution.theta, *solution.others)] == pytest.approx([-1.811, 1.797], abs=1e-3)
    with jax.enable_x64(True):
        assert not problem.agents.concerns(solution.theta)


class Weighted(pp.QuadraticUtility):
    def cost(self, x, base):
        return jnp.sum(np.array([1, 5, 25.0]) * (x - base) ** 2) / (2 * self.eps)


STILL = np.arange(40) < 15


@pytest.mark.parametrize(
    ("experiment", "shift"),
    [
        (population(Weighted(2.0), 0.1), lambda theta: 2 * theta / [1, 5, 25]),
        (population(alpha=pp.PerAgent(0.5 * ~STILL)), lambda theta: np.outer(~STILL, 2 * theta)),
    ],
    ids=["a subclass", "still agents"],
)
def test_a_closed_form_is_used_only_where_it_holds(experiment, shift):
    theta, (x, y) = pp.stable_point(experiment.problem).theta, clusters()
    x = x + shift(theta)
    np.testing.assert_allclose((special.expit(x @ theta) - y) @ x / 40 + 0.2 * theta, 0, atol=1e-10)


def test_a_best_response_is_where_the_agents_own_ascent_rests(x64):
    def utility(x, base, y, theta):
        return 3 * jax.nn.sigmoid(6 * x @ theta) - jnp.sum((x - base) ** 2) / 4

    agents, theta = population(utility, 0.05, m=200).problem.agents, np.array([0.5, 0.4, -0.3])
    base, shift = agents.features.rows, 0
    for _ in range(20_000):
        gain = special.expit(6 * (base + shift) @ theta)
        shift += 0.05 * (np.outer(18 * gain * (1 - gain), theta) - shift / 2)
    found = jax.jit(jax.vmap(lambda traits: agents.agent(traits).best_shift(theta)))(agents.traits())
    np.testing.assert_allclose(found, shift, atol=1e-8)


def test_a_gain_with_no_slope_is_refused_and_frozen_agents_are_named():
    with pytest.raises(pp.PPJaxError, match="no slope to climb"):
        run(population(lambda x, base, y, theta: 2.0 * (x @ theta > 0) - jnp.sum((x - base) ** 2)))
    rounding = population(
        alpha=pp.PerAgent(np.where(STILL, 0.01, 0.0)), constraint=lambda x, base: base + jnp.round(x - base)
    )
    with pytest.warns(pp.PPJaxWarning, match=r"undoes every step of 15 of the 40 agents \(numbers 0, 1, 2"):
        run(rounding.replace(problem=rounding.problem.replace(theta0=np.ones(3))), steps=5)


def test_a_curve_that_levels_off_gives_the_point_reached_and_a_slow_or_noisy_one_says_nothing():
    with pytest.warns(pp.PPJaxWarning, match=r"levels off at 6\.2\d, as θ settles near \(-2\.[45]\d*\).*target \(-5\)"):
        run(pp.presets.linear(learner="pathwise", theta0=3), steps=5000)
    for settings in {"c0": 0.2, "c1": 1}, {"c0": 1e-3}, {"step_size": 0.1}:
        assert not run(pp.presets.linear(**settings), steps=5000, replicates=8).notes


@pytest.mark.parametrize(("preset", "steps"), [("svm", 20), ("svm", 100), ("mixture", 100)])
def test_a_short_run_that_is_still_on_its_way_is_not_said_to_level_off(preset, steps):
    short, long = (run(getattr(pp.presets, preset)(), steps=it, replicates=200) for it in (steps, 30 * steps))
    assert long.mse[-1] < short.mse[-1] / 5
    assert not short.notes
