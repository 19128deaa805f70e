"""Several learners on one table."""

import json

import numpy as np
import pytest
from scipy import optimize, special

import ppjax as pp
from tests.helpers import assert_within_error, census, study


@pytest.mark.parametrize("form", ["consensus", pytest.param("federated", marks=pytest.mark.thorough)])
def test_nodes_reach_the_whole_tables_stable_point(form):
    experiment, whole = (
        study(split="job", form=form, ignore=["band", "wage", "job"]),
        study(ignore=["band", "wage", "job"]),
    )
    assert experiment.problem.agents.names == ("Craft", "None", "Sales")
    stable, metrics = pp.stable_point(whole.problem).theta, ["theta", "shift_by_group", "holdout_accuracy"]
    result = pp.simulate(experiment, 0, steps=200_000, replicates=16, save_at=[], metrics=metrics, engine="kernel")
    last = result.values["theta"][-1]
    assert_within_error(last.mean((0, 1)), stable, last.mean(1).std(0) / 4)
    np.testing.assert_allclose(result.values["mse"][-1], ((last - stable) ** 2).sum(2).mean(1), rtol=1e-6)
    np.testing.assert_allclose(result.values["shift_by_group"][-1].mean(0)[:, :2], [stable[:2]] * 2, atol=0.02)
    assert result.values["holdout_accuracy"][-1].min() > 0.6


def test_a_split_populations_agents_keep_their_own_rows():
    x, by = np.arange(9.0)[:, None], list("bacbabcca")
    agents = pp.GradientAscent(x, np.zeros(9), pp.QuadraticUtility(1.0), 1.0)
    for values in by, [*by[:-1], "b"]:
        problem = pp.Problem(
            lambda theta, z: ((theta - z[0]) ** 2).sum() / 2, pp.Split(agents, values), np.zeros(1), target=None
        )
        result = pp.simulate(
            pp.Experiment(problem, pp.FedAvg(1.0, 10)), 0, steps=2, save_at=[1], metrics=["theta", "features"]
        )
        own = result.values["theta"][-2, 0, :, 0]
        assert [values[int(row)] for row in own] == list("abc")
        np.testing.assert_allclose(
            result.values["features"][-1, 0, :, 0], np.arange(9) + own[np.searchsorted(list("abc"), values)]
        )


@pytest.mark.slow
def test_a_game_on_a_table_against_scipy(cli):
    census()[["school", "hours", "sex", "pay"]].to_csv("people.csv", index=False)
    keys = {
        "data": "people.csv",
        "label": "pay",
        "positive": "high",
        "ignore": "sex",
        "split": "sex",
        "form": "game",
        "eps": 0.5,
    }
    found = json.loads(cli("solve", "table", "--nash", "--json", *(f"--set={key}={it}" for key, it in keys.items())))
    assert found["columns"][1] == ["Male, school", "Male, hours", "Male, intercept"]
    frame = census()
    x = np.column_stack(
        [(frame[it] - frame[it].mean()) / frame[it].std(ddof=0) for it in ("school", "hours")] + [np.ones(240)]
    )

    def field(flat, own_effect):
        theta, slopes = flat.reshape(2, 3), []
        for at, name in enumerate(["Female", "Male"]):
            moved = x[frame.sex == name] + 0.5 * (0.75 * theta[at] + 0.25 * theta[1 - at]) * [1, 1, 0]
            errors = special.expit(moved @ theta[at]) - (frame.pay[frame.sex == name] == "high").to_numpy()
            slopes.append(errors @ moved / len(errors) + (0.1 + own_effect * errors.mean()) * theta[at] * [1, 1, 0])
        return np.ravel(slopes)

    stable, nash = (optimize.fsolve(field, np.zeros(6), (effect,), xtol=1e-12) for effect in (0, 0.5 * 0.75))
    np.testing.assert_allclose(np.reshape([found["theta_ps"], found["theta_nash"]], (2, 6)), [stable, nash], atol=1e-8)
    experiment = pp.presets.table(**keys, learner="pathwise", target="none")
    last = (
        pp.simulate(experiment, 0, steps=100_000, replicates=16, save_at=[], metrics="theta")
        .values["theta"][-1]
        .reshape(16, 6)
    )
    assert_within_error(last.mean(0), nash, last.std(0) / 4)


def test_a_market_on_a_table_serves_its_users_better_than_one_model_can():
    metrics = ["loss", "shares", "accuracy"]
    market = pp.simulate(
        study(split="sex", form="market", holdout=0), 0, steps=50_000, save_at=[0], metrics=metrics
    ).values
    np.testing.assert_allclose(
        market["shares"][0, 0], 0.1 + 0.8 * census().sex.value_counts(normalize=True).sort_index()
    )
    assert market["loss"][0, 0] == pytest.approx(np.log(2))
    assert market["loss"][-1, 0] < 0.2 and market["accuracy"][-1, 0] > 0.95  # its users sort themselves by label


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"split": "jbo"}, "did you mean 'job'"),
        ({"split": "hours"}, "from 2 to 64 values, but there are 180"),
        ({"form": "game"}, "needs split"),
        ({"split": "sex", "form": "gmae"}, "did you mean 'game'"),
        ({"split": "sex", "form": "game"}, "nobody can be held out"),
    ],
)
def test_a_split_that_makes_no_sense_is_refused(keys, cause):
    with pytest.raises(pp.PPJaxError, match=cause):
        study(**keys)
