"""Accuracy, acceptance, burden and shift, against NumPy on the agents' own features."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import ppjax as pp
from ppjax.analysis.metrics import OUTCOMES
from ppjax.runner.job import Pace
from tests.helpers import clusters, population, run, study


def last(experiment, metrics, steps=300):
    result = pp.simulate(
        experiment.replace(problem=experiment.problem.replace(target=None)), 0, steps=steps, save_at=[], metrics=metrics
    )
    return jax.tree.map(lambda leaf: leaf[-1, 0], result.values)


def by_hand(x, base, y, groups, measures):
    """Each of `measures`, as a value and a weight for each person, overall and by group."""
    for name, (values, counts) in (measures | {"shift": (x - base, y >= 0)}).items():
        yield name, values[counts].mean(0)
        yield f"{name}_by_group", [values[counts & (groups == it)].mean(0) for it in np.unique(groups)]


def test_every_outcome_of_a_table_with_costs_and_a_one_way_column():
    experiment = study(cost="school:4", decreasing="hours", theta0=[0, 0, 0, 0, -3, 0, 0, 0])
    outcomes = {name for name in OUTCOMES if "presence" not in name}
    problem, found = experiment.problem, last(experiment, ["theta", "features", *outcomes], steps=40)
    theta, free = found["theta"], np.array([1 / 4, 0, 0, 0, found["theta"][4] < 0, 0, 0, 0])
    holdout, everyone = problem.holdout, np.ones(180, bool)
    cohorts = {
        "": (found["features"], problem.agents.features.rows, problem.agents.labels.rows, problem.groups.numbers),
        "holdout_": (holdout.features + free * theta, holdout.features, holdout.labels, holdout.groups.numbers),
    }
    expected = {}
    for prefix, (x, base, y, groups) in cohorts.items():
        measures = {
            "accuracy": ((x @ theta > 0) == y, everyone[: len(y)]),
            "mean_features": (x, everyone[: len(y)]),
            "improvement": (0 * y, everyone[: len(y)]),
            "gaming": ((x - base) @ theta, everyone[: len(y)]),
            "acceptance": (x @ theta > 0, everyone[: len(y)]),
            "loss": (np.logaddexp(x @ theta, 0) - y * (x @ theta) + 0.05 * theta[:7] @ theta[:7], everyone[: len(y)]),
            "burden": (np.maximum(-base @ theta, 0) / np.sqrt(free @ theta**2), y == 1),
        } | ({} if prefix else {"cost": ((x - base) ** 2 @ [4, 1, 1, 1, 1, 1, 1, 1] / 2, everyone)})
        expected |= {prefix + name: value for name, value in by_hand(x, base, y, groups, measures)}
    assert expected.keys() == outcomes
    assert found["shift"][4] < 0 < found["shift"][0]
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-9, atol=1e-12, err_msg=name)


def test_the_burden_of_a_threshold_is_its_known_value_and_infinite_if_nobody_can_rise():
    x = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    rows, y = np.concatenate([x - 1, x + 1])[:, None], np.repeat([0, 1], 2000)

    def burden(**options):
        agents = pp.GradientAscent(rows, y, pp.QuadraticUtility(0.0), 0.0, **options)
        problem = pp.Problem(lambda theta, z: 0 * theta[0], agents, [1.0], score=lambda theta, x: x - theta)
        return last(pp.Experiment(problem, pp.SA(0.1)), "burden", steps=1)["burden"]

    assert burden() == pytest.approx(stats.norm.pdf(0), abs=1e-4)
    assert burden(decreasing=[0]) == np.inf


def test_a_users_own_loss_curved_score_signed_labels_constraint_and_rates():
    (x, y), groups = clusters(24, 2), np.array([None, "b", 3] * 8, object)
    y, eps = 2 * y - 1, np.linspace(0.1, 0.5, 24)

    def score(theta, x):
        return theta["top"] - 2 * (x[0] - 2) ** 2 - (x[1] - 1) ** 2

    def loss(theta, z):
        return jnp.exp(-z[1] * jnp.tanh(score(theta, z[0])))

    def utility(eps, x, base, y, theta):
        return theta["top"] * x[0] - jnp.sum((x - base) ** 2) / (2 * eps)

    agents = pp.GradientAscent(
        x[:18], y[:18], pp.Partial(utility, pp.PerAgent(eps[:18])), 0.05, constraint=lambda x, base: jnp.minimum(x, 9)
    )
    holdout = pp.Holdout(x[18:], y[18:], groups=groups[18:], traits={"utility.0": eps[18:]})
    problem = pp.Problem(loss, agents, {"top": 1.0}, score=score, groups=groups[:18], holdout=holdout)
    found = last(
        pp.Experiment(problem, pp.SA(0.01)), ["theta", "features", "accuracy_by_group", "burden", "holdout_acceptance"]
    )
    theta = found["theta"]

    def distance(start):
        inside = {"type": "ineq", "fun": lambda x: score(theta, x)}
        return optimize.minimize(lambda x: np.sum((x - start) ** 2), [2, 1], constraints=inside, tol=1e-13).fun ** 0.5

    is_right = (score(theta, found["features"].T) > 0) == (y[:18] > 0)
    np.testing.assert_allclose(found["accuracy_by_group"], [is_right[at::3].mean() for at in (2, 0, 1)])
    assert found["burden"] == pytest.approx(np.mean([distance(row) for row in x[:18][y[:18] > 0]]), rel=1e-5)
    assert found["holdout_acceptance"] == np.mean(score(theta, (x[18:] + np.outer(eps[18:], [theta["top"], 0])).T) > 0)


def test_held_out_people_respond_as_other_agents_do():
    experiment = study(agents="gradient_response")
    found, holdout = (
        last(experiment, ["theta", "holdout_acceptance_by_group", "holdout_shift"]),
        experiment.problem.holdout,
    )
    move = -found["theta"] * [1, 0, 0, 0, 1, 0, 0, 0]
    is_accepted = (holdout.features + move) @ found["theta"] > 0
    np.testing.assert_allclose(found["holdout_shift"], move, atol=1e-12)
    np.testing.assert_allclose(
        found["holdout_acceptance_by_group"], [is_accepted[holdout.groups.numbers == it].mean() for it in (0, 1)]
    )


def test_several_classes_are_judged_by_the_highest_score():
    experiment = study(label="band", task="multiclass", positive="B")
    found = last(experiment, ["theta", "features", "accuracy", "acceptance"])
    predicted = (found["features"] @ found["theta"].T).argmax(1)
    assert found["accuracy"] == pytest.approx(np.mean(predicted == experiment.problem.agents.labels.rows))
    assert found["acceptance"] == pytest.approx(np.mean(predicted == 1))


@pytest.mark.parametrize(
    ("build", "metric", "message"),
    [
        (population, "holdout_accuracy", "nobody is held out"),
        (population, "burden_by_group", "needs groups"),
        (lambda: study(label="wage"), "accuracy", "need a classifier"),
        (lambda: study(label="band"), "acceptance", "set positive"),
        (lambda: study(label="band"), "burden", "needs two classes"),
        (pp.presets.gaussian, "shift", "a table's rows"),
        (
            lambda: population().replace(problem=population().problem.replace(groups=[1, 2])),
            "theta",
            "40 agents, but groups",
        ),
    ],
)
def test_an_outcome_with_no_meaning_is_refused(build, metric, message):
    with pytest.raises(pp.PPJaxError, match=message):
        last(build(), metric)


def test_a_metric_is_evaluated_only_where_it_is_saved(monkeypatch):
    steps = []
    monkeypatch.setattr(Pace, "learn", lambda *_: None)  # so that the run pauses every few steps
    run(
        metrics={"slow": lambda now: jax.debug.callback(steps.append, now.step) or now.theta},
        steps=200,
        save_at=[50],
        replicates=1,
    )
    assert list(map(int, steps)) == [50, 200]


def test_a_replicate_that_has_diverged_has_no_accuracy():
    x, y = np.array([[1.0], [-1.0]]), np.array([1, 0])
    agents = pp.GradientAscent(x, y, pp.QuadraticUtility(0.0), 0.0)
    problem = pp.Problem(pp.LogisticLoss(1.0), agents, np.ones(1), target=None)
    with pytest.warns(pp.PPJaxWarning, match="diverged"):
        result = pp.simulate(pp.Experiment(problem, pp.SA(1e3)), 0, steps=500, save_at=[0], metrics="accuracy")
    np.testing.assert_array_equal(result.estimate("accuracy").mean, [1, np.nan])


def test_those_held_out_take_their_traits_by_name():
    def utility(cost, x, base, y, theta):
        return theta @ x - cost * jnp.sum((x - base) ** 2) / 2

    def shift_with(traits):
        x, y, each = np.zeros((2, 1)), np.array([0, 1]), pp.PerAgent(np.ones(2))
        agents = pp.GradientAscent(x, y, pp.Partial(utility, each), alpha=each)
        problem = pp.Problem(
            pp.LogisticLoss(), agents, np.ones(1), target=None, holdout=pp.Holdout(x, y, traits=traits)
        )
        return pp.simulate(pp.Experiment(problem, pp.Fixed()), 0, steps=1, metrics="holdout_shift").values[
            "holdout_shift"
        ]

    np.testing.assert_allclose(shift_with({"alpha": np.full(2, 0.1), "utility.0": np.array([2.0, 4.0])}), 3 / 8)
    with pytest.raises(pp.PPJaxError, match=r"traits={'utility.0': …, 'alpha': …}"):
        shift_with({"alpha": np.ones(2)})
    with pytest.raises(pp.PPJaxError, match="dictionary of plain arrays"):
        shift_with(np.ones(2))
