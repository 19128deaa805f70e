"""The performatively stable and optimal points, and a game's Nash point, solved for directly."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ppjax.analysis import attractors
from ppjax.analysis.solving import SAMPLES, Solution, solve
from ppjax.core import random, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.precision import entry_point, under_transformation
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require_count
from ppjax.model.game import Game
from ppjax.model.outline import known_for_solving
from ppjax.model.problem import Problem
from ppjax.model.risk import Quantity, has_flat_loss, is_rough, mean_field, nash_field, quadrature, risk_gradient
from ppjax.tracing import compiling

_PROBES = 24  # pairs of points at which monotonicity is tested


@entry_point
def stable_point(problem: Problem, *, samples: int = SAMPLES) -> Solution:
    """θ_PS, the root of h(θ) = E_{z∼D(θ)} ∇ℓ(θ; z), by Newton's method from `theta0`.

    It also finds a point that retraining would run away from, and lists any `others` that attract.
    Finite populations are summed exactly; a map that can only be sampled gets `samples` draws.
    Agents with no `distribution()` are simulated until they settle.
    """
    return _solve_and_probe(mean_field, problem, samples)


@entry_point
def optimal_point(problem: Problem, *, samples: int = SAMPLES) -> Solution:
    """θ_PO, the minimiser of V(θ) = E_{z∼D(θ)} ℓ(θ; z), by descent from `theta0` and then Newton's method."""
    return _solve_and_probe(risk_gradient, problem, samples)


@entry_point
def nash_point(problem: Problem, *, samples: int = SAMPLES) -> Solution:
    """A game's Nash point, where no player can lower its own risk Vᵢ(θ) by a small move. For one learner, θ_PO."""
    return _solve_and_probe(nash_field if isinstance(problem, Game) else risk_gradient, problem, samples)


def stable_point_from(start: PyTree, problem: Problem) -> PyTree:
    with known_for_solving(problem, SAMPLES):
        return solve(mean_field, problem, SAMPLES, start).theta


def require_problem(problem: object) -> Problem:
    if not isinstance(problem, Problem):
        raise PPJaxError(f"expected a pp.Problem, such as experiment.problem, but got {type(problem).__name__}")
    return problem


def _solve_and_probe(field: Quantity, problem: Problem, samples: int) -> Solution:
    samples = require_count("samples", samples, most=2**28)
    with known_for_solving(require_problem(problem), samples):
        problem.require_labels()
        solution = solve(field, problem, samples)
        if under_transformation() or not solution.converged:
            return solution
        if field is mean_field and problem.agents.distribution() is not None and has_flat_loss(problem):
            return solution._replace(local=True)  # with no gradient, nothing attracts
        others = attractors.around(problem, solution, samples) if field is mean_field else []
        can_probe = problem.agents.distribution() is not None
        local = bool(others) or (can_probe and not _looks_monotone(field, problem, solution.theta))
        return solution._replace(local=local, others=tuple(other.theta for other in others))


@compiling.jit(compiling.RUNS_ONCE, static_argnums=(0,))
def _looks_monotone(field: Quantity, problem: Problem, theta: PyTree) -> Array:
    """A monotone field has one root, and a monotone gradient means a convex risk. This can only disprove that."""
    rules, (centre, unravel) = quadrature(problem, 4096, is_rough(problem, mean_field)), ravel_pytree(theta)
    radii = (1 + jnp.linalg.norm(centre)) * np.geomspace(0.1, 3, _PROBES)[:, None, None]
    pairs = centre + radii * random.normal(random.as_key(jnp.uint64(1)), (_PROBES, 2, len(centre))) / len(centre) ** 0.5

    def slope(pair: Array) -> Array:
        points = jax.vmap(lambda x: problem.project(unravel(x)))(pair)
        fields = jax.lax.map(lambda point: field(problem, rules, point), points)
        return trees.dot(*jax.tree.map(lambda both: both[0] - both[1], (points, fields)))

    slopes = jax.lax.map(slope, pairs)
    return (slopes > -1e-12).all() | (slopes < 1e-12).all()
