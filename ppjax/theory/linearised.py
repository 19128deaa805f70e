"""The error curve with no replicates, from the mean and covariance of the recursion in `lagging`.

For a linear Gaussian chain those are the dynamics themselves. Otherwise they are linearised along
the mean path, which suits small steps.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from ppjax.analysis import attractors, settling
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree
from ppjax.engine.preparation import prepare, unsolved_task
from ppjax.model.agents.chains import Autoregressive, Immediate
from ppjax.model.distributions.gaussian import Gaussian
from ppjax.model.experiment import Experiment
from ppjax.model.learners.sa import SA
from ppjax.model.problem import Nearest, Problem
from ppjax.model.risk import flat_gradient
from ppjax.theory import lagging, moments
from ppjax.theory.moments import Moments
from ppjax.theory.theorem import step_sizes
from ppjax.tracing import dataflow

_SEGMENT = 0.01  # the share of k over which the step size is held still
_MOST_EXACT_NOISE = 256  # entries whose covariance the quadrature matches
_REACH = 2.5  # standard deviations, which all but about 1% of replicates stay within
_RELAXATIONS = 30  # of the agents, after which their start no longer shows
_STEPWISE_BUDGET = 3e11  # operations, past which even a linear problem goes by segments


class Curve(NamedTuple):
    mse: np.ndarray
    bias: np.ndarray
    exact: bool
    is_constrained: np.ndarray  # at each step, whether many replicates would reach the projection's edge
    tested_by: float  # the step from which a simulation would show whatever the model of the agents gets wrong


def linearised_curve(experiment: Experiment, learner: SA, stops: np.ndarray) -> Curve:
    problem = experiment.problem
    prepared = prepare(unsolved_task(experiment, 0, ()))
    if (
        prepared.failure()
        or prepared.task.target is None
        or problem.target_moves
        or isinstance(problem.target, Nearest)
    ):
        raise PPJaxError(prepared.failure() or "the prediction needs one target, which stands still")
    target = np.asarray(trees.flatten(prepared.task.target))
    if len(target) > lagging.MOST_ENTRIES:
        raise PPJaxError(f"θ has {len(target):,} entries; the prediction takes up to {lagging.MOST_ENTRIES}")

    lagging.require_smooth(problem, "the prediction")

    model = lagging.model_of(problem, learner, prepared.task.target)
    model.offset = _sampling_error(model, problem, prepared.task.target, prepared.solution)
    start = lagging.start_of(problem, model)
    exact = (
        _is_linear_gaussian(problem)
        and learner.learner_steps == 1
        and stops[-1] * (3 * len(target) + 8) ** 3 < _STEPWISE_BUDGET
    )
    if exact:
        path = moments.step_by_step(model.linearise(start.mean), learner, start, stops)
    else:
        path = jax.tree.map(lambda *each: np.stack(each), *_by_segments(model, learner, start, stops, target))
    size = len(target)
    means, covariances = np.asarray(path.mean)[:, :size], np.asarray(path.covariance)[:, :size, :size]
    bias, variances = ((means - target) ** 2).sum(1), np.diagonal(covariances, axis1=1, axis2=2)
    is_constrained = np.zeros(len(stops), bool)
    for sign in (1, -1) if problem.projection else ():
        edges = means + _REACH * sign * np.sqrt(np.abs(variances)) * np.where(means < 0, -1, 1)
        is_constrained |= [not np.allclose(lagging.projected(problem, edge), edge) for edge in edges]
    # Agents of another kind may have several rates, or noise that lasts, which shows only once noise is what is left.
    is_late = (variances.sum(1) > bias) & (stops * model.lag > _RELAXATIONS)
    tested_by = 0 if lagging.has_one_rate(problem) else 3 * stops[is_late].min(initial=stops[-1])
    return Curve(bias + variances.sum(1), bias, bool(exact), is_constrained, tested_by)


def _sampling_error(model: lagging.Model, problem: Problem, target: PyTree, stable: Any) -> Any:
    """Of the model's mean field at θ_PS, if that is where SA settles."""
    if stable is None or attractors.are_apart(settling.solve_for_limit(problem), stable):
        return 0.0
    return model.slopes(point := trees.flatten(target), point)[0]


def _by_segments(
    model: lagging.Model, learner: SA, state: Moments, stops: np.ndarray, target: np.ndarray
) -> Iterable[Moments]:
    ends = np.union1d(stops, np.geomspace(1, stops[-1], int(np.log(stops[-1]) / _SEGMENT) + 2).astype(int))
    starts = np.concatenate([[0], ends[:-1]])
    gammas = step_sizes(learner, (starts + ends + 1) // 2 + (ends == 0))
    goal, moved = np.tile(target, 2), slice(2 * len(target))
    anchor, linear, scale = state.mean, model.linearise(state.mean), np.linalg.norm(state.mean[moved] - goal)
    for start, end, gamma in zip(starts, ends, gammas, strict=True):
        if np.linalg.norm((state.mean - anchor)[moved]) > 0.1 * np.linalg.norm(state.mean[moved] - goal) + 0.01 * scale:
            anchor, linear = state.mean, model.linearise(state.mean)
        state = moments.leap(linear, gamma, state, int(end - start))
        if end in stops:
            yield state


def _is_linear_gaussian(problem: Problem) -> bool:
    agents: Any = problem.agents
    if type(agents) not in (Immediate, Autoregressive) or type(agents.law) is not Gaussian or problem.projection:
        return False
    if not lagging.has_one_rate(problem) or np.size(agents.law.mean) > _MOST_EXACT_NOISE:
        return False

    def gradient(theta: PyTree, deployed: PyTree, noise: Array) -> Array:
        return flat_gradient(problem, theta, agents.law.sample(deployed, noise))

    point = problem.theta0, problem.theta0, np.zeros(agents.law.noise_shape)
    return not dataflow.depends_on(lambda at: jax.jvp(gradient, at, point)[1], point)
