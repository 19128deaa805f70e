"""Populations, against the Numba loop and against one agent's own recursion."""

import jax.numpy as jnp
import numpy as np
import pytest

import ppjax as pp
from benchmarks import loops
from tests.helpers import SIGMAS, assert_within_error, clusters, gap_in_errors, population, thetas

FROZEN = pp.SA(0.0)
THETA = np.array([1.0, -2.0, 0.5])


def agents_after(experiment, steps, replicates=1):
    experiment = experiment.replace(problem=experiment.problem.replace(theta0=THETA), learner=FROZEN)
    metrics = {"agents": lambda now: now.agents}
    return pp.simulate(experiment, 0, steps=steps, replicates=replicates, save_at=[], metrics=metrics).values["agents"][
        0
    ]


@pytest.mark.parametrize(
    ("logistic", "active"),
    [(False, 3), (True, 3), (True, 15), pytest.param(True, 42, marks=pytest.mark.thorough), (False, 48)],
)
@pytest.mark.sampled
def test_runs_agree_with_the_reference_loop_and_would_not_with_another_alpha(logistic, active):
    eps, alpha, saves, count = 4.0, 0.9 / active, np.array([10, 40, 160]), 20_000 if logistic else 3000
    movable, l2 = np.array([1.0, 0, 1]), np.full(3, 0.2)
    reference = loops.replicate(
        loops.population, count, saves, *clusters(48), movable, l2, logistic, eps, alpha, active, 5.0, 10.0
    )

    def gap(alpha):
        utility = (pp.LogisticUtility if logistic else pp.QuadraticUtility)(eps)
        experiment = population(utility, alpha, m=48, active=active, strategic=[0, 2])
        ours = thetas(experiment, steps=160, save_at=saves, replicates=count).swapaxes(0, 1)
        return max(gap_in_errors(ours, reference), gap_in_errors(ours**2, reference**2))

    assert gap(alpha) < SIGMAS < min(gap(1.3 * alpha), gap(0.7 * alpha))


@pytest.mark.parametrize("active", [1, 9, 39, 49])
@pytest.mark.sampled
def test_exactly_the_active_number_move_and_each_is_as_likely_as_any(active):
    moved = agents_after(population(m=50, active=active), steps=1, replicates=2000).any(-1)
    assert (moved.sum(1) == active).all()
    share = active / 50
    assert_within_error(moved.mean(0), share, np.sqrt(share * (1 - share) / 2000))


@pytest.mark.parametrize("active", [40, 4])
def test_agents_may_differ_in_eps_and_alpha(active):
    eps, alpha = np.linspace(0.5, 2, 40), np.linspace(0.4, 0.1, 40)
    experiment = population(pp.QuadraticUtility(pp.PerAgent(eps)), pp.PerAgent(alpha), active=active)
    shifts = agents_after(experiment, steps=12, replicates=2000)
    expected = (eps * (1 - (1 - active / 40 * alpha / eps) ** 12))[:, None] * THETA
    assert_within_error(shifts.mean(0), expected, shifts.std(0) / np.sqrt(2000))


def test_constrained_agents_stop_at_their_bounds_and_the_stable_point_knows():
    def at_most_one_up(x, base):
        return jnp.clip(x, base, base + 1)

    experiment = population(constraint=at_most_one_up, active=5)
    np.testing.assert_allclose(agents_after(experiment, steps=3000)[0], np.tile([1.0, 0, 1], (40, 1)), atol=1e-9)

    theta, (x, y) = pp.stable_point(experiment.problem).theta, clusters()
    x = x + np.clip(2 * theta, 0, 1)
    np.testing.assert_allclose((1 / (1 + np.exp(-x @ theta)) - y) @ x / 40 + 0.2 * theta, 0, atol=1e-11)


class Herd(pp.Population):
    """Each drifts towards the crowd's mean, and is pushed by the step number."""

    start: pp.PerAgent
    pull: float

    def init(self, key, theta):
        return {"place": self.start}

    def statistic(self, state):
        return state["place"]

    def step(self, state, theta, noise, context):
        return {"place": state["place"] + self.pull * (context.statistic - state["place"]) + 1 / context.step}

    def sample(self, state):
        return state["place"]


@pytest.mark.parametrize("active", [2, 6])
def test_agents_may_read_the_step_and_a_population_mean(active):
    problem = pp.Problem(pp.SquaredLoss(), Herd(pp.PerAgent(np.arange(6.0)), 0.3, active=active), 0.0, target=None)
    metrics = {"place": lambda now: now.agents["place"]}
    path = pp.simulate(
        pp.Experiment(problem, FROZEN), 0, steps=20, replicates=3, save_at=range(21), metrics=metrics
    ).values["place"]
    for k in range(1, 21):
        before, after = path[k - 1], path[k]
        moved = after != before
        assert (moved.sum(1) == active).all()
        np.testing.assert_allclose(
            after[moved], (before + 0.3 * (before.mean(1, keepdims=True) - before) + 1 / k)[moved]
        )


class Jitter(pp.Population):
    scale: pp.PerAgent

    def init(self, key, theta):
        return 0.0

    def draw(self, key):
        return self.scale * pp.random.normal(key)

    def step(self, state, theta, noise, context):
        return state + noise


@pytest.mark.parametrize("active", [2, 42, 44])
@pytest.mark.slow
def test_each_agent_draws_its_own_noise(active):
    scale = np.linspace(1, 3, 44)
    problem = pp.Problem(pp.SquaredLoss(), Jitter(pp.PerAgent(scale), active=active), 0.0, target=None)
    metrics = {"walk": lambda now: now.agents}
    walk = pp.simulate(
        pp.Experiment(problem, FROZEN), 0, steps=88, replicates=3000, save_at=[], metrics=metrics
    ).values["walk"][0]
    products = walk[:, :, None] * walk[:, None]
    assert_within_error(products.mean(0), np.diag(2 * active * scale**2), products.std(0) / np.sqrt(3000))


def test_a_users_own_loss_and_utility_give_the_built_in_path():
    def loss(theta, z):
        x, y = z
        return jnp.log(1 + jnp.exp(x @ theta["w"])) - y * (x @ theta["w"]) + 0.1 * theta["w"] @ theta["w"]

    def utility(x, base, y, theta):
        gaps = jnp.sort(x - base)  # an operation that cannot be compiled natively
        return y * (theta["w"] @ x) - jnp.logaddexp(0, theta["w"] @ x) - gaps @ gaps / 4

    own = population(utility, active=5)
    own = own.replace(problem=own.problem.replace(loss=loss, theta0={"w": np.zeros(3)}))
    built_in = population(pp.LogisticUtility(2.0), active=5)
    np.testing.assert_allclose(
        thetas(own, steps=300, replicates=3)["w"], thetas(built_in, steps=300, replicates=3), atol=1e-12
    )


def test_slower_agents_converge_later_on_the_svm_preset():
    result = pp.run(pp.presets.svm, sweep={"alpha": [1.0, 0.2, 0.1]}, steps=3000, replicates=200, progress=False)
    assert (result.ci_high[:-1, -1] < result.ci_low[1:, -1]).all()


@pytest.mark.parametrize("utility", ["quadratic", "logistic"])
@pytest.mark.slow
def test_greedy_deploy_reaches_the_stable_point_far_from_the_unshifted_one(utility):
    experiment = pp.presets.svm(m=50, utility=utility, agents="immediate", eps=3)
    unshifted = pp.stable_point(pp.presets.svm(m=50, utility=utility, eps=0).problem).theta
    shift = np.sum((pp.stable_point(experiment.problem).theta - unshifted) ** 2)
    assert pp.simulate(experiment, 0, steps=30_000, replicates=16).ci_high[-1] < shift / 5


def test_an_alpha_that_overshoots_is_named():
    with pytest.warns(pp.PPJaxWarning, match=r"alpha = 4.2 makes the agents' own ascent unstable.*alpha < 4"):
        pp.simulate(pp.presets.svm(m=50, alpha=4.2), 0, steps=10)
    # The logistic term adds curvature, so that ascent fails below 2·eps.
    with pytest.warns(pp.PPJaxWarning, match="unstable"):
        pp.simulate(pp.presets.svm(m=50, alpha=3.5, utility="logistic"), 0, steps=10)
    assert not pp.simulate(pp.presets.svm(m=50, alpha=3.5), 0, steps=10).notes


def test_agents_who_cannot_move_do_not():
    result = pp.simulate(
        pp.presets.svm(m=50, eps=0), 0, steps=10, metrics={"moved": lambda now: jnp.abs(now.agents).max()}
    )
    assert np.isfinite(result.mse).all()
    assert not result.values["moved"].any()
