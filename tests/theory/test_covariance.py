"""Limiting covariances against closed forms and simulations, and the coverage of the intervals that they give."""

import json

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ppjax as pp
from tests.helpers import SIGMAS, assert_within_error, population


def gaussian(eps=0.8, **settings):
    return pp.presets.gaussian(**{"zbar": 1, "sigma": 1, "eps": eps, "agents": "immediate"} | settings)


def coupled(learner):
    """Neither the loss's Hessian nor the shift is a multiple of I, and the shift is not symmetric."""
    law = pp.Gaussian([1.0, -1.0], np.array([[0.3, 0.5], [-0.2, 0.1]]), [1.0, 2.0])
    return pp.Experiment(pp.Problem(pp.SquaredLoss([0.0, 1.0]), pp.Autoregressive(law, 0.4), [1.0, -0.5]), learner)


@pytest.mark.parametrize("eps", [0.8, 0.3])
def test_the_closed_forms(eps):
    limits = [
        pp.limiting_covariance(gaussian(eps, **settings))
        for settings in (
            {"learner": "rrm", "batch": 100},
            {"learner": "averaged"},
            {"c0": 6, "c1": 50},
            {"learner": "rgd", "batch": 4, "step_size": 0.5},
        )
    ]
    expected = [
        1 / (1 - eps**2),
        1 / (1 - eps) ** 2,
        36 / (12 * (1 - eps) - 1),
        0.5**2 / 4 / (1 - (1 - 0.5 * (1 - eps)) ** 2),
    ]
    assert [it.covariance.item() for it in limits] == pytest.approx(expected)
    assert [it.at(950).item() for it in limits] == pytest.approx(np.divide(expected, [100, 950, 1000, 1]))


def test_noise_that_lasts_is_simulated_where_it_has_no_closed_form():
    experiment = gaussian(0.5, agents="variance_preserving", rate=0.25, learner="averaged")
    assert pp.limiting_covariance(experiment).covariance.item() == pytest.approx((2 - 0.25) / 0.25 / 0.5**2, rel=0.06)


def lagging_table(learner):
    return population(pp.QuadraticUtility(1.0), 0.5, active=20, learner=learner)


@pytest.mark.parametrize(
    ("experiment", "steps"),
    [
        (gaussian(learner="rrm", batch=100), 50),
        (coupled(pp.SA(pp.InverseTime(3, 10), batch=2)), 5000),
        (coupled(pp.AveragedSA(pp.PowerLaw(1, 10, 0.6))), 50_000),
        (coupled(pp.RRM(0.5, batch=20)), 40),
        (lagging_table(pp.SA(pp.PowerLaw(1, 10, 0.7))), 10_000),
    ],
    ids=["rrm", "sa", "averaged", "lagging rrm", "population"],
)
@pytest.mark.slow
def test_an_interval_from_one_run_covers_the_stable_point(experiment, steps):
    count = 600
    result = pp.simulate(experiment, 0, steps=steps, replicates=count, save_at=[], metrics="theta")
    interval, truth = pp.confidence_interval(experiment, result), pp.stable_point(experiment.problem).theta
    coverage = np.mean((interval.ci_low < truth) & (truth < interval.ci_high), 0)
    assert_within_error(coverage, 0.95, (0.95 * 0.05 / count) ** 0.5)

    errors = (result.values["theta"][-1] - truth).reshape(count, -1)
    products = errors[:, :, None] * errors[:, None]
    assert np.all(
        np.abs(products.mean(0) - pp.limiting_covariance(experiment).at(steps)) < SIGMAS * products.std(0) / count**0.5
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"c0": 3, "c1": 1000, "zbar": 100}, "of the distance from θ_0 are left"),
        ({"c0": 500, "c1": 1000, "agents": "autoregressive", "rate": 0.05}, "too large for the agents"),
    ],
)
def test_a_run_that_is_too_short_for_the_limit_is_named(settings, message):
    experiment = gaussian(**settings)
    with pytest.warns(pp.PPJaxWarning, match=message):
        pp.confidence_interval(experiment, pp.simulate(experiment, 0, steps=1000, metrics="theta"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gaussian(c0=2), r"c0 > 2\.5"),
        (lambda: gaussian(1.5), "repels"),
        (lambda: gaussian(1.5, learner="rrm"), "runs away"),
        (lambda: gaussian().replace(learner=pp.SA(0.1, optimizer=optax.adam)), "covers SA, averaged SA and RRM"),
        (
            lambda: pp.Experiment(
                gaussian().problem.replace(projection=lambda theta: jnp.minimum(theta, 2)), pp.SA(0.1)
            ),
            "projection binds",
        ),
    ],
)
def test_what_has_no_normal_limit_is_refused(build, message):
    with pytest.raises(pp.PPJaxError, match=message):
        pp.limiting_covariance(build())


def test_the_command(cli):
    keys = [f"--set={key}" for key in "zbar=1 sigma=1 eps=0.8 agents=immediate learner=rrm batch=100".split()]
    found = json.loads(cli("interval", "gaussian", *keys, "--steps=50", "--confidence=0.9", "--json"))
    assert found["stderr"] == pytest.approx([1 / 6])
    assert found["ci_high"][0] - found["theta"][0] == pytest.approx(1.644854 / 6)
    assert_within_error(found["theta"], 5, 1 / 6)
