"""The studies whose folders are kept here, one for each way in which format 2 laid out a state.

Commit f9f75d1 wrote each twice: to the end, and until it was killed with SIGKILL. The table, which pins the
last bits of standardising, only ran to the end. Never write them anew.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import ppjax as pp

Y = np.arange(12) % 2.0
X = (np.arange(36.0).reshape(12, 3) * 7 % 11 - 5) / 4 + Y[:, None] / 2


class Mood(NamedTuple):
    opinion: jax.Array
    changes: jax.Array


class Herd(pp.Population):
    start: pp.PerAgent

    def init(self, key, theta):
        return Mood(self.start, jnp.zeros((), int))

    def draw(self, key):
        return jax.random.uniform(key, (3,))

    def statistic(self, state):
        return state.opinion

    def step(self, state, theta, noise, context):
        return Mood((state.opinion + context.statistic + theta["level"]) / 4 + noise, state.changes + 1)

    def sample(self, state):
        return state.opinion


def herd(active, late_pull=1.0):
    def loss(theta, z):
        return jnp.sum((theta["level"] + theta["bias"] - z) ** 2) / 2 + theta["bias"] ** 2

    def schedule(count):
        return jnp.where(count < 150, 1.0, late_pull) / (20 + count)

    problem = pp.Problem(loss, Herd(pp.PerAgent(X), active=active), {"level": np.zeros(3), "bias": 0.0}, target=None)
    return pp.Experiment(problem, pp.SA(schedule, optimizer=optax.adam))


def strategic(penalty=0.1):
    def loss(theta, z):
        return optax.sigmoid_binary_cross_entropy(z[0] @ theta, z[1]) + penalty * theta @ theta

    def utility(x, base, y, theta):
        return jnp.tanh(x @ theta) / 2 - jnp.sum((x - base) ** 2)

    agents = pp.GradientAscent(X, Y, utility, alpha=0.1, active=3, strategic=[0, 2])
    return pp.Experiment(pp.Problem(loss, agents, np.zeros(3)), pp.SA(optimizer=optax.sgd(0.02, momentum=0.5)))


def _study(experiment, replicates, steps=400, **options):
    sizes = {"replicates": replicates, "steps": steps, "save_at": [10, 100, 200]}
    return {"experiment": experiment, "progress": False, **sizes, **options}


HERD_METRICS = {"theta": "theta", "seen": pp.Running(lambda now: now.samples.sum(0))}
LEARNERS = ["sa", "lazy", "averaged", "rrm", "perfgd", "decoupled", "dfo_lambda", "two_stage"]

# The keywords of `pp.run` for each folder.
STUDIES = {
    "chain": _study(pp.presets.gaussian(batch=2, learner_steps=3), 37, start=5),
    "learners": _study(
        pp.presets.ridge,
        3,
        settings={"batch": 4, "history": 10, "explore": 8},
        sweep={"learner": LEARNERS},
        per="steps",
    ),
    "few-active": _study(strategic(), 7, metrics=["theta", "cost_by_label"]),
    "one-lane": _study(pp.presets.svm(m=12, d=9), 3, steps=12_000),
    "all-active": _study(pp.presets.svm(m=12, active=12, utility="logistic"), 5),
    "masked": _study(pp.presets.svm(m=50, d=2, active=45), 5),
    "few-active-passes": _study(functools.partial(herd, 4), 11, metrics=HERD_METRICS),
    "all-active-passes": _study(functools.partial(herd, 12), 11, metrics=HERD_METRICS),
    "chain-passes": _study(pp.presets.gradual(batch=3), 11),
    "unrolled": _study(pp.presets.svm(m=12), 5),
    "devices": _study(pp.presets.svm(m=12), 7),
    "table": _study(pp.presets.table(data=(np.arange(180.0).reshape(60, 3) ** 2 % 31 / 7, np.arange(60) % 2)), 2),
    "no-state": _study(pp.presets.gaussian(), 5),
}
