"""The field's algorithms and problems, against known answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import ppjax as pp
from benchmarks import learners as by_hand
from ppjax.presets.agents import AGENTS
from ppjax.presets.learners import LEARNERS
from tests.helpers import SIGMAS, assert_within_error, clusters, gap_in_errors, population, thetas

SLOPES = np.array([[-1.0, 0.3], [0.3, -0.5]])
VARIANCES = np.array([1.0, 2, 3, 4])
HALVES = np.full(4, 0.5)
KNOWN = [
    ("linear", {"a0": 2, "a1": 0.5}, -4, -2),
    ("sqrt", {}, -1, -2 / 3),
    ("sqrt", {"a1": 0.8}, -1, -1 / 1.2),
    ("mixture", {}, -5 / 7, -5 / 14),
    ("mixture", {"b1": -0.6}, -1, -0.625),
    ("pricing", {"eps": 1.3}, np.minimum(np.linspace(6, 7, 5) / 1.3, 5), np.linspace(6, 7, 5) / 2.6),
    ("ridge", {}, 7.72727, -0.83744),
    ("ridge", {"eps": 0.5, "l2": 1}, 170 / 27 / (17 / 9 + 1), 85 / 27 / (17 / 18 + 1)),
    (
        "regression",
        {"d": 4, "variances": VARIANCES},
        HALVES,
        np.linalg.solve(np.diag(VARIANCES) + 0.25, VARIANCES * HALVES),
    ),
    ("gradual", {"A": SLOPES, "b": 3}, np.linalg.solve(-SLOPES, [3, 3]), np.linalg.solve(-SLOPES, [1.5, 1.5])),
    ("cosine", {}, np.pi, 3.4256),
    ("cosine", {"eps": 0.3}, np.pi, 3.4256),
    ("spam", {}, [0.52138, -0.60151], [0.14385, -0.31589]),
]


@pytest.mark.parametrize(("name", "settings", "stable", "optimal"), KNOWN)
@pytest.mark.sampled
def test_both_solvers_meet_the_closed_forms(name, settings, stable, optimal):
    problem = pp.presets.PRESETS[name](**settings).problem
    for solution, expected in (pp.stable_point(problem), stable), (pp.optimal_point(problem), optimal):
        np.testing.assert_allclose(solution.theta, expected, atol=3e-5)
        assert name == "spam" or solution.local == (name == "cosine")


@pytest.mark.parametrize("name", by_hand.RULES)
@pytest.mark.sampled
def test_each_rule_agrees_with_a_numpy_loop(name):
    experiment = pp.Experiment(by_hand.PROBLEM, by_hand.RULES[name][0].replace(batch=5))
    ours, theirs = thetas(experiment, steps=60, replicates=1000, save_at=[])[0], by_hand.by_hand(name, 5, 60, 200)
    assert gap_in_errors(ours, theirs) < SIGMAS
    assert gap_in_errors(*(np.abs(each - np.median(each, 0)) for each in (ours, theirs))) < SIGMAS


def end_points(preset, learners, samples=100_000, **settings):
    sweep = {"learner": learners}
    result = pp.run(
        preset(target="none", **settings), sweep=sweep, steps=samples, replicates=8, save_at=[], progress=False
    )
    assert (result.samples == samples).all()
    return dict(zip(learners, result.values["theta"][:, 0], strict=True))


@pytest.mark.slow
def test_agnostic_learners_reach_the_stable_point_and_proactive_ones_the_optimum():
    agnostic = ["sa", "greedy", "lazy", "averaged", "rgd", "rrm", "regularized_rrm", "delayed_rrm"]
    expected = dict.fromkeys(agnostic, (7.727, 0.6)) | dict.fromkeys(
        ["perfgd", "pathwise", "dfo", "dfo_lambda"], (-0.837, 0.15)
    )
    for name, ends in end_points(pp.presets.ridge, list(expected), 400_000).items():
        assert ends.mean() == pytest.approx(expected[name][0], abs=expected[name][1]), name
    for name, ends in end_points(pp.presets.linear, ["fitted_pathwise", "two_stage"]).items():
        assert ends.mean() == pytest.approx(-2.5, abs=0.1), name


def test_decoupled_descent_reaches_the_joint_minimum_and_its_path_can_be_drawn():
    experiment = pp.presets.ridge(learner="decoupled")
    result = pp.simulate(experiment, 0, steps=20_000, replicates=32, metrics=["theta", "deployed"])
    for name, expected in ("theta", 0), ("deployed", -1):
        assert_within_error(result.estimate(name).mean[-1], expected, result.estimate(name).stderr[-1])
    drawn = {line.get_label(): line.get_xydata()[-1] for line in pp.plot_risk(experiment.problem, result).axes[0].lines}
    np.testing.assert_allclose([drawn["learner"], drawn["stable point"]], [[-1, 0], [7.727, 7.727]], atol=0.02)


def test_stateful_perfgd_converges():
    experiment = pp.presets.gradual(learner="stateful_perfgd", target="optimal", A=(-0.4, -1.0), batch=5)
    errors = pp.run(experiment, steps=100_000, replicates=16, save_at=[1000, 10_000], progress=False).mse
    assert (errors[1:] < errors[:-1] / 3).all()


@pytest.mark.slow
def test_the_stateful_forms_get_closer_against_slow_agents():
    ends = end_points(pp.presets.gradual, ["perfgd", "stateful_perfgd", "dfo", "dfo_lambda"], 400_000)
    errors = {name: ((end - 1 / np.array([0.4, 0.6, 0.8, 1, 1.2])) ** 2).sum(1).mean() for name, end in ends.items()}
    assert errors["stateful_perfgd"] < errors["perfgd"] / 5
    assert errors["dfo_lambda"] < errors["dfo"] / 3


@pytest.mark.parametrize("eps", [0.5, 1.2])
def test_exact_rrm_multiplies_the_error_by_eps(eps):
    experiment = pp.presets.gaussian(eps=eps, learner="rrm", exact=True, agents="immediate")
    path = thetas(experiment, steps=12, save_at=range(13))[:, 0] - 10 / (1 - eps)
    np.testing.assert_allclose(path[1:] / path[:-1], eps, rtol=1e-8)


def test_greedy_deploy_wins_at_a_small_shift_and_lazy_deploy_at_a_large_one():
    experiment = pp.presets.gaussian(sigma=0.1, theta0=10, agents="immediate")
    result = pp.run(
        experiment,
        sweep={"eps": [0.2, 0.9], "learner": ["greedy", "lazy"]},
        steps=50_000,
        replicates=400,
        progress=False,
    )
    expected = np.array([[7.0e-7, 3.2e-5], [2.0, 1.7e-4]])
    assert_within_error(
        result.mse[..., -1], expected, result.stderr[..., -1] + 0.006 * expected
    )  # two digits are given


def test_learners_can_be_compared_at_equal_deployments():
    experiment = pp.presets.gaussian(agents="immediate")
    result = pp.run(
        experiment, sweep={"learner": ["greedy", "lazy"]}, steps=40, save_at=[10], per="deployments", progress=False
    )
    assert result.samples.tolist() == [[10, 40], [55, 820]]
    alone = pp.simulate(pp.presets.gaussian(agents="immediate", learner="lazy"), 0, steps=820, replicates=20)
    assert result.mse[1, -1] == pytest.approx(alone.mse[-1], rel=1e-5)


def test_averaged_sa_has_its_limiting_covariance():
    law = pp.Gaussian(np.zeros(2), np.array([[0, 0.5], [0.5, 0]]))
    experiment = pp.Experiment(
        pp.Problem(pp.SquaredLoss(), pp.Immediate(law), np.zeros(2), target=None), pp.AveragedSA()
    )
    scaled = 1000 * pp.run(experiment, steps=10**6, replicates=512, save_at=[], progress=False).values["theta"][0]
    along_axes = scaled @ np.array([[1, 1], [1, -1]]) / np.sqrt(2)
    products = along_axes[:, :, None] * along_axes[:, None]
    assert_within_error(products.mean(0), np.diag([1.034 / 0.5**2, 1 / 1.5**2]), products.std(0) / np.sqrt(512))


def test_on_a_non_convex_loss_the_mean_field_vanishes_but_the_risk_gradient_does_not():
    result = pp.simulate(
        pp.presets.cosine(eps=0.7), 0, steps=5000, replicates=4, metrics=["mean_field", "risk_gradient"]
    )
    assert result.estimate("mean_field").mean[-1] < 1e-8
    assert result.estimate("risk_gradient").mean[-1] == pytest.approx(0.49, rel=1e-3)
    falling = pp.simulate(pp.presets.mlp(m=200), 0, steps=20_000, replicates=4, save_at=[0], metrics="mean_field")
    assert falling.estimate("mean_field").mean[-1] < falling.estimate("mean_field").mean[0] / 20


def test_the_metrics_of_the_optimum():
    # θ stays at 1, where V = 6, while V(θ_PO) = −6.25 at −2.5.
    result = pp.simulate(
        pp.presets.linear(theta0=1, c0=0),
        0,
        steps=100,
        replicates=500,
        metrics=["distance_to_optimum", "excess_risk", "regret"],
    )
    np.testing.assert_allclose([result.values["distance_to_optimum"], result.values["excess_risk"]], 12.25)
    regret = result.estimate("regret")
    assert_within_error(regret.mean, 12.25 * result.steps, regret.stderr)


def test_accuracy_and_the_cost_of_moving():
    (x, y), theta, eps = clusters(), np.array([1.0, -0.5, 0.2]), np.linspace(0.5, 1, 40)
    problem = population(pp.QuadraticUtility(pp.PerAgent(eps))).problem.replace(theta0=theta)
    metrics = {
        "accuracy": "accuracy",
        "by_label": "cost_by_label",
        "by_half": pp.cost_by_group(["first"] * 20 + ["last"] * 20),
    }
    saved = pp.simulate(pp.Experiment(problem, pp.SA(0.0)), 0, steps=100, save_at=[], metrics=metrics).values
    costs = eps * (theta @ theta) / 2
    assert saved["accuracy"].item() == pytest.approx(np.mean(((x + np.outer(eps, theta)) @ theta > 0) == y))
    np.testing.assert_allclose(saved["by_label"][0, 0], [costs[y == 0].mean(), costs[y == 1].mean()])
    np.testing.assert_allclose(saved["by_half"][0, 0], costs.reshape(2, 20).mean(1))


def states(agents, theta, steps, replicates):
    problem = pp.Problem(lambda theta, z: jnp.zeros(()), agents, theta, target=None)
    metrics = {"agents": lambda now: now.agents}
    saved = pp.simulate(
        pp.Experiment(problem, pp.SA(0.0)), 0, steps=steps, replicates=replicates, save_at=[], metrics=metrics
    )
    return jax.tree.map(lambda leaf: leaf[0], saved.values["agents"])


def test_responders_move_as_described():
    crowd, theta = population().problem.agents, np.array([1.0, 0, 0])
    share = states(pp.GeometricDecay(crowd, 0.2), theta, 3, 500)[..., 0].ravel() / 2
    assert set(share) == {0, 1}
    assert_within_error(share.mean(), 1 - 0.8**3, share.std() / np.sqrt(share.size))
    np.testing.assert_allclose(states(pp.GeometricDecay(crowd, 0.2, blend=True), theta, 3, 1)[..., 0], 2 * (1 - 0.8**3))
    assert states(pp.RotatingGroups(crowd, 4), theta, 3, 1)[0, :8, 0].tolist() == [2, 2, 2, 0] * 2


@pytest.mark.parametrize(("kind", "variance"), [(pp.VariancePreserving, 4 * (1 - 0.7**10)), (pp.GradualMean, 4)])
def test_gaussian_chains_have_their_moments(kind, variance):
    z = jax.tree.leaves(states(kind(pp.Gaussian(1.0, 2.0, 2.0), 0.3), 1.0, 5, 20_000))[-1].ravel()
    assert_within_error(z.mean(), 3 * (1 - 0.7**5), z.std() / np.sqrt(z.size))
    assert_within_error(z.var(), variance, variance * np.sqrt(2 / z.size))


def test_reactions_sample_what_their_solvers_sum():
    x, y = np.array([[0.0], [1.0], [3.0]]), np.zeros(3)
    resample = pp.ResampleIfRejected(x, y, lambda theta, x: 0.1 * jnp.sum(x * theta), 0.5)
    response = pp.GradientResponse(x, y, lambda theta, x: jnp.sum(theta * x**2), 0.2)
    means = {
        resample: lambda theta: np.mean(x + (0.5 + 0.1 * x * theta) * (x.mean() - x)),
        response: lambda theta: np.mean(x - 0.4 * theta * x),
    }
    for law, mean in means.items():
        drawn = states(pp.Immediate(law), np.ones(1), 1, 40_000)[0].ravel()
        assert_within_error(drawn.mean(), mean(1), drawn.std() / 200)
        problem = pp.Problem(lambda theta, z: jnp.sum((theta - z[0]) ** 2), pp.Immediate(law), np.zeros(1))
        assert pp.stable_point(problem).theta == pytest.approx(optimize.brentq(lambda t: t - mean(t), 0, 3))  # noqa: B023


@pytest.mark.parametrize(
    ("experiment", "missing"),
    [
        (lambda: pp.presets.svm(m=20, learner="perfgd"), "a score gradient needs a density"),
        (lambda: pp.presets.svm(m=20, learner="pathwise", utility="logistic"), "needs to know the shift"),
        (lambda: pp.presets.linear(learner="rrm"), "RRM needs μ > 0"),
        (lambda: pp.presets.linear(learner="lazy"), "needs μ > 0"),
        (lambda: pp.presets.gaussian(learner="rrm", exact=True), "use immediate agents"),
        (lambda: pp.presets.gaussian(agents="geometric"), "needs a table of agents"),
        (lambda: pp.presets.ridge(agents="gradual"), "needs a pp.Gaussian law"),
    ],
)
def test_a_pairing_that_makes_no_sense_says_what_is_missing(experiment, missing):
    with pytest.raises(pp.PPJaxError, match=missing):
        pp.simulate(experiment(), 0, steps=5)


# Every learner and every kind of agent appears, each with a partner that it has to work with.
PAIRS = {
    "sa": ("svm", "ascent"),
    "greedy": ("svm", "geometric"),
    "lazy": ("svm", "rotating"),
    "averaged": ("svm", "resample"),
    "rgd": ("svm", "gradient_response"),
    "rrm": ("svm", "ascent"),
    "regularized_rrm": ("pricing", "immediate"),
    "delayed_rrm": ("gaussian", "autoregressive"),
    "perfgd": ("sqrt", "variance_preserving"),
    "stateful_perfgd": ("sqrt", "gradual"),
    "pathwise": ("svm", "ascent"),
    "fitted_pathwise": ("svm", "geometric"),
    "decoupled": ("mixture", "immediate"),
    "dfo": ("pricing", "gradual"),
    "dfo_lambda": ("sqrt", "autoregressive"),
    "two_stage": ("sqrt", "gradual"),
    "adaptive": ("game", "autoregressive"),
    "window_rrm": ("retention", None),
    "clipped": ("svm", "threshold"),
    "error_feedback": ("causal", None),
    "primal_dual": ("pricing", "immediate"),
    "performative_primal_dual": ("pricing", "gradual"),
    "dsgd": ("consensus", "autoregressive"),
    "fedavg": ("federated", None),
    "fixed": ("lending", None),
}


def with_learner(learner):
    name, agents = PAIRS[learner]
    own = {"svm": {"m": 20, "d": 2, "blur": 0.1}, "lending": {"m": 20}, "federated": {"participants": 2}}.get(name, {})
    own |= {"budget": 3.0, "d": 2} if "primal_dual" in learner else {}
    return pp.presets.PRESETS[name](learner=learner, agents=agents, batch=8, explore=10, **own)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.sampled
def test_the_contract(learner):
    assert {agents for _, agents in PAIRS.values()} == {*AGENTS, None}
    pp.check_contract(
        with_learner(learner), engine="kernel" if jax.default_backend() == "cpu" else "scan"
    )  # or it is refused


class Reckless(pp.SA):
    def deploy(self, problem, state, noise, k):
        return state.theta + 5


def test_the_contract_catches_a_breach():
    with pytest.raises(AssertionError, match="outside the problem's projection"):
        pp.check_contract(pp.presets.sqrt(learner=Reckless(0.1)))
