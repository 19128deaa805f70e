"""Derivatives and optima where a path can jump."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import ppjax as pp
from tests.helpers import assert_within_error, population, run, thetas
from tests.own_problems import PROBLEMS

SALE = PROBLEMS["a sale"]


def test_the_optimum_and_the_sensitivity_of_a_coin():
    best, report = pp.optimal_point(SALE.build(0.5)), pp.check(SALE.experiment(0.5))
    assert_within_error(best.theta, 0.35, best.error)
    assert 1e-4 < best.error < 5e-3
    assert report.constants["eps"].value == pytest.approx(0.5, rel=0.05)
    assert report.schedule.c0 == pytest.approx(2 / 1.5, rel=0.05)


def test_the_stated_error_of_a_stable_point_is_its_real_one():
    def coin(slope, salt, key, theta):
        return 1.0 * jax.random.bernoulli(jax.random.fold_in(key, salt.astype(int)), 0.1 + slope * theta)

    slopes, gaps = np.linspace(0.1, 0.8, 40), []
    for salt, slope in enumerate(slopes):
        problem = pp.Problem(pp.SquaredLoss(), pp.Immediate(pp.Sampled(pp.Partial(coin, slope, salt))), 0.1)
        solution = pp.stable_point(problem, samples=2**12)
        gaps.append((solution.theta - 0.1 / (1 - slope)) / solution.error)
    assert_within_error(np.mean(np.square(gaps)), 1, (2 / 40) ** 0.5)


def test_a_sampler_in_float32_converges_as_far_as_it_can():
    law = pp.Sampled(lambda key, theta: 1 + 0.7 * jnp.float32(theta) + jax.random.normal(key, dtype=jnp.float32))
    solution = pp.stable_point(pp.Problem(pp.SquaredLoss(), pp.Immediate(law), 0.0), samples=2**12)
    assert_within_error(solution.theta, 1 / 0.3, solution.error)


class Outcome(pp.Chain):
    """Its jump is in `sample`, where no draw is made."""

    odds: float

    def init(self, key, theta):
        return 0.0

    def draw(self, key):
        return jax.random.uniform(key)

    def step(self, state, theta, noise, context):
        return noise

    def sample(self, state):
        return 1.0 * (state < self.odds**3)

    def check(self):
        if not isinstance(self.odds, jax.core.Tracer) and self.odds > 1:
            raise pp.PPJaxError("odds must be at most 1")


def outcomes(odds):
    return pp.Experiment(pp.Problem(pp.SquaredLoss(), Outcome(odds), 0.0, target=None), pp.SA(pp.InverseTime(1)))


@pytest.mark.parametrize("odds", [0.5, 1.0], ids=["inside", "at the edge"])
def test_a_gradient_through_a_jump_comes_from_paired_differences(odds):
    slope = pp.gradient(outcomes, {"odds": odds}, steps=50, replicates=2000, metric="theta").gradient["odds"]
    assert_within_error(slope.mean, 3 * odds**2, slope.stderr)
    assert slope.stderr < 0.03 * slope.mean


def test_autodiff_refuses_a_jump_in_the_loop_or_in_the_solver(x64):
    for function in (
        lambda odds: pp.simulate(outcomes(odds), 0, steps=5).values["theta"].mean(),
        lambda p: pp.stable_point(SALE.build(p)).theta,
    ):
        with pytest.raises(pp.PPJaxError, match=r"autodiff.*pp.gradient"):
            jax.grad(function)(0.5)


def test_a_metric_that_jumps_is_refused_only_if_it_is_used_and_a_harmless_branch_is_not(x64):
    def simulate(c0):
        problem = pp.Problem(optax.huber_loss, pp.Immediate(pp.Gaussian(1.0, 0.2)), 0.0, target=1.25)
        metrics = {"above": lambda now: 1.0 * (now.theta > 1)}
        return pp.simulate(
            pp.Experiment(problem, pp.SA(pp.InverseTime(c0, 3))), 0, steps=9, replicates=8, metrics=metrics
        )

    slopes = jax.jacfwd(lambda c0: {name: it[-1].mean() for name, it in simulate(c0).values.items()})(2.0)
    assert slopes["mse"] == pytest.approx((simulate(2 + 1e-6).mse[-1] - simulate(2 - 1e-6).mse[-1]) / 2e-6, rel=1e-4)
    assert np.isnan(slopes["above"])
    assert jax.grad(lambda c0: simulate(c0).mse[-1])(2.0) == pytest.approx(slopes["mse"])
    with pytest.raises(pp.PPJaxError, match="moves a jump"):
        jax.grad(lambda c0: simulate(c0).values["above"].mean())(2.0)


def test_tuning_raises_accuracy():
    def build(step: float = 3.0):
        return population(learner=pp.SA(step), active=4)

    tuning = pp.tune(build, ["step"], steps=60, replicates=32, metric="accuracy", iterations=20, progress=False)
    assert tuning.difference.ci_low > 0


def test_a_pathwise_learner_feels_a_step_in_the_loss():
    def loss(theta, z):
        return theta**2 / 2 + 2.0 * (z < 0)

    problem = pp.Problem(loss, pp.Immediate(pp.Gaussian(0.0, 1.0)), 0.0, target=None)
    ends = thetas(pp.Experiment(problem, pp.PathwisePerfGD(pp.InverseTime(1, 10))), steps=5000, replicates=200)[-1]
    assert_within_error(ends.mean(), 2 * stats.norm.pdf(ends.mean()), ends.std() / 200**0.5 * 1.4)


def test_metrics_of_steps_use_rules_that_suit_them():
    problem = pp.Problem(lambda theta, z: 1.0 * (z < 0.3), pp.Immediate(pp.Gaussian(0.0, 1.0)), 0.0, target=None)
    values = run(pp.Experiment(problem, pp.SA(0.0)), steps=1, replicates=2, metrics=["risk", "risk_gradient"]).values
    assert values["risk"][0, 0] == pytest.approx(stats.norm.cdf(0.3), abs=3e-3)
    assert values["risk_gradient"][0, 0] == pytest.approx(stats.norm.pdf(0.3) ** 2, rel=0.1)
