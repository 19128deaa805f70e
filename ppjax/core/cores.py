"""How many compiled calls to make at once."""

import os

import jax


def default_workers() -> int:
    """A compiled call uses one core, or all the devices."""
    if jax.default_backend() != "cpu" or jax.local_device_count() > 1:
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
