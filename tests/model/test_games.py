import json

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import ppjax as pp
from tests.helpers import assert_within_error, thetas

DEFAULT = {"means": [10.0, 8.0], "M": [[-2, 1], [0.5, -1.5]], "l2": 1.0, "penalty": 0.0}
OTHER = {"means": [7.0, 11.0], "M": [[-1, -0.4], [0.9, -2.5]], "l2": 1.7, "penalty": 0.6}


def points(means, M, l2, penalty):
    one, slope, laplacian = np.eye(2), np.array(M), np.array([[1, -1], [-1, 1]])
    stable = l2 * one - slope + penalty * laplacian
    matrices = stable, stable - one * slope, stable - slope.T + penalty * laplacian
    return [np.linalg.solve(matrix, means) for matrix in matrices]


@pytest.mark.slow
def test_the_three_points_and_their_total_losses(cli):
    found = json.loads(cli("solve", "game", "--nash", "--optimal", "--json"))
    known = [np.array([33, 29]) / 7, np.array([32, 30]) / 13, np.array([208, 220]) / 71]
    np.testing.assert_allclose([found[f"theta_{key}"] for key in ("ps", "nash", "po")], known, rtol=1e-10)
    np.testing.assert_allclose(pp.stable_point(pp.presets.game(penalty=1).problem).theta, [51 / 11, 47 / 11])
    for point, total in zip(known, (-19.6939, -25.7988, -27.0423), strict=True):
        at_rest = pp.presets.game(theta0=list(point), learner="fixed", target="none")
        values = pp.simulate(at_rest, 0, steps=1, metrics=["risk", "losses"]).values
        np.testing.assert_allclose([values["risk"][-1, 0], values["losses"][-1, 0].sum()], total, atol=5e-5)


def test_the_three_points_of_another_game():
    problem = pp.presets.game(**OTHER).problem
    found = [solve(problem).theta for solve in (pp.stable_point, pp.nash_point, pp.optimal_point)]
    np.testing.assert_allclose(found, points(**OTHER), rtol=1e-10)


@pytest.mark.parametrize("learner", ["sa", "pathwise", "adaptive", "dfo"])
@pytest.mark.sampled
def test_each_kind_of_play_reaches_its_point(learner):
    for keys in DEFAULT, OTHER:
        experiment = pp.presets.game(learner=learner, target="none", **keys)
        last = thetas(experiment, steps=100_000, replicates=64, save_at=[])[-1]
        assert_within_error(last.mean(0), points(**keys)[learner != "sa"], last.std(0) / 8)
        assert last.std(0).max() < 0.1


def test_players_may_learn_in_different_ways():
    """One who allows for its own effect, against one who does not."""
    experiment = pp.presets.game(learner="pathwise+sa", target="nash")
    result = pp.simulate(experiment, 0, steps=100_000, replicates=64, save_at=[], metrics="theta")
    last = result.values["theta"][-1]
    assert_within_error(last.mean(0), np.linalg.solve([[5, -1], [-0.5, 2.5]], [10, 8]), last.std(0) / 8)
    np.testing.assert_allclose(result.values["mse"][-1], ((last - [32 / 13, 30 / 13]) ** 2).sum(1))


def rivals(cap=5.0):
    """θ has parts of different shapes, each loss reads the other's θ, and one part is bounded."""

    def first(theta, z):
        return jnp.sum((theta[0]["w"] - z) ** 2) / 2 + 0.3 * theta[1] * theta[0]["w"].sum()

    def second(theta, z):
        return jnp.cosh(theta[1] - z[0]) - 0.5 * theta[1] * theta[0]["w"][1]

    law = pp.Gaussian(np.array([1.0, 2.0]), lambda theta: 0.3 * theta[0]["w"][::-1] - 0.2 * theta[1], 0.5)
    bounds = [None, pp.Partial(jnp.minimum, cap)]
    return pp.Game([first, second], pp.Immediate(law), ({"w": np.zeros(2)}, 0.0), projection=bounds)


def rivals_risks(w, v, deployed_w, deployed_v):
    mean = np.array([1, 2]) + 0.3 * deployed_w[::-1] - 0.2 * deployed_v
    return ((w - mean) ** 2).sum() / 2 + 0.3 * v * w.sum(), np.exp(0.125) * np.cosh(v - mean[0]) - 0.5 * v * w[1]


def best_replies(cap, is_nash):
    w, v = np.zeros(2), 0.0
    for _ in range(60):
        w = optimize.minimize(lambda u: rivals_risks(u, v, u if is_nash else w, v)[0], w, tol=1e-12, jac="3-point").x  # noqa: B023
        reply = optimize.minimize_scalar(lambda u: rivals_risks(w, u, w, u if is_nash else v)[1], (0, 1), tol=1e-12)  # noqa: B023
        v = min(reply.x, cap)
    return [*w, v]


@pytest.mark.slow
def test_a_game_of_ones_own_against_best_replies():
    for cap in 5.0, 1.2:
        for solve in pp.stable_point, pp.nash_point:
            w, v = solve(rivals(cap)).theta
            np.testing.assert_allclose([*w["w"], v], best_replies(cap, solve is pp.nash_point), atol=1e-6)
    experiment = pp.Experiment(rivals().replace(target=None), pp.SA(pp.InverseTime(3, 20)))
    w, v = thetas(experiment, steps=50_000, replicates=64, save_at=[])
    last = np.column_stack([w["w"][-1], v[-1]])
    assert_within_error(last.mean(0), best_replies(5.0, False), last.std(0) / 8)


def test_a_point_that_a_player_would_leave_is_no_nash_point():
    """The first player's own risk is concave, though the players' joint field is not."""
    game = pp.presets.game(M=[[0.6, -2], [2, -1.5]]).problem.replace(projection=None)
    assert pp.stable_point(game).converged
    assert not pp.nash_point(game).converged


def test_the_derivative_of_the_error_from_the_nash_point():
    def factory(l2):
        return pp.presets.game(l2=l2, sigma=0.0, c0=1, c1=10, learner="pathwise", target="nash")

    def error(l2):
        theta, matrix = np.zeros(2), l2 * np.eye(2) - [[-4, 1], [0.5, -3]]
        for k in range(1, 6):
            theta = theta - (matrix @ theta - [10, 8]) / (k + 10)
        return ((theta - np.linalg.solve(matrix, [10, 8])) ** 2).sum()

    found = pp.gradient(factory, {"l2": 1.3}, steps=5, replicates=2).gradient["l2"].mean
    np.testing.assert_allclose(found, (error(1.3 + 1e-6) - error(1.3 - 1e-6)) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("tastes", "start", "eta", "limit", "risk"),
    [
        ([0, 1, 2.5], [0.5, 2], 5, [0.5, 2.5], 1 / 6),
        ([0, 1, 2.5], [0, 1.2], 5, [0, 1.75], 3 / 8),
        ([-2, 0.4, 3], [2.5, -1], 0.3, [3, -0.8], 0.96),
    ],
)
def test_a_market_divides_as_a_plain_loop_does(tastes, start, eta, limit, risk):
    theta, shares, path = np.array(start), np.full((3, 2), 0.5), []
    for _ in range(60):
        shares *= np.exp(-eta * (theta - np.array(tastes)[:, None]) ** 2)
        shares /= shares.sum(1, keepdims=True)
        path.append(theta := tastes @ shares / shares.sum(0))
    market = pp.presets.market(tastes=tastes, theta0=start, eta=eta)
    result = pp.simulate(market, 0, steps=60, save_at=range(1, 60), metrics=["theta", "loss", "shares"])
    values = {name: it[-60:, 0] for name, it in result.values.items()}
    np.testing.assert_allclose(values["theta"], path, atol=1e-9)
    np.testing.assert_allclose([*path[-1], values["loss"][-1], values["mse"][-1]], [*limit, risk, 0], atol=1e-8)
    np.testing.assert_allclose(values["shares"][-1], shares.mean(0))
    assert np.diff(values["loss"]).max() < 1e-12


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: pp.presets.game(means=[1, 2, 3]), "3 players need M to be 3 × 3"),
        (lambda: pp.presets.game(learner="sa+sa+sa"), "3 learners need a pp.Game with as many"),
        (lambda: pp.presets.game(learner="dsgd"), "a player deploys one θ"),
        (lambda: pp.presets.ridge(learner="sa+dfo"), "only a game takes several"),
        (lambda: pp.Experiment(rivals(), [pp.SA(0.1), pp.SA(0.1, agent_rounds=2)]), "must agree on"),
        (lambda: pp.Experiment(rivals().replace(loss=lambda theta, z: z[0]), pp.SA(0.1)), "for each of 2 players"),
        (lambda: rivals().replace(theta0=1.0), "an entry for each player"),
        (lambda: pp.check(pp.presets.game()), "not for a game"),
    ],
)
def test_a_game_that_makes_no_sense_is_refused(build, cause):
    with pytest.raises(pp.PPJaxError, match=cause):
        pp.simulate(build(), 0, steps=1)
