import numpy as np
import pytest
from scipy import optimize, special

import ppjax as pp
from tests.helpers import assert_within_error, clusters, run, thetas

MEANS, EPS = np.arange(1.0, 5), np.array([0.2, 0.6, 1.2, 1.2])
RING = (np.eye(4) + np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0)) / 3
STAR = np.array([[1, 1, 1, 1], [1, 3, 0, 0], [1, 0, 3, 0], [1, 0, 0, 3]]) / 4
SKEW = 0.6 * np.eye(4) + 0.4 * np.roll(np.eye(4), 1, 0)


def moments(mixing, gammas, eps=EPS, means=MEANS, scales=1.0):
    mean, covariance = np.zeros(len(eps)), np.zeros((len(eps),) * 2)
    for gamma in gammas:
        matrix = mixing - gamma * np.diag(scales * (1 - eps))
        mean = matrix @ mean + gamma * scales * means
        covariance = matrix @ covariance @ matrix.T + np.eye(len(eps)) * (gamma * scales) ** 2
    return mean, covariance


@pytest.mark.parametrize(
    ("keys", "mixing"),
    [
        ({}, RING),
        ({"mixing": "star", "eps": [1.5, 0, -0.5, 0.4]}, STAR),
        ({"mixing": SKEW, "weights": [1, 3, 1, 2]}, SKEW),
    ],
    ids=["ring", "star", "matrix"],
)
def test_dsgd_follows_the_exact_recursion(keys, mixing):
    eps, shares = np.array(keys.get("eps", EPS)), np.array(keys.get("weights", [1] * 4)) / sum(keys.get("weights", [4]))
    mean, covariance = moments(mixing, 10 / (np.arange(1, 5001) + 100), eps, scales=4 * shares)
    error = np.mean((mean - shares @ MEANS / (1 - shares @ eps)) ** 2 + np.diag(covariance))
    assert keys or abs(error - 0.006901) < 5e-7
    experiment = pp.presets.consensus(**keys, **{"c0": 10, "c1": 100} if keys else {})
    result = pp.simulate(experiment, 0, steps=5000, replicates=2048, save_at=[], metrics=["theta", "disagreement"])
    centring = np.eye(4) - 1 / 4
    apart = np.trace(centring @ (covariance + np.outer(mean, mean)) @ centring) / 4
    for name, truth in {"mse": error, "theta": mean, "disagreement": apart}.items():
        assert_within_error(result.estimate(name).mean[-1], truth, result.estimate(name).stderr[-1])


def test_a_constant_step_leaves_the_nodes_apart():
    found = thetas(pp.presets.consensus(step_size=0.05, sigma=0, target="none"), steps=5000, save_at=[])
    np.testing.assert_allclose(found[-1, 0], [12.8923, 13.2129, 14.0263, 13.9688], atol=5e-5)


def test_a_large_ring_is_mixed_edge_by_edge():
    eps, one = np.linspace(-0.5, 1.3, 60), np.eye(60)
    found = thetas(pp.presets.consensus(eps=eps, step_size=0.05, sigma=0, target="none"), steps=50, save_at=[])
    ring = (one + np.roll(one, 1, 0) + np.roll(one, -1, 0)) / 3
    np.testing.assert_allclose(found[-1, 0], moments(ring, [0.05] * 50, eps, np.arange(1, 61))[0])


def averaged_limit(local_steps, shares, eps=EPS, scales=1.0):
    kept = (1 - 0.05 * scales * (1 - eps)) ** local_steps
    return shares @ ((1 - kept) * MEANS / (1 - eps)) / (1 - shares @ kept)


@pytest.mark.parametrize(("local_steps", "known"), [(1, 12.5), (5, 13.9716), (20, 22.3687)])
def test_local_steps_bias_fedavg(local_steps, known):
    def limit(**keys):
        experiment = pp.presets.federated(local_steps=local_steps, step_size=0.05, sigma=0, target="none", **keys)
        return thetas(experiment, steps=20_000, save_at=[])[-1, 0]

    np.testing.assert_allclose(limit(), known, atol=5e-5)
    eps, shares = np.array([1.1, -0.3, 0.5, 0.1]), np.array([0.1, 0.4, 0.3, 0.2])
    np.testing.assert_allclose(limit(eps=eps, weights=10 * shares), averaged_limit(local_steps, shares, eps))


@pytest.mark.parametrize("replacement", [True, False])
def test_partial_participation_keeps_the_mean_and_has_its_own_spread(replacement):
    shares = np.array([0.4, 0.3, 0.1, 0.2])
    keys = {"participants": 2, "replacement": replacement, "weights": shares, "local_steps": 3}
    experiment = pp.presets.federated(step_size=0.05, sigma=0, target="none", **keys)
    first, last = thetas(experiment, steps=900, replicates=4096, save_at=[3])[-2:, :, 0]
    odds, scales = (shares, 1) if replacement else (np.full(4, 0.25), 4 * shares)
    assert_within_error(last.mean(), averaged_limit(3, odds, scales=scales), last.std() / 64)
    local = (1 - (1 - 0.05 * scales * (1 - EPS)) ** 3) * MEANS / (1 - EPS)
    squares, variance = (first - odds @ local) ** 2, odds @ (local - odds @ local) ** 2 / 2
    assert_within_error(squares.mean(), variance * (1 if replacement else 2 / 3), squares.std() / 64)


def test_check_gives_the_condition_on_the_mean_sensitivity(cli):
    report = pp.check(pp.presets.consensus())
    assert report.conditions["mean eps < mu/L"].holds
    assert (report.constants["eps"].value, report.theta_ps) == pytest.approx((0.8, 12.5))
    assert "0.2, 0.6, 1.2, 1.2" in str(report)
    assert not pp.check(pp.presets.consensus(weights=[1, 1, 9, 9])).conditions["mean eps < mu/L"].holds


def unlike_nodes():
    """Two like populations, one of another size, and a chain. Each responds with x̄ + ε·θ."""
    (x, y), sensitivities = clusters(90, 2), [0.3, 1.5, 0.8, 0.5]
    parts = [(x[a:b] + at / 2, y[a:b]) for at, (a, b) in enumerate([(0, 20), (20, 40), (40, 75), (75, 90)])]
    members = [
        pp.GradientAscent(*it, pp.QuadraticUtility(eps), eps / 2, active=3)
        for it, eps in zip(parts, sensitivities, strict=True)
    ]
    members[-1] = pp.Immediate(members[-1].distribution())
    shares = np.array([0.1, 0.2, 0.4, 0.3])

    def field(theta):
        moved = [(x + eps * theta, y) for (x, y), eps in zip(parts, sensitivities, strict=True)]
        return 0.5 * theta + shares @ [(special.expit(x @ theta) - y) @ x / len(y) for x, y in moved]

    return pp.Problem(pp.LogisticLoss(0.5), pp.Nodes(members, shares), np.zeros(2)), optimize.fsolve(
        field, [0, 0], xtol=1e-12
    )


@pytest.mark.parametrize("kind", [pp.DSGD, pp.SA])
@pytest.mark.slow
def test_nodes_of_any_kind_reach_the_shared_stable_point(kind):
    problem, stable = unlike_nodes()
    result = pp.simulate(
        pp.Experiment(problem, kind(pp.InverseTime(3, 20))),
        0,
        steps=100_000,
        replicates=64,
        save_at=[],
        metrics="theta",
    )
    last = result.values["theta"][-1].reshape(64, -1, 2)
    assert result.engine == "kernel"
    np.testing.assert_allclose(result.values["mse"][-1], ((last - stable) ** 2).sum(2).mean(1), rtol=1e-6)
    assert_within_error(last.mean((0, 1)), stable, last.mean(1).std(0) / 8)


def test_a_sweep_of_nodes_resumes(tmp_path):
    options = {"sweep": {"eps": [0.1, 0.5]}, "settings": {"participants": 2, "delay": 2}, "replicates": 8}
    run(pp.presets.federated, steps=13, out=tmp_path, **options)
    resumed, whole = (run(pp.presets.federated, steps=50, out=out, **options) for out in (tmp_path, None))
    np.testing.assert_array_equal(resumed.values["mse"], whole.values["mse"])


def test_the_derivative_in_each_nodes_sensitivity():
    def error(eps):
        return np.mean((moments(RING, [0.1] * 30, eps)[0] - 2.5 / (1 - eps.mean())) ** 2)

    found = pp.gradient(
        lambda eps: pp.presets.consensus(eps=eps, sigma=0, step_size=0.1), {"eps": EPS}, steps=30, replicates=2
    )
    np.testing.assert_allclose(
        found.gradient["eps"].mean, [(error(EPS + it) - error(EPS - it)) / 2e-6 for it in 1e-6 * np.eye(4)], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: pp.presets.consensus(mixing=[[0.5, 0.5], [0.1, 0.9]], nodes=2, eps=0.1), "one sums to 0.6"),
        (lambda: pp.presets.consensus(mixing=np.eye(3)), "4 nodes, but the mixing matrix is for 3"),
        (lambda: pp.presets.consensus(mixing="rnig"), "did you mean 'ring'"),
        (lambda: pp.presets.consensus(means=[1, 2]), "means must be one number or 4"),
        (lambda: pp.presets.consensus(nodes=10**6, eps=0.5), "at most 1,000"),
        (lambda: pp.presets.federated(weights=[1, 0, 1, 1]), "above 0"),
        (lambda: pp.presets.federated(participants=5, replacement=False), "need replacement"),
        (lambda: pp.presets.gaussian(learner="dsgd"), "needs agents at several nodes"),
    ],
)
def test_nodes_that_make_no_sense_are_refused(build, cause):
    with pytest.raises(pp.PPJaxError, match=cause):
        pp.simulate(build(), 0, steps=1)
