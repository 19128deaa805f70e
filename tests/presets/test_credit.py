"""The paper's real-data experiment, against published and independently computed values."""

import numpy as np
import pandas as pd
import pytest

import ppjax as pp
from tests.helpers import assert_within_error


@pytest.mark.slow
def test_the_table_and_its_stable_points(credit_data):
    problem = pp.presets.credit(data=credit_data, eps=0).problem
    x, y, erm = problem.agents.features.rows, problem.agents.labels.rows, pp.stable_point(problem).theta
    beta, score = 1000 / 18_357, x @ erm
    assert x.shape == (18_357, 11)
    assert problem.agents.strategic == (0, 5, 7)
    assert beta + np.sum(x**2) / (4 * len(x)) == pytest.approx(4.72075879618, abs=1e-10)
    assert np.mean(np.logaddexp(0, score) - y * score) + beta / 2 * erm[:-1] @ erm[:-1] == pytest.approx(
        0.65044051345515, abs=1e-11
    )
    assert np.mean((score > 0) == y) == pytest.approx(0.66426976085417, abs=1e-12)

    for settings, distance in ({"eps": 100}, 0.24157197), ({"utility": "logistic"}, 5.2334986e-4):
        theta = pp.stable_point(pp.presets.credit(data=credit_data, **settings).problem).theta
        assert np.linalg.norm(theta - erm) == pytest.approx(distance, rel=5e-8)


@pytest.mark.slow
def test_the_learning_curve(credit_data):
    experiment = pp.presets.credit(data=credit_data, utility="logistic")
    result = pp.run(experiment, steps=3e6, replicates=20, save_at=[0, 5e5, 1e6, 1.5e6], progress=False)
    reference, its_error = [0.5902, 0.0511, 7.25e-3, 1.18e-3, 2.6e-4], [2e-5, 5e-4, 1.7e-4, 7e-5, 2.4e-5]
    # Twenty skewed values estimate their own spread poorly, so ours is scaled from the reference's hundred.
    assert_within_error(result.mse, reference, np.sqrt(1 + 100 / 20) * np.array(its_error))


def test_a_shuffled_copy_is_reported_and_a_resaved_one_is_not(credit_data, tmp_path):
    frame = pd.read_csv(credit_data, index_col=0)
    frame.rename(columns=str.upper).to_csv(tmp_path / "resaved.csv", index=False, sep="\t")
    assert pp.presets.credit(data=tmp_path / "resaved.csv").problem.agents.size == 18_357
    with pytest.warns(pp.PPJaxWarning, match="differ from the paper's"):
        pp.presets.credit(data=frame.sample(frac=1, random_state=0))


def test_without_data_it_says_where_to_get_it():
    with pytest.raises(pp.PPJaxError, match=r"cs-training\.csv from https://www\.kaggle\.com"):
        pp.presets.credit()
