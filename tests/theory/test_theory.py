import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats

import ppjax as pp
from benchmarks.loops import gaussian_exact
from tests.helpers import assert_within_error, clusters


def test_the_gaussian_constants_and_the_conditions_that_the_papers_run_breaks():
    report = pp.check(pp.presets.gaussian(rho=0.25))
    expected = {
        "mu": 1,
        "L": 1,
        "eps": 0.1,
        "mu_tilde": 0.9,
        "mixing_time": 4,
        "L_PH": 0.3,
        "L_hat": np.inf,
        "sigma": np.inf,
    }
    assert {name: report.constants[name].value for name in expected} == pytest.approx(expected)
    assert {quantity.kind for quantity in report.constants.values()} == {"exact"}
    assert [name for name, finding in report.conditions.items() if not finding.holds] == [
        "γ₁ ≤ μ̃/(2L²)",
        "γ₁ suits the mixing",
    ]
    assert "0.5619 against 0.45" in str(report)
    assert "noise is unbounded" in str(report)
    assert report.limit is None
    assert not pp.check(pp.presets.gaussian(eps=1.5)).conditions["locally stable"].holds


@pytest.mark.slow
def test_an_intercept_is_named_and_estimates_are_marked():
    report = pp.check(pp.presets.table(data=clusters(), eps=0.2, alpha=0.05, active=4))
    assert "intercept" in report.broken[0]
    assert report.constants["mixing_time"][:2] == (pytest.approx(40 / 4 * 0.2 / 0.05), "exact")
    assert report.constants["L"].kind == report.constants["mu_tilde"].kind == "estimated"
    assert str(report.conditions["eps < mu/L"]).startswith("no by estimate")
    assert report.conditions["locally stable"].holds
    suggested = pp.presets.table(data=clusters(), eps=0.2, c0=report.schedule.c0, c1=report.schedule.c1)
    assert pp.predict(suggested, steps=10**6, save_at=[10**5]).mse @ [1, -10] == pytest.approx(0, abs=2e-5)


def two_states(theta):
    """Stays put half of the time, and otherwise picks +1 with odds (1 + tanh(θ)/5)/2."""
    up = (1 + jnp.tanh(theta) / 5) / 2
    return jnp.eye(2) / 2 + jnp.array([1 - up, up]) / 2


FINITE = pp.Problem(pp.SquaredLoss(), pp.FiniteChain([-1.0, 1.0], two_states), 3.0)


def test_the_poisson_solutions_are_their_closed_forms():
    np.testing.assert_allclose(
        list(map(pp.poisson_solution(FINITE, 0.7), [0, 1])), 2 * (np.tanh(0.7) / 5 - np.array([-1, 1]))
    )
    assert pp.poisson_solution(pp.presets.gaussian(rho=0.25).problem, 2.0)(13.0) == pytest.approx(
        -(13 - 10 - 0.2) / 0.25
    )


@pytest.mark.slow
def test_simulations_lie_under_the_bound_where_every_condition_holds():
    experiment = pp.Experiment(FINITE, pp.SA(pp.InverseTime(6, 2000)))
    # |∇ℓ| ≤ 1 + |θ|, ĝ = 2(tanh(θ)/5 − z), and Pĝ = ĝ/2.
    known = {"mu": 1, "L": 1, "eps": 0.2, "sigma": 1, "L_bar": 1, "L_hat": 2, "L_PH": 0.2}
    assert {name: pp.check(experiment).constants[name].value for name in known} == pytest.approx(known, rel=1e-3)
    assert not pp.bound(experiment, steps=10).guaranteed

    bound, result = (
        pp.bound(experiment, steps=200_000, **known),
        pp.run(experiment, steps=200_000, replicates=64, progress=False),
    )
    assert bound.guaranteed
    assert (result.ci_high <= bound.total).all()
    gammas = 6 / (2000 + np.arange(1, 200_001))
    assert bound.transient[-1] == pytest.approx(9 * np.prod(1 - 0.4 * gammas))
    s = 1 + gammas[0] * 0.2
    noise = 2 * (2 + s * (0.2 + 8 + 3.6)) + 1.6
    ceiling = 27 + s / 36 * noise
    assert bound.fluctuation[-1] == pytest.approx(
        gammas[-1] * (6 * ceiling + 5 * s * (noise + (s * 19 + 4.8) * ceiling))
    )
    assert not pp.bound(experiment.replace(learner=pp.SA(pp.InverseTime(6, 20))), steps=10, **known).conditions_hold
    assert_within_error(result.mse[-1], pp.predict(experiment, steps=200_000).mse[-1], result.stderr[-1])


def test_the_gaussian_prediction_is_the_exact_recursion():
    prediction = pp.predict(pp.presets.gaussian(rho=0.01), steps=10**6)
    assert prediction.exact
    np.testing.assert_allclose(
        prediction.mse, gaussian_exact(prediction.steps, 10, 50, 0.1, 0.01, 500 / 0.9, 800 / 0.81), rtol=1e-8
    )


def test_a_users_linear_problem_in_several_dimensions_is_predicted_exactly():
    shift, weights = np.array([[0.2, 0.5, 0], [-0.4, 0.1, 0.2], [0, 0.3, -0.5]]), np.array([1.0, 2.0, 0.5])
    agents = pp.Autoregressive(pp.Gaussian([1.0, -2, 3], shift, [1.0, 2, 3]), 0.1, z0=np.full(3, 5.0))
    problem = pp.Problem(lambda theta, z: weights @ (theta - z) ** 2 / 2, agents, np.ones(3))
    experiment = pp.Experiment(problem, pp.SA(pp.InverseTime(4, 10), batch=2, agent_rounds=2))
    prediction, result = pp.predict(experiment, steps=1000), pp.simulate(experiment, 0, steps=1000, replicates=4000)
    assert prediction.exact
    assert_within_error(result.mse, prediction.mse, result.stderr)


@pytest.mark.parametrize(
    "settings",
    [{"alpha": 0.05}, pytest.param({"utility": "logistic", "eps": 0.5, "batch": 2}, marks=pytest.mark.thorough)],
)
@pytest.mark.slow
def test_the_prediction_carries_the_agents_lag_on_the_svm_preset(settings):
    experiment = pp.presets.svm(**settings)
    prediction, result = (
        pp.predict(experiment, steps=100_000),
        pp.run(experiment, steps=100_000, replicates=1000, progress=False),
    )
    late = result.steps >= 10_000
    assert not prediction.exact
    np.testing.assert_allclose(prediction.mse[late], result.mse[late], rtol=0.15)


@pytest.mark.thorough
def test_the_prediction_for_the_credit_problem(credit_data):
    prediction = pp.predict(
        pp.presets.credit(data=credit_data, utility="logistic"), steps=3e6, save_at=[5e5, 1e6, 1.5e6]
    )
    np.testing.assert_allclose(prediction.mse, [0.0511, 7.25e-3, 1.18e-3, 2.6e-4], rtol=0.15)


class Unfamiliar(pp.GaussianNoise):
    """A law whose stationary form is not known, and has to be simulated."""

    def sample(self, theta, noise):
        return 1 + 0.2 * theta + noise


@pytest.mark.parametrize("law", [pp.Gaussian(1.0, 0.2, 1.0), Unfamiliar()])
@pytest.mark.sampled
def test_a_limit_away_from_the_stable_point_is_found_and_explains_the_plateau(law):
    def root(variance):  # of θ = E z²/4
        return optimize.brentq(lambda theta: theta - ((1 + 0.2 * theta) ** 2 + variance) / 4, 0, 5, xtol=1e-13)

    problem = pp.Problem(lambda theta, z: (theta - z**2 / 4) ** 2 / 2, pp.Autoregressive(law, 0.5), 0.0)
    experiment = pp.Experiment(problem, pp.SA(pp.InverseTime(2, 5)))
    report = pp.check(experiment)
    assert report.theta_ps == pytest.approx(root(1), abs=1e-9)
    assert report.limit == pytest.approx(root(1 / 3), abs=5e-3)
    with pytest.warns(pp.PPJaxWarning, match=r"SA settles at \(0\.3\d+\) and not at θ_PS = \(0\.5"):
        result = pp.simulate(experiment, 0, steps=20_000, replicates=32)
    assert pp.predict(experiment, steps=20_000).mse[-1] == pytest.approx(result.mse[-1], rel=0.15)


def test_the_non_convex_metrics_and_their_weighted_average():
    problem = pp.Problem(
        lambda theta, z: jnp.cos(theta * z), pp.Immediate(pp.Gaussian(1.0, 0.5, 0.3)), 1.0, target=None
    )
    names = ["theta", "risk", "mean_field", "risk_gradient", "average_risk_gradient"]
    saved = pp.simulate(
        pp.Experiment(problem, pp.SA(pp.InverseTime(1, 3))), 0, steps=9, save_at=range(10), metrics=names
    ).values
    theta = saved["theta"][-1, 0]

    def f(model, deployed):
        return integrate.quad(lambda z: np.cos(model * z) * stats.norm.pdf(z, 1 + deployed / 2, 0.3), -5, 8)[0]

    up, down = theta + 1e-5, theta - 1e-5
    expected = f(theta, theta), ((f(up, theta) - f(down, theta)) / 2e-5) ** 2, ((f(up, up) - f(down, down)) / 2e-5) ** 2
    assert [saved[name][-1, 0] for name in names[1:4]] == pytest.approx(expected, rel=1e-5)
    average = np.average(saved["risk_gradient"][1:, 0], weights=1 / (3 + np.arange(1, 10)))
    assert saved["average_risk_gradient"][-1, 0] == pytest.approx(average)
