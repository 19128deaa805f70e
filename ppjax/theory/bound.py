"""The theorem's bound on the error."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ppjax.analysis.solving import SAMPLES
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.precision import entry_point
from ppjax.engine.saving import saved_steps
from ppjax.model.agents.nodes import Network
from ppjax.model.experiment import Experiment, require_experiment
from ppjax.model.learners.sa import SA
from ppjax.model.outline import known_for_theory
from ppjax.model.problem import Problem
from ppjax.theory import theorem
from ppjax.theory.check import CONSTANTS, report_on, theorem_for
from ppjax.theory.constants import weakest


class Bound(NamedTuple):
    """E‖θ_k − θ_PS‖² ≤ transient + fluctuation. It is `guaranteed` only if every condition holds with no estimate."""

    steps: np.ndarray
    transient: np.ndarray
    fluctuation: np.ndarray
    conditions_hold: bool
    guaranteed: bool

    @property
    def total(self) -> np.ndarray:
        return self.transient + self.fluctuation


@entry_point
def bound(experiment: Experiment, *, steps: int, save_at: Iterable[int] | None = None, **known: float) -> Bound:
    r"""Evaluate the theorem's bound on the error of plain SA, with the paper's constants.

    $$
    \mathbb{E}\|\theta_k - \theta_\mathrm{PS}\|^2 \le \prod_{i \le k} (1 - \gamma_i \tilde\mu / 2) \, \|\theta_0
    - \theta_\mathrm{PS}\|^2 + C \gamma_k
    $$

    Args:
        experiment: One whose learner is `SA` with no optimiser of its own.
        steps: The last step.
        save_at: The other steps to evaluate it at. By default, those that a run would save.
        **known: Constants that you have proved, as for `check`. Unless the agents are a linear or a finite chain,
            `L_bar`, `L_hat` and `L_PH` must be given.

    Returns:
        A named tuple of the `steps`, the `transient` and `fluctuation` terms, and their `total`. `conditions_hold` says
        whether the theorem applies, and `guaranteed` whether that rests on no estimate.

    References:
        Li and Wai, *State Dependent Performative Prediction with Stochastic Approximation*, 2022.
    """
    learner = theorem.require_plain_sa(require_experiment(experiment).learner, "the theorem")
    with known_for_theory(experiment.problem, SAMPLES, learner):
        return _bound(experiment.problem, learner, saved_steps(steps, save_at), known)


def _bound(problem: Problem, learner: SA, stops: np.ndarray, known: dict[str, float]) -> Bound:
    report = report_on(problem, learner, known)
    if isinstance(problem.agents, Network):
        raise PPJaxError("the theorem's bound is for one chain or population, and not for nodes")
    if missing := [name for name in CONSTANTS if name not in report.constants]:
        raise PPJaxError(
            f"the Poisson equation is not solved for these agents, so give {', '.join(missing)} by keyword"
        )
    result = theorem_for(learner, report.constants)
    if result.margin <= 0:
        raise PPJaxError(f"the theorem needs eps < mu/L, but mu − L·eps = {result.margin:.4g}")
    first_error = float(trees.squared_distance(problem.theta0, report.theta_ps))
    transient = first_error * np.asarray(theorem.contraction(learner, result.margin, stops))
    fluctuation = result.constant(first_error) * theorem.step_sizes(learner, np.maximum(stops, 1))
    holds = all(finding.holds for finding in report.conditions.values()) and not report.broken
    certain = weakest(*(report.constants[name] for name in CONSTANTS)) != "estimated"
    return Bound(stops, transient, fluctuation, holds, holds and certain)
