"""The constants in the paper's assumptions, each with how well it is known."""

import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ppjax.analysis.solving import with_agents
from ppjax.core import trees
from ppjax.core.errors import PPJaxError, some_of
from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.chains import Immediate
from ppjax.model.agents.finite_chain import FiniteChain
from ppjax.model.agents.gradient_ascent import GradientAscent
from ppjax.model.agents.nodes import Network, Split
from ppjax.model.agents.protocol import PerAgent, Population
from ppjax.model.distributions.gaussian import GaussianNoise
from ppjax.model.losses import LogisticLoss
from ppjax.model.problem import Problem
from ppjax.model.risk import flat_gradient, has_kinked_loss, is_rough, mean_field, on_fixed_data, quadrature, support
from ppjax.model.utilities import QuadraticUtility
from ppjax.solvers import differences
from ppjax.theory.forgetting import forgetting_rate
from ppjax.theory.poisson import finite_solution, is_linear
from ppjax.tracing import compiling

Kind = Literal["exact", "bounded", "estimated"]
_SAMPLES, _ROUGH_SAMPLES = 4096, 2**16  # differences across jumps need more
_MOST_JACOBIAN_ENTRIES = 2**24  # over all samples, past which those are thinned


class Quantity(NamedTuple):
    """A `bounded` value errs on the safe side. An `estimated` one guarantees nothing."""

    value: float
    kind: Kind
    note: str = ""


def weakest(*quantities: Quantity) -> Kind:
    return max((quantity.kind for quantity in quantities), key=["exact", "bounded", "estimated"].index)


def constants(problem: Problem, theta: PyTree) -> dict[str, Quantity]:
    """mu, L, eps, sigma and mixing_time; and L_bar, L_hat and L_PH where the Poisson equation is solved."""
    if isinstance(problem.agents, Network):
        return _over_nodes(problem, problem.agents, theta)
    if is_linear(problem):
        found = _linear(problem)
    elif isinstance(problem.agents, FiniteChain):
        found = _estimated(_over_states(problem, theta), "the worst found on a spread of θ")
    else:
        found = _estimated(_near(problem, theta), "at θ_PS") | _known(problem)
    return found | {"mixing_time": _mixing_time(problem, theta)}


def _over_nodes(problem: Problem, nodes: Network, theta: PyTree) -> dict[str, Quantity]:
    """The worst node's, but for eps: it is the mean sensitivity that counts (Li, Yau and Wai, 2022)."""
    if isinstance(nodes, Split):
        slowest = with_agents(problem, max(nodes.each_node(), key=lambda node: node.size))
        return constants(problem.replace(agents=nodes.population), theta) | {
            "mixing_time": _mixing_time(slowest, theta)
        }
    each = [constants(with_agents(problem, node), theta) for node in nodes.each_node()]
    worst = {
        name: (min if name == "mu" else max)((own[name] for own in each), key=lambda it: it.value)._replace(
            kind=weakest(*(own[name] for own in each))
        )
        for name in ("mu", "L", "eps", "sigma", "mixing_time")
    }
    eps = np.array([own["eps"].value for own in each])
    note = f"the mean over the nodes, of {some_of([f'{it:.4g}' for it in eps])}"
    return worst | {"eps": Quantity(float(eps @ np.asarray(nodes.shares)), worst["eps"].kind, note)}


def _estimated(values: dict[str, Array], note: str) -> dict[str, Quantity]:
    return {name: Quantity(float(value), "estimated", note) for name, value in values.items()}


def _linear(problem: Problem) -> dict[str, Quantity]:
    agents: Any = problem.agents
    l2, rho, shift = problem.loss.l2, float(np.min(getattr(agents, "rho", 1))), agents.law.shift  # type: ignore[attr-defined]
    eps = float(np.linalg.norm(shift, 2) if np.ndim(shift) == 2 else np.abs(shift).max())
    unbounded = Quantity(math.inf, "exact", "z is unbounded")
    exact = {"mu": 1 + np.min(l2), "L": 1 + np.max(l2), "eps": eps, "L_PH": (1 - rho) * eps / rho}
    return {name: Quantity(float(value), "exact") for name, value in exact.items()} | dict.fromkeys(
        ("sigma", "L_bar", "L_hat"), unbounded
    )


def _known(problem: Problem) -> dict[str, Quantity]:
    """What the built-in parts say of themselves, everywhere and not only near θ_PS."""
    found, law = {}, problem.distribution("the theory")
    if type(problem.loss) is LogisticLoss:
        least = float(np.min(problem.loss.l2))
        note = "the penalty" if least else "an unpenalised coordinate, such as an intercept, has no curvature far out"
        found["mu"] = Quantity(least, "bounded", note)
    population = getattr(law, "population", None)
    if type(population) is GradientAscent and type(population.utility) is QuadraticUtility:
        eps, alpha, weights = (
            it.rows if isinstance(it, PerAgent) else it
            for it in (population.utility.eps, population.alpha, population.utility.weights)
        )
        kind: Kind = "exact" if population.is_free and np.all(alpha > 0) and weights is None else "bounded"
        found["eps"] = Quantity(float(np.mean(eps) / np.min(1 if weights is None else weights)), kind)
    if isinstance(law, GaussianNoise):
        found["sigma"] = Quantity(math.inf, "estimated", "Gaussian noise is unbounded")
    return found


def _mixing_time(problem: Problem, theta: PyTree) -> Quantity:
    """Rounds in which the agents' distance from equilibrium falls by a factor of about e."""
    agents = problem.agents
    try:
        rate = forgetting_rate(agents, theta) * (
            (agents.active or 0) / agents.size if isinstance(agents, Population) else 1
        )
    except PPJaxError as error:
        return Quantity(math.nan, "estimated", str(error))
    exact = (isinstance(agents, Immediate) and agents.forgetting_rate(theta) is not None) or (
        type(agents) is GradientAscent
        and type(agents.utility) is QuadraticUtility
        and agents.is_free
        and agents.has_one_rate
    )
    return Quantity(
        1 / rate if rate > 0 else math.inf, "exact" if exact else "estimated", "rounds" if exact else "rounds, at θ_PS"
    )


def _largest(matrices: Array) -> Array:
    return jnp.linalg.norm(matrices, 2, axis=(-2, -1))


def _curvatures(problem: Problem, theta: PyTree, samples: PyTree) -> tuple[Array, Array, Array]:
    """For each sample: ∇ℓ, its Jacobian in θ, and its Lipschitz constant in (θ, z)."""
    x, unravel = ravel_pytree(theta)
    rough = is_rough(problem, on_fixed_data)

    def one(z: PyTree) -> tuple[Array, Array, Array]:
        data, restore = ravel_pytree(z)
        in_theta = differences.slope(lambda x: flat_gradient(problem, unravel(x), z), x, rough)
        in_data = differences.slope(lambda data: flat_gradient(problem, theta, restore(data)), data, rough)
        return flat_gradient(problem, theta, z), in_theta, jnp.maximum(_largest(in_theta), _largest(in_data))

    gradients, hessians, lipschitz = jax.vmap(one)(samples)
    return gradients, hessians, lipschitz + (jnp.inf if rough and has_kinked_loss(problem) else 0)


@compiling.jit(compiling.RUNS_ONCE)
def _near(problem: Problem, theta: PyTree) -> dict[str, Array]:
    (x, unravel), moves_roughly = ravel_pytree(theta), is_rough(problem, support)
    rough = moves_roughly or is_rough(problem, on_fixed_data)
    rules = quadrature(problem, _ROUGH_SAMPLES if rough else _SAMPLES, rough)
    stride = 1 + rules.weights.size * len(x) ** 2 // _MOST_JACOBIAN_ENTRIES

    def thinned(x: Array) -> tuple[PyTree, Array]:
        samples, weights = jax.tree.map(lambda leaf: leaf[::stride], support(problem, rules, unravel(x)))
        return samples, weights / weights.sum()

    samples, weights = thinned(x)
    gradients, hessians, lipschitz = _curvatures(problem, theta, samples)
    motion = differences.slope(lambda x: jax.vmap(trees.flatten)(thinned(x)[0]), x, moves_roughly)
    # Where θ changes the weights, mass moves at most through the mean.
    flow, places = differences.slope(lambda x: thinned(x)[1], x, moves_roughly), jax.vmap(trees.flatten)(samples)
    carried = jnp.linalg.norm(flow, axis=1) @ jnp.linalg.norm(places - (weights @ places)[None], axis=1)
    likely = weights > 1e-9
    return {
        "mu": jnp.linalg.eigvalsh(jnp.tensordot(weights, hessians, 1)).min(),
        "L": jnp.where(likely, lipschitz, 0).max(),
        "eps": weights @ _largest(motion) + carried,
        "sigma": (likely * jnp.linalg.norm(gradients - weights @ gradients, axis=1)).max(),
    }


@compiling.jit(compiling.RUNS_ONCE)
def _over_states(problem: Problem, theta: PyTree) -> dict[str, Array]:
    chain: Any = problem.agents
    (centre, unravel), rough = ravel_pytree(theta), is_rough(problem, support, mean_field)
    values, at_rest = jax.vmap(trees.flatten)(chain.values), chain.probabilities(theta)

    def at(x: Array) -> dict[str, Array]:
        x = trees.flatten(problem.project(unravel(x)))
        point, scale = unravel(x), 1 + jnp.linalg.norm(x - centre)
        gradients, hessians, lipschitz = _curvatures(problem, point, chain.values)
        flow = differences.slope(lambda x: chain.probabilities(unravel(x)), x, rough)
        # Mass moves at most through the central state, which bounds the Wasserstein distance.
        spokes = jnp.linalg.norm(values[:, None] - values, axis=-1)
        ahead = differences.slope(
            lambda x: chain.matrix(unravel(x)) @ finite_solution(problem, chain, unravel(x)), x, rough
        )
        return {
            "mu": -jnp.linalg.eigvalsh(hessians).min(),
            "L": lipschitz.max(),
            "eps": (spokes @ jnp.linalg.norm(flow, axis=1)).min(),
            "sigma": jnp.linalg.norm(gradients - at_rest @ gradients, axis=1).max() / scale,
            "L_bar": jnp.linalg.norm(gradients, axis=1).max() / scale,
            "L_hat": jnp.linalg.norm(finite_solution(problem, chain, point), axis=1).max() / scale,
            "L_PH": _largest(ahead).max(),
        }

    directions = np.random.default_rng(0).normal(size=(2048, len(centre)))
    radii = np.append(0, np.geomspace(1e-2, 1e4, 2047))[:, None]
    worst = jax.tree.map(
        jnp.max, jax.lax.map(at, centre + radii * directions / np.linalg.norm(directions, axis=1)[:, None])
    )
    return worst | {"mu": -worst["mu"]}
