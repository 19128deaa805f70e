import os

import psutil
import pytest

import ppjax as pp
from ppjax.core import machine

GB = 10**9
VERSION_1 = "4:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/\n"


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """A machine of 64 cores and 500 GB, in control groups with the given files."""
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: type("Memory", (), {"total": 500 * GB}))
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}".rstrip() + "\n")

    return write


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [
        ({}, 64, 500 * GB),
        ({"membership": "0::/", "cpu.max": "max 100000", "memory.max": "max"}, 64, 500 * GB),
        ({"membership": "0::/", "cpu.max": "250000 100000", "memory.max": GB}, 3, GB),
        ({"membership": "0::/job/step", "job/memory.max": 2 * GB, "job/step/memory.max": "max"}, 64, 2 * GB),
        (
            {
                "membership": VERSION_1,
                "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
                "memory/memory.limit_in_bytes": 3 * GB,
                "cpu,cpuacct/job/cpu.cfs_quota_us": 50_000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 100_000,
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100_000,
            },
            1,
            3 * GB,
        ),
    ],
    ids=["no groups", "no limits", "a container", "a job above its step", "version 1"],
)
def test_the_tightest_control_group_counts(files, cores, memory, groups):
    groups(files)
    assert (machine.cores(), machine.memory()) == (cores, memory)


@pytest.mark.parametrize(
    ("variables", "cores", "memory"),
    [
        ({"CPUS_PER_TASK": "4", "MEM_PER_NODE": "2048"}, 4, 2 << 30),
        ({"CPUS_ON_NODE": "6", "MEM_PER_CPU": "1024"}, 64, 6 << 30),
        ({"MEM_PER_NODE": "0"}, 64, 500 * GB),
    ],
)
def test_slurms_limits_count(variables, cores, memory, groups, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert (machine.cores(), machine.memory()) == (cores, memory)


def test_a_run_past_the_containers_memory_is_refused(groups):
    groups({"membership": "0::/", "memory.max": 3 * GB})
    with pytest.raises(pp.PPJaxError, match=r"results need [\d.]+ GB, but this process may use 3.0 GB"):
        pp.run(pp.presets.gaussian, steps=10**6, replicates=10**7, workers=1)
