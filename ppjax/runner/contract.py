"""The checks that every learner and every kind of agent must pass."""

import contextlib
import warnings
from collections.abc import Iterator

import chex
import jax
import jax.numpy as jnp
import numpy as np

from ppjax.analysis.snapshot import Running, Snapshot
from ppjax.core import trees
from ppjax.core.names import by_name
from ppjax.core.precision import entry_point
from ppjax.core.trees import Array
from ppjax.engine.layout import require_engine
from ppjax.engine.outline import outline
from ppjax.engine.preparation import unsolved_task
from ppjax.engine.simulate import simulate
from ppjax.model.experiment import Experiment
from ppjax.runner import devices
from ppjax.runner.job import Job, Pace
from ppjax.storage.records import Record


@contextlib.contextmanager
def compilations() -> Iterator[list[float]]:
    """The seconds taken by each compilation inside the block."""
    seen: list[float] = []

    def listen(event: str, duration_secs: float, **details: object) -> None:
        if event.endswith("backend_compile_duration"):
            seen.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def _outside_constraint(now: Snapshot) -> Array:
    return now.over_nodes(lambda it: trees.squared_distance(it, now.experiment.problem.project(it)), now.deployed)


@entry_point
def check_contract(experiment: Experiment, *, steps: int = 60, engine: str = "auto") -> None:
    """Check that a learner or agents of your own work with every part of ppjax.

    That takes float64 state, finite iterates, deployments inside the projection, the same bits after resuming, no
    recompilation when numbers change, and the same path in the scan engine under `jit` and `vmap`.

    Args:
        experiment: Any that uses the part.
        steps: How long each trial runs.
        engine: With "kernel", a step that the kernel cannot take is refused too.

    Raises:
        AssertionError: If one of those fails. The message says which.
    """
    experiment = experiment.replace(problem=experiment.problem.replace(target=None))
    metrics, replicates = {"theta": "theta", "outside": Running(_outside_constraint)}, 3
    start = Record(0, range(replicates), 0)

    def run(experiment: Experiment, record: Record, stops: list[int]) -> Record:
        task = unsolved_task(experiment, 0, metrics)
        with (sketch := outline(task)).known():
            calls = devices.compile_one_tile(task, sketch, require_engine(engine), replicates, 0)
        job = Job(task, calls, [record], np.array(stops), Pace())
        while not job.finished:
            job.advance()
        return job.records(with_state=True)[0]

    stops = [steps // 2, steps]
    whole = run(experiment, start, stops)
    outside = whole.saved["values/outside"]
    floats = [x for x in (whole.state or {}).values() if x.dtype.kind not in "biu"]
    chex.assert_type(floats, np.float64, custom_message="the state is not all float64")
    _require(whole.saved["finite"].all(), f"θ is not finite after {steps} steps")
    _require(outside.max() < 1e-20, "a deployed θ lies outside the problem's projection")

    resumed = run(experiment, run(experiment, start, stops[:1]), stops)
    chex.assert_trees_all_equal(resumed.saved, whole.saved, custom_message="a resumed run differs from an unbroken one")

    with compilations() as seen:
        run(jax.tree.map(lambda leaf: leaf * 0.999 if leaf.dtype.kind == "f" else leaf, experiment), start, stops)
    _require(not seen, "changing a number recompiles")

    with warnings.catch_warnings(action="error", category=FutureWarning):  # such as an unsafe cast
        paths = jax.jit(
            jax.vmap(
                lambda e, seed: simulate(e, seed, steps=steps, replicates=2, save_at=stops, engine="scan"), (None, 0)
            )
        )
        traced = by_name({"values": paths(experiment, jnp.arange(2)).values})
    pair = {name: whole.saved[name][:, :2] for name in traced}, {name: values[0] for name, values in traced.items()}
    complaint = "the path differs under jit and vmap, or in the scan engine"
    chex.assert_trees_all_equal_shapes_and_dtypes(*pair, custom_message=complaint)
    chex.assert_trees_all_close(*pair, rtol=1e-5, atol=1e-6, custom_message=complaint)  # normal draws are float32


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)
