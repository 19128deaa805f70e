"""In one process, every entry point runs the user's code as it is now, and compiles only what is new."""

import gc
import random
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.extend.core import JaxprEqn

import ppjax as pp
from ppjax.runner.contract import compilations
from tests.helpers import cell, run

# With this loss and no noise, θ_PS = θ_PO = 6/(1 + l2).
STUDY = """
import collections

Model = collections.namedtuple("Model", "level")  # JAX keeps the class, and annotations would keep its whole namespace

def loss(theta, z):
    return (theta.level - z) ** 2 / 2 + penalty(theta.level)

def build(rate=0.25):
    agents = pp.Autoregressive(pp.Gaussian(6.0, lambda theta: 0.0, 0.0), 0.5)
    return pp.Experiment(pp.Problem(loss, agents, Model(0.0)), pp.SA(rate))
"""
PLAIN = "def penalty(x): return L2 * x**2 / 2"


def level(now):
    return now.theta.level


def after(build, steps):
    return pp.simulate(build(), 0, steps=steps, metrics="theta").values["theta"].level[-1, 0]


def under_grad(build):
    with jax.enable_x64(True):
        return jax.value_and_grad(lambda rate: after(lambda: build(rate), 200))(0.25)[0]


def tuned(build):
    return pp.tune(build, ["rate"], steps=1, replicates=2, iterations=1, progress=False).history[0] ** 0.5 + 0.75


ENTRY_POINTS = {
    "run": lambda build: run(build, steps=200, replicates=2, metrics="theta").values["theta"].level[-1, 0],
    "simulate": lambda build: after(build, 200),
    "jax.grad": under_grad,
    "stable_point": lambda build: pp.stable_point(build().problem).theta.level,
    "optimal_point": lambda build: pp.optimal_point(build().problem).theta.level,
    "limit_point": lambda build: pp.limit_point(build().problem).theta.level,
    "check": lambda build: 6 / pp.check(build()).constants["mu"].value,
    "predict": lambda build: pp.predict(build(), steps=10).mse[0] ** 0.5,
    "gradient": lambda build: pp.gradient(build, {"rate": 0.25}, steps=200, replicates=2, metric=level).value.mean,
    "tune": tuned,
}


@pytest.mark.parametrize("entry", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
@pytest.mark.sampled
def test_every_entry_point_sees_an_edited_global_and_compiles_nothing_for_the_same_program(entry):
    notebook = cell(STUDY + PLAIN, L2=1.0)
    assert entry(notebook["build"]) == pytest.approx(3)
    notebook["L2"] = 2.0
    assert entry(notebook["build"]) == pytest.approx(2)
    with compilations() as seen:
        assert entry(cell(STUDY + PLAIN, L2=1.0)["build"]) == pytest.approx(3)
    assert not seen


@pytest.mark.parametrize(
    ("penalty", "edit"),
    [
        ("def penalty(x, l2=[1.0]): return l2[0] * x**2 / 2", "penalty.__defaults__[0][0] = 2.0"),
        ("W = np.ones(3)\ndef penalty(x): return jnp.mean(W * x**2) / 2", "W[1] = 4"),
        ("helpers.f = lambda x: x**2 / 2\ndef penalty(x): return helpers.f(x)", "helpers.f = lambda x: x**2"),
        ("class P:\n def f(self, x): return x**2 / 2\ndef penalty(x): return P().f(x)", "P.f = lambda self, x: x**2"),
        ("L2 = 1.0\n@jax.jit\n" + PLAIN, "L2 = 2.0"),
        (
            "L2 = 1.0\ndef late(x): return L2 * x**2 / 2\n"
            "def penalty(x): return jax.lax.cond(x > 1, late, jnp.zeros_like, x)",
            "L2 = 2.0",
        ),
        (
            "L2 = 1.0\npenalty = jax.custom_jvp(lambda x: 0 * x)\npenalty.defjvps(lambda dx, _, x: L2 * x * dx)",
            "L2 = 2.0",
        ),
        (
            "L2 = 1.0\npenalty = jax.custom_vjp(lambda x: 0 * x)\n"
            "penalty.defvjp(lambda x: (0 * x, x), lambda x, g: (L2 * x * g,))",
            "L2 = 2.0",
        ),
    ],
    ids=["default", "array", "module", "method", "jit", "branch", "custom_jvp", "custom_vjp"],
)
def test_any_kind_of_edit_takes_effect(penalty, edit):
    notebook = cell(STUDY + penalty, helpers=types.ModuleType("helpers"))
    experiment = notebook["build"]()
    experiment = experiment.replace(problem=experiment.problem.replace(target=None))
    assert after(lambda: experiment, 200) == pytest.approx(3)
    exec(edit, notebook)
    assert after(lambda: experiment, 200) == pytest.approx(2)


def test_a_trace_whose_array_was_changed_in_place_is_not_used_for_a_new_array_with_the_old_values(x64):
    source = STUDY + "W = np.ones(3)\ndef penalty(x): return jnp.mean(W * x**2) / 2"

    def solve(notebook):
        return jax.jit(lambda: pp.stable_point(notebook["build"]().problem).theta.level)()

    first = cell(source)
    assert solve(first) == pytest.approx(3)
    first["W"][:] = 2
    assert solve(cell(source)) == pytest.approx(3)


def test_an_optimiser_and_a_best_response_are_traced_afresh():
    settings = types.SimpleNamespace(rate=0.5, eps=1.0)

    def utility(x, base, y, theta):
        return x.sum() - jnp.sum((x - base) ** 2) / (2 * settings.eps)

    problem = pp.Problem(lambda t, z: (t - z[0][0]) ** 2 / 2, pp.GradientAscent([[3.0]], [0], utility, 0.5), 0.0)
    experiment = pp.Experiment(problem, pp.SA(optimizer=optax.sgd(lambda count: settings.rate)))
    assert pp.simulate(experiment, 0, steps=1).mse == pytest.approx([4**2, (4 - 0.5 * 3.5) ** 2])
    settings.rate, settings.eps = 0.25, 2.0
    assert pp.simulate(experiment, 0, steps=1).mse == pytest.approx([5**2, (5 - 0.25 * 3.5) ** 2])


@pytest.mark.parametrize("jit", ["", "@jax.jit\n"], ids=["plain", "jit"])
@pytest.mark.sampled
def test_memory_does_not_grow_as_a_cell_is_run_again(jit):
    tables = weakref.WeakValueDictionary()

    def repeat(times):
        for _ in range(times):
            table = tables[object()] = np.ones(())
            ENTRY_POINTS["run"](cell(STUDY + jit + PLAIN, L2=table)["build"])
        gc.collect()
        return sum(type(it) is JaxprEqn for it in gc.get_objects())

    repeat(96 if jit else 0)  # with an inner jit, a bounded cache of JAX's takes about 70 to fill
    before = repeat(12)  # and settles only after a collection
    assert repeat(12) - before < 12 * 20  # one trace has over 100
    assert len(tables) <= 4


@pytest.mark.parametrize(
    "draw",
    [np.random.normal, np.random.default_rng(0).normal, random.random, lambda: 1.0 * np.random.randint(2)],
    ids=["np.random", "a generator", "random", "a coin"],
)
@pytest.mark.parametrize("entry", ["run", "stable_point", "gradient"])
def test_a_function_that_traces_at_random_is_refused(draw, entry):
    with pytest.raises(pp.PPJaxError, match=r"(problem\.loss|learner\.step) traces differently each time.*np\.random"):
        ENTRY_POINTS[entry](cell(STUDY + "def penalty(x): return x * draw()", draw=draw)["build"])
