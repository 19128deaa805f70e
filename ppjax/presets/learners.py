"""Learners by name, with defaults that follow from a preset's scales."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppjax.core import trees
from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.settings import number
from ppjax.core.trees import ArrayLike
from ppjax.core.validation import require_count
from ppjax.model.game import Game, owners
from ppjax.model.learners.adaptive import AdaptivePerfGD
from ppjax.model.learners.averaged_sa import AveragedSA
from ppjax.model.learners.clipped import ClippedSGD
from ppjax.model.learners.delayed import Delayed
from ppjax.model.learners.dfo import DFO, DFOLambda
from ppjax.model.learners.dsgd import DSGD
from ppjax.model.learners.fedavg import FedAvg
from ppjax.model.learners.fixed import Fixed
from ppjax.model.learners.lazy_deploy import LazyDeploy, greedy_deploy
from ppjax.model.learners.pathwise import DecoupledPerfGD, FittedPathwisePerfGD, PathwisePerfGD
from ppjax.model.learners.perfgd import PerfGD, StatefulPerfGD
from ppjax.model.learners.primal_dual import PrimalDual
from ppjax.model.learners.protocol import Learner
from ppjax.model.learners.rrm import RRM
from ppjax.model.learners.sa import SA
from ppjax.model.learners.two_stage import TwoStage
from ppjax.model.learners.window_rrm import WindowRRM
from ppjax.model.schedules import InverseTime, PowerLaw
from ppjax.presets.keys import Choice, numbers
from ppjax.presets.setup import Setup

_STEPS, _REFITS = "c0 c1 step_size", "exact regularization period"
_FITS = f"{_STEPS} radius history"
LEARNERS = {
    "sa": Choice("Stochastic approximation: SGD on the agents as they stand.", _STEPS),
    "greedy": Choice("SGD with the step size of greedy deploy."),
    "lazy": Choice("SGD that deploys less and less often.", "n0 exponent"),
    "averaged": Choice("SGD with steps of k^−0.75 that start as sa's do, reporting its running mean.", "c0 c1"),
    "rgd": Choice("Repeated gradient descent, at a constant step: by default sa's first.", _STEPS, batch=100),
    "rrm": Choice("Repeated risk minimisation.", _REFITS, batch=1000),
    "regularized_rrm": Choice("RRM with a pull towards the last model.", _REFITS, batch=1000),
    "delayed_rrm": Choice("RRM that lets the agents settle between refits.", _REFITS, batch=100),
    "perfgd": Choice("Performative gradient descent, for a known family of distributions.", _FITS, batch=50),
    "stateful_perfgd": Choice("Performative gradient descent for agents who lag.", _FITS, batch=50),
    "pathwise": Choice("Performative gradient descent, where it is known how samples move with θ.", _STEPS),
    "fitted_pathwise": Choice("Performative gradient descent, with a linear shift that it fits.", _FITS, batch=50),
    "decoupled": Choice("Descent on the decoupled risk, in both the model and the deployment.", _STEPS),
    "dfo": Choice("Derivative-free optimisation, which sees only losses.", f"{_STEPS} radius"),
    "dfo_lambda": Choice("Derivative-free optimisation for agents who lag.", "c0 c1 radius forgetting"),
    "two_stage": Choice("Fits a linear shift, and then optimises against the fit.", "explore", batch=50),
    "adaptive": Choice("Performative gradient descent that learns the shift from probes.", f"{_STEPS} radius"),
    "window_rrm": Choice("RRM on the data of the last few steps.", f"{_REFITS} window", batch=1000),
    "clipped": Choice("SGD that clips each sample's gradient.", f"{_STEPS} clip privacy"),
    "error_feedback": Choice("Clipped SGD that feeds back what was clipped.", f"{_STEPS} clip feedback privacy"),
    "primal_dual": Choice("SGD under constraints, with a multiplier for each.", _STEPS),
    "performative_primal_dual": Choice("Pathwise performative gradient descent under constraints.", _STEPS),
    "dsgd": Choice("Decentralised SGD, with a model at each node.", f"{_STEPS} mixing"),
    "fedavg": Choice("Federated averaging.", f"{_STEPS} local_steps participants replacement"),
    "fixed": Choice("θ stays at θ_0."),
}
_NEED_NO_GRADIENT = "dfo", "dfo_lambda", "fixed"


def _given(value: Any, default: Any) -> Any:
    return default if value is None else value


def _window(window: int | str) -> int | None:
    if isinstance(window, str):
        return None if window.strip().lower() == "all" else number("window", window)  # type: ignore[return-value]
    return window


def _mixing(mixing: Any) -> Any:
    """A name, a matrix, or the entries of one row after row, as a command line gives them."""
    if isinstance(mixing, str) and "," not in mixing:
        return mixing
    listed = [number("mixing", it) for it in mixing.split(",")] if isinstance(mixing, str) else mixing
    weights = numbers("mixing", listed)
    return (
        weights.reshape(side, side)
        if weights.ndim == 1 and (side := math.isqrt(weights.size)) ** 2 == weights.size
        else weights
    )


def of_each_player(learner: Any) -> Sequence[Any]:
    if isinstance(learner, str):
        return [name.strip() for name in learner.split("+")]
    return learner if isinstance(learner, list | tuple) else [learner]


def make_learners(setup: Setup, *, delay: int = 0, **keys: Any) -> Any:
    """One; or for a game, one for each player, where `learner` is a list or names joined by +.

    Args:
        delay: The number of steps by which the agents see θ late.
    """

    def one(learner: Any) -> Learner:
        made = make_learner(setup, **keys | {"learner": learner})
        return Delayed(made, delay) if require_count("delay", delay, least=0) else made

    asked = keys.get("learner", "sa")
    if len(each := of_each_player(asked)) == 1:
        return one(asked)
    if not isinstance(setup.problem, Game):
        raise PPJaxError("only a game takes several learners; to compare some, sweep learner")
    return list(map(one, each))


def make_learner(
    setup: Setup,
    *,
    learner: str | Learner | Sequence[str | Learner] = "sa",
    c0: float | None = None,
    c1: float | None = None,
    batch: int | None = None,
    learner_steps: int = 1,
    agent_rounds: int = 1,
    step_size: float | None = None,
    exact: bool = False,
    regularization: float | None = None,
    period: int | None = None,
    n0: float = 1.0,
    exponent: float = 1.0,
    radius: float | None = None,
    history: int = 200,
    forgetting: float = 0.5,
    explore: int = 200,
    window: int | str = 2,
    clip: float = 1.0,
    feedback: float | None = None,
    privacy: float = 0.0,
    mixing: str | ArrayLike = "ring",
    local_steps: int = 5,
    participants: int | None = None,
    replacement: bool = True,
) -> Learner:
    """A key that the named learner has no use for is ignored, so that one command can compare several.

    Args:
        learner: The learner; `ppjax list` names them all. In a game, join one for each player with +.
        c0: The scale of the step size c0/(c1 + k). By default it suits the preset.
        c1: Its delay, which keeps the first steps small. By default it suits the preset and c0.
        batch: The number of samples that an update sees. By default it suits the learner.
        learner_steps: The number of updates between the agents' moves.
        agent_rounds: The number of rounds that the agents then take.
        step_size: A constant step size, in place of c0/(c1 + k).
        exact: Refit on the whole population, or on D(θ) itself, and not on a batch.
        regularization: The pull towards the last model. By default 0, or μ/2 for regularized_rrm.
        period: The number of steps between refits. By default 1, or 20 for delayed_rrm.
        n0: The number of steps before the first deployment.
        exponent: Deployment n comes after n0·n^exponent steps.
        radius: How far from θ to probe. By default it suits the preset.
        history: The number of past steps over which the data's slope in θ is fitted.
        forgetting: The factor λ by which each earlier sample of a probe counts less.
        explore: The number of steps in each of the two stages before it optimises.
        window: The number of steps whose data it refits on, or all.
        clip: The norm to which each sample's gradient is clipped.
        feedback: The norm up to which the error is fed back. By default, twice clip.
        privacy: The standard deviation of Gaussian noise on each update.
        mixing: ring, path, star, grid, complete or random; or a doubly stochastic matrix.
        local_steps: The number of steps between averages.
        participants: How many nodes are drawn for each average. By default, all take part.
        replacement: Whether they are drawn by weight, and not uniformly without replacement.
    """
    if isinstance(learner, Learner):
        return learner
    if not isinstance(learner, str) or learner not in LEARNERS:
        raise unknown("learner", learner, LEARNERS)
    if setup.is_flat and learner not in _NEED_NO_GRADIENT:
        raise PPJaxError(
            f"this loss is a step in θ, which gives {learner} no slope; use {', '.join(_NEED_NO_GRADIENT)}"
        )
    ratios: dict[str, Any] = {
        "batch": _given(batch, LEARNERS[learner].batch),
        "learner_steps": learner_steps,
        "agent_rounds": agent_rounds,
    }
    c0, radius = _given(c0, setup.c0), _given(radius, setup.radius)
    size = int(np.bincount(owners(setup.problem)).max(initial=0))  # of one player's θ
    rate = getattr(setup.problem.agents, "rho", getattr(setup.problem.agents, "rate", 1))
    # A derivative-free estimate is noisier by a factor of about d², so it starts more gently.
    # DFO(λ) counts epochs, and slow agents leave it fewer of those.
    patience = {"dfo": 4 * size**2 + 16, "dfo_lambda": 1 + (4 * size**2 + 15) * rate}.get(learner, 1)
    c1 = _given(c1, setup.c1(c0) * patience)
    schedule = _given(step_size, InverseTime(c0, c1))
    first_step = c0 / (c1 + 1)

    match learner:
        case "rgd":
            return SA(_given(step_size, first_step), **ratios)
        case "greedy" | "lazy" if setup.mu is None:
            raise PPJaxError(f"the {learner} schedule needs μ > 0, which this loss lacks; use learner=rgd or sa")
        case "greedy":
            return greedy_deploy(
                trees.namespace(setup.margin).where(setup.margin > 0, setup.margin, setup.mu), setup.L, **ratios
            )
        case "lazy":
            return LazyDeploy(setup.mu, setup.L, n0, exponent, **ratios)
        case "averaged":
            return AveragedSA(PowerLaw(first_step * (c1 + 1) ** 0.75, c1, 0.75), **ratios)
        case "rrm" | "regularized_rrm" | "delayed_rrm" | "window_rrm":
            pull = _given(regularization, _given(setup.mu, 0.5 / first_step) / 2 if learner == "regularized_rrm" else 0)
            if exact:
                ratios["batch"] = _given(batch, 1)
            period = _given(period, 20 if learner == "delayed_rrm" else 1)
            if learner == "window_rrm":
                return WindowRRM(pull, period, exact, window=_window(window), **ratios)
            return RRM(pull, period, exact, **ratios)
        case "perfgd" | "stateful_perfgd" | "fitted_pathwise":
            kind = {"perfgd": PerfGD, "stateful_perfgd": StatefulPerfGD}.get(learner, FittedPathwisePerfGD)
            return kind(schedule, radius / 2, history=history, warmup=10 + 4 * size, **ratios)
        case "dfo":
            return DFO(schedule, radius, **ratios)
        case "dfo_lambda":
            # An epoch's weights sum to 1/(1 − λ), and its radius has shrunk about fourfold by the end of a run.
            eta = first_step * c1 ** (2 / 3) * (1 - forgetting)
            return DFOLambda(eta, 4 * radius, forgetting, 1 - rate, c1, **ratios)
        case "two_stage":
            return TwoStage(explore, **ratios)
        case "adaptive":
            return AdaptivePerfGD(schedule, 2 * radius, **ratios)
        case "clipped" | "error_feedback":
            return ClippedSGD(
                schedule, clip, _given(feedback, 2 * clip) if learner == "error_feedback" else 0, privacy, **ratios
            )
        case "primal_dual" | "performative_primal_dual":
            return PrimalDual(schedule, performative=learner != "primal_dual", **ratios)
        case "dsgd":
            return DSGD(schedule, _mixing(mixing), **ratios)
        case "fedavg":
            return FedAvg(schedule, local_steps, participants=participants, replacement=replacement, **ratios)
        case "fixed":
            return Fixed(**ratios)
    return {"pathwise": PathwisePerfGD, "decoupled": DecoupledPerfGD}.get(learner, SA)(schedule, **ratios)
