"""The Poisson equation ĝ − P_θ ĝ = ∇ℓ − h, whose solution measures how long the agents remember."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ppjax.analysis.equilibria import require_problem
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.precision import entry_point
from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.chains import Autoregressive, Immediate
from ppjax.model.agents.finite_chain import FiniteChain
from ppjax.model.distributions.gaussian import Gaussian
from ppjax.model.losses import SquaredLoss
from ppjax.model.problem import Problem
from ppjax.model.risk import flat_gradient
from ppjax.tracing import compiling


def is_linear(problem: Problem) -> bool:
    """Estimating a Gaussian mean that is linear in θ, from immediate or autoregressive agents."""
    law = getattr(problem.agents, "law", None)
    linear_law = type(law) is Gaussian and not callable(law.shift)
    return type(problem.agents) in (Immediate, Autoregressive) and linear_law and type(problem.loss) is SquaredLoss


def finite_solution(problem: Problem, chain: FiniteChain, theta: PyTree) -> Array:
    """ĝ as [state, entry of θ], with zero mean under the stationary law."""
    gradients, law = jax.vmap(flat_gradient, (None, None, 0))(problem, theta, chain.values), chain.probabilities(theta)
    return jnp.linalg.solve(jnp.eye(chain.size) - chain.matrix(theta) + law, gradients - law @ gradients)


_compiled_solution = compiling.jit(compiling.RUNS_ONCE)(finite_solution)


def poisson_solution(problem: Problem, theta: PyTree) -> Callable[[PyTree], Array]:
    r"""Solve the Poisson equation, through which the paper's proof handles the agents' memory.

    $$\hat g(\theta; z) - P_\theta \, \hat g(\theta; z) = \nabla \ell(\theta; z) - h(\theta)$$

    Args:
        problem: One whose agents are a `FiniteChain`, or a linear Gaussian chain under `SquaredLoss`.
        theta: The deployed model.

    Returns:
        ĝ(θ; ·), as a function of z for a linear chain, or of the state's number for a finite one.

    Examples:
        >>> import ppjax as pp
        >>> print(pp.poisson_solution(pp.presets.gaussian(zbar=10, rho=0.5).problem, 0.0)(7.0))
        6.0

    References:
        Li and Wai, *State Dependent Performative Prediction with Stochastic Approximation*, 2022.
    """
    agents = require_problem(problem).agents
    if isinstance(agents, FiniteChain):
        return entry_point(lambda state: trees.unflatten(_compiled_solution(problem, agents, theta)[state], theta))
    if is_linear(problem):
        return entry_point(lambda z: (agents.law.center(theta) - z) / getattr(agents, "rho", 1.0))  # type: ignore[union-attr]
    raise PPJaxError(
        "the Poisson equation is solved for a pp.FiniteChain, or for a linear Gaussian chain with squared loss"
    )
