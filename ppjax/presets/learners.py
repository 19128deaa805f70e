"""Learners by name, with defaults that follow from a preset's scales."""

from typing import Any

import jax

from ppjax.core import trees
from ppjax.core.errors import PPJaxError, unknown
from ppjax.model.learners.averaged_sa import AveragedSA
from ppjax.model.learners.dfo import DFO, DFOLambda
from ppjax.model.learners.lazy_deploy import LazyDeploy, greedy_deploy
from ppjax.model.learners.pathwise import DecoupledPerfGD, FittedPathwisePerfGD, PathwisePerfGD
from ppjax.model.learners.perfgd import PerfGD, StatefulPerfGD
from ppjax.model.learners.protocol import Learner
from ppjax.model.learners.rrm import RRM
from ppjax.model.learners.sa import SA
from ppjax.model.learners.two_stage import TwoStage
from ppjax.model.schedules import InverseTime, PowerLaw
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
}


def _given(value: Any, default: Any) -> Any:
    return default if value is None else value


def make_learner(
    setup: Setup,
    *,
    learner: str | Learner = "sa",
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
) -> Learner:
    """A key that the named learner has no use for is ignored, so that one command can compare several."""
    if isinstance(learner, Learner):
        return learner
    if learner not in LEARNERS:
        raise unknown("learner", learner, LEARNERS)
    ratios = {"batch": _given(batch, LEARNERS[learner]), "learner_steps": learner_steps, "agent_rounds": agent_rounds}
    c0, radius = _given(c0, setup.c0), _given(radius, setup.radius)
    size = sum(leaf.size for leaf in jax.tree.leaves(setup.problem.theta0))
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
        case "rrm" | "regularized_rrm" | "delayed_rrm":
            pull = _given(regularization, _given(setup.mu, 0.5 / first_step) / 2 if learner == "regularized_rrm" else 0)
            if exact:
                ratios["batch"] = _given(batch, 1)
            return RRM(pull, _given(period, 20 if learner == "delayed_rrm" else 1), exact, **ratios)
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
    return {"pathwise": PathwisePerfGD, "decoupled": DecoupledPerfGD}.get(learner, SA)(schedule, **ratios)
