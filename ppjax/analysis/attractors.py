"""Several stable points: looking for them, and saying how a run's replicates fell to each."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.analysis.solving import SAMPLES, Solution, is_simulated_with_noise, solve
from ppjax.core import trees
from ppjax.core.errors import NotSettled
from ppjax.model.problem import Problem
from ppjax.model.risk import mean_field

_MOST_POINTS = 32
_MOST_MISSES = 2  # searches from a run's ends that find nothing new
_FLIPS, _FAR_PAIRS = 3, 2  # the largest entries that are mirrored, and the far starts on each side
_FALLING = 3  # the factor over a decade by which an error counts as still falling; 1/k gives 10
_UNMOVED = 0.3  # the relative change in every error within which a run has gone nowhere
_COARSER = 16  # times fewer samples in a first search, where each takes a simulation
_APART = 4  # standard errors


def around(problem: Problem, known: Solution, samples: int) -> list[Solution]:
    """Those that searches from its mirror images and from afar end at."""
    centre = vector(known.theta)
    flips = centre * (1 - 2 * np.eye(len(centre))[np.argsort(-np.abs(centre))[:_FLIPS]])
    far = np.random.default_rng(0).normal(size=(_FAR_PAIRS, len(centre)))
    far *= np.geomspace(1, 4, _FAR_PAIRS)[:, None] * (1 + np.linalg.norm(centre)) / np.linalg.norm(far, axis=1)[:, None]
    found = [known]
    for start in np.unique([-centre, *flips, *(centre + far), *(centre - far)], axis=0):
        found += _if_new(problem, start, found, samples)
    return found[1:]


def may_have_strayed(steps: np.ndarray, errors: np.ndarray) -> bool:
    """From the squared errors, as [step, replicate]. Not if they have hardly changed, or even the worst falls."""

    def worst(save: int) -> float:
        return errors[save].max(initial=0, where=np.isfinite(errors[save]))

    earlier = np.flatnonzero((steps > steps[0]) & (steps <= steps[-1] / 10))
    if len(earlier) and worst(-1) < worst(earlier[-1]) / _FALLING:
        return False
    return worst(-1) > 0 and (len(steps) == 1 or not np.allclose(errors[-1], errors[0], rtol=_UNMOVED, atol=0))


def reached(problem: Problem, known: Solution, ends: np.ndarray) -> list[Solution]:
    """The stable points that `ends`, as [replicate, entry], lie at. Empty if `known` is the only one."""
    found, left, misses = [known], ends[np.isfinite(ends).all(1)], 0
    while len(left) and misses < _MOST_MISSES and len(found) < _MOST_POINTS:
        gaps = _distances(left, [vector(it.theta) for it in found]).min(1)
        start = left[gaps.argmax()]
        if not (new := _if_new(problem, start, found, SAMPLES)):
            left, misses = left[np.linalg.norm(left - start, axis=1) > gaps.max()], misses + 1
        found += new
    counts = np.bincount(nearest(ends, [it.theta for it in found]), minlength=len(found))
    if not counts[1:].any():
        return []
    return [it for it, count in zip(found, counts, strict=True) if count or (it is known and it.attracts)]


def nearest(ends: np.ndarray, points: Sequence[Any]) -> np.ndarray:
    """The number of the point that each end is nearest to. One that has diverged gets the first."""
    return np.nan_to_num(_distances(ends, list(map(vector, points))), nan=np.inf, posinf=np.inf).argmin(1)


def in_words(points: Sequence[Any], ends: np.ndarray) -> str:
    counts = np.bincount(nearest(ends[np.isfinite(ends).all(1)], points), minlength=len(points))
    each = (f"{count / len(ends):.1%} at {trees.in_words(point)}" for point, count in zip(points, counts, strict=True))
    lead = "several stable points attract" if len(points) > 1 else "the stable point found from θ_0 repels"
    return f"{lead}: the replicates end {', '.join(each)}; each one's error is measured from the nearest"


def vector(theta: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(theta)])


def are_apart(a: Solution, b: Solution) -> bool:
    """Whether two solutions differ by more than their errors explain."""
    gap, size = np.sum((vector(a.theta) - vector(b.theta)) ** 2), np.sum(vector(b.theta) ** 2)
    return bool(gap > _APART**2 * (a.error**2 + b.error**2) + 1e-10 * (1 + size))


def _if_new(problem: Problem, start: np.ndarray, found: list[Solution], samples: int) -> list[Solution]:
    """Most searches lead back to a known point, which few samples can show."""
    theta = trees.unflatten(jnp.asarray(start), problem.theta0)
    for count in (max(samples // _COARSER, 1), samples) if is_simulated_with_noise(problem) else (samples,):
        try:
            solution = solve(mean_field, problem, count, theta)
        except NotSettled:  # so far out
            return []
        if not (solution.converged and solution.attracts and all(are_apart(solution, it) for it in found)):
            return []
        theta = solution.theta
    return [solution]


@np.errstate(all="ignore")
def _distances(ends: np.ndarray, points: list[np.ndarray]) -> np.ndarray:
    return np.stack([np.linalg.norm(ends - point, axis=1) for point in points], axis=1)
