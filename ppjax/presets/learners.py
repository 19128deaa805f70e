"""Learners by name, with defaults that follow from a preset's scales."""

import math
from typing import Any

import numpy as np

from ppjax.core import trees
from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.settings import number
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
from ppjax.presets.keys import numbers
from ppjax.presets.setup import Setup

# Each learner's default batch.
LEARNERS = {
    "sa": 1,
    "greedy": 1,
    "lazy": 1,
    "averaged": 1,
    "rgd": 100,
    "rrm": 1000,
    "regularized_rrm": 1000,
    "delayed_rrm": 100,
    "perfgd": 50,
    "stateful_perfgd": 50,
    "pathwise": 1,
    "fitted_pathwise": 50,
    "decoupled": 1,
    "dfo": 1,
    "dfo_lambda": 1,
    "two_stage": 50,
    "adaptive": 1,
    "window_rrm": 1000,
    "clipped": 1,
    "error_feedback": 1,
    "primal_dual": 1,
    "performative_primal_dual": 1,
    "dsgd": 1,
    "fedavg": 1,
    "fixed": 1,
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


def make_learners(setup: Setup, *, delay: int = 0, **keys: Any) -> Any:
    """One; or for a game, one for each player, where `learner` is a list or names joined by +."""

    def one(learner: Any) -> Learner:
        made = make_learner(setup, **keys | {"learner": learner})
        return Delayed(made, delay) if require_count("delay", delay, least=0) else made

    keys = {**setup.defaults, **keys}
    asked = keys.get("learner", "sa")
    each = [name.strip() for name in asked.split("+")] if isinstance(asked, str) else asked
    if not isinstance(each, list | tuple) or len(each) == 1:
        return one(asked)
    if not isinstance(setup.problem, Game):
        raise PPJaxError("only a game takes several learners; to compare some, sweep learner")
    return list(map(one, each))


def make_learner(
    setup: Setup,
    *,
    learner: str | Learner | Any = "sa",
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
    mixing: str | Any = "ring",
    local_steps: int = 5,
    participants: int | None = None,
    replacement: bool = True,
) -> Learner:
    """A key that the named learner has no use for is ignored, so that one command can compare several."""
    if isinstance(learner, Learner):
        return learner
    if not isinstance(learner, str) or learner not in LEARNERS:
        raise unknown("learner", learner, LEARNERS)
    if setup.is_flat and learner not in _NEED_NO_GRADIENT:
        raise PPJaxError(
            f"this loss is a step in θ, which gives {learner} no slope; use {', '.join(_NEED_NO_GRADIENT)}"
        )
    ratios: dict[str, Any] = {
        "batch": _given(batch, LEARNERS[learner]),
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
