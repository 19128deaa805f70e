"""What holds for any experiment: layouts, recompilation, precision, targets and limits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppjax as pp
from ppjax.engine import layout as layouts
from ppjax.engine.outline import outline
from ppjax.engine.preparation import unsolved_task
from ppjax.engine.simulate import _forward
from ppjax.runner.contract import compilations
from tests.helpers import clusters, population, thetas


class Coupled(pp.Population):
    """Each entry of the new state reads other entries of the old one, so a careless update in place would show."""

    start: pp.PerAgent

    def init(self, key, theta):
        return self.start, -self.start

    def draw(self, key):
        return jax.random.uniform(key, self.start.shape)

    def step(self, state, theta, noise, context):
        (a, b), pull = state, jax.lax.stop_gradient(self.start)  # read, though no derivative shows it
        return (a[::-1] + b.mean() + noise) / 3, (b + jnp.roll(a, 1) + theta + pull) / 4

    def sample(self, state):
        return state[0] + state[1]


def coupled():
    agents = Coupled(pp.PerAgent(clusters(20, 9)[0]), active=3)
    return pp.Experiment(pp.Problem(pp.SquaredLoss(), agents, np.zeros(9), target=None), pp.SA(0.1))


def forward(experiment, layout, replicates, stops=(7, 100)):
    task = unsolved_task(experiment, 3, "theta")
    return _forward(task, layout, replicates, 0, np.array(stops), len(stops))[0]["values/theta"]


@pytest.mark.parametrize(
    "experiment",
    [
        pp.presets.gaussian(batch=2, learner_steps=3),
        population(pp.LogisticUtility(2.0), active=4, learner=pp.SA(0.1, batch=2, agent_rounds=2, learner_steps=3)),
        population(active=11, m=100, strategic=[1, 2]),
        population(m=300, active=100),
        pytest.param(population(pp.LogisticUtility(0.5), 0.2, d=11, active=5), marks=pytest.mark.thorough),
        pytest.param(population(m=3000, d=9, active=2, strategic=[0, 8]), marks=pytest.mark.thorough),
        coupled(),
    ],
    ids=["chain", "few active", "cheap moves", "many active", "long rows", "packed traits", "coupled"],
)
@pytest.mark.slow
def test_no_layout_changes_the_draws_and_that_includes_the_gpus(experiment, x64):
    needs = layouts.footprint(experiment, outline(unsolved_task(experiment, 3, "theta")))
    for_gpu = layouts.unrolled_layout(needs, 40)
    assert (for_gpu.replicates, for_gpu.engine, for_gpu.unrolled) == (40, "scan", True)
    kernels = [layouts.Layout(16, 16, 16, needs.scattered), layouts.Layout(3, 1, 1, needs.scattered)] * (
        jax.default_backend() == "cpu"
    )
    expected = thetas(experiment, 3, steps=100, replicates=40, save_at=[7], engine="scan")
    is_gaussian = isinstance(experiment.problem.agents, pp.Autoregressive)  # whose draws are float32
    for layout in for_gpu, *kernels:
        np.testing.assert_allclose(forward(experiment, layout, 40), expected, rtol=1e-9, atol=1e-5 * is_gaussian)


def test_calls_can_share_out_the_replicates_of_one_run():
    whole, part = (thetas(population(active=4), steps=20, replicates=8 - it, first=it) for it in (0, 3))
    np.testing.assert_allclose(part, whole[:, 3:], rtol=1e-12)


class Noisy(pp.Population):
    centre: pp.PerAgent

    def init(self, key, theta):
        return 0.0 * self.centre

    def draw(self, key):
        return pp.random.index(key, 1000)

    def step(self, state, theta, noise, context):
        return state / 2 + self.centre + noise

    def sample(self, state):
        return state


@pytest.mark.parametrize(("active", "stored"), [(7, 603.14443646), (45, 1145.70460890), (50, 1071.62601040)])
def test_a_seed_gives_noisy_agents_the_draws_that_it_gave_in_f9f75d1(active, stored):
    problem = pp.Problem(pp.SquaredLoss(), Noisy(pp.PerAgent(np.arange(200.0)), active=active), 0.0, target=None)
    found = thetas(pp.Experiment(problem, pp.SA(0.1, agent_rounds=2)), steps=30, replicates=2, save_at=())
    np.testing.assert_allclose(found[-1, 1], stored, rtol=1e-10)


@pytest.mark.parametrize("engine", ["auto", "scan"])
@pytest.mark.parametrize("preset", ["gaussian", "svm"])
@pytest.mark.sampled
def test_it_runs_under_strict_promotion_of_dtypes_and_ranks(preset, engine):
    experiment = getattr(pp.presets, preset)()
    expected = thetas(experiment, steps=20, replicates=8, engine=engine)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        np.testing.assert_array_equal(thetas(experiment, steps=20, replicates=8, engine=engine), expected)


def test_run_draws_as_simulate_does_on_any_number_of_threads_and_more_replicates_keep_the_first():
    experiment = population(active=4)
    expected = thetas(experiment, jax.random.key(5), steps=200, replicates=9)
    for workers, replicates in (1, 9), (3, 21):
        result = pp.run(
            experiment, 5, steps=200, replicates=replicates, workers=workers, metrics="theta", progress=False
        )
        np.testing.assert_allclose(result.values["theta"][:, :9], expected, atol=1e-12)
    assert not np.allclose(thetas(experiment, 6, steps=200, replicates=9), expected)


@pytest.mark.parametrize("entry", [pp.simulate, pp.run])
def test_numbers_that_set_no_shape_do_not_recompile(entry):
    entry(pp.presets.svm(m=30), 0, steps=100, replicates=4)
    entry(pp.presets.gaussian(), 0, steps=100, replicates=4)
    with compilations() as seen:
        entry(pp.presets.svm(m=30, eps=1, alpha=0.3, l2=1, c0=2, c1=7, theta0=1), 1, steps=5000, replicates=4)
        entry(pp.presets.gaussian(zbar=1, sigma=2, eps=0, rho=1), 2**40, steps=70, replicates=4, start=3)
    assert not seen
    with compilations() as seen:
        entry(pp.presets.svm(m=30, batch=7), 0, steps=100, replicates=4)
    assert seen


def test_memory_does_not_grow_with_the_steps(x64):
    def scratch(steps):
        simulate = jax.jit(lambda key: pp.simulate(population(active=4), key, steps=steps, replicates=8, save_at=[]))
        return simulate.lower(jax.random.key(0)).compile().memory_analysis().temp_size_in_bytes

    assert scratch(10**12) <= 1.1 * scratch(10**4)


def test_results_are_float64_numpy_and_jax_is_left_as_it_was():
    result = pp.simulate(pp.presets.gaussian(zbar=jnp.float32(3)), 0, steps=10, replicates=4)
    assert isinstance(result.mse, np.ndarray)
    assert result.mse.dtype == np.float64
    assert jnp.zeros(1).dtype == np.float32


@pytest.mark.parametrize("transform", [jax.jit, jax.grad])
def test_under_a_transformation_without_x64_one_line_says_what_to_do(transform):
    with pytest.raises(pp.PPJaxError, match=r"jax\.enable_x64\(True\)"):
        transform(lambda eps: pp.simulate(pp.presets.gaussian(eps=eps), 0, steps=5).mse[-1])(0.1)


def test_an_experiment_that_jit_sees_as_a_constant_still_runs(x64):
    experiment = population(pp.LogisticUtility(1.0), active=3)
    constant = jax.jit(lambda: thetas(experiment, steps=50))()
    np.testing.assert_allclose(constant, thetas(experiment, steps=50), atol=1e-13)


def test_jit_and_vmap_pass_through(x64):
    def curve(alpha):
        return pp.simulate(pp.presets.svm(m=30, alpha=alpha), 0, steps=200, replicates=4)

    together = jax.jit(jax.vmap(curve))(jnp.array([0.1, 1.0]))
    np.testing.assert_allclose(together.mse, [curve(0.1).mse, curve(1.0).mse], rtol=1e-10)


class Drifting(pp.Chain):
    def init(self, key, theta):
        return 0

    def step(self, state, theta, noise, context):
        return 2.0 * context.step


def test_the_target_may_be_given_moving_or_absent():
    def simulate(target):
        problem = pp.Problem(pp.SquaredLoss(), Drifting(), 0.0, target=target)
        return pp.simulate(pp.Experiment(problem, pp.SA(1.0)), 0, steps=50)  # θ_k = 2k

    given, moving, absent = simulate(7.0), simulate(lambda k: 2 * k + 3), simulate(None)
    np.testing.assert_allclose(given.mse, (2 * given.steps - 7) ** 2)
    np.testing.assert_allclose(moving.mse, 9)
    np.testing.assert_allclose(absent.estimate("theta").mean, 2 * absent.steps)
    with pytest.raises(pp.PPJaxError, match="no target"):
        absent.estimate("mse")
    with pytest.raises(pp.PPJaxError, match="Drifting's agents do not settle"):
        pp.stable_point(pp.Problem(pp.SquaredLoss(), Drifting(), 0.0))


@pytest.mark.parametrize("dtype", [int, bool, "float32"])
def test_a_state_takes_the_type_that_its_steps_give_it(dtype):
    class Counts(pp.Chain):
        def init(self, key, theta):
            return jnp.zeros(2, dtype)

        def step(self, state, theta, noise, context):
            return state + 0.1 + 0 * theta

    problem = pp.Problem(pp.SquaredLoss(), Counts(), np.zeros(2), target=None)
    np.testing.assert_allclose(thetas(pp.Experiment(problem, pp.SA(1.0)), steps=3)[-1], 0.3, rtol=1e-14)


def test_diverged_replicates_are_counted_and_stay_in_the_mean():
    with pytest.warns(pp.PPJaxWarning, match=r"4 of 4 replicates diverged \(numbers 0, 1, 2, 3\)"):
        result = pp.simulate(pp.presets.gaussian(eps=3, rho=1), 0, steps=5000, replicates=4)
    assert (result.diverged[0], result.diverged[-1]) == (0, 4)
    assert not np.isfinite(result.mse[-1])


def with_loss(loss):
    return pp.Experiment(population().problem.replace(loss=loss), pp.SA(0.1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pp.presets.gaussian(epss=1), "did you mean 'eps'"),
        (lambda: pp.presets.gaussian(eps=-0.1), "eps must be finite and at least 0"),
        (lambda: pp.presets.gaussian(rho=0), "rho must be above 0"),
        (lambda: pp.presets.gaussian(sigma=np.nan), "sigma must be finite"),
        (lambda: pp.presets.svm(m=10, active=11), "active = 11 is more than the number of agents, m = 10"),
        (lambda: pp.presets.svm(batch=1.5), "batch must be a whole number"),
        (lambda: pp.presets.svm(theta0=[1, 2]), "theta0 has 2 entries, but θ has 3"),
        (lambda: pp.presets.svm(m=10**9, d=100), "the limit is"),
        (lambda: population(alpha=pp.PerAgent(np.ones(3))), r"have \[3, 40\] rows"),
        (lambda: population(alpha=np.ones(40)), "pp.PerAgent"),
        (
            lambda: pp.presets.svm().problem.replace(agents=pp.GradientAscent([[1.0]], [-1], max, 0.1)),
            "labels must be 0 or 1",
        ),
        (lambda: pp.stable_point(pp.presets.svm().problem.replace(theta0=0.0)), "must have one shape"),
        (lambda: pp.stable_point(pp.presets.pricing(d=3000).problem), "solvers take up to 2,048"),
        (lambda: population(strategic=[3]), "from 0 to 2"),
        (lambda: pp.simulate(with_loss(lambda theta, z: theta), 0, steps=5), r"loss must return a scalar.*\(3,\)"),
        (lambda: pp.simulate(population(lambda x, *_: x), 0, steps=5), "utility must return a scalar"),
        (lambda: pp.simulate(population(target=[1.0]), 0, steps=5), "the target has shape"),
        (lambda: pp.simulate(population(), 0, steps=0), "steps must be a whole number, at least 1"),
        (lambda: pp.simulate(population(), 0, steps=5, save_at=[6]), "past steps = 5"),
        (lambda: pp.simulate(population(), 0, steps=5, metrics="thetta"), "did you mean 'theta'"),
        (lambda: pp.run(population(), steps=10**6, replicates=10**9), r"results need [\d,.]+ GB"),
        (lambda: pp.run(pp.presets.gaussian(batch=10**7, learner_steps=10**7), steps=5), r"need [\d,.]+ GB"),
        (lambda: pp.run(population(), steps=5, sweep={"eps": [1]}), "pass a preset, or a function"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(pp.PPJaxError, match=message) as error:
        call()
    assert "\n" not in str(error.value).partition("\n\n")[0]  # an unknown key is followed by the known ones
