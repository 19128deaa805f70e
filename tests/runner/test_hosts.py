"""Sharing a run between hosts, and between the devices of one."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ppjax as pp
from ppjax.runner import hosts, sharing
from ppjax.storage.records import Record
from tests.helpers import ppjax
from tests.runner.cluster import two_tasks

OPTIONS = {"steps": 200, "replicates": 4000, "precision": 0.1, "sweep": {"eps": [0.1, 0.2, 0.3]}, "progress": False}

# The hosts differ in their engine and workers, and the second is late with every job.
HOST = f"""
import sys, time, jax, numpy as np, ppjax as pp, pytest
from ppjax.runner import batch, hosts, job, sharing

jax.distributed.initialize()
folder, rank, advance = sys.argv[1], jax.process_index(), job.Job.advance
job.Job.advance = lambda job: (time.sleep(0.05 * rank), advance(job))[1]

def run(out):
    return pp.run(pp.presets.gaussian, **{OPTIONS}, out=out, engine=["auto", "scan"][rank], workers=2 - rank)

np.save(f"{{folder}}/loose-{{rank}}", run(None).values["mse"])

sharing._LONGEST_LAG = 0.1
with pytest.raises(pp.PPJaxError, match=["process 1 could not start", "file system that all of them see"][rank]):
    run(f"{{folder}}/apart-{{rank}}")

def run_without_collectives(self, progress, real=batch.Batch.run):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(hosts, "multihost_utils")
        return real(self, progress)

sharing._LONGEST_LAG, batch.Batch.run = 90, run_without_collectives
np.save(f"{{folder}}/met-{{rank}}", run(f"{{folder}}/out").values["mse"])
"""


@pytest.mark.slow
def test_unlike_hosts_meet_in_the_folder_with_no_collective_that_could_time_out(tmp_path):
    done = two_tasks([sys.executable, "-c", HOST, tmp_path], tmp_path)
    assert done.returncode == 0, done.stderr
    alone = pp.run(pp.presets.gaussian, **OPTIONS).values["mse"]
    assert 64 < alone.shape[-1] < 4000  # so it took several batches
    for found in (np.load(tmp_path / f"{name}-{rank}.npy") for name in ("loose", "met") for rank in (0, 1)):
        np.testing.assert_allclose(found, alone, rtol=1e-4, atol=1e-3)  # normal draws are float32
    assert np.array_equal(pp.load(tmp_path / "out").values["mse"], found)
    assert not (tmp_path / "apart-0").exists()


@pytest.mark.parametrize("points", [1, 5, 24])
def test_the_hosts_shares_are_even_and_cover_what_is_left(points, monkeypatch):
    monkeypatch.setattr(hosts, "count", lambda: 3)
    left, loads = [Record(0, range(2, 3), 5), Record(0, range(7, 13), 0)], np.zeros(3)
    for point in range(points):
        shares = [[n for it in sharing.share(left, point, points, rank) for n in it.replicates] for rank in range(3)]
        assert sorted(sum(shares, [])) == [2, *range(7, 13)]  # noqa: RUF017
        loads += list(map(len, shares))
    assert np.ptp(loads) <= 1


@pytest.mark.skipif(importlib.util.find_spec("mpi4py") is not None, reason="with mpi4py there is no error")
def test_the_error_under_open_mpi_5_says_what_it_needs(tmp_path):
    mpirun = {f"OMPI_COMM_WORLD_{name}": value for name, value in {"SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"}.items()}
    done = ppjax("run", "svm", "--distributed", cwd=tmp_path, env=os.environ | mpirun)
    assert re.search(r"cannot join a distributed job.*Open MPI 5.*mpi4py", done.stderr)


DEVICES = """
import numpy as np
from tests.engine.test_threads import SWEEP, on_gpu, run, study

for options in SWEEP | {"replicates": 33}, {"settings": {"c0": 2.0, "shift": 0.0}, "replicates": 500}:
    with on_gpu() as launches:
        found = run(study, steps=20, engine="kernel", workers=1, **options)
    assert {launch.threads for launch in launches} == {128}  # two points of 64, or a quarter of 512
    expected = run(study, steps=20, engine="scan", **options)
    np.testing.assert_allclose(found.values["mse"], expected.values["mse"], rtol=1e-9)
"""


@pytest.mark.slow
def test_the_threads_share_replicates_or_points_between_devices():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run(
        [sys.executable, "-c", DEVICES], env=environment, cwd=Path(__file__).parents[2], check=True, timeout=240
    )
