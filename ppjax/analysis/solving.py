"""One solve for θ_PS, θ_PO or a Nash point, after putting the problem in a form that `roots` can take."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from ppjax.analysis import roots
from ppjax.analysis.roots import Solution
from ppjax.core import trees
from ppjax.core.errors import NotSettled
from ppjax.core.precision import under_transformation
from ppjax.core.trees import Array, PyTree
from ppjax.crowds.settled import MOST_ROUNDS, Settled, is_noisy
from ppjax.model.agents.chains import Immediate
from ppjax.model.agents.nodes import Network, Nodes
from ppjax.model.distributions.embedded import Embedded
from ppjax.model.game import Game
from ppjax.model.problem import Problem
from ppjax.model.risk import Quantity, is_rough, mean_field, nash_field
from ppjax.solvers import differences
from ppjax.solvers.implicit import undifferentiated
from ppjax.solvers.newton import Status
from ppjax.tracing import compiling

SAMPLES = 2**18

_FEWEST_ROUNDS = 32
_ROUNDS_TO_A_SAMPLE = 64  # past which a settled law gets fewer samples, so that it takes no longer
_DIFFERENCES = 8  # the factor by which a settled law with jumps gets fewer samples, as it is evaluated more often
_TRACED_ROUNDS = 1024  # what is budgeted for where the rounds are not yet known
_MOST_MOVES = 2**30  # of one search for whether the agents settle


def solve(field: Quantity, problem: Problem, samples: int, start: PyTree = None) -> Solution:
    """The point where a projected step along `field` goes nowhere, searching from `start` or θ_0."""
    if problem.agents.distribution() is None:
        return solve_where_settled(field, problem, samples, start)
    if problem.constraints is None:
        return roots.solve(field, problem, samples, start)
    game = _lagrangian(problem)
    start = None if start is None else (start, game.theta0[1])
    solution = roots.solve(mean_field if field is mean_field else nash_field, game, samples, start)
    return solution._replace(theta=solution.theta[0])


def _lagrangian(problem: Problem) -> Game:
    """θ against the multipliers. The constrained θ_PS is this game's stable point, and θ_PO its Nash point."""
    count = len(jax.eval_shape(lambda: problem.excess(problem.theta0)))
    agents = Immediate(Embedded(problem.distribution("a constraint"), _first))
    start, bounds = (problem.theta0, np.zeros(count)), (problem.projection, jax.nn.relu)
    return Game(Partial(_priced, problem), agents, start, projection=bounds)


def _first(pair: tuple[PyTree, Array]) -> PyTree:
    return pair[0]


def _priced(problem: Problem, pair: tuple[PyTree, Array], z: PyTree) -> list[Array]:
    price = trees.dot(pair[1], problem.excess(pair[0]))
    return [problem.checked_loss(pair[0], z) + price, -price]


def solve_where_settled(field: Quantity, problem: Problem, samples: int, start: PyTree = None) -> Solution:
    """With the agents' stationary law in place of D(θ). They may take longer to reach it at the solution."""
    if (law := problem.agents.stationary()) is not None:
        return solve(field, with_agents(problem, Immediate(law)), samples, start)
    first = problem.theta0 if start is None else start
    if under_transformation():
        samples = _affordable(problem, samples, _TRACED_ROUNDS)
        rounds = undifferentiated(lambda: _traced_rounds(field, problem, samples, first))
        solution = solve(field, _after(problem, jnp.minimum(rounds, MOST_ROUNDS)), samples, first)
        holds = rounds[0] <= _most_rounds(problem)
        code = jnp.where(holds, solution.code, int(Status.NO_SOLUTION_FOUND))
        return solution._replace(theta=trees.scale(jnp.where(holds, 1.0, jnp.nan), solution.theta), code=code)
    rounds = _checked_rounds(problem, first)
    while True:
        solution = solve(field, _after(problem, rounds), _affordable(problem, samples, rounds[0]), first)
        if not solution.converged or (needed := _checked_rounds(problem, solution.theta))[0] <= rounds[0]:
            return solution
        rounds = needed


def _traced_rounds(field: Quantity, problem: Problem, samples: int, start: PyTree) -> Array:
    """The same search, as a loop in JAX."""

    def attempt(carry: tuple[Array, Array, PyTree]) -> tuple[Array, Array, PyTree]:
        _, tried, theta = carry
        rounds = jnp.maximum(_needed(problem, theta), tried)
        solution = solve(field, _after(problem, jnp.minimum(rounds, MOST_ROUNDS)), samples, start)
        goes_on = (rounds[0] > tried[0]) & (rounds[0] <= _most_rounds(problem)) & solution.converged
        return goes_on, rounds, solution.theta

    return lax.while_loop(lambda carry: carry[0], attempt, (jnp.array(True), jnp.zeros(1, int), start))[1]


def settled_problem(problem: Problem, theta: PyTree) -> tuple[Problem, int]:
    """The problem with the stationary law, as it is near θ, in place of D(θ); and the samples to spend on that."""
    if (law := problem.agents.stationary()) is not None:
        return with_agents(problem, Immediate(law)), SAMPLES
    rounds = _checked_rounds(problem, theta)
    return _after(problem, rounds), _affordable(problem, SAMPLES, rounds[0])


def _checked_rounds(problem: Problem, theta: PyTree) -> np.ndarray:
    if (rounds := np.asarray(_needed(problem, theta)))[0] > _most_rounds(problem):
        raise NotSettled(
            f"{type(problem.agents).__name__}'s agents do not settle within {_most_rounds(problem):,} rounds at "
            f"θ = {trees.in_words(theta)}, so θ_PS is unknown; define distribution(), or give a target, or None"
        )
    return rounds


@compiling.jit(compiling.RUNS_ONCE)
def _needed(problem: Problem, theta: PyTree) -> Array:
    """At θ and beside it, as agents may begin just where θ_0 would have them."""
    beside = problem.project(jax.tree.map(lambda leaf: leaf + differences.widths(leaf, 1e-3), theta))

    def is_too_few(rounds: Array) -> Array:
        def holds(theta: PyTree) -> Array:
            laws = [Settled(it, problem.theta0, rounds) for it in _unknown(problem)]
            return jnp.stack([law.has_settled(theta) for law in laws]).all()

        return lax.cond(rounds[0] <= _most_rounds(problem), lambda: ~lax.map(holds, both).all(), lambda: False)

    both = trees.stack([problem.project(theta), beside])
    return lax.while_loop(is_too_few, lambda rounds: 2 * rounds, jnp.full(1, _FEWEST_ROUNDS))


def _members(problem: Problem) -> Sequence[Any]:
    return problem.agents.each_node() if isinstance(problem.agents, Network) else (problem.agents,)


def _unknown(problem: Problem) -> list[Any]:
    return [agents for agents in _members(problem) if agents.stationary() is None]


def _most_rounds(problem: Problem) -> int:
    return min(MOST_ROUNDS, _MOST_MOVES // sum(getattr(agents, "size", 1) for agents in _unknown(problem)))


def is_simulated_with_noise(problem: Problem) -> bool:
    """Whether each sample of its law takes a simulation, so that a solve costs in proportion to them."""
    return problem.agents.distribution() is None and _is_any_noisy(problem)


def _is_any_noisy(problem: Problem) -> bool:
    return any(is_noisy(agents, problem.theta0) for agents in _unknown(problem))


def _affordable(problem: Problem, samples: int, rounds: int) -> int:
    if not _is_any_noisy(problem):
        return samples  # which then go unused, and need not cause a recompilation
    if is_rough(_after(problem, np.full(1, _FEWEST_ROUNDS)), mean_field):
        samples //= _DIFFERENCES
    return max(samples * _ROUNDS_TO_A_SAMPLE // max(int(rounds), _ROUNDS_TO_A_SAMPLE), 256)


def _after(problem: Problem, rounds: Any) -> Problem:
    each = [Immediate(it.stationary() or Settled(it, problem.theta0, rounds)) for it in _members(problem)]
    return with_agents(problem, Nodes(each, problem.agents.shares) if isinstance(problem.agents, Network) else each[0])


def with_agents(problem: Problem, agents: Any) -> Problem:
    """For solving only, so with nothing that has to match their rows."""
    return problem.replace(agents=agents, groups=None, columns=None, holdout=None)
