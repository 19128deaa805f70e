"""Agents by name, in place of a preset's own, and where θ starts and is measured from."""

from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from ppjax.core import trees
from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.trees import ArrayLike
from ppjax.model.agents.best_responders import GeometricDecay, RotatingGroups
from ppjax.model.agents.chains import Autoregressive, Immediate
from ppjax.model.agents.gaussian_chains import GradualMean, VariancePreserving
from ppjax.model.agents.gradient_ascent import GradientAscent
from ppjax.model.agents.nodes import Nodes, Split
from ppjax.model.agents.protocol import Chain, Population
from ppjax.model.distributions.strategic_rows import GradientResponse, ResampleIfRejected
from ppjax.model.distributions.threshold_response import ThresholdResponse
from ppjax.model.problem import NashPoint, OptimalPoint, Problem, StablePoint
from ppjax.presets.keys import Choice, as_numbers

_CHAINS: dict[str, Any] = {
    "autoregressive": Autoregressive,
    "variance_preserving": VariancePreserving,
    "gradual": GradualMean,
}
AGENTS = {
    "immediate": Choice("Every sample is drawn afresh from D(θ), which makes SA greedy deploy."),
    "autoregressive": Choice("z moves a share of the way to a fresh sample.", "rate"),
    "variance_preserving": Choice("Autoregressive with more noise, so that z settles at a Gaussian D(θ).", "rate"),
    "gradual": Choice("The mean moves a share of the way, and the noise is fresh.", "rate"),
    "ascent": Choice("A few of a table's rows climb their utility in each round."),
    "geometric": Choice("Each row jumps to its best response with some probability.", "rate"),
    "rotating": Choice("Groups of rows take turns to jump to their best response.", "groups"),
    "gradient_response": Choice("Each row takes one step against the gradient of its score."),
    "resample": Choice("A row may take the strategic features of another.", "rate"),
    "threshold": Choice("A row jumps to the decision boundary if that is worth its cost.", "blur"),
}
_TARGETS = {
    "stable": StablePoint(),
    "optimal": OptimalPoint(),
    "nash": NashPoint(),
    "social": OptimalPoint(),
    "none": None,
}


def adjust_problem(
    problem: Problem,
    *,
    agents: str | Chain | Population | None = None,
    rate: float | None = None,
    groups: int = 4,
    blur: float | None = None,
    theta0: ArrayLike = None,
    target: str | None = None,
) -> Problem:
    """With the keys that change any preset's problem.

    Args:
        agents: Other agents in place of the preset's own; `ppjax list` names them all.
        rate: Their ρ, or δ. By default the preset's ρ, or 0.1; for resample, 0.9.
        groups: The number of groups that take turns.
        blur: The standard deviation of the error in what each knows of θ.
        theta0: The first θ: one number for every entry, or one for each.
        target: What the error is measured from: stable, optimal or none; in a game also nash and social.
    """
    if target not in (None, *_TARGETS):
        raise unknown("target", target, _TARGETS)
    return problem.replace(
        agents=_at_each_node(problem, agents, rate, groups, blur)
        if isinstance(agents, str)
        else agents or problem.agents,
        theta0=problem.theta0 if theta0 is None else _fill(problem.theta0, theta0),
        target=problem.target if target is None else _TARGETS[target],
    )


def _at_each_node(problem: Problem, *choice: Any) -> Any:
    def named(agents: Any) -> Any:
        return _named(problem.replace(agents=agents, groups=None), *choice)

    if isinstance(own := problem.agents, Nodes):
        return own.replace(members=list(map(named, own.members)))
    if not isinstance(own, Split):
        return named(own)
    if isinstance(population := named(own.population), Population):
        return own.replace(population=population)
    raise PPJaxError(f"a split table's agents are a population, which agents={choice[0]} is not")


def _named(problem: Problem, name: str, rate: Any, groups: int, blur: Any) -> Chain | Population:
    own, law = problem.agents, problem.distribution(f"agents={name}")
    if name not in AGENTS:
        raise unknown("agents", name, AGENTS)
    if rate is None:
        rate = 0.9 if name == "resample" else getattr(own, "rho", 0.1)
    if name == "immediate":
        return Immediate(law)
    if name in _CHAINS:
        return _CHAINS[name](law, rate)
    if not isinstance(own, GradientAscent):
        raise PPJaxError(f"agents={name} needs a table of agents with a utility, as in svm, credit and table")
    is_plain = own.is_free and getattr(own.utility, "weights", None) is None and np.ndim(problem.theta0) == 1
    if name in ("gradient_response", "resample", "threshold") and not is_plain:
        raise PPJaxError(f"agents={name} cannot have several classes, costs by column, or columns that move one way")
    table = (own.features.rows, own.labels.rows)
    movable = np.isin(np.arange(own.features.rows.shape[1]), own.strategic or ()) * 1.0
    match name:
        case "geometric":
            return GeometricDecay(own, rate)
        case "rotating":
            return RotatingGroups(own, groups)
        case "gradient_response":
            return Immediate(GradientResponse(*table, trees.dot, getattr(own.utility, "eps", 0.1), movable))
        case "threshold":
            cost = 1 / (getattr(own.utility, "eps", 0.1) + 1e-100)
            return Immediate(ThresholdResponse(*table, trees.dot, cost, blur, movable, noise_size=len(movable)))
        case "resample":
            return Immediate(ResampleIfRejected(*table, Partial(_capped_score, 1 - rate), rate, movable))
    return own


def _capped_score(cap: Any, theta: Any, x: Any) -> Any:
    return cap * jax.nn.sigmoid(trees.dot(theta, x))


def _fill(model: Any, theta0: Any) -> Any:
    """`theta0` in the shape of `model`: one number for every entry, or one for each."""
    theta0 = as_numbers("theta0", theta0)
    if isinstance(theta0, dict | list):
        if not trees.are_alike(theta0, model):
            raise PPJaxError(f"theta0 must be shaped as θ is, {trees.shapes(model)}, but is {trees.shapes(theta0)}")
        return theta0
    if np.size(theta0) == 1:
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape) + theta0.reshape(()), model)
    if np.shape(theta0) != np.shape(model):
        raise PPJaxError(f"theta0 has {np.size(theta0)} entries, but θ has {sum(map(np.size, jax.tree.leaves(model)))}")
    return theta0
