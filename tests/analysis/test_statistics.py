"""Intervals cover, and stopping at a precision selects nothing."""

import functools

import numpy as np
import pytest

from ppjax.analysis import statistics
from ppjax.analysis.results import Result
from ppjax.runner.replication import _to_precision
from tests.helpers import SIGMAS, assert_within_error

STEPS, POOL = np.array([100, 200, 400, 1000]), 60_000


@functools.cache
def errors(noise):
    """Of SA on a mean, as [step, replicate]. Samples of these stand for runs, and their own mean for the truth."""
    rng, theta, saved = np.random.default_rng(0), np.zeros(POOL), []
    for k in range(1, 1001):
        z = rng.standard_normal(POOL, np.float32)
        theta -= 3 / (10 + k) * (theta - (z if noise == "gaussian" else np.exp(1.5 * z) - np.exp(1.125)))
        saved += [theta**2] * (k in STEPS)
    return np.array(saved)


@pytest.mark.parametrize(("noise", "least"), [("gaussian", 0.94), ("lognormal", 0.9)])
@pytest.mark.parametrize("replicates", [20, 100, 1000])
def test_the_band_and_the_rate_cover(noise, least, replicates):
    pool, runs = errors(noise), 2000
    values = pool[:, np.random.default_rng(1).integers(POOL, size=(runs, replicates))].swapaxes(0, 1)
    band, rate = statistics.estimate(values[:, -1], positive=True), statistics.fit_slope(STEPS, values)
    for found, truth in (band, pool[-1].mean()), (rate, np.polyfit(np.log(STEPS), np.log(pool.mean(1)), 1)[0]):
        covered = np.mean((found.ci_low <= truth) & (truth <= found.ci_high))
        assert least - SIGMAS * (least * (1 - least) / runs) ** 0.5 / 2 < covered < 0.995


def test_stopping_at_a_precision_does_not_favour_low_means():
    pool, rng, means = errors("lognormal")[-1], np.random.default_rng(2), []
    for _ in range(2000):
        draws = pool[rng.integers(POOL, size=(2, 1, 3000))]

        def run(replicates, is_pilot=False, draws=draws):
            return Result({"mse": draws[int(is_pilot), :, :replicates]}, np.ones((1, replicates), bool), {})

        means.append(_to_precision(run, 0.2, 64, 3000, lambda note: None).mse[-1])
    assert_within_error(np.mean(means), pool.mean(), np.std(means) / 2000**0.5)
    assert np.std(means) / 2000**0.5 < 0.015 * pool.mean()
