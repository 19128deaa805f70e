import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import ppjax as pp
from benchmarks.loops import gaussian_exact
from tests.helpers import assert_within_error, clusters

GAUSSIAN = {"zbar": 10.0, "sigma": 5.0, "eps": 0.3, "rho": 0.2, "c0": 4.0, "c1": 20.0}


def exact(steps, **settings):
    return gaussian_exact(np.array([steps]), *(GAUSSIAN | settings).values())[0]


def test_the_gradient_is_that_of_the_exact_recursion():
    value, gradient = pp.gradient(pp.presets.gaussian, GAUSSIAN, steps=300, replicates=4000)
    assert_within_error(value.mean, exact(300), value.stderr)
    for name, at in GAUSSIAN.items():
        slope = (exact(300, **{name: at + 1e-6}) - exact(300, **{name: at - 1e-6})) / 2e-6
        assert_within_error(gradient[name].mean, slope, gradient[name].stderr)
        assert gradient[name].stderr < abs(slope) or name in ("zbar", "c1")


def test_many_parameters_get_their_errors_from_groups():
    def factory(theta0):
        problem = pp.Problem(pp.SquaredLoss(), pp.Immediate(pp.Gaussian(np.zeros(12), 0.5)), theta0)
        return pp.Experiment(problem, pp.SA(0.1))

    slope = pp.gradient(factory, {"theta0": np.arange(12)}, steps=20, replicates=1600).gradient["theta0"]
    assert_within_error(slope.mean, 2 * 0.95**40 * np.arange(12), 1.3 * slope.stderr)  # Student's t, not normal
    assert slope.stderr.mean() == pytest.approx(2 * 0.95**20 * np.sqrt((1 - 0.95**40) / 9.75 / 1600), rel=0.25)


def own_utility(power, eps, x, base, y, theta):
    return (y - 0.4) * jnp.tanh(power * theta @ x) - jnp.sum((x - base) ** 2) / (2 * eps)


@pytest.mark.parametrize("kind", ["few active", "all active", pytest.param("greedy", marks=pytest.mark.thorough)])
@pytest.mark.slow
def test_forward_and_reverse_mode_agree_with_differences_on_shared_draws(kind, x64):
    x, y = clusters(12)

    def error(p):
        power = p["power"]
        utility = {"few active": "logistic", "all active": "quadratic"}.get(kind) or (
            lambda *args: own_utility(power, p["eps"], *args)  # closes over what is being differentiated
        )
        shape = {"few active": {"active": 3, "learner_steps": 2}, "all active": {"active": 12}}.get(
            kind, {"agents": "immediate"}
        )
        numbers = {key: p[key] for key in ("eps", "alpha", "l2", "c0", "c1", "theta0")}
        experiment = pp.presets.table(data=(p["x"], y), utility=utility, **shape, **numbers)
        return pp.simulate(experiment, 0, steps=150, replicates=3, save_at=[10]).mse.sum()

    point = jax.tree.map(jnp.asarray, {"eps": 0.7, "alpha": 0.3, "l2": 0.2, "c0": 3.0, "c1": 9.0, "power": 0.8, "x": x})
    point["theta0"] = jnp.full(4, 0.1)
    reverse, value = jax.jit(jax.grad(error))(point), jax.jit(error)
    for name in point:
        direction = jax.tree.map(jnp.zeros_like, point) | {name: jnp.cos(7 * point[name])}
        up, down = (value(jax.tree.map(lambda a, b: a + h * b, point, direction)) for h in (1e-6, -1e-6))  # noqa: B023
        assert np.vdot(reverse[name], direction[name]) == pytest.approx(float(up - down) / 2e-6, rel=1e-5, abs=1e-8), (
            name
        )
    if kind == "few active":
        forward = jax.jit(lambda p: jax.jvp(error, (p,), (p,)))(point)
        np.testing.assert_allclose(
            forward, [value(point), sum(np.vdot(reverse[name], point[name]) for name in point)], rtol=1e-9
        )


def test_the_stable_point_moves_as_its_closed_form_does(x64):
    slope = jax.vmap(jax.grad(lambda eps: pp.stable_point(pp.presets.gaussian(eps=eps).problem).theta))
    np.testing.assert_allclose(jax.jit(slope)(jnp.array([0.5, 1.0, 3.0])), [40, np.nan, 2.5], rtol=1e-9)


def test_reverse_mode_keeps_about_the_square_root_of_the_steps(x64):
    def scratch(steps):
        def error(eps):
            return pp.simulate(pp.presets.gaussian(eps=eps), 0, steps=steps, replicates=64, save_at=[]).mse[-1]

        return jax.jit(jax.grad(error)).lower(0.1).compile().memory_analysis().temp_size_in_bytes

    assert scratch(10**9) < 40 * scratch(10**6)


class Coin(pp.Chain):
    odds: float
    size: float

    def init(self, key, theta):
        return 0.0

    def draw(self, key):
        return jax.random.bernoulli(key, self.odds)

    def step(self, state, theta, noise, context):
        return self.size * noise


def test_a_parameter_behind_a_discrete_draw_gets_differences_and_no_blind_derivative():
    def factory(odds=0.25, size=2.0):
        return pp.Experiment(pp.Problem(pp.SquaredLoss(), Coin(odds, size), 0.0, target=0.0), pp.SA(1.0))

    slope = pp.gradient(factory, {"odds": 0.25}, steps=3, replicates=2000).gradient["odds"]
    assert_within_error(slope.mean, 2.0**2, slope.stderr)
    slope = pp.gradient(factory, {"size": 2.0}, steps=3, replicates=2000).gradient["size"]
    assert_within_error(slope.mean, 2 * 0.25 * 2, slope.stderr)

    def through_theta(c0):
        law = pp.Sampled(lambda key, theta: 1.0 * jax.random.poisson(key, jnp.exp(-theta)))
        return pp.Experiment(
            pp.Problem(pp.SquaredLoss(), pp.Immediate(law), 0.0, target=0.5), pp.SA(pp.InverseTime(c0))
        )

    with jax.enable_x64(True), pytest.raises(pp.PPJaxError, match="odds of a discrete draw"):
        jax.grad(lambda c0: pp.simulate(through_theta(c0), 0, steps=3, replicates=8).mse[-1])(1.0)


def test_tuning_comes_within_five_percent_of_the_exact_optimum():
    paper = {"sigma": 50.0, "eps": 0.1, "rho": 0.1}
    tuning = pp.tune(pp.presets.gaussian(), steps=2000, progress=False)
    best = optimize.minimize(
        lambda p: exact(2000, **paper, c0=np.exp(p[0]), c1=np.exp(p[1])), [0, 2], method="Nelder-Mead"
    )
    reached = exact(2000, **paper, **tuning.parameters)
    assert reached < 1.05 * best.fun
    assert_within_error(tuning.after.mean, reached, tuning.after.stderr)
    assert tuning.difference.ci_high < 0


@pytest.mark.parametrize("numbers", [1, 9], ids=["forward", "reverse"])
@pytest.mark.slow
def test_a_gradient_is_the_same_on_any_number_of_cores(numbers, monkeypatch):
    def on(cores):
        monkeypatch.setattr("ppjax.engine.gradient.default_workers", lambda: cores)
        return pp.gradient(
            lambda eps: pp.presets.gaussian(eps=eps.mean()), {"eps": np.full(numbers, 0.2)}, steps=20, replicates=43
        )

    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9), on(1), on(3))


@pytest.mark.slow
def test_tuning_starts_from_the_step_size_of_players_who_are_seen_late():
    tuning = pp.tune(pp.presets.game(delay=1), steps=5, replicates=2, iterations=1, progress=False)
    schedule = pp.presets.game().learner.learners[0].step_size
    assert tuning.start == {"c0": schedule.c0, "c1": schedule.c1}
