"""One case of the main benchmark, with every contender."""

import dataclasses
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import ppjax as pp
from benchmarks import by_hand, compiled, timing
from benchmarks.cases import ENGINES, Case, build

Contender = Callable[[int, int], np.ndarray]  # steps, replicates → each replicate's last θ


def _each_point(loop: Callable[..., np.ndarray], case: Case, seed: int, **options: Any) -> Contender:
    return lambda steps, replicates: [loop(case, c0, steps, replicates, seed, **options) for c0 in case.c0_values][-1]


def _run(case: Case, steps: int, replicates: int, **options: Any) -> pp.Result:
    sweep = {"c0": case.c0_values}
    return pp.run(
        build, settings=case.settings, sweep=sweep, steps=steps, replicates=replicates, progress=False, **options
    )


def _under_jit(case: Case) -> Contender:
    @functools.partial(jax.jit, static_argnums=(1, 2))
    def simulate(experiment: pp.Experiment, steps: int, replicates: int) -> jax.Array:
        result = pp.simulate(experiment, 1, steps=steps, replicates=replicates, metrics="theta")
        return result.values["theta"][-1].reshape(replicates, -1), result.mse

    def contender(steps: int, replicates: int) -> np.ndarray:
        with jax.enable_x64(True):
            return [np.asarray(simulate(build(**case.settings, c0=c0), steps, replicates)[0]) for c0 in case.c0_values][
                -1
            ]

    return contender


def _command(case: Case, engine: str, steps: int) -> None:
    keys = [f"--set={key}={value}" for key, value in case.settings.items()]
    size = f"--sweep=c0={','.join(map(str, case.c0_values))}", f"--steps={steps}", f"--replicates={case.replicates}"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ppjax", "run", "benchmarks.cases:build", *keys, *size, f"--out={folder}"]
        subprocess.run(
            [*command, f"--engine={engine}"], check=True, capture_output=True, cwd=Path(__file__).parent.parent
        )


def _require_agreement(case: Case, engine: str, rivals: dict[str, Contender], count: int) -> float:
    horizon = int(np.clip(200_000 // (case.active * case.d), 2, 400))
    ours = (
        _run(case, horizon, count, metrics="theta", save_at=[], engine=engine)
        .values["theta"][-1, -1]
        .reshape(count, -1)
    )
    theirs = {name: rival(horizon, count) for name, rival in rivals.items()}
    return timing.require_agreement(case.name, {"pp.run": ours} | theirs)


def measure(case: Case, device: str, duration: float, rounds: int) -> dict[str, Any]:
    """ns per replicate-step, seconds to compile and for a one-step call, and peak megabytes, by contender."""
    rivals = {"plain JAX": _each_point(by_hand.plain_jax, case, 2)}
    if device == "gpu":
        rivals["Numba"] = _each_point(compiled.cuda_loop, case, 3)
    else:
        rivals["Numba"] = _each_point(compiled.numba_loop, case, 3)
        rivals["pp.simulate"] = _under_jit(case)
        rivals["Numba, one thread"] = _each_point(compiled.numba_loop, case, 4, threads=False)
        rivals["NumPy"] = _each_point(by_hand.numpy_loop, case, 5)
    engine = ENGINES[device]
    others = rivals | ({"scan": functools.partial(_run, case, engine="scan")} if device == "gpu" else {})
    contenders = {"pp.run": functools.partial(_run, case, engine=engine), **others}
    work = case.replicates * case.points

    def call(name: str, steps: int) -> Any:
        return contenders[name](steps, case.replicates)

    first = {name: timing.with_peak_memory(functools.partial(call, name, 1)) for name in contenders}
    fixed = {name: timing.seconds(functools.partial(call, name, 1)) for name in contenders}
    compile_seconds = {name: first[name][0] - fixed[name] for name in contenders}
    gap = _require_agreement(
        case, engine, rivals, case.replicates if device == "gpu" else 32 if case.m > 50_000 else 128
    )

    # The two that the targets compare run the same job.
    job = timing.steps_for(functools.partial(call, "Numba"), duration)
    job = timing.stretched(job, functools.partial(call, "pp.run"), fixed["pp.run"], duration)
    steps = dict.fromkeys(["pp.run", "Numba"], job) | dict.fromkeys(["pp.simulate", "Numba, one thread"], -(-job // 4))
    steps |= {name: timing.steps_for(functools.partial(call, name), duration / 6) for name in others.keys() - steps}
    calls = {name: functools.partial(call, name, steps[name]) for name in contenders}
    if "pp.simulate" in calls:
        calls["pp.simulate"]()  # its length is compiled in
    nanoseconds = {name: 1e9 * time / steps[name] / work for name, time in timing.interleaved(calls, rounds).items()}

    row = dataclasses.asdict(case) | {"steps": job, "agreement_in_standard_errors": gap, "ns": nanoseconds}
    if (case.workload or case.command) and duration >= 0.5:  # a shorter run is lost in the start-up's own spread
        # A command's start-up is reported apart, as compile time is; both lengths write the same files.
        long = max(round(10e9 * duration / nanoseconds["pp.run"] / work), 2)
        times = timing.interleaved(
            {"short": lambda: _command(case, engine, long // 50 + 1), "long": lambda: _command(case, engine, long)}, 1
        )
        nanoseconds["command"] = 1e9 * (times["long"] - times["short"]) / max(long - long // 50 - 1, 1) / work
        compile_seconds["command"] = times["short"]
    if device == "gpu":  # as many saves as a long run makes, with next to nothing between them
        row["saving_seconds"] = timing.seconds(
            lambda: _run(case, 60, case.replicates, save_at=range(60), engine=engine)
        )
    peaks = {name: first[name][1] for name in first}
    return row | {"compile_seconds": compile_seconds, "fixed_seconds": fixed, "peak_megabytes": peaks}
