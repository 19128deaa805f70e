"""Problems whose agents jump, improve, borrow, leave and talk. docs/agents.md lists their known answers."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.special import ndtri

from ppjax.core import rows, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.precision import entry_point
from ppjax.core.trees import Array, ArrayLike
from ppjax.core.validation import require, require_count, require_non_negative, require_positive
from ppjax.model import graphs
from ppjax.model.agents.borrowers import Borrowers
from ppjax.model.agents.chains import Immediate
from ppjax.model.agents.opinions import Opinions, prediction
from ppjax.model.agents.protocol import PerAgent
from ppjax.model.agents.retention import Retention
from ppjax.model.distributions.threshold_response import ThresholdResponse
from ppjax.model.losses import SquaredLoss
from ppjax.model.problem import OptimalPoint, Problem
from ppjax.presets.keys import entries, vector
from ppjax.presets.laws import CausalShift
from ppjax.presets.preset import preset
from ppjax.presets.setup import EXACT_REFITS, Setup, at_rate
from ppjax.tracing import compiling

_QUANTILES = 2**15  # of each class
_MOST_AGENTS = 10**7

# The tables of ml-fairness-gym's lending environment.
_REPAYMENT = 0.1, 0.2, 0.45, 0.6, 0.65, 0.7, 0.7
_GROUPS = (0, 0.1, 0.1, 0.2, 0.3, 0.3, 0), (0.1, 0.1, 0.2, 0.3, 0.3, 0, 0)


def _above(theta: Array, x: Array) -> Array:
    """Positive for x ≥ θ."""
    return x[0] - theta + 1e-12


def _misjudged(theta: Array, z: tuple[Array, Array]) -> Array:
    return jnp.where((_above(theta, z[0]) > 0) == (z[1] > 0), 0.0, 1.0)


@preset(steps=100_000, replicates=100, metrics=("accuracy", "burden"), learning={"learner": "dfo"})
def threshold(*, cost: float = 1.0, noise: float = 0.0) -> Setup:
    """Accept x ≥ θ, for classes N(±1, 1) who jump to θ + N(0, noise²) if it is within 1/cost. DFO seeks θ_PO.

    Args:
        cost: The cost of moving by one unit, where acceptance is worth 1.
        noise: The standard deviation of the error in what each knows of θ.
    """
    require_non_negative("noise", noise)
    spread, y = ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES), np.repeat([0.0, 1.0], _QUANTILES)
    x, blur = (np.tile(spread, 2) + 2 * y - 1)[:, None], noise if trees.is_traced(noise) or noise else None
    agents = Immediate(ThresholdResponse(x, y, _above, cost, blur))
    problem = Problem(_misjudged, agents, 0.0, target=OptimalPoint(), score=_above)
    return Setup(problem, **at_rate(0.25, 0.2), radius=0.2, is_flat=True)


@preset(steps=100_000, replicates=100, metrics=("improvement", "gaming"))
def causal(*, beta: ArrayLike = (1, 0), effort: ArrayLike = 1.0, confounding: ArrayLike = (0, 1)) -> Setup:
    """Least squares, where x = N(0, I) + confounding·u + effort·θ and then y = βᵀx + u.

    Args:
        beta: Each feature's effect on the label.
        effort: How far the features move with θ: a number, one for each, or a matrix.
        confounding: How much of the label's own noise u shows in each feature.
    """
    size, effort = len(beta := vector("beta", beta)), vector("effort", effort, flattened=True)
    effort = effort.reshape(size, size) if len(effort) == size**2 else np.eye(size) * entries("effort", effort, size)
    law = CausalShift(beta, effort, entries("confounding", confounding, size))
    problem = Problem(SquaredLoss(), Immediate(law), np.zeros(size), score=trees.dot)
    spread = size + (law.confounding**2).sum()
    return Setup(problem, **at_rate(1.0, 0.1 / (spread + (effort**2).sum())), radius=0.3, mu=1.0, margin=1.0, L=spread)


def _of_level(table: Array, score: Array) -> Array:
    return rows.row(table, score.astype(int))


def _lost_profit(theta: Array, z: tuple[Array, Array]) -> Array:
    return jnp.where(_above(theta, z[0]) > 0, -z[1], 0)


@preset(
    steps=200,
    replicates=100,
    metrics=("mean_features_by_group", "shift_by_group", "acceptance_by_group"),
    learning={"learner": "fixed"},
)
def lending(
    *,
    m: int = 2000,
    repayment: ArrayLike = _REPAYMENT,
    levels: ArrayLike = _GROUPS,
    interest: float = 1.0,
    rise: int = 1,
    fall: int = 1,
    active: int | None = None,
) -> Setup:
    """Loans to scores from θ, which start as in each row of levels. θ is fixed at the lowest score that pays.

    Args:
        m: The number of people, shared equally between the groups.
        repayment: The probability of repaying at each score 0, 1, …
        levels: Each group's first share at each score, group after group.
        interest: What the lender makes on a loan of 1 that is repaid.
        rise: What repaying adds to a score.
        fall: What default takes from it.
        active: How many may borrow in a round. By default, all.
    """
    odds, shares = vector("repayment", repayment), vector("levels", levels, flattened=True)
    require("repayment", odds, "from 0 to 1", lambda odds: (odds >= 0) & (odds <= 1))
    if (
        trees.is_traced(shares)
        or len(shares) % len(odds)
        or not ((shares := shares.reshape(-1, len(odds))) >= 0).all()
        or not shares.sum(1).all()
    ):
        raise PPJaxError(f"levels must give each group's share at each of the {len(odds)} scores")
    each = require_count("m", m, least=len(shares), most=_MOST_AGENTS) // len(shares)
    scores = [np.searchsorted(np.cumsum(it) / it.sum(), (np.arange(each) + 0.5) / each) for it in shares]
    agents = Borrowers(
        np.concatenate(scores), Partial(_of_level, odds), (0, len(odds) - 1), interest, rise, fall, active=active
    )
    lowest = trees.namespace(odds, interest).append((1 + interest) * odds > 1, True).argmax()
    groups = np.repeat(np.arange(len(shares)), each)
    problem = Problem(_lost_profit, agents, 1.0 * lowest, target=None, score=_above, columns=["score"], groups=groups)
    return Setup(problem, **at_rate(0.1, 0.5), radius=1.0, is_flat=True)


def _group_risk(variance: Array, theta: Array, centre: Array) -> Array:
    return (theta - centre) ** 2 + variance


@preset(steps=3000, replicates=2, metrics=("theta", "presence_by_group"), learning=EXACT_REFITS)
def retention(
    *, variance: float = 0.1, centres: ArrayLike = (1, -1), sizes: ArrayLike = (110, 100), arrivals: ArrayLike = 100.0
) -> Setup:
    """Refits on groups z ∼ N(centre, variance) with ℓ = (θ − z)², of which a share exp(−risk/2) stays each round.

    Args:
        variance: The variance of z within a group.
        centres: Each group's mean.
        sizes: Each group's first size.
        arrivals: How many join each group in a round.
    """
    require_positive("variance", variance)
    count, risk = len(centres := vector("centres", centres)), Partial(_group_risk, variance)
    require_positive("sizes", sizes := entries("sizes", sizes, count))
    agents = Retention(centres, risk, PerAgent(entries("arrivals", arrivals, count)), PerAgent(sizes))
    problem = Problem(risk, agents, sizes @ centres / sizes.sum(), groups=np.arange(count))
    return Setup(problem, **at_rate(0.1, 0.05), radius=0.2, mu=2.0, margin=0.1, L=2.0)


def _misprediction(theta: Array, z: tuple[Array, Array]) -> Array:
    return (prediction(theta, z[1]) - z[0]) ** 2 / 2


@entry_point
@compiling.jit(compiling.RUNS_ONCE)
def _friedkin_johnsen(agents: Opinions, degrees: Array) -> Array:
    """x = (1 − α′)s + α′Wx, which each node's degree makes symmetric."""
    pull = agents.peers / (1 - (1 - agents.peers) * agents.trust)

    def system(x: Array) -> Array:
        return degrees * (x - pull * agents.graph.mean(x))

    return jax.scipy.sparse.linalg.cg(system, degrees * (1 - pull) * agents.views.rows, tol=1e-14)[0]


@preset(steps=200, replicates=2, learning=EXACT_REFITS)
def opinions(
    *,
    m: int = 3,
    graph: str = "path",
    degree: int = 6,
    views: ArrayLike = None,
    peers: float = 0.5,
    trust: float = 0.5,
    personal: bool = True,
    active: int | None = None,
) -> Setup:
    """Refits of predicted opinions, where people listen to their neighbours and to the prediction.

    Args:
        m: The number of people.
        graph: ring, path, star, grid, complete or random.
        degree: About how many neighbours each has in a random graph.
        views: Each one's own view. By default a third are 1, and the rest 0.
        peers: The weight of the neighbours' opinions.
        trust: The weight of the prediction, against one's own view.
        personal: Whether each person has a prediction, or one serves for all.
        active: How many update their opinion in a round. By default, all.
    """
    edges = graphs.named_edges(graph, m := require_count("m", m, least=2, most=_MOST_AGENTS), degree)
    require("peers and trust", (peers, trust), "from 0 to below 1", lambda share: (share >= 0) & (share < 1))
    views = 1.0 * (3 * np.arange(m) >= 2 * m - 1) if views is None else entries("views", views, m)
    agents = Opinions(views, graphs.Graph.from_edges(edges, m), peers, trust, active=active)
    if personal:
        target = _friedkin_johnsen(agents, 1.0 * np.bincount(edges.ravel()))
        problem, entries_of_theta, first_step = Problem(_misprediction, agents, views, target=target), m, 0.5
    else:
        problem, entries_of_theta, first_step = Problem(_misprediction, agents, 0.0), 1, 0.1
    margin = (1 - trust) / entries_of_theta
    return Setup(problem, **at_rate(margin, first_step), radius=0.2, mu=1 / entries_of_theta, margin=margin, L=1.0)
