"""The performatively stable and optimal points, solved for directly."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from ppjax.core import random, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.precision import entry_point, under_transformation
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require_count
from ppjax.model.distributions.protocol import Quadrature
from ppjax.model.outline import known_for_solving
from ppjax.model.problem import Problem
from ppjax.model.risk import mean_field, quadrature, risk, risk_gradient
from ppjax.solvers.ascent import maximize
from ppjax.solvers.newton import Status, find_root
from ppjax.tracing import compiling

SAMPLES = 2**18
_MOST_ENTRIES = 2048  # of θ, as each Newton step factorises a dense Jacobian
_PROBES = 24  # pairs of points at which monotonicity is tested

Field = Callable[[Problem, Quadrature, PyTree], PyTree]


class Solution(NamedTuple):
    """A solver's answer. `theta` is NaN unless the solve converged."""

    theta: PyTree
    residual: Any  # ‖θ − Π(θ − gradient)‖ at the last iterate
    error: Any  # the standard error of θ, in norm, that comes from sampling D(θ); 0 where that is exact
    code: Any
    # True if probes around θ show that other such points may exist; None under a transformation.
    local: Any = None

    @property
    def converged(self) -> Any:
        return self.code == int(Status.CONVERGED)

    @property
    def status(self) -> str:
        """'converged', 'no solution found', 'not unique' or 'not finite'."""
        return Status(int(self.code)).name.lower().replace("_", " ")


@entry_point
def stable_point(problem: Problem, *, samples: int = SAMPLES) -> Solution:
    """θ_PS, the root of h(θ) = E_{z∼D(θ)} ∇ℓ(θ; z), by Newton's method from `theta0`.

    It does not retrain, so it also finds a point that retraining would run away from. Finite
    populations are summed exactly; a map that can only be sampled gets `samples` draws.
    """
    return _solve_and_probe(mean_field, problem, samples)


@entry_point
def optimal_point(problem: Problem, *, samples: int = SAMPLES) -> Solution:
    """θ_PO, the minimiser of V(θ) = E_{z∼D(θ)} ℓ(θ; z), by descent from `theta0` and then Newton's method."""
    return _solve_and_probe(risk_gradient, problem, samples)


def require_problem(problem: object) -> Problem:
    if not isinstance(problem, Problem):
        raise PPJaxError(f"expected a pp.Problem, such as experiment.problem, but got {type(problem).__name__}")
    return problem


def _solve_and_probe(field: Field, problem: Problem, samples: int) -> Solution:
    samples = require_count("samples", samples, most=2**28)
    with known_for_solving(require_problem(problem), samples):
        solution = solve(field, problem, samples)
        if under_transformation() or not solution.converged:
            return solution
        return solution._replace(local=not _looks_monotone(field, problem, solution.theta))


def solve(field: Field, problem: Problem, samples: int) -> Solution:
    """The point where a projected step along `field` goes nowhere."""
    solution = _solve_for_leaves(field, problem, samples)
    return solution._replace(theta=jax.tree.unflatten(jax.tree.structure(problem.theta0), solution.theta))


@compiling.jit(compiling.RUNS_ONCE, static_argnums=(0, 2))
def _solve_for_leaves(field: Field, problem: Problem, samples: int) -> Solution:
    rules = quadrature(problem, samples)
    start, unravel = ravel_pytree(problem.project(problem.theta0))
    if len(start) > _MOST_ENTRIES:
        raise PPJaxError(
            f"θ has {len(start):,} entries, and the solvers take up to {_MOST_ENTRIES:,}; give a target, or None"
        )

    def project(x: Array) -> Array:
        return trees.flatten(problem.project(unravel(x)))

    def residual(rules: Quadrature, x: Array) -> Array:
        gradient = trees.flatten(field(problem, rules, unravel(project(x))))
        return gradient if problem.projection is None else x - project(x - gradient)

    if field is risk_gradient:  # Newton's method alone might stop at a saddle or a maximum
        start = jax.lax.stop_gradient(maximize(lambda x: -risk(problem, rules, unravel(x)), start, project))
    root = find_root(functools.partial(residual, rules), start)
    error, count = jnp.zeros(()), len(rules.weights)
    if count > 1:
        one_by_one = jax.tree.map(lambda leaf: leaf[:, None], rules)
        residuals = jax.lax.map(lambda rule: residual(rule, root.x), one_by_one)
        roots = jnp.linalg.solve(root.jacobian, residuals.T)
        error = jax.lax.stop_gradient(jnp.sqrt(roots.var(axis=1, ddof=1).sum() / count))
    code = root.code
    if field is risk_gradient:
        is_saddle = jnp.linalg.eigvals(jnp.nan_to_num(root.jacobian)).real.min() < -1e-9
        code = jax.lax.stop_gradient(jnp.where(is_saddle | jnp.isnan(start).any(), int(Status.NO_SOLUTION_FOUND), code))
    # A product, unlike a choice, makes the derivative of a failed solve NaN as well.
    theta = unravel(root.x * jnp.where(code == int(Status.CONVERGED), 1.0, jnp.nan))
    return Solution(jax.tree.leaves(theta), root.residual, error, code)


@compiling.jit(compiling.RUNS_ONCE, static_argnums=(0,))
def _looks_monotone(field: Field, problem: Problem, theta: PyTree) -> Array:
    """A monotone field has one root, and a monotone gradient means a convex risk. This can only disprove that."""
    rules, (centre, unravel) = quadrature(problem, 4096), ravel_pytree(theta)
    radii = (1 + jnp.linalg.norm(centre)) * jnp.geomspace(0.1, 3, _PROBES)[:, None, None]
    pairs = centre + radii * random.normal(random.as_key(jnp.uint64(1)), (_PROBES, 2, len(centre))) / len(centre) ** 0.5

    def slope(pair: Array) -> Array:
        points = jax.vmap(lambda x: problem.project(unravel(x)))(pair)
        fields = jax.lax.map(lambda point: field(problem, rules, point), points)
        return trees.dot(*jax.tree.map(lambda both: both[0] - both[1], (points, fields)))

    slopes = jax.lax.map(slope, pairs)
    return (slopes > -1e-12).all() | (slopes < 1e-12).all()
