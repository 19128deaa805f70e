"""The root of a field over a known D(θ), by the method that the problem's smoothness allows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.precision import under_transformation
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.model import risk as expected
from ppjax.model.distributions.protocol import Distribution, Quadrature
from ppjax.model.game import Game, owners
from ppjax.model.problem import Problem
from ppjax.model.risk import Quantity, decoupled_risk, mean_field, risk, risk_gradient, unilateral_risk
from ppjax.solvers import differences, extragradient, kinks, newton
from ppjax.solvers.ascent import maximize
from ppjax.solvers.implicit import undifferentiated
from ppjax.solvers.newton import Root, Status
from ppjax.tracing import compiling, dataflow, jumps

_MOST_ENTRIES = 2048  # of θ, as each Newton step factorises a dense Jacobian
_WIDE, _BLOCK = 32, 256  # entries of θ from which a Jacobian is summed in blocks, and the nodes in each
_NARROWING, _MOST_WIDTHS = 5, 9  # the factor between one width of the differences and the next, and how many are tried
_PULL = 0.01  # of a refit towards the deployed θ, so that a loss with no curvature has a minimum too
_CLOSE = 1e-10  # relative to 1 + ‖θ‖∞
_REFUSAL = (
    "the problem has a jump or a kink, as with a discrete draw whose odds move or a hinge loss, so autodiff would give "
    "a wrong derivative of its solution; pp.gradient takes paired differences instead"
)

type Residual = Callable[[Quadrature, Array, Any], Array]  # of the rules, θ as a vector, and a width


class Solution(NamedTuple):
    """A solver's answer.

    Attributes:
        theta: The point. It is NaN unless the solve converged.
        residual: ‖θ − Π(θ − gradient)‖ at the last iterate; at kinks, the distance from θ to its refit.
        error: The standard error of θ, in norm, from sampling D(θ) or from a jump. It is 0 where θ is exact.
        code: `status` as a number, which can be traced.
        local: True if other such points exist, or may. It is None under a transformation.
        attracts: Whether learning that starts near it stays there.
        others: The other stable points that were found to attract.
    """

    theta: PyTree
    residual: Scalar
    error: Scalar
    code: Scalar
    local: bool | None = None
    attracts: Scalar = None
    others: tuple[PyTree, ...] = ()

    @property
    def converged(self) -> Scalar:
        """Whether `theta` can be relied on."""
        return self.code == int(Status.CONVERGED)

    @property
    def status(self) -> str:
        """'converged', 'no solution found', 'not unique' or 'not finite'."""
        return Status(int(self.code)).name.lower().replace("_", " ")


def solve(field: Quantity, problem: Problem, samples: int, start: PyTree = None) -> Solution:
    """The point where a projected step along `field` goes nowhere, searching from `start` or θ_0."""
    first = jax.tree.leaves(problem.theta0 if start is None else start)
    solution, has_steps = _solve(field, problem, samples, False, first)
    if under_transformation():
        smooth = expected.on_a_few_nodes(problem, *_must_be_smooth(field, problem))
        leaves = jumps.without_blind_derivative(solution.theta, smooth, problem.theta0, _REFUSAL)
        solution = solution._replace(theta=leaves)
    elif has_steps and not solution.converged:  # it may lie on a kink of D(θ), or on one that is only a point
        second, _ = _solve(field, problem, samples, True, first)
        solution = second if second.converged else solution
    return solution._replace(theta=jax.tree.unflatten(jax.tree.structure(problem.theta0), solution.theta))


def _must_be_smooth(field: Quantity, problem: Problem) -> list[Quantity]:
    """For Newton's method by autodiff. In an exact sum, the kinks of D(θ) only change V's slope at a few θ."""
    if field is mean_field:
        return [mean_field, risk] if expected.has_flat_loss(problem) else [mean_field]
    is_exact = len(jax.eval_shape(lambda: expected.quadrature(problem, 1).weights)) == 1
    return [risk, mean_field] if is_exact else [risk, mean_field, _pathwise]


def _pathwise(problem: Problem, rules: Quadrature, theta: PyTree) -> PyTree:
    return jax.grad(risk, 2)(problem, rules, theta)


@compiling.jit(compiling.RUNS_ONCE, static_argnums=(0, 2, 3))
def _solve(field: Quantity, problem: Problem, samples: int, kinked: bool, first: list[Array]) -> tuple[Solution, bool]:
    """With θ as its leaves; and whether there were steps that it took to be harmless."""
    start, unravel = ravel_pytree(problem.project(jax.tree.unflatten(jax.tree.structure(problem.theta0), first)))
    if len(start) > _MOST_ENTRIES:
        raise PPJaxError(
            f"θ has {len(start):,} entries, and the solvers take up to {_MOST_ENTRIES:,}; give a target, or None"
        )
    flat, has_steps = _Flat(field, problem, unravel), False
    if kinked or expected.is_rough(problem, *_must_be_smooth(field, problem)):
        rules = expected.quadrature(problem, samples, rough=True)
        root, error = undifferentiated(lambda: _rough(flat, rules, start, kinked))
    else:
        rules = expected.quadrature(problem, samples)
        slope = functools.partial(flat.slope_in_blocks, rules) if flat.is_wide(rules, start) else None
        root = newton.find_root(functools.partial(flat.stepped, rules), flat.descended(rules, start), slope)
        error = undifferentiated(lambda: _error(flat.stepped, rules, root, None))
        has_steps = flat.has_steps(start)
    slowest = jnp.linalg.eigvals(jnp.nan_to_num(root.jacobian)).real.min()
    is_false = (
        flat.is_saddle(root)
        if field is not mean_field
        else expected.has_flat_loss(problem) and flat.is_idle(rules, root.x)
    )
    code = jnp.where(is_false, int(Status.NO_SOLUTION_FOUND), root.code)
    # A product, unlike a choice, makes the derivative of a failed solve NaN as well.
    theta = unravel(root.x * jnp.where(code == int(Status.CONVERGED), 1.0, jnp.nan))
    return Solution(jax.tree.leaves(theta), root.residual, error, code, attracts=slowest > 0), has_steps


class _Flat(NamedTuple):
    """The problem with θ as a vector, and three residuals that vanish at its solution."""

    field: Quantity
    problem: Problem
    unravel: Callable[[Array], PyTree]

    def project(self, x: Array) -> Array:
        return trees.flatten(self.problem.project(self.unravel(x)))

    def aim(self, rules: Quadrature, model: Array, x: Array) -> Array:
        """What the solution x minimises, as a `model`."""
        if self.field is risk_gradient:
            return risk(self.problem, rules, self.unravel(model))
        own = decoupled_risk if self.field is mean_field else unilateral_risk
        return own(self.problem, rules, self.unravel(model), self.unravel(x))

    def is_saddle(self, root: Root) -> Array:
        """Whether whoever chooses some of θ could gain by moving."""
        owner = owners(self.problem) * (self.field is not risk_gradient)
        return jnp.linalg.eigvals(jnp.nan_to_num(root.jacobian) * (owner == owner[:, None])).real.min() < -1e-9

    def is_idle(self, rules: Quadrature, x: Array) -> Array:
        """A loss that is a step is also level far from all the data. There, a model nearer the origin does better."""
        rivals = jax.vmap(self.project)(jnp.linspace(-1, 1, 5)[:, None] * x[None])
        fits = lax.stop_gradient(lax.map(lambda model: self.aim(rules, model, x), rivals))
        return fits.min() < fits[-1] - 0.01 * jnp.ptp(fits)

    def descended(self, rules: Quadrature, x: Array) -> Array:
        """For θ_PO, Newton's method alone might stop at a saddle or a maximum, and in a game at an edge."""
        if self.field is not risk_gradient:
            if not isinstance(self.problem, Game) or self.problem.projection is None:
                return x
            return undifferentiated(
                lambda: extragradient.approach(lambda x: jax.grad(self.aim, 1)(rules, x, x), self.project, x)
            )
        return lax.stop_gradient(maximize(lambda x: -risk(self.problem, rules, self.unravel(x)), x, self.project))

    def stepped(self, rules: Quadrature, x: Array, width: Any = None) -> Array:
        return self._along(x, jax.grad(self.aim, 1)(rules, *[self.project(x)] * 2))

    def is_wide(self, rules: Quadrature, x: Array) -> bool:
        """Whether the field is one long sum, which each of the Jacobian's many columns would fetch from memory."""
        is_sum = type(self.problem.agents.distribution()).support is Distribution.support  # type: ignore[union-attr]
        is_plain = is_sum and self.problem.projection is None and len(rules.weights) == 1
        return is_plain and len(x) >= _WIDE and rules.weights.size >= 2 * _BLOCK

    def slope_in_blocks(self, rules: Quadrature, x: Array) -> Array:
        """The Jacobian of `stepped`, summed over blocks of nodes that stay in the cache. Spare nodes have no weight."""
        spare = -rules.weights.size % _BLOCK

        def blocks(leaf: Array, mode: str = "edge") -> Array:
            return jnp.pad(leaf[0], [(0, spare), *[(0, 0)] * (leaf.ndim - 2)], mode).reshape(
                -1, 1, _BLOCK, *leaf.shape[2:]
            )

        def add(total: Array, block: Quadrature) -> tuple[Array, None]:
            return total + newton.columns(jax.linearize(functools.partial(self.stepped, block), x)[1], len(x)), None

        in_blocks = Quadrature(jax.tree.map(blocks, rules.noise), blocks(rules.weights, "constant"))
        return lax.scan(add, jnp.zeros((len(x), len(x))), in_blocks)[0]

    def stepped_by_differences(self, rules: Quadrature, x: Array, width: Array) -> Array:
        at = self.project(x)
        return self._along(x, differences.jacobian(lambda model: self.aim(rules, self.project(model), at), at, width))

    def refitted(self, rules: Quadrature, x: Array, width: Any = None) -> Array:
        """Unlike a gradient, a refit is continuous in θ, and lands on a kink exactly."""
        x, before = self.project(x), x
        data = expected.support(self.problem, rules, self.unravel(x))

        def gain(model: Array) -> Array:
            if self.field is mean_field:
                fit = expected.loss_on(self.problem, data, self.unravel(model), self.unravel(x))
            else:
                fit = self.aim(rules, model, x)
            return -fit - _PULL / 2 * trees.squared_distance(model, x)

        return before - kinks.maximize(gain, x, self.problem.projection and self.project)

    def has_steps(self, x: Array) -> bool:
        few = expected.on_a_few_nodes(self.problem, mean_field if self.field is mean_field else _pathwise)
        found = dataflow.sources(lambda x: few(jnp.uint64(0), self.unravel(x)), x)
        return dataflow.Source.STEP in dataflow.union(jax.tree.leaves(found))

    def _along(self, x: Array, gradient: Array) -> Array:
        """The step is from the nearest allowed point, or else the residual would be flat outside."""
        return gradient if self.problem.projection is None else x - self.project(self.project(x) - gradient)


def _rough(flat: _Flat, rules: Quadrature, start: Array, kinked: bool) -> tuple[Root, Array]:
    """Newton's method by differences, over narrower and narrower widths for as long as its error falls."""
    problem, best, error = flat.problem, Root.nowhere(start), jnp.array(jnp.inf)
    residual: Residual = flat.refitted
    if expected.has_flat_loss(problem) if flat.field is mean_field else expected.is_rough(problem, risk):
        residual = flat.stepped_by_differences
    elif flat.field is mean_field and not (kinked or expected.has_kinked_loss(problem)):
        residual = flat.stepped
    else:
        best, error = _retrained(functools.partial(flat.refitted, rules), start, len(rules.weights) == 1)

    def next_width(carry: tuple[Root, Array, Array, Array]) -> tuple[Root, Array, Array, Array]:
        best, least, number, _ = carry
        width = differences.widths(best.x) / _NARROWING**number
        root = newton.search(lambda x: residual(rules, x, width), best.x, width)
        error = _error(residual, rules, root, width)
        if residual == flat.stepped_by_differences:  # whose bias grows fourfold with twice the width
            bias = jnp.linalg.solve(root.jacobian, residual(rules, root.x, 2 * width)) / 3
            error = jnp.hypot(error, 2 * jnp.linalg.norm(bias))
        error = jnp.where((root.code == int(Status.CONVERGED)) & jnp.isfinite(error), error, jnp.inf)
        failed = best._replace(code=jnp.where(jnp.isinf(least), root.code, best.code))
        goes_on = (error < least / 1.5) | (jnp.isinf(least) & (number < 2))
        return trees.where(error < least, root, failed), jnp.minimum(error, least), number + 1, goes_on

    def is_worth_it(carry: tuple[Root, Array, Array, Array]) -> Array:
        best, error, number, goes_on = carry
        return goes_on & (number < _MOST_WIDTHS) & (error > _CLOSE * (1 + jnp.abs(best.x).max()))

    best, error, _, _ = lax.while_loop(is_worth_it, next_width, (best, error, jnp.zeros(()), jnp.array(True)))
    return best._replace(code=jnp.where(jnp.isinf(error), jnp.maximum(best.code, 1), best.code)), error


def _retrained(residual: Callable[[Array], Array], start: Array, is_exact: bool) -> tuple[Root, Array]:
    """Refit for as long as that contracts. Where the shift is small, it saves a refit for each entry of θ."""

    def refit(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, last, _ = carry
        size = jnp.linalg.norm(step := residual(x))
        contracts = size < 0.7 * last
        return jnp.where(contracts, x - step, x), size, contracts & (size > (_CLOSE / 4 if is_exact else 1e-3))

    x, size, _ = lax.while_loop(lambda carry: carry[2], refit, (start, jnp.array(jnp.inf), jnp.array(True)))
    is_done = is_exact & (size <= _CLOSE / 4)
    root = Root.nowhere(x)._replace(residual=size, code=jnp.where(is_done, int(Status.CONVERGED), 1))
    return root, jnp.where(is_done, size, jnp.inf)


def _error(residual: Residual, rules: Quadrature, root: Root, width: Array | None) -> Array:
    """From the spread of the roots that single rules would give, and from how near the search came."""
    if (count := len(rules.weights)) == 1:
        return root.slack
    one_by_one = jax.tree.map(lambda leaf: leaf[:, None], rules)
    roots = jnp.linalg.solve(root.jacobian, lax.map(lambda rule: residual(rule, root.x, width), one_by_one).T)
    return jnp.sqrt(roots.var(axis=1, ddof=1).sum() / count + root.slack**2)
