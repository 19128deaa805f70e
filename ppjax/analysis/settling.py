"""Where the learner ends up, given where agents settle when θ is held still."""

import jax

from ppjax.analysis.equilibria import require_problem
from ppjax.analysis.solving import SAMPLES, Solution, solve, solve_where_settled
from ppjax.core import trees
from ppjax.core.precision import entry_point
from ppjax.core.trees import PyTree
from ppjax.model.agents.chains import Autoregressive
from ppjax.model.outline import known_for_theory
from ppjax.model.problem import Problem
from ppjax.model.risk import flat_gradient, mean_field
from ppjax.tracing import dataflow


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
