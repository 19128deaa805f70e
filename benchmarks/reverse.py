"""What a gradient costs: beside the forward run, and beside central differences of the Numba loop."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ppjax as pp
from benchmarks import compiled, timing
from benchmarks.cases import C0, C1, ENGINES, Case, agents, build


def credit_sized(eps: float) -> pp.Experiment:
    x, y = agents(18_357, 10)
    return pp.presets.table(data=(x, y), strategic=[0, 5, 7], utility="logistic", eps=eps, l2=0.054)


def own_costs(eps: float) -> pp.Experiment:
    """Each agent's ε is a number to differentiate by, which takes reverse mode."""
    utility = pp.LogisticUtility(pp.PerAgent(eps * jnp.ones(200)))
    crowd = pp.GradientAscent(*agents(200, 3), utility, 0.05, active=5)
    return pp.Experiment(pp.Problem(pp.LogisticLoss(0.5), crowd, np.zeros(3)), pp.SA(pp.InverseTime(C0, C1)))


# name: how to build it from ε, steps, replicates
CASES = {
    "gaussian": (lambda eps: pp.presets.gaussian(eps=eps), 10**6, 256),
    "credit-sized, U_lg": (credit_sized, 10**5, 32),
    "small, U_lg, an ε for each agent": (own_costs, 10**4, 32),
}


def measure(name: str, scale: float, rounds: int) -> dict[str, Any]:
    factory, steps, replicates = CASES[name]
    steps = max(round(steps * scale), 100)

    def error(eps: float) -> jax.Array:
        return pp.simulate(factory(eps), 0, steps=steps, replicates=replicates).mse[-1]

    with jax.enable_x64(True):
        forward, reverse = jax.jit(error), jax.jit(jax.grad(error))
        _, megabytes = timing.with_peak_memory(lambda: float(reverse(0.1)))
        difference = float(forward(0.1 + 1e-6) - forward(0.1 - 1e-6)) / 2e-6
        if abs(float(reverse(0.1)) / difference - 1) > 1e-4:
            raise SystemExit(f"{name}: the gradient is {reverse(0.1)}, but differences give {difference}")
        times = timing.interleaved(
            {"forward": lambda: float(forward(0.1)), "reverse": lambda: float(reverse(0.1))}, rounds
        )
    return {"name": name, "steps": steps, "replicates": replicates, "seconds": times, "peak_megabytes": megabytes}


def measure_against_differences(case: Case, device: str, duration: float, rounds: int) -> dict[str, Any]:
    """`pp.gradient` in the step size's c0 and c1. Central differences take four runs, of which one is timed."""

    def factory(c0: float, c1: float) -> pp.Experiment:
        return build(**case.settings, c0=C0).replace(learner=pp.SA(pp.InverseTime(c0, c1)))

    def ours() -> None:
        pp.gradient(factory, {"c0": C0, "c1": C1}, steps=steps, replicates=case.replicates, engine=ENGINES[device])

    def theirs(steps: int) -> None:
        (compiled.cuda_loop if device == "gpu" else compiled.numba_loop)(case, C0, steps, case.replicates, 3)

    theirs(1)
    steps = 2 * timing.steps_for(theirs, duration)
    ours()
    times = timing.interleaved({"pp.gradient": ours, "Numba": lambda: theirs(steps)}, rounds)
    return {"name": case.name, "steps": steps, "seconds": times | {"Numba": 4 * times["Numba"]}}
