"""θ_PS for agents who give no distribution()."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit

import ppjax as pp
from tests.helpers import assert_within_error, cell


class Herd(pp.Population):
    """At rest, x = (start + mean + θ)/3, so the mean is (mean start + θ)/2."""

    start: pp.PerAgent
    rate: float

    def init(self, key, theta):
        return 0.0

    def statistic(self, state):
        return state

    def step(self, state, theta, noise, context):
        return state + self.rate * ((self.start + context.statistic + theta) / 3 - state)


def herd(level=2.0, rate=0.05, active=None):
    agents = Herd(pp.PerAgent(level * np.linspace(0, 2, 50)), rate, active=active)
    return pp.Problem(pp.SquaredLoss(1.0), agents, 0.0)


@pytest.mark.parametrize("active", [None, 1])
def test_agents_who_follow_each_other_get_an_error_curve(active):
    experiment = pp.Experiment(herd(active=active), pp.SA(pp.InverseTime(2, 10)))
    values = pp.simulate(experiment, 0, steps=100, replicates=2, metrics="theta").values
    np.testing.assert_allclose(values["mse"], (values["theta"] - 2 / 3) ** 2, atol=1e-10)


class Noisy(pp.Chain):
    """It settles at N(1, 1/(1 − a²)), and forgets more slowly as a = 0.9·tanh(θ/2) grows."""

    def init(self, key, theta):
        return 1.0

    def draw(self, key):
        return pp.random.normal(key)

    def step(self, state, theta, noise, context):
        return 1 + 0.9 * jax.numpy.tanh(theta / 2) * (state - 1) + noise


def test_a_noisy_chains_spread_counts_too():
    def loss(theta, z):
        return (theta - 4.5 + 0.1 * z**2) ** 2

    found = pp.stable_point(pp.Problem(loss, Noisy(), 0.0))
    assert_within_error(
        found.theta, brentq(lambda it: it - 4.5 + 0.1 * (1 + 1 / (1 - 0.81 * np.tanh(it / 2) ** 2)), 0, 5), found.error
    )
    assert found.error < 0.005


class Flipping(pp.Chain):
    def init(self, key, theta):
        return 1.0

    def step(self, state, theta, noise, context):
        return theta / 2 - state


def test_agents_who_go_round_in_a_cycle_have_not_settled():
    with pytest.raises(pp.PPJaxError, match="Flipping's agents do not settle within 131,072 rounds"):
        pp.stable_point(pp.Problem(pp.SquaredLoss(), Flipping(), 0.0))


def test_an_edit_to_agents_moves_the_point_where_they_settle():
    source = """
class Drawn(pp.Chain):
    def init(self, key, theta):
        return 0.0

    def step(self, state, theta, noise, context):
        return (state + LEVEL + theta / 2) / 2

problem = pp.Problem(pp.SquaredLoss(), pp.Nodes([Drawn(), pp.Immediate(pp.Gaussian(1.0, 0.5))]), 0.0)
"""
    names = cell(source, LEVEL=3.0)
    assert pp.stable_point(names["problem"]).theta == pytest.approx(4)
    names["LEVEL"] = 5.0
    assert pp.stable_point(names["problem"]).theta == pytest.approx(6)


def test_the_point_has_derivatives_in_reverse_mode_and_under_vmap(x64):
    def stable(level, rate):
        return pp.stable_point(herd(level, rate)).theta

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(stable)))(np.array([2.0, 5.0]), np.array([0.5, 0.02]))
    np.testing.assert_allclose([values, slopes], [[2 / 3, 5 / 3], [1 / 3, 1 / 3]])


@pytest.mark.thorough
def test_drivers_who_choose_at_random_settle_at_the_logit_fixed_point():
    class Drivers(pp.Population):
        taste: pp.PerAgent

        def init(self, key, theta):
            return 0.0, 0.0

        def draw(self, key):
            return jax.random.logistic(key)

        def statistic(self, state):
            return state[0]

        def step(self, state, theta, noise, context):
            return jnp.where(self.taste + noise > theta, 1.0, 0.0), 3 * context.statistic

        def sample(self, state):
            return state[1]

    taste = np.linspace(-1, 2, 50)
    found = pp.stable_point(pp.Problem(pp.SquaredLoss(), Drivers(pp.PerAgent(taste)), 0.0))
    assert_within_error(found.theta, brentq(lambda it: 3 * expit(taste - it).mean() - it, 0, 3), found.error)
    assert found.error < 0.02 and not found.others
