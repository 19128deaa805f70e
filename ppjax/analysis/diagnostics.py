"""What a finished curve would not say by itself."""

from collections.abc import Callable, Iterator

import numpy as np

from ppjax.analysis import settling
from ppjax.analysis.equilibria import Solution
from ppjax.analysis.results import Result
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.model.problem import Problem, StablePoint

_VISIBLE = 0.01  # the share of the error at which a squared gap in the target counts as showing


def explain(result: Result, solution: Solution | None, problem: Callable[[], Problem]) -> Iterator[str]:
    """`problem` is called only if the curve needs it."""
    if not result.finite[-1].all():
        lost = np.flatnonzero(~result.finite[-1])
        named = ", ".join(map(str, lost[:8])) + (", …" if len(lost) > 8 else "")
        yield (
            f"{len(lost):,} of {result.replicates:,} replicates diverged (numbers {named}), "
            f"the first by step {result.steps[result.diverged > 0][0]:,}"
        )
    elif solution is not None and solution.converged:
        mse, error = result.mse, float(solution.error)
        end = mse[-1]
        if error**2 > _VISIBLE * end and error > 1e-9:
            yield (
                f"the target is known only to within {error:.2g}, as D(θ) is sampled; that shows in errors near "
                f"{error**2:.2g}, and this curve reaches {end:.2g}. For a closer one, pass "
                "target=pp.stable_point(problem, samples=...).theta"
            )
        decade = mse[result.steps >= result.steps[-1] / 10]
        if decade[0] < 6 * end:  # well short of the tenfold fall of 1/k
            yield from _another_limit(problem(), solution, end)


def _another_limit(problem: Problem, stable: Solution, end: float) -> Iterator[str]:
    if not isinstance(problem.target, StablePoint) or settling.surely_settles_at_stable_point(problem):
        return
    try:
        limit = settling.limit_point(problem)
    except PPJaxError:  # the agents have no stationary law that can be found
        return
    gap = float(trees.squared_distance(limit.theta, stable.theta))
    if settling.are_apart(limit, stable) and gap > _VISIBLE * end:
        yield (
            f"the agents' stationary law is not D(θ), so SA settles at {trees.in_words(limit.theta)} and not at "
            f"θ_PS = {trees.in_words(stable.theta)}; the error levels off at {gap:.3g}. "
            "To measure from the first, pass target=pp.limit_point(problem).theta"
        )
