"""Learners that remember, clip, obey constraints, or are heard late."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import ppjax as pp
from tests.helpers import assert_within_error, thetas


def mean_problem(eps, sigma=0.0):
    return pp.Problem(pp.SquaredLoss(), pp.Immediate(pp.Gaussian(1.0, eps, sigma)), 0.0, target=None)


def errors(eps, learner, steps):
    return thetas(pp.Experiment(mean_problem(eps), learner), steps=steps, save_at=range(steps))[:, 0] - 1 / (1 - eps)


@pytest.mark.parametrize(("window", "exact"), [(1, False), (2, True), (3, False), (5, False), (None, False)])
def test_retraining_on_a_window_of_history(window, exact):
    learner = pp.WindowRRM(window=window, exact=exact, batch=2)
    for eps in 0.7, -1.5:
        path = [0.0]
        for _ in range(25):
            path.append(1 + eps * np.mean(path[-(window or 25) :]))
        np.testing.assert_allclose(e := errors(eps, learner, 25), np.array(path) - 1 / (1 - eps), atol=1e-9)
    if window is None:
        np.testing.assert_allclose(e[10], e[0] * -1.5 / 10 * np.prod(1 - 1.5 / np.arange(1, 10)))
    elif window == 1:
        np.testing.assert_allclose(e[9] / e[8], -1.5)
    else:
        assert window > 2 or np.isclose((e[21] ** 2 - e[20] * e[22]) / (e[20] ** 2 - e[19] * e[21]), 0.75)
        inside, outside = (
            thetas(pp.Experiment(mean_problem(eps), learner), steps=8000, save_at=range(7990, 8000))[-5:]
            - 1 / (1 - eps)
            for eps in (0.1 - window, -0.1 - window)
        )
        assert abs(inside).max() < 1e-4 and not abs(outside).max() < 1e2


def test_a_mixture_is_stable_where_no_model_is():
    for edge, known in (0.5, 3.67859e-4), (0.3, None):
        theta, deployed, data = 0.0, [], []
        for k in range(1, 10_001):
            deployed.append(theta)
            data.append(float(theta < edge + 1e-9 * (edge != 0.5)))
            theta += (data[-1] - theta) / k
        gap = np.mean(np.subtract(deployed, data) ** 2) - np.var(data)
        assert known is None or abs(gap - known) < 1e-9
        law = pp.Gaussian(
            0.0, pp.Partial(lambda edge, theta: 1.0 * (theta < edge), edge + (1e-9 if edge != 0.5 else -1e-9)), 0.0
        )
        problem = pp.Problem(lambda theta, z: (theta - z) ** 2, pp.Immediate(law), 0.0, target=None)
        result = pp.simulate(
            pp.Experiment(problem, pp.SA(pp.InverseTime(0.5))), 0, steps=10_000, metrics="mixed_stability"
        )
        np.testing.assert_allclose(result.values["mixed_stability"][-1, 0], gap, rtol=1e-6)


class Spikes(pp.Distribution):
    odds: float
    eps: float

    def draw(self, key):
        return 10.0 * (jax.random.uniform(key) < self.odds)

    def sample(self, theta, noise):
        return noise + self.eps * theta


@pytest.mark.parametrize(("odds", "eps", "clip"), [(0.1, 0.5, 1.0), (0.2, 0.3, 2.0)])
def test_clipping_is_biased_and_error_feedback_is_not(odds, eps, clip):
    problem = pp.Problem(pp.SquaredLoss(), pp.Immediate(Spikes(odds, eps)), 0.0, target=None)
    for feedback, limit in (0.0, odds * clip / (1 - odds) / (1 - eps)), (2 * clip, 10 * odds / (1 - eps)):
        learner = pp.ClippedSGD(pp.InverseTime(4, 100), clip, feedback, batch=2)
        last = thetas(pp.Experiment(problem, learner), steps=50_000, replicates=256, save_at=[])[-1]
        assert_within_error(last.mean(), limit, last.std() / 16)


def test_privacy_noise_adds_its_variance():
    last = thetas(
        pp.Experiment(mean_problem(0.0), pp.ClippedSGD(0.1, 100.0, privacy=0.5)), steps=200, replicates=4096, save_at=[]
    )[-1]
    assert_within_error(((last - 1) ** 2).mean(), 0.05**2 / (1 - 0.9**2), ((last - 1) ** 2).std() / 64)


@pytest.mark.parametrize("performative", [False, True])
def test_primal_dual_finds_the_prices_and_their_multiplier(performative):
    for eps, budget, known in (1.5, 3, [[7 / 6, 11 / 6, 4.25], [4 / 3, 5 / 3, 2]]), (1.0, 4, None), (1.5, 9.5, None):
        slope = eps * (1 + performative)
        multiplier = max(6.5 - slope * budget / 2, 0)
        truth = [*(np.array([6, 7]) - multiplier) / slope, multiplier]
        assert known is None or np.allclose(truth, known[performative])
        keys = {"learner": "performative_primal_dual", "target": "optimal"} if performative else {}
        experiment = pp.presets.pricing(d=2, eps=eps, budget=budget, c0=5, c1=50, **keys)
        result = pp.simulate(experiment, 0, steps=20_000, replicates=64, save_at=[], metrics=["theta", "multipliers"])
        last = np.column_stack([result.values["theta"][-1], result.values["multipliers"][-1]])
        assert_within_error(last.mean(0), truth, last.std(0) / 8)
        np.testing.assert_allclose(result.values["mse"][-1], ((last - truth)[:, :2] ** 2).sum(1), rtol=1e-6)


def test_curved_constraints_against_scipy():
    def constraints(theta):
        return [theta @ theta - 4, 1.5 - theta[1], theta[0] - 10]

    law = pp.Gaussian(np.array([3.0, 1.0]), np.array([[0.2, 0.1], [-0.3, 0.1]]))
    problem = pp.Problem(pp.SquaredLoss(), pp.Immediate(law), np.zeros(2), constraints=constraints)
    allowed = {"type": "ineq", "fun": lambda theta: -np.array(constraints(theta))}
    best = optimize.minimize(
        lambda it: ((it - law.mean - law.shift @ it) ** 2).sum(), [1, 1], constraints=allowed, tol=1e-14
    )
    np.testing.assert_allclose(pp.optimal_point(problem).theta, best.x, atol=1e-6)
    with pytest.raises(pp.PPJaxError, match="SA would ignore the problem's constraints"):
        pp.Experiment(problem, pp.SA(0.1))


@pytest.mark.parametrize("delay", [1, 4])
def test_agents_see_theta_late(delay):
    path = [0.0] * (delay + 1)
    for _ in range(30):
        path.append(path[-1] - 0.4 * (path[-1] - 1 + 1.2 * path[-1 - delay]))
    np.testing.assert_allclose(
        errors(-1.2, pp.Delayed(pp.SA(0.4), delay), 30), np.array(path[delay:]) - 1 / 2.2, atol=1e-12
    )


def test_what_needs_a_quadratic_loss_says_so():
    problem = mean_problem(0.5).replace(loss=lambda theta, z: jnp.cosh(theta - z))
    for learner, metrics in (pp.WindowRRM(window=None), ()), (pp.SA(0.1), "mixed_stability"):
        with pytest.raises(pp.PPJaxError, match="needs a loss that is quadratic"):
            pp.simulate(pp.Experiment(problem, learner), 0, steps=1, metrics=metrics)
