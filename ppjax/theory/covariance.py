"""The limiting covariance of a learner's θ, and from it a confidence interval for θ_PS from one run.

With H and C the slopes of ∇₁f(θ; φ) in θ and in φ, B = H + C is the mean field's. S is the long-run covariance of the
gradient's noise.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from scipy import linalg
from scipy.special import ndtri

from ppjax.analysis import attractors, settling
from ppjax.analysis.results import Result
from ppjax.analysis.solving import SAMPLES, Solution, solve
from ppjax.analysis.statistics import CONFIDENCE, Estimate, require_confidence
from ppjax.core import trees
from ppjax.core.errors import PPJaxError, warn
from ppjax.core.precision import entry_point
from ppjax.core.trees import PyTree
from ppjax.model.experiment import Experiment, require_experiment
from ppjax.model.learners.averaged_sa import AveragedSA
from ppjax.model.learners.rrm import RRM
from ppjax.model.learners.sa import SA
from ppjax.model.outline import known_for_theory
from ppjax.model.problem import Problem
from ppjax.model.risk import mean_field
from ppjax.model.schedules import InverseTime, PowerLaw
from ppjax.theory import lagging
from ppjax.theory.long_run import has_known_noise, simulated_noise
from ppjax.theory.theorem import step_sizes

_MOST_BIAS = 0.5  # in standard errors, at which a 95% interval covers 92%
_MOST_LAG = 0.25  # the share by which the agents' lag may change a variance, likewise


class Limit(NamedTuple):
    """For large k, Cov θ_k ≈ `covariance`/(k + `offset`)^`power`, over θ's entries in order.

    For RRM it is `covariance`/n, with n samples to a round.
    """

    covariance: np.ndarray
    power: float
    offset: float = 0.0
    samples: int = 1  # n

    def at(self, step: int) -> np.ndarray:
        """The covariance of θ at that step."""
        return self.covariance / (self.samples * (step + self.offset) ** self.power)


@entry_point
def limiting_covariance(experiment: Experiment) -> Limit:
    r"""Work out the covariance of θ_k about θ_PS for large k, under SA, averaged SA or RRM.

    Let B be the slope of the mean field, and S the long-run covariance of the gradient's noise. Averaged SA has

    $$k \, \mathrm{Cov}\,\theta_k \to B^{-1} S B^{-\top}$$

    SA with γ_k = c0/(c1 + k) has k·Cov → c0·Σ, where (B − I/2c0)Σ + Σ(B − I/2c0)ᵀ = S. RRM on n samples has n·Cov → V =
    JVJᵀ + H⁻¹SH⁻¹, where H is the Hessian and J the slope of the retraining map.

    Args:
        experiment: One with a smooth loss, and up to 300 entries in θ.

    Returns:
        A named tuple with the `covariance`, over θ's entries in order. Its method `at(k)` scales that to step k.

    Examples:
        >>> import ppjax as pp
        >>> experiment = pp.presets.gaussian(sigma=1, eps=0.8, agents="immediate", learner="averaged")
        >>> print(pp.limiting_covariance(experiment).covariance.round(6))  # 1/(1 − ε)²
        [[25.]]
    """
    with known_for_theory(require_experiment(experiment).problem, SAMPLES):
        theta = _stable(experiment).theta
        return _linearising(experiment, theta)(theta).limit()


@entry_point
def confidence_interval(experiment: Experiment, result: Result, confidence: float = CONFIDENCE) -> Estimate:
    """Give a confidence interval for each entry of θ_PS, from each replicate alone.

    It takes the `limiting_covariance` at the replicate's own last θ, and warns if the run is too short for that limit.

    Args:
        experiment: One whose learner is SA, averaged SA or RRM.
        result: A run of it from step 0, with no sweep, that saved the metric "theta".
        confidence: The interval's level.

    Returns:
        An `Estimate` whose arrays have the axes [replicate, *θ].

    Examples:
        >>> import ppjax as pp
        >>> experiment = pp.presets.gaussian(sigma=1, eps=0.8, agents="immediate", learner="rrm", batch=100)
        >>> interval = pp.confidence_interval(experiment, pp.simulate(experiment, 0, steps=100, metrics="theta"))
        >>> print(interval.stderr.round(3))  # 1/√(100·(1 − ε²))
        [0.167]
    """
    if not isinstance(result, Result) or "theta" not in result.values or result.axes:
        raise PPJaxError('the interval needs one sweep point of a run with metrics="theta"')
    require_confidence(confidence)
    problem, step = require_experiment(experiment).problem, int(result.spent["steps"][-1])
    last = jax.tree.map(lambda leaf: leaf[-1], result.values["theta"])
    thetas = [jax.tree.map(lambda leaf: leaf[number], last) for number in range(result.replicates)]  # noqa: B023
    if not (trees.are_alike(thetas[0], problem.theta0) and result.finite[-1].all()):
        raise PPJaxError("the result's θ has diverged, or is not shaped as this experiment's")
    with known_for_theory(problem, SAMPLES):
        _stable(experiment)
        linearised, errors = _linearising(experiment, thetas[0]), []
        for theta in thetas:
            near = linearised(theta)
            errors.append(np.sqrt(np.abs(np.diag(near.limit().at(step)))))
            near.require_room(errors[-1])
            for doubt in near.doubts(step, errors[0]) if len(errors) == 1 else ():
                warn(f"{doubt}, so the interval's level is off; run for longer")
    stderr = jax.vmap(lambda flat: trees.unflatten(flat, problem.theta0))(np.stack(errors))
    reach = ndtri((1 + confidence) / 2)
    return Estimate(last, stderr, trees.add(last, stderr, -reach), trees.add(last, stderr, reach))


def _stable(experiment: Experiment) -> Solution:
    """θ_PS, if this learner's noise about it has a limit that is known."""
    problem = experiment.problem
    learner: Any = experiment.learner
    if type(learner) is RRM:
        if learner.exact or learner.learner_steps > 1:
            raise PPJaxError("RRM has a limiting covariance only if it samples, and with learner_steps = 1")
    elif type(learner) not in (SA, AveragedSA) or learner.optimizer is not optax.sgd or learner.hyperparameters:
        raise PPJaxError("the limiting covariance covers SA, averaged SA and RRM, and no other learner or optimiser")
    elif callable(learner.step_size) and type(learner.step_size) not in (InverseTime, PowerLaw):
        raise PPJaxError("the limiting covariance needs a step size that is a number, pp.InverseTime or pp.PowerLaw")
    if (entries := len(attractors.vector(problem.theta0))) > lagging.MOST_ENTRIES:
        raise PPJaxError(f"θ has {entries:,} entries; the limiting covariance takes up to {lagging.MOST_ENTRIES}")
    lagging.require_smooth(problem, "the limiting covariance")
    if not (stable := solve(mean_field, problem, SAMPLES)).converged:
        raise PPJaxError(f"the stable point could not be solved for ({stable.status})")
    if not settling.surely_settles_at_stable_point(problem) and attractors.are_apart(
        settling.solve_for_limit(problem), stable
    ):
        raise PPJaxError(
            "the agents' stationary law is not D(θ), so the learner settles at pp.limit_point, and not at θ_PS"
        )
    return stable


def _linearising(experiment: Experiment, theta: PyTree) -> Callable[[PyTree], _Near]:
    """For points near `theta`. RRM with a period refits once in so many rounds."""
    problem, learner = experiment.problem, experiment.learner
    rounds = learner.replace(agent_rounds=learner.agent_rounds * getattr(learner, "period", 1))
    return functools.partial(_Near, experiment, lagging.model_of(problem, rounds, theta), has_known_noise(problem))


class _Near:
    """The dynamics, linearised at one θ."""

    def __init__(self, experiment: Experiment, model: lagging.Model, noise_is_known: bool, theta: PyTree) -> None:
        self.noise_is_known = noise_is_known
        self.problem: Problem = experiment.problem
        self.learner: Any = experiment.learner
        self.model, self.theta, self.point = model, theta, attractors.vector(theta)
        _, self.hessian, theirs, _ = slopes = model.slopes(self.point, self.point)
        self.linear, self.slope = model.recursion(self.point, self.point, *slopes), self.hessian + theirs
        self.one = np.eye(len(self.point))
        self.require_room(np.full(len(self.point), 1e-7))

    def limit(self) -> Limit:
        learner = self.learner
        if type(learner) is RRM:
            return Limit(learner.batch * self._stationary(self._refit), 0, samples=learner.batch)
        schedule, slowest = learner.step_size, np.linalg.eigvals(self.slope).real.min()
        if not slowest > 0:
            raise PPJaxError("the stable point repels, so SA has no limit there")
        power = float(getattr(schedule, "power", callable(schedule)))
        if type(learner) is AveragedSA:
            if not power < 1:
                raise PPJaxError("averaging reaches its limit only with a step size that falls more slowly than 1/k")
            inverse = np.linalg.inv(self.slope)
            return Limit(inverse @ self._noise() @ inverse.T, 1)
        if power == 0:
            return Limit(self._stationary(step_sizes(learner, np.ones(1, int))[0] * self.one), 0)
        if power > 1 or (power == 1 and not 2 * schedule.c0 * slowest > 1):
            raise PPJaxError(
                f"these steps are too short for a normal limit; it needs power < 1, or 1 with c0 > {0.5 / slowest:.4g}"
            )
        drift = self.slope - (power == 1) * self.one / (2 * schedule.c0)
        return Limit(schedule.c0 * linalg.solve_continuous_lyapunov(drift, self._noise()), power, float(schedule.c1))

    def require_room(self, errors: np.ndarray) -> None:
        for edge in (
            self.point + 2 * np.concatenate([np.diag(errors), -np.diag(errors)]) if self.problem.projection else ()
        ):
            if np.abs(lagging.projected(self.problem, edge) - edge).max() > 1e-12 * (1 + np.abs(edge).max()):
                raise PPJaxError("the projection binds near this θ, so its limit is not normal")

    def doubts(self, step: int, errors: np.ndarray) -> Iterator[str]:
        """What the limit leaves out, and still shows at `step`."""
        if (bias := np.abs(self._start_left(step) / (errors + 1e-300)).max()) > _MOST_BIAS:
            yield f"about {bias:.2g} standard errors of the distance from θ_0 are left"
        if type(self.learner) not in (RRM, AveragedSA) and callable(self.learner.step_size):
            gamma = step_sizes(self.learner, np.array([step]))[0]
            matrix, added = self.linear.step(gamma)
            prompt = gamma * linalg.solve_continuous_lyapunov(self.slope, self.linear.noise / self.model.forgetting**2)
            lagged = linalg.solve_discrete_lyapunov(matrix, added.covariance)[: len(prompt), : len(prompt)]
            if not np.allclose(np.diag(lagged), np.diag(prompt), rtol=_MOST_LAG, atol=1e-9 * prompt.max()):
                yield "the step size is still too large for the agents to keep up"

    def _start_left(self, step: int) -> np.ndarray:
        """The mean error, from the linear dynamics in segments of nearly equal steps."""
        size, learner = len(self.point), self.learner
        start = lagging.start_of(self.problem, self.model).mean - np.concatenate(
            [self.point, self.point, 0 * self.point]
        )
        if type(learner) is RRM:
            return (np.linalg.matrix_power(self._dynamics(self._refit)[0], step // learner.period) @ start)[:size]
        ends = np.unique(np.geomspace(1, step, 100).round().astype(int))
        lengths, total = np.diff(ends, prepend=0), 0 * start
        for length, gamma in zip(lengths, step_sizes(learner, ends - lengths // 2), strict=True):
            start, before = np.linalg.matrix_power(self.linear.step(gamma)[0], length) @ start, start
            total += length * (start + before) / 2
        return (total / step if type(learner) is AveragedSA else start)[:size]

    @property
    def _refit(self) -> np.ndarray:
        """Near its fixed point, a refit is a gradient step with this matrix for its size."""
        return np.linalg.inv(self.hessian + 2 * self.learner.regularization * self.one)

    def _dynamics(self, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrix of a step of that `size`, and how the noise enters."""
        pull = linalg.block_diag(size, self.one, self.one)
        return self.linear.still + pull @ self.linear.pulled, np.vstack([-size, 0 * size, self.one])

    def _stationary(self, size: np.ndarray) -> np.ndarray:
        if not (lagging.has_one_rate(self.problem) and self.noise_is_known):
            raise PPJaxError(
                "with steps that do not shrink, the covariance is known only for agents who forget at one rate"
            )
        matrix, entry = self._dynamics(size)
        if not np.abs(np.linalg.eigvals(matrix)).max() < 1:
            raise PPJaxError("this learner runs away from the stable point, so it has no limit there")
        return linalg.solve_discrete_lyapunov(matrix, entry @ self.linear.noise @ entry.T)[: len(size), : len(size)]

    def _noise(self) -> np.ndarray:
        if self.noise_is_known:
            return self.linear.noise / self.model.forgetting**2
        return simulated_noise(self.problem, self.learner, self.theta, self.model.lag)
