import subprocess
import sys

import jax
import numpy as np
import optax
import pandas as pd

import ppjax as pp

# A two-sided test this wide fails by chance about once in 150,000 comparisons.
SIGMAS = 4.5


def assert_within_error(estimate, truth, stderr):
    gap = np.abs(np.asarray(estimate) - truth)
    assert np.all(gap <= SIGMAS * np.asarray(stderr) + 1e-10 * np.abs(truth)), f"{estimate} ± {stderr} is not {truth}"


def gap_in_errors(a, b):
    """The largest difference of means between two sets of replicates, which lie along axis 0."""
    return np.max(np.abs(a.mean(0) - b.mean(0)) / np.sqrt(a.var(0, ddof=1) / len(a) + b.var(0, ddof=1) / len(b)))


def clusters(m=40, d=3):
    y = np.arange(m) % 2.0
    return np.random.default_rng(1).normal(size=(m, d)) + y[:, None] - 0.3, y


def population(utility=None, alpha=0.5, *, m=40, d=3, learner=None, target=None, **options):
    agents = pp.GradientAscent(*clusters(m, d), utility or pp.QuadraticUtility(2.0), alpha, **options)
    problem = pp.Problem(pp.LogisticLoss(0.2), agents, np.zeros(d), target=target)
    return pp.Experiment(problem, learner or pp.SA(pp.InverseTime(5, 10)))


def thetas(experiment, seed=0, **options):
    return pp.simulate(experiment, seed, metrics="theta", **options).values["theta"]


def command(*arguments):
    return [sys.executable, "-m", "ppjax", *map(str, arguments)]


def ppjax(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300, **options)


def run(experiment=pp.presets.gaussian, seed=0, **options):
    return pp.run(experiment, seed, **{"steps": 1000, "replicates": 64, "progress": False, "workers": 2} | options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*") if path.name != ".lock"}


def cell(source, **names):
    """Run source as a notebook does, with new function and class objects each time."""
    names |= {"__name__": "__main__", "pp": pp, "np": np, "jax": jax, "jnp": jax.numpy, "optax": optax}
    exec(source, names)
    return names


def census(size=240):
    """A table with numbers, categories, groups, and labels of each kind."""
    rng = np.random.default_rng(2)
    school, hours, sex = rng.normal(11, 3, size), rng.normal(40, 9, size), rng.choice(["Female", "Male"], size)
    merit = (school - 11) / 3 + (hours - 40) / 12 + 0.5 * (sex == "Male") + rng.normal(size=size)
    columns = {"school": school, "job": rng.choice(["Sales", "Craft", "None"], size), "hours": hours, "sex": sex}
    labels = {
        "pay": np.where(merit > 0.5, "high", "low"),
        "band": np.array(["C", "B", "A"])[np.digitize(merit, [-0.5, 1])],
    }
    return pd.DataFrame(columns | labels | {"wage": 3e4 + 5e3 * merit})


def study(data=None, label="pay", **settings):
    others = [name for name in ("pay", "band", "wage") if name != label]
    defaults = {"ignore": others, "group": "sex", "holdout": 0.25, "eps": 1.0} | (
        {"positive": "high"} if label == "pay" else {}
    )
    return pp.presets.table(data=census() if data is None else data, label=label, **defaults | settings)
