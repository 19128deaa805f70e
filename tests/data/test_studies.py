"""From a table's columns to a problem: categories, labels, held-out rows, and how agents may move."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import ppjax as pp
from tests.helpers import assert_within_error, census, study

COLUMNS = "school", "job=Craft", "job=None", "job=Sales", "hours", "sex=Female", "sex=Male", "intercept"


def in_own_units(problem, x):
    return problem.columns.centre + problem.columns.scale * x


def test_categories_are_one_hot_whatever_their_case_and_move_only_if_named():
    frame = census()
    problem = study(
        frame.assign(job=[it.upper() if at % 7 == 6 else it for at, it in enumerate(frame.job)]), holdout=0
    ).problem
    assert (problem.columns.names, problem.agents.strategic) == (COLUMNS, (0, 4))
    expected = pd.get_dummies(frame[["school", "job", "hours", "sex"]], prefix_sep="=").assign(intercept=1)
    np.testing.assert_allclose(
        in_own_units(problem, problem.agents.features.rows), expected[list(COLUMNS)].astype(float)
    )
    assert np.array_equal(problem.agents.labels.rows, frame.pay == "high")
    assert np.array_equal(np.array(problem.groups.names)[problem.groups.numbers], frame.sex)
    assert study(strategic="job,SEX=male").problem.agents.strategic == (1, 2, 3, 6)
    assert study(immutable="school").problem.agents.strategic == (4,)


def test_groups_are_any_values_or_combinations_and_need_not_be_features():
    frame = census().assign(age=[9, 10, 100] * 80)
    problem = study(frame, group="age").problem
    assert (problem.groups.names, problem.agents.strategic) == (("9", "10", "100"), (0, 4))
    assert study(frame, group="age", categorical="age").problem.columns.names[-4:-1] == ("age=9", "age=10", "age=100")
    unaware = study(group="sex,job", ignore="band,wage,sex").problem
    assert (unaware.groups.names[:2], unaware.columns.names) == (
        ("Female, Craft", "Female, None"),
        (*COLUMNS[:5], "intercept"),
    )
    assert study(group=np.arange(240) < 9, holdout=0).problem.groups.sizes() == {"False": 231, "True": 9}


def test_nothing_is_fitted_to_the_held_out_rows_and_a_subsample_is_seeded():
    frame = census()
    frame.loc[::6, "hours"], frame.loc[1::9, "job"] = np.nan, "?"

    def schools(**settings):
        problem = study(frame, missing="impute", **settings).problem
        return [
            in_own_units(problem, x)[:, 0].round(9) for x in (problem.agents.features.rows, problem.holdout.features)
        ]

    training, held = (frame.school.round(9).isin(it) for it in schools())
    assert (training.sum(), held.sum(), (training & held).any()) == (180, 60, False)
    problem = study(frame, missing="impute").problem
    hours = frame.hours.fillna(frame.hours[training].median())
    np.testing.assert_allclose(
        problem.holdout.features[:, 4], (hours[held] - hours[training].mean()) / hours[training].std(ddof=0)
    )
    commonest = COLUMNS.index("job=" + frame.job[training & (frame.job != "?")].mode()[0])
    assert problem.holdout.features[frame.job[held] == "?", commonest].all()

    few, more, other = (
        set(np.concatenate(schools(**it))) for it in ({"rows": 40}, {"rows": 80}, {"rows": 40, "data_seed": 1})
    )
    assert (len(few), few < more, few == other) == (40, True, False)


@pytest.mark.parametrize(
    ("values", "positive", "expected"),
    [
        (["good", "bad", "Good"], "GOOD", [1, 0, 1]),
        ([1, 2, 1], 2, [0, 1, 0]),
        ([1.0, 2.0, 1.0], "1", [1, 0, 1]),
        (["yes", "no", "no"], "no", [0, 1, 1]),
        ([True, False, False], False, [0, 1, 1]),
        ([">50K.", "<=50K", ">50K"], ">50K", [1, 0, 1]),
        (["a", "b", "c"], "a,c", [1, 0, 1]),
    ],
)
def test_the_positive_class(values, positive, expected):
    frame = pd.DataFrame({"x": [1.0, 5, 2], "y": values})
    assert pp.presets.table(data=frame, label="y", positive=positive).problem.agents.labels.rows.tolist() == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"positive": "rich"}, "positive is 'rich', but the label 'pay' holds 'high', 'low'"),
        ({"task": "regression"}, "regression needs numbers"),
        ({"strategic": "hours", "increasing": "school"}, "increasing names 'school', which is not strategic"),
        ({"increasing": "hours", "decreasing": "hours"}, "'hours' is both increasing and decreasing"),
        ({"cost": "hours"}, "cost takes NAME:WEIGHT"),
        ({"cost": "hours:0"}, "the cost of 'hours' must be finite and above 0"),
        ({"strategic": "huors"}, "did you mean 'hours'"),
        ({"immutable": "hours,school"}, "no column can move"),
        ({"rows": 241}, "more than the 240 usable rows"),
        ({"holdout": 20}, "holdout must be a share"),
        ({"holdout": 0.001}, "leaves 0 to test on"),
        ({"missing": "fill"}, "choose from: drop, impute"),
        ({"label": "wage", "utility": "logistic"}, "regression takes the quadratic one"),
        ({"agents": "gradient_response", "increasing": "hours"}, "columns that move one way"),
    ],
)
def test_a_key_that_cannot_hold_is_named(settings, message):
    with pytest.raises(pp.PPJaxError, match=message):
        study(**settings)


def test_the_summary_says_how_the_table_was_read():
    summary = study(increasing="school").summary
    share = f"high ({np.mean(census().pay == 'high'):.1%} of rows) against low"
    for fact in "180 are agents and 60 are held out", share, "5 columns of 0 or 1: job, sex", "school (up only), hours":
        assert fact in summary


def own_class(theta, x, y):
    return theta[y.astype(int)]


def own_likelihood(theta, x, y):
    return (np.eye(3)[y.astype(int)] - softmax(x @ theta.T, 1)) @ theta


# The settings; and in NumPy, each agent's gain per unit of each feature, and the loss's slope in each score.
TASKS = {
    "binary": ({}, lambda theta, x, y: theta, lambda scores, y: expit(scores) - y),
    "regression": ({"label": "wage"}, lambda theta, x, y: theta, lambda scores, y: scores - y),
    "own class": ({"label": "band"}, own_class, lambda scores, y: softmax(scores, 1) - np.eye(3)[y.astype(int)]),
}
TASKS["wanted class"] = (
    {"label": "band", "task": "multiclass", "positive": "A"},
    lambda theta, *_: theta[0],
    TASKS["own class"][2],
)
TASKS["likelihood"] = {"label": "band", "utility": "logistic"}, own_likelihood, TASKS["own class"][2]


@pytest.mark.parametrize(
    "task",
    ["binary", "regression", "own class", *(pytest.param(it, marks=pytest.mark.thorough) for it in list(TASKS)[3:])],
)
@pytest.mark.sampled
def test_with_costs_and_a_one_way_column_each_task_reaches_the_root_of_a_numpy_mean_field(task):
    settings, gain, slope = TASKS[task]
    experiment = study(**settings, eps=0.5, cost="school:4", decreasing="hours", active=20, c0=80)
    base, y = experiment.problem.agents.features.rows, experiment.problem.agents.labels.rows
    theta, x = np.zeros_like(experiment.problem.theta0), base
    for _ in range(3000):
        move = 0.5 * gain(theta, x, y) * np.array([1 / 4, 0, 0, 0, 1, 0, 0, 0])
        x = base + np.where(np.arange(8) == 4, np.minimum(move, 0), move)
        theta = theta - 0.3 * (slope(x @ theta.T, y).T @ x / len(x) + 0.1 * (np.arange(8) < 7) * theta)
    result = pp.simulate(experiment, 0, steps=100_000, replicates=16, save_at=[0], metrics="theta")
    assert result.engine == "kernel"
    assert result.mse[0] == pytest.approx(np.sum(theta**2), rel=1e-8)
    assert_within_error(result.estimate("theta").mean[-1], theta, result.estimate("theta").stderr[-1] + 5e-4)


def test_gradients_reach_traced_rows_and_costs(x64):
    x, y = census()[["school", "hours"]].to_numpy(), (census().pay == "high").to_numpy()

    def total(stretch, weight):
        problem = pp.presets.table(data=(x**stretch, y), holdout=0.25, cost={"0": weight}).problem
        return problem.holdout.features[:, 0] @ problem.holdout.features[:, 1] + problem.agents.alpha

    differences = [(total(2 + a, 3 + b) - total(2 - a, 3 - b)) / 2e-5 for a, b in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(jax.jit(jax.grad(total, (0, 1)))(2.0, 3.0), differences, rtol=1e-5)


def test_a_wide_tables_stable_point_under_the_logistic_utility():
    frame = census(600).assign(town=[f"t{number % 30}" for number in range(600)])
    problem = study(frame, holdout=0, utility="logistic", cost="school:2", increasing="hours").problem
    theta, base, y = pp.stable_point(problem).theta, problem.agents.features.rows, problem.agents.labels.rows
    x, column = base, np.arange(len(theta))
    for _ in range(200):
        move = np.outer(y - expit(x @ theta), theta * ((column == 0) / 2 + (column == 4)))
        x = base + np.where(column == 4, np.maximum(move, 0), move)
    np.testing.assert_allclose((expit(x @ theta) - y) @ x / 600 + problem.loss.l2 * theta, 0, atol=1e-10)


def test_a_sweep_says_once_what_it_left_out():
    keys = {"data": census().assign(id=range(240)), "label": "wage", "target": "none"}
    with pytest.warns(pp.PPJaxWarning, match="identifier") as caught:
        pp.run(pp.presets.table, settings=keys, sweep={"eps": [0, 1, 2]}, steps=1, replicates=1)
    assert len(caught) == 1
