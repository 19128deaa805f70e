"""Real processes, stopped in the ways that a cluster stops them."""

import os
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import ppjax as pp
from tests.helpers import command, ppjax
from tests.runner.cluster import two_tasks

pytestmark = pytest.mark.xdist_group("interruptions")

STEPS, REPLICATES = 60_000_000, 11
RUN = "run", "svm", "--set=m=60", f"--steps={STEPS}", f"--replicates={REPLICATES}", "--quiet"


@pytest.fixture(scope="module", autouse=True)
def on_the_cpu():
    """The run's length suits a CPU, which can also pose as several devices."""
    jax.devices()  # so that this process keeps its own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_PLATFORMS", "cpu")
        yield


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    ppjax(*RUN, "--out", folder, check=True)
    return pp.load(folder).values["mse"]


def checkpoints(folder):
    return set(folder.glob("checkpoints/*.npz"))


def until_a_new_checkpoint(folder, process):
    before, deadline = checkpoints(folder), time.monotonic() + 120
    while not checkpoints(folder) - before:
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return process


def start(arguments, **options):
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def command_after(statement, *arguments):
    script = f"import resource, signal; from ppjax.__main__ import main; {statement}; main()"
    return [sys.executable, "-c", script, *map(str, arguments)]


@pytest.mark.slow
def test_after_any_interruption_the_same_command_gives_the_same_bits(tmp_path, unbroken):
    hear_ctrl_c = "signal.signal(signal.SIGINT, signal.default_int_handler)"  # background jobs ignore it
    for number in signal.SIGKILL, signal.SIGINT, signal.SIGTERM:
        process = until_a_new_checkpoint(tmp_path, start(command_after(hear_ctrl_c, *RUN, "--out", tmp_path)))
        if number == signal.SIGKILL:
            with pytest.raises(pp.PPJaxError, match="another process is running"):
                pp.run(pp.presets.svm(m=60), steps=STEPS, replicates=REPLICATES, out=tmp_path)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode != 0

    # A limit on file size fails a write part-way, as a full disk does.
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))"
    full = subprocess.run(command_after(limit, *RUN, "--out", tmp_path), capture_output=True, text=True)
    assert full.returncode == 1
    assert full.stderr.splitlines()[-1].startswith("error: cannot write")

    resumed = ppjax(*RUN, "--out", tmp_path)
    assert "going on from the checkpoints" in resumed.stderr
    assert np.array_equal(pp.load(tmp_path).values["mse"], unbroken)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.slow
def test_a_run_shards_unevenly_and_resumes_on_another_number_of_devices(tmp_path, unbroken):
    process = start(command(*RUN, "--out", tmp_path), env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"})
    until_a_new_checkpoint(tmp_path, process).terminate()
    process.communicate(timeout=60)
    resumed = ppjax(*RUN, "--out", tmp_path, env=os.environ | {"JAX_NUM_CPU_DEVICES": "3"})
    assert "going on from the checkpoints" in resumed.stderr
    np.testing.assert_allclose(pp.load(tmp_path).values["mse"], unbroken, rtol=1e-6)


@pytest.mark.slow
def test_two_processes_share_a_run_and_resume_after_one_dies(tmp_path, unbroken):
    arguments = command(*RUN, "--distributed", "--out", tmp_path)
    assert two_tasks(arguments, tmp_path, kill=True).returncode != 0
    assert checkpoints(tmp_path)
    finished = two_tasks(arguments, tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("standard error") == 1
    np.testing.assert_allclose(pp.load(tmp_path).values["mse"], unbroken, rtol=1e-6)
