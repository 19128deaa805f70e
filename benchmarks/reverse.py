"""What `jax.grad` costs beside the forward run, both under the user's own `jit`."""

from typing import Any

import jax

import ppjax as pp
from benchmarks import timing
from benchmarks.cases import agents


def credit_sized(eps: float) -> pp.Experiment:
    x, y = agents(18_357, 10)
    return pp.presets.table(data=(x, y), strategic=[0, 5, 7], utility="logistic", eps=eps, l2=0.054)


# name: how to build it from ε, steps, replicates
CASES = {
    "gaussian": (lambda eps: pp.presets.gaussian(eps=eps), 10**6, 256),
    "credit-sized, U_lg": (credit_sized, 10**5, 32),
}


def measure(name: str, scale: float, rounds: int) -> dict[str, Any]:
    build, steps, replicates = CASES[name]
    steps = max(round(steps * scale), 100)

    def error(eps: float) -> jax.Array:
        return pp.simulate(build(eps), 0, steps=steps, replicates=replicates).mse[-1]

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
