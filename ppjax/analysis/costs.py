"""What a run has spent by each step, so that learners can be compared on an equal budget."""

import numpy as np

from ppjax.core.errors import PPJaxError
from ppjax.model.learners.protocol import Learner

UNITS = {"steps": "learner updates k", "samples": "samples", "rounds": "agent rounds", "deployments": "deployments"}


def costs(learner: Learner, steps: np.ndarray) -> dict[str, np.ndarray]:
    rounds = -(-steps // learner.learner_steps) * learner.agent_rounds
    return {
        "steps": steps,
        "samples": steps * learner.batch,
        "rounds": rounds,
        "deployments": learner.deployments(steps),
    }


def steps_within(learner: Learner, unit: str, budgets: np.ndarray) -> np.ndarray:
    """The most steps that each of the ascending `budgets` pays for."""
    if unit == "steps":
        return budgets
    ceiling = np.ones(1, np.int64)
    while costs(learner, ceiling)[unit] <= budgets[-1]:
        ceiling *= 2
        if ceiling > 2**44:
            raise PPJaxError(f"{type(learner).__name__} never uses {budgets[-1]:,} {unit}; count in samples instead")
    within, beyond = 0 * budgets, ceiling + 0 * budgets
    while (beyond - within > 1).any():
        middle = (within + beyond) // 2
        affordable = costs(learner, middle)[unit] <= budgets
        within, beyond = np.where(affordable, middle, within), np.where(affordable, beyond, middle)
    if not within[-1]:
        raise PPJaxError(f"one step of {type(learner).__name__} takes more than {budgets[-1]:,} {unit}")
    return within
