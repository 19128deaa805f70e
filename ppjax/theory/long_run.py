"""The long-run covariance of the gradient's noise: that of its sum over T steps at a fixed θ, divided by T."""

import math
from typing import Any

import jax
import numpy as np

from ppjax.analysis import settling
from ppjax.analysis.snapshot import Running, Snapshot
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree
from ppjax.engine.simulate import simulate
from ppjax.model.agents.chains import Autoregressive, Immediate
from ppjax.model.agents.gaussian_chains import GradualMean
from ppjax.model.agents.gradient_ascent import BestResponse
from ppjax.model.agents.protocol import Population
from ppjax.model.experiment import Experiment
from ppjax.model.learners.protocol import Learner
from ppjax.model.learners.sa import SA
from ppjax.model.problem import Problem
from ppjax.theory.lagging import has_one_rate

_RELAXATIONS = 100  # in a window, which leaves a bias of about 1%
_REPLICATES, _WINDOWS = 256, 64  # which leave an error of about 1%
_MOST_MOVES = 4e9
_SEED = 2**40 + 2  # so that a user's own run is independent of it


def has_known_noise(problem: Problem) -> bool:
    """Whether samples at a fixed θ are independent, or their gradients are an autoregression."""
    agents = problem.agents
    if type(agents) is Autoregressive:
        return has_one_rate(problem) and settling.surely_settles_at_stable_point(problem)
    at_rest = isinstance(agents, Population) and isinstance(agents.stationary(), BestResponse)
    return at_rest or type(agents) in (Immediate, GradualMean)


def simulated_noise(problem: Problem, learner: Learner, theta: PyTree, lag: float) -> np.ndarray:
    """From the sums over long windows. `lag` is the share that the agents forget in a step."""
    window, moving = math.ceil(_RELAXATIONS / lag), getattr(problem.agents, "active", learner.batch)
    if window * _WINDOWS * _REPLICATES * moving * learner.agent_rounds > _MOST_MOVES:
        raise PPJaxError(f"the agents take about {1 / lag:,.0f} steps to forget, too many to simulate their noise")
    frozen = SA(0.0, batch=learner.batch, learner_steps=learner.learner_steps, agent_rounds=learner.agent_rounds)
    stops: Any = window * np.arange(1, _WINDOWS + 2)
    experiment = Experiment(problem.replace(theta0=theta, target=None), frozen)
    result = simulate(
        experiment, _SEED, steps=stops[-1], save_at=stops, replicates=_REPLICATES, metrics={"sum": Running(_gradient)}
    )
    sums = np.diff(result.values["sum"][-len(stops) :], axis=0).reshape(_WINDOWS * _REPLICATES, -1)
    return np.atleast_2d(np.cov(sums.T)) / window


def _gradient(now: Snapshot) -> Array:
    return trees.flatten(jax.grad(now.experiment.problem.batch_loss)(now.theta, now.samples))
