import jax
import numpy as np
import pytest
from scipy import integrate, optimize
from scipy.stats import norm

import ppjax as pp
from tests.helpers import assert_within_error, clusters, thetas


def at(theta, preset, metrics, **keys):
    """The metrics of a θ that is held still."""
    values = pp.simulate(
        preset(theta0=theta, learner="fixed", target="none", **keys), 0, steps=1, metrics=metrics
    ).values
    return [values[name][-1, 0] for name in metrics]


@pytest.mark.parametrize("cost", [1.0, 0.6])
def test_those_who_know_the_threshold_push_it_up_by_their_reach(cost):
    best = pp.optimal_point(pp.presets.threshold(cost=cost).problem)
    assert abs(best.theta - 1 / cost) < 1e-3
    gap = 1 / cost - 1
    known = norm.cdf(-1), cost * (gap * norm.cdf(gap) + norm.pdf(gap))
    np.testing.assert_allclose(at(1 / cost, pp.presets.threshold, ["risk", "burden"], cost=cost), known, atol=3e-5)


@pytest.mark.parametrize(("cost", "noise", "known"), [(1.0, 0.3, (0.37461, 0.177482, 0.35856)), (1.6, 0.5, None)])
@pytest.mark.slow
def test_those_who_misjudge_the_threshold(cost, noise, known):
    def accepted(theta, mean):
        moved = integrate.quad(
            lambda x: norm.pdf(x - mean) * (norm.cdf((x + 1 / cost - theta) / noise) - 0.5), theta - 1 / cost, theta
        )
        return norm.sf(theta - mean) + moved[0]

    def density(theta, mean):
        within_reach = norm.cdf(theta - mean) - norm.cdf(theta - 1 / cost - mean)
        return norm.pdf(theta - mean) * (1.5 - norm.cdf(1 / cost / noise)) + norm.pdf(0) / noise * within_reach

    best = optimize.minimize_scalar(lambda theta: (accepted(theta, -1) + 1 - accepted(theta, 1)) / 2, (0, 1))
    stable = optimize.brentq(lambda theta: density(theta, 1) - density(theta, -1), -1, 2)
    assert known is None or (best.x, best.fun, stable) == pytest.approx(known, abs=1e-5)
    problem = pp.presets.threshold(cost=cost, noise=noise).problem
    for found, truth in (pp.optimal_point(problem), best.x), (pp.stable_point(problem), stable):
        assert_within_error(found.theta, truth, found.error)
        assert found.error < 3e-3
    assert at(best.x, pp.presets.threshold, ["risk"], cost=cost, noise=noise) == pytest.approx([best.fun], abs=2e-3)


def test_rows_jump_to_a_boundary_along_the_columns_that_move(x64):
    (x, y), theta, movable = clusters(), np.array([0.8, -0.5, 1.2]), np.array([1.0, 1.0, 0.0])
    law = pp.ThresholdResponse(x, y, jax.numpy.dot, 1.5, movable=movable)
    moved, _ = law.support(theta, law.quadrature(None, 1))[0]
    distance = -x @ theta / np.linalg.norm(theta[:2])
    jumps = (distance > 0) & (distance < 1 / 1.5)
    assert 0 < jumps.sum() < (distance > 0).sum()
    np.testing.assert_allclose(
        moved - x, np.outer(jumps * distance, movable * theta) / np.linalg.norm(theta[:2]), atol=1e-8
    )
    np.testing.assert_array_equal(moved @ theta > 0, distance < 1 / 1.5)


@pytest.mark.parametrize(
    ("keys", "known"),
    [
        ({}, [[0.889891, 0.470869], [0.906039, 0.448148]]),
        ({"beta": [0.7, -0.4], "effort": [[0.5, 0.2], [0, 1.1]], "confounding": [0.5, 1]}, None),
    ],
)
@pytest.mark.slow
def test_labels_that_follow_the_move(keys, known):
    beta, effort, hidden = (
        np.array(keys.get(*it)) for it in [("beta", [1, 0]), ("effort", np.eye(2)), ("confounding", [0, 1])]
    )
    spread = np.eye(2) + np.outer(hidden, hidden)
    plain = beta + np.linalg.solve(spread, hidden)

    def bias(theta):
        return (beta - theta) @ effort @ theta

    stable = optimize.fsolve(lambda theta: spread @ (theta - plain) - bias(theta) * effort @ theta, plain, xtol=1e-12)
    best = optimize.minimize(
        lambda theta: (theta - plain) @ spread @ (theta - plain) + bias(theta) ** 2, plain, tol=1e-12
    ).x
    assert known is None or np.allclose([stable, best], known, atol=1e-6)
    problem = pp.presets.causal(**keys).problem
    np.testing.assert_allclose(
        [pp.stable_point(problem).theta, pp.optimal_point(problem).theta], [stable, best], atol=1e-6
    )
    found = at(list(stable), pp.presets.causal, ["improvement", "gaming"], **keys)
    np.testing.assert_allclose(found, [beta @ effort @ stable, -bias(stable)], atol=1e-9)


class Experimenter(pp.Learner):
    """Deploys at random, and sums the products of (θ, x) and (x, y)."""

    def init(self, problem, theta, k):
        return np.zeros((4, 3))

    def draw(self, problem, key):
        return pp.random.normal(key, (2,))

    def deploy(self, problem, state, noise, k):
        return noise

    def step(self, problem, state, samples, noise, k):
        return state + jax.numpy.outer(jax.numpy.append(noise, samples[0]), jax.numpy.append(*samples))


def test_the_deployed_model_is_an_instrument():
    sums = thetas(pp.presets.causal(learner=Experimenter(), target="none"), steps=50_000, replicates=64, save_at=[])[-1]
    for rows, truth in (slice(2), [1, 0]), (slice(2, 4), [1, 1 / 3]):
        fits = np.linalg.solve(sums[:, rows, :2], sums[:, rows, 2:])[..., 0]
        assert_within_error(fits.mean(0), truth, fits.std(0) / 8)


def test_a_tables_agents_improve_in_some_columns_and_game_in_others():
    (x, _), effect, eps = clusters(), np.array([0.8, 0.0, 0.3]), 0.4
    y = x @ [1, 0.5, 0.3] + 0.2
    agents = pp.Improvers(
        x, y, pp.QuadraticUtility(eps), 0.2, strategic=[0, 1], outcome=lambda x, base, y: y + effect @ (x - base)
    )
    theta = np.zeros(3)
    for _ in range(100):
        move = eps * theta * [1, 1, 0]
        theta = np.linalg.lstsq(x + move, y + effect @ move)[0]
    experiment = pp.Experiment(pp.Problem(pp.SquaredLoss(), agents, np.zeros(3)), pp.RRM(exact=True))
    values = pp.simulate(experiment, 0, steps=200, save_at=[], metrics=["improvement", "gaming"]).values
    np.testing.assert_allclose(
        [values[it][-1, 0] for it in ("mse", "improvement", "gaming")],
        [0, effect @ move, (theta - effect) @ move],
        atol=1e-8,
    )


@pytest.mark.parametrize(("keys", "threshold"), [({}, 3), ({"interest": 1.5, "fall": 2}, 2)])
def test_lending_follows_its_chain(keys, threshold):
    odds, chain, levels = [0.1, 0.2, 0.45, 0.6, 0.65, 0.7, 0.7], np.eye(7), np.arange(7)
    for level in range(threshold, 7):
        chain[level] = odds[level] * (levels == min(level + 1, 6)) + (1 - odds[level]) * (
            levels == level - keys.get("fall", 1)
        )
    start = np.array([[0, 0.1, 0.1, 0.2, 0.3, 0.3, 0], [0.1, 0.1, 0.2, 0.3, 0.3, 0, 0]])
    means = np.array([start @ np.linalg.matrix_power(chain, k) @ levels for k in (0, 1, 20, 3000)])
    assert keys or np.allclose([means[1] - means[0], *means[2:]], [[0.25, 0.15], [3.611764, 2.760938], [1.9, 1.7]])
    metrics = ["mean_features_by_group", "shift_by_group"]
    result = pp.simulate(
        pp.presets.lending(m=200, **keys), 0, steps=3000, replicates=64, save_at=[0, 1, 20], metrics=metrics
    )
    for name, truth in zip(metrics, (means, means - means[0]), strict=True):
        assert_within_error(result.estimate(name).mean[..., 0], truth, result.estimate(name).stderr[..., 0] + 1e-12)


@pytest.mark.parametrize(
    ("variance", "limit", "sizes"), [(0.1, 0.873691, [1775.31, 119.68]), (0.5, 0, [189.53] * 2), (0.25, None, None)]
)
@pytest.mark.slow
def test_retention_tips_towards_the_larger_group(variance, limit, sizes):
    def path(sizes, steps):
        for _ in range(steps):
            theta = (sizes[0] - sizes[1]) / sizes.sum()
            sizes = np.exp(-((theta - np.array([1, -1])) ** 2 + variance) / 2) * sizes + 100
        return (sizes[0] - sizes[1]) / sizes.sum(), *sizes

    def simulated(steps, **keys):
        experiment = pp.presets.retention(variance=variance, **keys)
        values = pp.simulate(experiment, 0, steps=steps, save_at=[0], metrics=["theta", "presence_by_group"]).values
        return {name: it[:, 0] for name, it in values.items()}

    found = simulated(3000)
    np.testing.assert_allclose(
        [found["theta"][-1], *found["presence_by_group"][-1]], path(np.array([110, 100]), 3000), atol=1e-9
    )
    assert found["mse"][-1] < 1e-18
    assert limit is None or (
        np.allclose(found["theta"][-1], limit, atol=1e-6)
        and np.allclose(found["presence_by_group"][-1], sizes, atol=5e-3)
    )
    before, after = simulated(1, sizes=100 / (1 - np.exp(-(1 + variance) / 2)) + np.array([1e-3, -1e-3]))["theta"]
    np.testing.assert_allclose(after / before, 2 * np.exp(-(1 + variance) / 2), rtol=1e-6)


@pytest.mark.thorough
def test_the_derivative_of_retentions_error_passes_through_where_it_settles():
    def error(variance):
        return pp.simulate(pp.presets.retention(variance=variance), 0, steps=30).mse[-1]

    found = pp.gradient(pp.presets.retention, {"variance": 0.1}, steps=30, replicates=2).gradient["variance"].mean
    np.testing.assert_allclose(found, (error(0.1 + 1e-6) - error(0.1 - 1e-6)) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("peers", "trust", "known"), [(0.5, 0.5, np.array([2, 3, 7]) / 15), (0.5, 0.999, 0.25), (0.8, 0.3, None)]
)
def test_opinions_settle_at_friedkin_and_johnsens_point(peers, trust, known):
    pull = peers / (1 - (1 - peers) * trust)
    limit = np.linalg.solve(np.eye(3) - pull * np.array([[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]]), [0, 0, 1 - pull])
    assert known is None or np.allclose(limit, known, atol=1e-12 if trust == 0.5 else 1e-3)
    experiment = pp.presets.opinions(peers=peers, trust=trust)
    np.testing.assert_allclose(experiment.problem.target, limit)
    np.testing.assert_allclose(pp.stable_point(experiment.problem).theta, limit)
    np.testing.assert_allclose(thetas(experiment, steps=50_000, save_at=[])[-1, 0], limit)


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("threshold", {"learner": "sa"}, "gives sa no slope"),
        ("threshold", {"cost": 0}, "cost must be finite and above 0"),
        ("lending", {"levels": [0.5, 0.5]}, "share at each of the 7 scores"),
        ("retention", {"sizes": [1, 2, 3]}, "sizes must be one number or 2"),
        ("opinions", {"trust": 1}, "from 0 to below 1"),
        ("opinions", {"m": 10**6, "graph": "complete"}, "the limit is 100,000,000"),
    ],
)
def test_keys_that_make_no_sense_are_refused(name, keys, cause):
    with pytest.raises(pp.PPJaxError, match=cause):
        pp.presets.PRESETS[name](**keys)
