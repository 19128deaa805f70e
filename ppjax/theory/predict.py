"""The error curve of plain SA, exactly or to within 15%."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ppjax.analysis.snapshot import Snapshot
from ppjax.analysis.solving import SAMPLES
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.precision import entry_point
from ppjax.core.trees import Array
from ppjax.engine.layout import footprint
from ppjax.engine.outline import outline
from ppjax.engine.preparation import unsolved_task
from ppjax.engine.saving import saved_steps
from ppjax.engine.simulate import run_task
from ppjax.model.experiment import Experiment, require_experiment
from ppjax.model.outline import known_for_theory
from ppjax.theory.linearised import Curve, linearised_curve
from ppjax.theory.theorem import require_plain_sa

_TOLERANCE = 0.14  # of the simulated error, for the gap plus two standard errors
_REPLICATES = 256, 4096  # the fewest and the most in the simulation that checks a curve
_MOST_STATE = 2 << 30  # bytes, over all replicates
_BUDGETS = 4e9, 3e10, 1.2e11  # bytes that the steps touch, over all replicates; the last takes some seconds
_SEED = 2**40 + 1  # so that a user's own run is independent of it


class Prediction(NamedTuple):
    steps: np.ndarray
    mse: np.ndarray
    bias: np.ndarray  # the part of it that is ‖Eθ_k − target‖²
    exact: bool
    simulated: np.ndarray  # true at the early steps where the linearised curve was too far out, and is replaced


class _Pilot(NamedTuple):
    mse: np.ndarray
    stderr: np.ndarray
    bias: np.ndarray


@entry_point
def predict(experiment: Experiment, *, steps: int, save_at: Iterable[int] | None = None) -> Prediction:
    """Predict the error curve of plain SA from the mean and covariance of its recursion.

    It is exact for linear Gaussian problems. Otherwise it is held against a simulation of the early steps, and is
    refused if that cannot show it to be within 15%.

    Args:
        experiment: One whose learner is `SA` with no optimiser of its own.
        steps: The last step.
        save_at: The other steps to predict. By default, those that a run would save.

    Returns:
        A named tuple of the `steps`, the `mse`, and the part of it that is `bias`. `exact` says whether it is, and
        `simulated` marks early steps at which the simulation's value stands in.

    Examples:
        >>> import ppjax as pp
        >>> running_mean = pp.presets.gaussian(sigma=1, eps=0, rho=1, c0=1, c1=0)
        >>> print(pp.predict(running_mean, steps=100, save_at=[10]).mse.round(6))
        [0.1  0.01]
    """
    learner = require_plain_sa(require_experiment(experiment).learner, "the prediction")
    stops = saved_steps(steps, save_at)
    grid = np.union1d(stops, saved_steps(steps))
    with known_for_theory(experiment.problem, SAMPLES, learner):
        curve = linearised_curve(experiment, learner, grid)
    mse, bias, simulated = curve.mse, curve.bias, np.zeros(len(grid), bool)
    if not curve.exact:
        pilot, simulated = _checked(experiment, curve, grid)
        mse, bias = (
            np.where(simulated, np.resize(ours, len(grid)), theirs)
            for ours, theirs in ((pilot.mse, mse), (pilot.bias, bias))
        )
    asked = np.isin(grid, stops)
    return Prediction(stops, mse[asked], bias[asked], curve.exact, simulated[asked])


def _checked(experiment: Experiment, curve: Curve, grid: np.ndarray) -> tuple[_Pilot, np.ndarray]:
    """The shortest simulation after which the curve can be trusted, and the steps at which it cannot."""
    needs = footprint(experiment, outline(unsolved_task(experiment, _SEED, ())))
    replicates = int(np.clip(_MOST_STATE // max(needs.state, 1), *_REPLICATES))
    cost = replicates * max(needs.touched * experiment.learner.agent_rounds, 64)
    for length in dict.fromkeys(max(int(np.searchsorted(grid, budget / cost, "right")), 2) for budget in _BUDGETS):
        pilot = _simulated(experiment, grid[:length], replicates)
        is_close = np.abs(curve.mse[:length] - pilot.mse) + 2 * pilot.stderr <= _TOLERANCE * pilot.mse + 1e-20
        simulated = np.arange(len(grid)) <= np.flatnonzero(~is_close).max(initial=-1)
        if not (3 * pilot.stderr <= _TOLERANCE * pilot.mse + 1e-20)[simulated[:length]].all():
            raise PPJaxError("a few replicates dominate this error, so no prediction of it can be trusted; simulate it")
        reached = grid[length - 1]
        agrees = not simulated[grid >= reached / 3].any() and not curve.is_constrained[length:].any()
        if length == len(grid) or (agrees and reached >= curve.tested_by):
            return pilot, simulated
    cause = (
        "the projection binds"
        if curve.is_constrained[length:].any()
        else "a simulation does not bear the linearised curve out"
    )
    raise PPJaxError(f"the error cannot be predicted to within 15% past step {reached:,}, as {cause}; simulate it")


def _simulated(experiment: Experiment, stops: np.ndarray, replicates: int) -> _Pilot:
    result, stable_points = run_task(
        unsolved_task(experiment, _SEED, {"offset": _offset}), stops, 0, replicates, "auto"
    )
    if stable_points:
        raise PPJaxError("replicates end at several stable points, and the prediction follows one; simulate it")
    return _Pilot(result.mse, result.stderr, (result.values["offset"].mean(1) ** 2).sum(1))


def _offset(now: Snapshot) -> Array:
    return trees.flatten(trees.subtract(now.theta, now.target))
