import os
import shutil
import subprocess
import sys

import pytest

# Two tasks as srun would start them. With "kill", the second dies once there is a checkpoint.
TWO_TASKS = """
ip link set lo up
export SLURM_JOB_ID=1 SLURM_STEP_NODELIST=localhost SLURM_NTASKS=2 SLURM_LOCALID=0
mode=$1 folder=$2; shift 2
SLURM_PROCID=0 "$@" & first=$!
SLURM_PROCID=1 "$@" & second=$!
if [ $mode = kill ]; then
    until ls "$folder"/checkpoints/*.npz || ! kill -0 $first; do sleep 0.05; done 2>/dev/null
    kill -9 $second; sleep 0.3; kill -9 $first
fi
wait $first && wait $second
"""


def two_tasks(command, folder, kill=False):
    # JAX's coordinator listens on every interface, so the tasks get a network of only loopback.
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
    if sys.platform != "linux" or not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("needs unshare and ip, to make a network namespace")
    if subprocess.run([*isolated, "ip", "link", "set", "lo", "up"], capture_output=True).returncode:
        pytest.skip("this machine does not allow a network namespace")
    arguments = [*isolated, "sh", "-c", TWO_TASKS, "sh", "kill" if kill else "finish", folder, *command]
    environment = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    return subprocess.run(
        arguments, capture_output=True, text=True, timeout=240, env=environment | {"JAX_PLATFORMS": "cpu"}
    )
