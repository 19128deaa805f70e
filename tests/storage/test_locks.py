"""On a file system with no flock."""

import errno
import os
import socket

import pytest

import ppjax as pp
from ppjax.storage import locks

fcntl = pytest.importorskip("fcntl")


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], ids=errno.errorcode.get, autouse=True)
def no_flock(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 1.0)


def test_a_live_run_keeps_its_folder_and_one_that_died_on_another_host_does_not(tmp_path):
    (tmp_path / ".lock").write_text("123\nanother-host\n")  # as filelock's own fallback leaves it
    held = locks.acquire(tmp_path)
    left_behind = (tmp_path / ".lease").read_text()
    with pytest.raises(pp.PPJaxError, match="another process is running"):
        locks.acquire(tmp_path)
    held.release()

    assert socket.gethostname() in left_behind
    (tmp_path / ".lease").write_text(left_behind.replace(socket.gethostname(), "another-host"))
    requeued = locks.acquire(tmp_path)
    assert requeued.is_locked
    requeued.release()
