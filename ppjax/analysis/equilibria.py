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
    r"""Solve for the performatively stable point θ_PS, which is the best model for the data that it brings about.

    $$h(\theta) = \mathbb{E}_{z \sim D(\theta)} \nabla \ell(\theta; z) = 0$$

    It uses Newton's method from `theta0`, so it also finds a point that retraining would run away from. It obeys the
    problem's projection and constraints, and is differentiable. Agents with no `distribution()` are simulated until
    they settle. In a game, each player's ∇ℓ is in its own θ.

    Args:
        problem: The problem, such as `experiment.problem`.
        samples: About how many draws to take of a D(θ) that can only be sampled. Tables are summed exactly.

    Returns:
        A `Solution`, which lists any `others` that attract.

    Examples:
        >>> import ppjax as pp
        >>> solution = pp.stable_point(pp.presets.linear(a0=5, a1=1).problem)
        >>> print(solution.status, f"{solution.theta:.2f}")
        converged -5.00

    References:
        Perdomo, Zrnic, Mendler-Dünner and Hardt, *Performative Prediction*, 2020.
    """
    return _solve_and_probe(mean_field, problem, samples)


@entry_point
def optimal_point(problem: Problem, *, samples: int = SAMPLES) -> Solution:
    r"""Solve for the performatively optimal point θ_PO; in a game, the social optimum.

    $$\theta_\mathrm{PO} = \operatorname*{argmin}_\theta \mathbb{E}_{z \sim D(\theta)} \ell(\theta; z)$$

    It descends from `theta0`, and ends with Newton's method. The minimum is local.

    Args:
        problem: The problem, such as `experiment.problem`.
        samples: About how many draws to take of a D(θ) that can only be sampled.

    Returns:
        A `Solution`.

    Examples:
        >>> import ppjax as pp
        >>> print(f"{pp.optimal_point(pp.presets.linear(a0=5, a1=1).problem).theta:.2f}")
        -2.50

    References:
        Perdomo, Zrnic, Mendler-Dünner and Hardt, *Performative Prediction*, 2020.
    """
    return _solve_and_probe(risk_gradient, problem, samples)


@entry_point
def nash_point(problem: Problem, *, samples: int = SAMPLES) -> Solution:
    r"""Solve for a game's Nash point, where no player can lower its own risk by a small move.

    $$\nabla_{\theta_i} \mathbb{E}_{z \sim D(\theta)} \ell_i(\theta; z) = 0 \quad \text{for every player } i$$

    A point at which some player is not at a minimum counts as no solution. For one learner, this is θ_PO.

    Args:
        problem: A `Game`.
        samples: About how many draws to take of a D(θ) that can only be sampled.

    Returns:
        A `Solution`.

    Examples:
        >>> import ppjax as pp
        >>> print((13 * pp.nash_point(pp.presets.game().problem).theta).round(6))
        [32. 30.]

    References:
        Narang, Faulkner, Drusvyatskiy, Fazel and Ratliff, *Multiplayer Performative Prediction*, 2023.
    """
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
