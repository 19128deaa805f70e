"""Several processes, joined by `jax.distributed`. With one process, none of this does anything."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from ppjax.core.errors import PPJaxError


def join() -> None:
    """Connect to the job's other tasks, which JAX finds through SLURM or MPI."""
    try:
        jax.distributed.initialize()
    except (ValueError, RuntimeError) as error:
        raise PPJaxError(f"cannot join a distributed job, which srun or mpirun must start: {error}") from None


def rank() -> int:
    return jax.process_index()


def count() -> int:
    return jax.process_count()


def is_first() -> bool:
    return rank() == 0


def wait_for_all() -> None:
    if count() > 1:
        multihost_utils.sync_global_devices("ppjax")


def gather(array: np.ndarray) -> np.ndarray:
    """Every process's `array`, along a new first axis."""
    return np.asarray(multihost_utils.process_allgather(array)) if count() > 1 else array[None]


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Wait for all, and raise everywhere if any process raised, so that none is left waiting."""
    try:
        yield
    except PPJaxError:
        gather(np.array(True))
        raise
    if (failed := gather(np.array(False))).any():
        raise PPJaxError(f"process {failed.argmax()} could not start; its own message says why")
