"""Where agents settle when θ is held still, how fast, and where that leads the learner."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ppjax.analysis.equilibria import require_problem
from ppjax.analysis.solving import SAMPLES, Solution, solve, solve_where_settled
from ppjax.core import random, rows, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node
from ppjax.core.precision import entry_point
from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.chains import Autoregressive
from ppjax.model.agents.protocol import Agents, Context, Population
from ppjax.model.outline import known_for_theory
from ppjax.model.problem import Problem
from ppjax.model.risk import flat_gradient, mean_field
from ppjax.solvers import differences
from ppjax.tracing import compiling, dataflow, jumps

_ROUNDS = 32  # over which the rate of forgetting is measured


class _Lone(Node):
    """One agent, chosen by a random word, at a fixed θ."""

    agents: Agents

    def one_agent(self, noise: Array) -> Agents:
        if not isinstance(self.agents, Population):
            return self.agents
        return self.agents.agent(rows.row(self.agents.traits(), random.index(random.as_key(noise), self.agents.size)))

    def step(self, theta: PyTree, noise: Array, state: PyTree, k: Array) -> PyTree:
        agent = self.one_agent(noise)
        if isinstance(agent, Population) and agent.statistic(state) is not None:
            raise PPJaxError("agents who read a population statistic cannot be followed one at a time")
        return agent.checked_step(state, theta, agent.draw(random.as_key(random.child(noise, k))), Context(k, k))

    def state(self, theta: PyTree, noise: Array) -> PyTree:
        start = self.one_agent(noise).checked_init(random.as_key(random.child(noise, 0)), theta)
        return jax.lax.fori_loop(1, _ROUNDS + 1, lambda k, state: self.step(theta, noise, state, k), start)


def forgetting_rate(agents: Agents, theta: PyTree) -> float:
    """The share of its distance from equilibrium that an active agent loses in a round, at the slowest."""
    if (known := agents.forgetting_rate(theta)) is not None:
        return float(known)
    return float(1 - np.abs(np.linalg.eigvals(_contraction(_Lone(agents), theta))).max())


@compiling.jit(compiling.RUNS_ONCE)
def _contraction(law: _Lone, theta: PyTree) -> Array:
    """The mean Jacobian of a round. Where autodiff cannot give that, how fast two copies meet on shared draws."""
    words, k = random.word(jnp.uint64(0), jnp.arange(1024)), jnp.int64(_ROUNDS + 1)
    like = jax.eval_shape(lambda: law.state(theta, words[0]))

    def jacobian(noise: Array) -> Array:
        state, unravel = ravel_pytree(law.state(theta, noise))
        return jax.jacfwd(lambda x: trees.flatten(law.step(theta, noise, unravel(x), k)))(state)

    def gaps(noise: Array) -> Array:
        def rounds(state: PyTree, first: int) -> PyTree:
            return jax.lax.fori_loop(first, first + _ROUNDS, lambda k, it: law.step(theta, noise, it, k), state)

        pair = (one := law.state(theta, noise)), jax.tree.map(_nudged, rounds(one, 4 * _ROUNDS))
        later = [rounds(state, 2 * _ROUNDS) for state in pair]
        return jnp.stack([jnp.abs(trees.flatten(a) - trees.flatten(b)).sum() for a, b in (pair, later)])

    are_floats = all(leaf.dtype.kind == "f" for leaf in jax.tree.leaves(like))
    if are_floats and not jumps.misleads(lambda noise, state: law.step(theta, noise, state, k), like):
        return jax.vmap(jacobian)(words).mean(0)
    before, after = jax.vmap(gaps)(words).mean(0)
    return ((after / (before + 1e-100) + 1e-3 / len(words)) ** (1 / _ROUNDS)).reshape(1, 1)


def _nudged(leaf: Array) -> Array:
    return leaf + differences.widths(leaf) if leaf.dtype.kind == "f" else leaf


def surely_settles_at_stable_point(problem: Problem) -> bool:
    """True if the stationary law is D(θ), or shares its mean while ∇ℓ is linear in z."""
    agents = problem.agents
    if type(agents) is not Autoregressive:
        return agents.stationary() is not None

    def slope(z: PyTree) -> PyTree:
        return jax.jvp(lambda z: jax.grad(problem.sample_loss)(problem.theta0, z), (z,), (trees.zeros_like(z),))[1]

    example = jax.eval_shape(lambda: problem.example())
    has_steps = dataflow.Source.STEP in dataflow.sources(lambda z: flat_gradient(problem, problem.theta0, z), example)
    return not (has_steps or dataflow.depends_on(slope, example))


@entry_point
def limit_point(problem: Problem) -> Solution:
    """Solve for where SA settles: the root of the mean field under the agents' stationary law.

    That is θ_PS, unless the stationary law differs from D(θ) and ∇ℓ is not linear in z.

    Args:
        problem: The problem, such as `experiment.problem`.

    Returns:
        A `Solution`.

    Examples:
        Autoregressive agents keep a third of the variance at ρ = ½, so E z² is 1/3 where D(θ) has 1:

        >>> import ppjax as pp
        >>> agents = pp.Autoregressive(pp.Gaussian(0.0, 0.0), rho=0.5)
        >>> print(f"{pp.limit_point(pp.Problem(lambda theta, z: (theta - z**2) ** 2, agents, 0.0)).theta:.3f}")
        0.333
    """
    with known_for_theory(require_problem(problem), SAMPLES):
        return solve_for_limit(problem)


def solve_for_limit(problem: Problem) -> Solution:
    if surely_settles_at_stable_point(problem):
        return solve(mean_field, problem, SAMPLES)
    return solve_where_settled(mean_field, problem, SAMPLES)
