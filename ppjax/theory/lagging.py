"""SA with agents who lag, as a linear recursion in (θ, φ, e).

φ is the model that the agents have so far adapted to, and e is the noise in the gradient:

    φ ← φ + r·(θ − φ),    e ← (1 − q)·e + ξ,    θ ← θ − γ·(∇₁f(θ; φ) + e)
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ppjax.analysis.solving import settled_problem
from ppjax.core import random, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.chains import Autoregressive, Immediate
from ppjax.model.agents.gaussian_chains import GradualMean
from ppjax.model.agents.gradient_ascent import BestResponse, GradientAscent
from ppjax.model.agents.nodes import Network
from ppjax.model.agents.protocol import Population
from ppjax.model.learners.protocol import Learner
from ppjax.model.problem import Problem
from ppjax.model.risk import decoupled_risk, flat_gradient, is_rough, mean_field, quadrature, support
from ppjax.theory.forgetting import forgetting_rate
from ppjax.theory.moments import Linear, Moments
from ppjax.tracing import compiling

MOST_ENTRIES = 300  # of θ


@dataclasses.dataclass
class Model:
    problem: Problem  # with the agents' stationary law as its D(θ)
    samples: int
    lag: float  # r
    forgetting: float  # q
    noise_share: float  # Var ξ, as a share of the variance of one sample's gradient
    offset: Any = 0.0  # the sampling error of the mean field at θ_PS

    def slopes(self, theta: Any, phi: Any) -> tuple[np.ndarray, ...]:
        """∇₁f(θ; φ), its Jacobians in θ and in φ, and the covariance of one sample's gradient."""
        return tuple(map(np.asarray, _local(self.problem, self.samples, theta, phi)))

    def linearise(self, mean: np.ndarray) -> Linear:
        theta, phi, _ = np.split(mean, 3)
        return self.recursion(theta, phi, *self.slopes(theta, phi))

    def recursion(self, theta: np.ndarray, phi: np.ndarray, *slopes: np.ndarray) -> Linear:
        field, own, theirs, noise = slopes
        one, none = np.eye(len(theta)), np.zeros((len(theta),) * 2)
        lagged = np.hstack([self.lag * one, (1 - self.lag) * one, none])
        kept = np.hstack([none, none, (1 - self.forgetting) * one])
        rest, first = np.zeros((2 * len(theta), 3 * len(theta))), np.hstack([one, none, none])
        return Linear(
            still=np.vstack([first, lagged, kept]),
            pulled=np.vstack([-(own @ first + theirs @ lagged + kept), rest]),
            pushed=np.concatenate([own @ theta + theirs @ phi - field + self.offset, 0 * theta, 0 * theta]),
            noise=self.noise_share * noise,
        )


def require_smooth(problem: Problem, needed_for: str) -> None:
    if _is_rough(problem):
        raise PPJaxError(
            f"{needed_for} linearises the gradient, and this one has a jump or passes a stop_gradient; simulate it"
        )


@compiling.jit(compiling.RUNS_ONCE)
def _is_rough(problem: Problem) -> bool:
    return is_rough(problem, mean_field)


def has_one_rate(problem: Problem) -> bool:
    agents: Any = problem.agents
    if type(agents) is GradientAscent:
        return agents.has_one_rate
    return type(agents) in (Immediate, Autoregressive, GradualMean) and np.ptp(getattr(agents, "rho", 1)) == 0


def model_of(problem: Problem, learner: Learner, target: PyTree) -> Model:
    if isinstance(problem.agents, Network):
        raise PPJaxError("the linearised theory is for one chain or population, and not for nodes; simulate them")
    agents, rate = problem.agents, forgetting_rate(problem.agents, target)
    if not rate > 0:
        raise PPJaxError("the agents do not settle, so the theory has nothing to say")
    if isinstance(agents, Population):
        rate *= (agents.active or 0) / agents.size
    per_round = 1 - (1 - rate) ** learner.agent_rounds
    lag = 1 - (1 - per_round) ** (1 / learner.learner_steps)
    # A population is sampled afresh. A chain's noise persists, with a long-run variance to preserve.
    forgetting, persistence = (
        (1.0, 1.0) if isinstance(agents, Population | GradualMean) else (lag, (2 - per_round) / per_round)
    )
    model = Model(*settled_problem(problem, target), lag, forgetting, forgetting**2 * persistence / learner.batch)
    model.samples = max(model.samples // 8, 256)
    return model


def start_of(problem: Problem, model: Model) -> Moments:
    agents, theta = problem.agents, np.asarray(projected(problem, trees.flatten(problem.theta0)))
    starts_unmoved = isinstance(agents, Population) and isinstance(agents.distribution(), BestResponse)
    phi, noise = 0 * theta if starts_unmoved else theta, 0 * theta  # unmoved is where θ = 0 would put them
    if not isinstance(agents, Population):  # a chain's start shows as an error in the gradient, which fades
        noise = np.asarray(_first_gradient(problem) - model.slopes(theta, phi)[0]) + model.offset
    return Moments(np.concatenate([theta, phi, noise]), np.zeros((3 * len(theta),) * 2))


@compiling.jit(compiling.RUNS_ONCE)
def projected(problem: Problem, theta: Array) -> Array:
    return trees.flatten(problem.project(trees.unflatten(theta, problem.theta0)))


@compiling.jit(compiling.RUNS_ONCE)
def _first_gradient(problem: Problem) -> Array:
    agents, theta = problem.agents, problem.project(problem.theta0)
    keys = jax.random.split(random.as_key(jnp.uint64(0)), 1024)
    return jax.vmap(lambda key: flat_gradient(problem, theta, agents.sample(agents.checked_init(key, theta))))(
        keys
    ).mean(0)


@compiling.jit(compiling.RUNS_ONCE, static_argnums=(1,))
def _local(problem: Problem, samples: int, theta: Any, phi: Any) -> tuple[Array, ...]:
    unravel, rules = ravel_pytree(problem.theta0)[1], quadrature(problem, samples)
    field = jax.grad(lambda theta, phi: decoupled_risk(problem, rules, unravel(theta), unravel(phi)))
    data, weights = support(problem, rules, unravel(phi))
    gradients = jax.vmap(flat_gradient, (None, None, 0))(problem, unravel(theta), data)
    centred = gradients - weights @ gradients
    return weights @ gradients, *jax.jacfwd(field, (0, 1))(theta, phi), (weights * centred.T) @ centred
