"""What a finished curve would not say by itself."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.analysis import attractors, settling
from ppjax.analysis.results import Result
from ppjax.analysis.solving import Solution
from ppjax.core import trees
from ppjax.core.errors import PPJaxError, some_of
from ppjax.model.experiment import Experiment
from ppjax.model.learners.sa import SA
from ppjax.model.problem import Nearest, Problem, StablePoint

_VISIBLE = 0.01  # the share of the error at which a squared gap in the target counts as showing
_LEVEL = 1.3  # the factor within which a curve counts as unchanged
_AT_TARGET = 5  # standard errors of the target, within which a run has reached it
_FEWEST_FOR_SPREAD = 8  # replicates, to tell that their spread has stopped falling
_COOLING = 5  # the factor by which a step size falls over a decade; 1/k gives 10, and k^−0.75 gives 5.6


class Ending(NamedTuple):
    """Of one sweep point's run."""

    result: Result
    ends: np.ndarray | None  # each replicate's last θ, as [replicate, entry], if that is known and has a target
    target: Any
    solution: Solution | None  # if the target was solved for


def other_stable_points(ending: Ending, experiment: Callable[[], Experiment], known: Callable[[], Any]) -> list[Any]:
    """All that the replicates ended at, unless that is only the target. `known()` is the problem's outline."""
    result, ends, _, solution = ending
    if ends is None or solution is None or not solution.converged:
        return []
    if not attractors.may_have_strayed(result.steps, result.values["mse"]):
        return []
    if not isinstance((problem := experiment().problem).target, StablePoint):
        return []
    with known():
        return [jax.device_get(it.theta) for it in attractors.reached(problem, solution, ends)]


def explain(ending: Ending, experiment: Callable[[], Experiment]) -> Iterator[str]:
    """`experiment` is called only if the curve needs it."""
    result, ends, target, solution = ending
    if not result.finite[-1].all():
        lost = np.flatnonzero(~result.finite[-1])
        yield (
            f"{len(lost):,} of {result.replicates:,} replicates diverged (numbers {some_of(lost)}), "
            f"the first by step {result.steps[result.diverged > 0][0]:,}"
        )
        return
    if ends is None or not ends.size or (solution is not None and not solution.converged):
        return
    errors, error = result.values["mse"], float(solution.error) if solution else 0.0
    if error**2 > _VISIBLE * errors[-1].mean() and error > 1e-9:
        yield (
            f"the target is known only to within {error:.2g}; that shows in errors near {error**2:.2g}, and this curve "
            f"reaches {errors[-1].mean():.2g}. Where D(θ) is sampled, a closer one is "
            "target=pp.stable_point(problem, samples=...).theta"
        )
    points = list(target.points) if isinstance(target, Nearest) else [target]
    nearest = attractors.nearest(ends, points) if len(points) > 1 else np.zeros(1, int)
    for number in np.unique(nearest):
        own = nearest == number if len(points) > 1 else slice(None)
        reached, spread = ends[own].mean(0), ends[own].var(0).sum()
        gap = np.sum((reached - attractors.vector(points[number])) ** 2)
        if gap + spread < (_AT_TARGET * error) ** 2 + 1e-18 * (1 + reached @ reached):
            continue
        # A bias of half the spread counts. By chance, gap/spread is about χ²/count, or more if count is small.
        is_biased = gap > spread * (0.25 + 20 / (count := len(ends[own])) + 150 / count**2)
        where = f"{trees.in_words(reached)}, and not at the target {trees.in_words(points[number])}"
        # The spread may have fallen like 1/k, but past the size of the gap that would also hide a gap that is closing.
        fallen = np.minimum(1.5 * spread * (result.steps[-1] / np.maximum(result.steps, 1) - 1), gap)
        if is_biased and _has_levelled(result.steps, errors[:, own], gap + spread, fallen):
            yield (solution and _another_limit(experiment().problem, solution, gap)) or (
                f"the error levels off at {gap + spread:.3g}, as θ settles near {where}"
            )
        elif (
            count >= _FEWEST_FOR_SPREAD
            and _has_levelled(result.steps, errors[:, own], gap + spread, 0 * fallen)
            and _cools(experiment(), result)
        ):
            yield (
                f"the error levels off at {gap + spread:.3g} though the step size falls, as the replicates stay "
                f"apart, about {spread**0.5:.2g} from {where}"
            )


def _has_levelled(steps: np.ndarray, errors: np.ndarray, level: float, fallen: np.ndarray) -> bool:
    """Whether the error has moved, and has since been at `level` for a decade, or above it by each save's `fallen`."""
    since = np.flatnonzero((steps > steps[0]) & (steps <= steps[-1] / 10))
    if not len(since):
        return False

    def is_level(save: int) -> bool:
        mean, stderr = errors[save].mean(), errors[save].std() / errors.shape[1] ** 0.5
        doubt = min(3 * stderr, level / 2)
        return mean + doubt >= level / _LEVEL and mean - doubt <= _LEVEL * level + fallen[save]

    if not all(map(is_level, range(since[-1], len(steps)))):
        return False
    return bool(np.abs(np.log(errors[: since[-1]].mean(1) / level + 1e-300)).max() > 3 * np.log(_LEVEL))


def _cools(experiment: Experiment, result: Result) -> bool:
    """Whether the step size fell over the last decade, so that noise alone would not keep the error up."""
    learner, last = experiment.learner, int(result.spent["steps"][-1])
    if not (isinstance(learner, SA) and callable(learner.step_size)):
        return False
    return bool(learner.gamma(jnp.int64(last)) < learner.gamma(jnp.int64(max(last // 10, 1))) / _COOLING)


def _another_limit(problem: Problem, stable: Solution, reached: float) -> str | None:
    if not isinstance(problem.target, StablePoint) or settling.surely_settles_at_stable_point(problem):
        return None
    try:
        limit = settling.limit_point(problem)
    except PPJaxError:  # the agents have no stationary law that can be found
        return None
    gap = float(trees.squared_distance(limit.theta, stable.theta))
    if not (attractors.are_apart(limit, stable) and reached / 2 < gap < 2 * reached):
        return None
    return (
        f"the agents' stationary law is not D(θ), so SA settles at {trees.in_words(limit.theta)} and not at "
        f"θ_PS = {trees.in_words(stable.theta)}; the error levels off at {gap:.3g}. "
        "To measure from the first, pass target=pp.limit_point(problem).theta"
    )
