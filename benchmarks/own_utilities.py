"""Utilities that no preset has, with a constraint, against the Numba loop for U_lg on the same shape."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtr

import ppjax as pp
from benchmarks import compiled, timing
from benchmarks.cases import C0, CREDIT, SMALL, Case, build

GAINS = {
    "probit": lambda x, base, y, theta: ndtr((2 * y - 1) * theta @ x),
    "log probit": lambda x, base, y, theta: log_ndtr((2 * y - 1) * theta @ x),
    "arctan": lambda x, base, y, theta: jnp.arctan(theta @ x),
    "cumsum": lambda x, base, y, theta: theta @ x - jnp.mean(jnp.cumsum(x - base) ** 2) / 10,
}
SHAPES = SMALL[1], CREDIT[1]


def measure(case: Case, gain: str, duration: float, rounds: int) -> dict[str, Any]:
    def utility(x: Any, base: Any, y: Any, theta: Any) -> Any:
        return GAINS[gain](x, base, y, theta) - jnp.sum((x - base) ** 2) / 2

    preset = build(**case.settings, c0=C0)
    agents = preset.problem.agents.replace(utility=utility, constraint=lambda x, base: x.at[0].max(base[0]))
    experiment = preset.replace(problem=preset.problem.replace(agents=agents))
    ours = functools.partial(pp.run, experiment, replicates=case.replicates, progress=False)
    np.testing.assert_allclose(ours(steps=100).mse, ours(steps=100, engine="scan").mse, rtol=1e-9)

    def theirs(steps: int) -> np.ndarray:
        return compiled.numba_loop(case, C0, steps, case.replicates, 3)

    theirs(1)
    steps = 4 * timing.steps_for(theirs, duration)
    times = timing.interleaved({"pp.run": lambda: ours(steps=steps), "Numba": lambda: theirs(steps)}, rounds)
    nanoseconds = {name: 1e9 * time / steps / case.replicates for name, time in times.items()}
    return {"name": f"{case.workload}, {gain}", "steps": steps, "ns": nanoseconds}
