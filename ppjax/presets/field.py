"""The field's benchmark problems. docs/presets.md lists their known answers."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, ArrayLike, PyTree
from ppjax.core.validation import require_count, require_non_negative, require_positive
from ppjax.model.agents.chains import Immediate
from ppjax.model.agents.gaussian_chains import GradualMean
from ppjax.model.distributions.gaussian import Gaussian
from ppjax.model.distributions.protocol import Distribution
from ppjax.model.distributions.strategic_rows import GradientResponse
from ppjax.model.losses import LogisticLoss, SquaredLoss
from ppjax.model.problem import Problem
from ppjax.presets.keys import entries, numbers
from ppjax.presets.laws import ShiftedLabel, ShiftedSlope, TwoGroups
from ppjax.presets.paper import clusters
from ppjax.presets.preset import preset
from ppjax.presets.setup import Setup, at_rate, clip

_benchmark = preset(steps=100_000, replicates=100)


def _gain(theta: Array, z: Array) -> Array:
    return trees.dot(theta, z)


def _lost_revenue(theta: Array, z: Array) -> Array:
    return -trees.dot(theta, z)


def _problem(loss: Any, law: Distribution, theta0: Any, *box: float) -> Problem:
    return Problem(loss, Immediate(law), theta0, projection=Partial(clip, *box) if box else None)


@_benchmark
def linear(*, a0: float = 5.0, a1: float = 1.0, sigma: float = 1.0) -> Setup:
    """ℓ = θz with z ∼ N(a0 + a1·θ, sigma²).

    Args:
        a0: The mean of z at θ = 0.
        a1: Its slope in θ.
        sigma: The standard deviation of z.
    """
    return Setup(_problem(_gain, Gaussian(a0, a1, sigma), 0.0), **at_rate(a1, 0.1), radius=1.0)


def _root(a0: Array, a1: Array, theta: Array) -> Array:
    # Unlike a floor, the small term keeps the slope steep at the very edge.
    return jnp.sqrt(jnp.maximum(a0 + a1 * theta, 0) + 1e-20)


@_benchmark
def sqrt(*, a0: float = 1.0, a1: float = 1.0, sigma: float = 1.0) -> Setup:
    """ℓ = θz with z ∼ N(√(a0 + a1·θ), sigma²) and θ in [−1, 1].

    Args:
        a0: The square of the mean of z at θ = 0.
        a1: That square's slope in θ.
        sigma: The standard deviation of z.
    """
    return Setup(
        _problem(_gain, Gaussian(0.0, Partial(_root, a0, a1), sigma), 0.0, -1, 1), **at_rate(1.0, 0.1), radius=0.2
    )


def _affine(intercepts: Array, slopes: Array, theta: Array) -> Array:
    return intercepts + slopes * theta


def _gain_in_group(theta: Array, z: tuple[Array, Array]) -> Array:
    return theta * z[0]


@_benchmark
def mixture(*, a1: float = 1.0, b1: float = -0.3) -> Setup:
    """ℓ = θz with z ∼ ½N(a1·θ − 0.5, 1) + ½N(1 + b1·θ, 0.5²) and θ in [−1, 1].

    Args:
        a1: The slope in θ of the first component's mean.
        b1: The slope of the second's.
    """
    law = TwoGroups(Partial(_affine, np.array([-0.5, 1]), trees.namespace(a1, b1).array([1.0 * a1, b1])), [1.0, 0.5])
    return Setup(_problem(_gain_in_group, law, 0.0, -1, 1), **at_rate((a1 + b1) / 2, 0.1), radius=0.3)


def _under_a_budget(settings: Mapping[str, Any]) -> dict[str, str]:
    return {} if settings.get("budget") is None else {"learner": "primal_dual"}


def _overspent(budget: Array, theta: Array) -> Array:
    return theta.sum() - budget


@preset(steps=100_000, replicates=100, learning=_under_a_budget)
def pricing(*, eps: float = 1.5, d: int = 5, sigma: float = 1.0, budget: float | None = None) -> Setup:
    """d prices in [0, 5], with a sum of at most budget. Demand is N(μ₀ − eps·θ, sigma²), with μ₀ from 6 to 7.

    Args:
        eps: How far demand falls for each unit of its price.
        d: The number of prices.
        sigma: The standard deviation of demand.
        budget: A cap on the sum of the prices. With one, the learner is primal_dual.
    """
    require_non_negative("eps", eps)
    law = Gaussian(np.linspace(6, 7, require_count("d", d, most=10_000)), -eps, sigma)
    problem = _problem(_lost_revenue, law, np.zeros(int(d)), 0, 5)
    if budget is None:
        return Setup(problem, **at_rate(eps, 0.1), radius=1.0)
    require_positive("budget", budget)
    slowest = trees.namespace(eps).minimum(eps / 2, d / (2 * eps + 1e-9))  # of the prices' sum with its multiplier
    constrained = problem.replace(constraints=Partial(_overspent, budget))
    return Setup(constrained, **at_rate(slowest, 0.1), radius=1.0)


@_benchmark
def ridge(*, eps: float = 5 / 3, l2: float = 10 / 3, sigma: float = 2.033) -> Setup:
    """Ridge regression with x ∼ N(5/3, 1) and y = (5/3 + eps·θ)·x + N(0, sigma²).

    Args:
        eps: How far the true slope follows θ.
        l2: The penalty is (l2/2)·θ².
        sigma: The standard deviation of the label's noise.
    """
    mu = 34 / 9 + l2
    margin = mu - 34 / 9 * eps
    problem = _problem(SquaredLoss(l2), ShiftedSlope(5 / 3, 5 / 3, eps, sigma), 0.0)
    return Setup(problem, **at_rate(margin, 0.02), mu=mu, margin=margin, L=1.4 * mu, radius=1.0)


@_benchmark
def regression(*, d: int = 20, eps: float = 1.0, variances: ArrayLike = 1.0, sigma: float = 0.1) -> Setup:
    """Least squares with x ∼ N(0, diag(variances)) and y = βᵀx + eps·βᵀθ + N(0, sigma²), where β = 1/√d.

    Args:
        d: The number of features.
        eps: How far the labels follow θ.
        variances: The features' variances: one for all, or one for each.
        sigma: The standard deviation of the label's noise.
    """
    d = require_count("d", d, most=300)
    beta, variances = np.full(d, d**-0.5), entries("variances", variances, d)
    problem = _problem(SquaredLoss(), ShiftedLabel(beta, eps * beta, variances, sigma), np.zeros(d))
    mu = variances.min()
    return Setup(
        problem, **at_rate(mu, 0.2 / variances.sum()), mu=mu, margin=mu, L=(d + 2) ** 0.5 * variances.max(), radius=0.5
    )


@_benchmark
def gradual(
    *, A: ArrayLike = (-0.4, -0.6, -0.8, -1.0, -1.2), b: ArrayLike = 2.0, sigma: float = 0.1, delta: float = 0.1
) -> Setup:
    """ℓ = −θᵀz, about a mean that moves a share delta of the way to Aθ + b each round.

    Args:
        A: The slope of the long-run mean in θ: a square matrix, or its diagonal.
        b: The long-run mean at θ = 0.
        sigma: The standard deviation of z.
        delta: The share of the way that the mean moves in a round.
    """
    slope = np.ones(1) * numbers("A", A)
    if not slope.size or slope.shape[1:] not in ((), slope.shape[:1]):
        raise PPJaxError(f"A must be a square matrix or its diagonal, but got {A!r}")
    agents = GradualMean(Gaussian(entries("b", b, len(slope)), slope, sigma), delta)
    slowest = abs(slope if slope.ndim == 1 else trees.namespace(slope).linalg.eigvalsh(slope)).min()
    return Setup(Problem(_lost_revenue, agents, np.zeros(len(slope))), **at_rate(slowest, 0.02), radius=2.0)


def _cosine_loss(theta: Array, z: Array) -> Array:
    return z * jnp.cos(theta)


@_benchmark
def cosine(*, eps: float = 1.0, sigma: float = 1.0) -> Setup:
    """The non-convex ℓ = z·cos θ with z ∼ N(eps·θ, sigma²), from θ = 2.

    Args:
        eps: The slope in θ of the mean of z.
        sigma: The standard deviation of z.
    """
    return Setup(_problem(_cosine_loss, Gaussian(0.0, eps, sigma), 2.0), **at_rate(2.0 * eps, 0.05), radius=0.3)


def _class_means(eps: Array, theta: Array) -> Array:
    return jnp.stack([jnp.ones(()), -1 - eps * theta[1]])


class _WithIntercept(LogisticLoss):
    def __call__(self, theta: PyTree, z: PyTree) -> Array:
        return super().__call__(theta, (jnp.stack([jnp.ones(()), z[0]]), z[1]))

    def predict(self, theta: PyTree, x: PyTree) -> Array:
        return theta[0] + theta[1] * x > 0


@_benchmark
def spam(*, eps: float = 3.0, l2: float = 0.01) -> Setup:
    """Logistic regression on θ₀ + θ₁x, where x ∼ N(1, 0.5²) in class 0 and N(−1 − eps·θ₁, 0.5²) in class 1.

    Args:
        eps: How far class 1 moves against the model's slope.
        l2: The penalty is (l2/2)·‖θ‖².
    """
    problem = _problem(_WithIntercept(l2), TwoGroups(Partial(_class_means, eps), [0.5, 0.5]), np.zeros(2))
    return Setup(problem, **at_rate(0.1, 0.1), mu=0.1, margin=0.1, L=0.5, radius=0.1)


def _network(theta: dict[str, Array], x: Array) -> Array:
    return jnp.tanh(theta["inner"] @ x + theta["bias"]) @ theta["outer"] + theta["offset"]


def _network_loss(theta: dict[str, Array], z: tuple[Array, Array]) -> Array:
    score = _network(theta, z[0])
    return jnp.logaddexp(score, 0) - z[1] * score


@preset(steps=100_000, replicates=20, metrics=("mean_field", "risk"))
def mlp(*, m: int = 2000, d: int = 3, hidden: int = 8, eps: float = 0.1) -> Setup:
    """A tanh network on svm's data, whose rows step against the gradient of its score. It has no target.

    Args:
        m: The number of rows.
        d: The number of features.
        hidden: The number of tanh units.
        eps: The length of each row's step.
    """
    (x, y), rng, hidden = clusters(m, d), np.random.default_rng(1), require_count("hidden", hidden, most=10_000)
    inner, outer = rng.normal(size=(hidden, int(d))) / d**0.5, rng.normal(size=hidden) / hidden**0.5
    theta0 = {"inner": inner, "bias": np.zeros(hidden), "outer": outer, "offset": 0.0}
    problem = Problem(_network_loss, Immediate(GradientResponse(x, y, _network, eps)), theta0, target=None)
    return Setup(problem, **at_rate(0.05, 0.05), radius=0.3)
