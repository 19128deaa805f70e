"""Predictions for problems drawn at random, against simulation."""

import jax.numpy as jnp
import numpy as np
import pytest

import ppjax as pp
from tests.helpers import assert_within_error, clusters


def drawn(seed):
    """Whether it is linear and Gaussian with one rate, and the experiment."""
    rng = np.random.default_rng(seed)
    size, kind = rng.integers(1, 4), seed % 6
    law = pp.Gaussian(rng.normal(size=size) * 2, rng.normal(size=(size, size)) * 0.25, rng.uniform(0.3, 2, size))
    weights, theta0, rho = rng.uniform(0.7, 2, size), rng.normal(size=size), 10 ** rng.uniform(-2, 0)
    agents, loss, options = pp.Autoregressive(law, rho), lambda theta, z: weights @ (theta - z) ** 2 / 2, {}
    if kind == 1:
        agents = pp.Autoregressive(law, 10 ** rng.uniform(-2, 0, size + 1)[:size])
    elif kind == 2:
        agents, loss = (
            pp.VariancePreserving(law, rho),
            lambda theta, z: jnp.sum(jnp.log(jnp.cosh(theta - z)) + theta**2 / 4),
        )
    elif kind == 3:
        agents, options = pp.Immediate(law), {"projection": lambda theta: jnp.clip(theta, -5, 5)}
        theta0 = 20 * theta0
    elif kind == 4:
        agents = pp.GradualMean(law, rho)
    elif kind == 5:
        alpha = pp.PerAgent(10 ** rng.uniform(-2, -0.5, 40))
        agents, loss = (
            pp.GradientAscent(*clusters(40, size), pp.LogisticUtility(1.0), alpha, active=4),
            pp.LogisticLoss(0.5),
        )
    schedule = pp.InverseTime(c0 := rng.uniform(2, 6), c0 * rng.uniform(1, 20))
    learner = pp.SA(schedule if rng.uniform() < 0.8 else 0.05, batch=int(rng.integers(1, 3)))
    return kind == 0 or (kind, size) == (1, 1), pp.Experiment(pp.Problem(loss, agents, theta0, **options), learner)


@pytest.mark.filterwarnings("ignore::ppjax.PPJaxWarning")
@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(it, marks=pytest.mark.thorough) for it in range(4, 48))])
@pytest.mark.sampled
def test_a_prediction_is_exact_or_within_fifteen_percent_or_refused(seed):
    (is_linear, experiment), steps = drawn(seed), 2000 if seed < 4 else 60_000
    result = pp.run(experiment, steps=steps, replicates=4000, progress=False)
    try:
        prediction = pp.predict(experiment, steps=steps)
    except pp.PPJaxError as refusal:
        assert not is_linear and "simulate it" in str(refusal)
        pytest.skip(str(refusal))
    assert prediction.exact == is_linear
    if is_linear:
        assert_within_error(result.mse, prediction.mse, result.stderr)
    assert (np.abs(prediction.mse - result.mse) <= 0.15 * result.mse + 3 * result.stderr + 1e-20).all()


def test_a_jump_in_the_gradient_is_refused():
    problem = pp.Problem(lambda theta, z: jnp.abs(z - theta), pp.Immediate(pp.Gaussian(1.0, 0.3)), 0.0, target=1 / 0.7)
    with pytest.raises(pp.PPJaxError, match="has a jump"):
        pp.predict(pp.Experiment(problem, pp.SA(0.1)), steps=10)
