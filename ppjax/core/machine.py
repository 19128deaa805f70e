"""The cores and memory that this process may use, which a container or a scheduler may have limited."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def default_workers() -> int:
    """A compiled call uses one core, or all the devices."""
    return cores() if jax.default_backend() == "cpu" and jax.local_device_count() == 1 else 1


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(time / period) for time, period in quotas), *_from_slurm("CPUS_PER_TASK")])


def memory() -> int:
    limits = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    by_cpu = [each * count for each in _from_slurm("MEM_PER_CPU") for count in _from_slurm("CPUS_ON_NODE")]
    megabytes = _from_slurm("MEM_PER_NODE") + by_cpu
    return min([psutil.virtual_memory().total, *(size for (size,) in limits), *(size << 20 for size in megabytes)])


def device_memory() -> int:
    """What a tile may take. It is copied to the host for a checkpoint, so it must fit there too."""
    card = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")  # a CPU reports none
    return min(memory(), card) if card else memory()


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for each control group of version 1 or 2 that holds this process and sets them."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (_GROUPS / controllers / it for it in (own, *own.parents)):
                if all(os.access(group / file, os.R_OK) for file in files):
                    words = [word for file in files for word in (group / file).read_text().split()]
                    if all(map(str.isdigit, words)):  # no limit is "max" or -1
                        yield list(map(int, words))


def _from_slurm(name: str) -> list[int]:
    """Not every cluster puts its limits in a control group. 0 means none."""
    value = os.environ.get(f"SLURM_{name}", "")
    return [int(value)] if value.isdigit() and int(value) else []
