"""The error curve with no replicates, from the mean and covariance of (θ, φ, e).

φ is the model that the agents have so far adapted to, and e is the noise in the gradient:

    φ ← φ + r·(θ − φ),    e ← (1 − q)·e + ξ,    θ ← θ − γ·(∇₁f(θ; φ) + e)

For a linear Gaussian chain these are the dynamics themselves. Otherwise they are linearised along
the mean path, which suits small steps.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ppjax.analysis import attractors, settling
from ppjax.core import random, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree
from ppjax.engine.preparation import prepare, unsolved_task
from ppjax.model.agents.chains import Autoregressive, Immediate
from ppjax.model.agents.gaussian_chains import GradualMean
from ppjax.model.agents.gradient_ascent import BestResponse, GradientAscent
from ppjax.model.agents.protocol import Population
from ppjax.model.distributions.gaussian import Gaussian
from ppjax.model.experiment import Experiment
from ppjax.model.learners.sa import SA
from ppjax.model.problem import Nearest, Problem
from ppjax.model.risk import decoupled_risk, flat_gradient, is_rough, mean_field, quadrature, support
from ppjax.model.utilities import LogisticUtility, QuadraticUtility
from ppjax.theory import moments
from ppjax.theory.moments import Linear, Moments
from ppjax.theory.theorem import step_sizes
from ppjax.tracing import compiling, dataflow

_SEGMENT = 0.01  # the share of k over which the step size is held still
_MOST_ENTRIES = 300
_MOST_EXACT_NOISE = 256  # entries whose covariance the quadrature matches
_STEPWISE_BUDGET = 3e11  # operations, past which even a linear problem goes by segments


class Curve(NamedTuple):
    mse: np.ndarray
    bias: np.ndarray
    exact: bool
    is_constrained: np.ndarray  # at each step, whether many replicates would reach the projection's edge
    tested_by: float  # the step from which a simulation would show whatever the model of the agents gets wrong


@dataclasses.dataclass
class _Model:
    problem: Problem  # with the agents' stationary law as its D(θ)
    samples: int
    lag: float  # r
    forgetting: float  # q
    noise_share: float  # Var ξ, as a share of the variance of one sample's gradient
    offset: Any = 0.0  # the sampling error of the mean field at θ_PS

    def linearise(self, mean: np.ndarray) -> Linear:
        theta, phi, _ = np.split(mean, 3)
        field, own, theirs, noise = map(np.asarray, _local(self.problem, self.samples, theta, phi))
        one, none = np.eye(len(theta)), np.zeros((len(theta),) * 2)
        lagged, kept = (
            np.hstack([self.lag * one, (1 - self.lag) * one, none]),
            np.hstack([none, none, (1 - self.forgetting) * one]),
        )
        rest, first = np.zeros((2 * len(theta), 3 * len(theta))), np.hstack([one, none, none])
        return Linear(
            still=np.vstack([first, lagged, kept]),
            pulled=np.vstack([-(own @ first + theirs @ lagged + kept), rest]),
            pushed=np.concatenate([own @ theta + theirs @ phi - field + self.offset, 0 * theta, 0 * theta]),
            noise=self.noise_share * noise,
        )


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
    if len(target) > _MOST_ENTRIES:
        raise PPJaxError(f"θ has {len(target):,} entries; the prediction takes up to {_MOST_ENTRIES}")

    if _is_rough(problem):
        raise PPJaxError(
            "the prediction linearises the gradient, and this one has a jump or passes a stop_gradient; simulate it"
        )

    model = _model(problem, learner, prepared.task.target, prepared.solution)
    start = _start(problem, learner, model)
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
        edges = means + 2.5 * sign * np.sqrt(np.abs(variances)) * np.where(means < 0, -1, 1)
        is_constrained |= [not np.allclose(_projected(problem, edge), edge) for edge in edges]
    # Agents of another kind may have several rates, or noise that lasts, which shows only once noise is what is left.
    is_late = (variances.sum(1) > bias) & (stops * model.lag > 30)
    tested_by = 0 if _has_one_rate(problem) else 3 * stops[is_late].min(initial=stops[-1])
    return Curve(bias + variances.sum(1), bias, bool(exact), is_constrained, tested_by)


@compiling.jit(compiling.RUNS_ONCE)
def _is_rough(problem: Problem) -> bool:
    return is_rough(problem, mean_field)


def _has_one_rate(problem: Problem) -> bool:
    agents: Any = problem.agents
    if type(agents) is GradientAscent:
        return len(agents.traits()) == 2 and type(agents.utility) in (QuadraticUtility, LogisticUtility)
    return type(agents) in (Immediate, Autoregressive, GradualMean) and np.ptp(getattr(agents, "rho", 1)) == 0


def _model(problem: Problem, learner: SA, target: PyTree, stable: Any) -> _Model:
    agents, rate = problem.agents, settling.forgetting_rate(problem.agents, target)
    if not rate > 0:
        raise PPJaxError("the agents do not settle, so there is no curve to predict")
    if isinstance(agents, Population):
        rate *= (agents.active or 0) / agents.size
    per_round = 1 - (1 - rate) ** learner.agent_rounds
    lag = 1 - (1 - per_round) ** (1 / learner.learner_steps)
    # A population is sampled afresh. A chain's noise persists, with a long-run variance to preserve.
    forgetting, persistence = (
        (1.0, 1.0) if isinstance(agents, Population | GradualMean) else (lag, (2 - per_round) / per_round)
    )
    model = _Model(
        *settling.settled_problem(problem, target), lag, forgetting, forgetting**2 * persistence / learner.batch
    )
    model.samples = max(model.samples // 8, 256)
    if stable is not None and not attractors.are_apart(settling.solve_for_limit(problem), stable):
        point = trees.flatten(target)
        model.offset = np.asarray(_local(model.problem, model.samples, point, point)[0])
    return model


def _start(problem: Problem, learner: SA, model: _Model) -> Moments:
    agents, theta = problem.agents, np.asarray(_projected(problem, trees.flatten(problem.theta0)))
    phi, noise = (
        theta * (not (isinstance(agents, Population) and isinstance(agents.distribution(), BestResponse))),
        0 * theta,
    )  # those start where θ = 0 would put them
    if not isinstance(agents, Population):  # a chain's start shows as an error in the gradient, which fades
        noise = (
            np.asarray(_first_gradient(problem) - _local(model.problem, model.samples, theta, phi)[0]) + model.offset
        )
    return Moments(np.concatenate([theta, phi, noise]), np.zeros((3 * len(theta),) * 2))


@compiling.jit(compiling.RUNS_ONCE)
def _projected(problem: Problem, theta: Array) -> Array:
    return trees.flatten(problem.project(trees.unflatten(theta, problem.theta0)))


@compiling.jit(compiling.RUNS_ONCE)
def _first_gradient(problem: Problem) -> Array:
    agents, theta = problem.agents, problem.project(problem.theta0)
    keys = jax.random.split(random.as_key(jnp.uint64(0)), 1024)
    return jax.vmap(lambda key: flat_gradient(problem, theta, agents.sample(agents.checked_init(key, theta))))(
        keys
    ).mean(0)


def _by_segments(
    model: _Model, learner: SA, state: Moments, stops: np.ndarray, target: np.ndarray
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


@compiling.jit(compiling.RUNS_ONCE, static_argnums=(1,))
def _local(problem: Problem, samples: int, theta: Any, phi: Any) -> tuple[Array, ...]:
    """∇₁f(θ; φ), its Jacobians in θ and in φ, and the covariance of one sample's gradient."""
    unravel, rules = ravel_pytree(problem.theta0)[1], quadrature(problem, samples)
    field = jax.grad(lambda theta, phi: decoupled_risk(problem, rules, unravel(theta), unravel(phi)))
    data, weights = support(problem, rules, unravel(phi))
    gradients = jax.vmap(flat_gradient, (None, None, 0))(problem, unravel(theta), data)
    centred = gradients - weights @ gradients
    return weights @ gradients, *jax.jacfwd(field, (0, 1))(theta, phi), (weights * centred.T) @ centred


def _is_linear_gaussian(problem: Problem) -> bool:
    agents: Any = problem.agents
    if type(agents) not in (Immediate, Autoregressive) or type(agents.law) is not Gaussian or problem.projection:
        return False
    if not _has_one_rate(problem) or np.size(agents.law.mean) > _MOST_EXACT_NOISE:
        return False

    def gradient(theta: PyTree, deployed: PyTree, noise: Array) -> Array:
        return flat_gradient(problem, theta, agents.law.sample(deployed, noise))

    point = problem.theta0, problem.theta0, np.zeros(agents.law.noise_shape)
    return not dataflow.depends_on(lambda at: jax.jvp(gradient, at, point)[1], point)
