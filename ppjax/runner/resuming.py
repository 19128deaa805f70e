"""Taking up a folder where an earlier run left it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from ppjax.core.errors import PPJaxError
from ppjax.runner import hosts
from ppjax.runner.request import Request
from ppjax.storage.atomic import PARTIAL
from ppjax.storage.folder import MANIFEST, Folder


@contextlib.contextmanager
def claim(path: Path, request: Request) -> Iterator[Folder]:
    """Lock the folder against other runs, and load what an earlier one left."""
    lock, existed = filelock.FileLock(path / ".lock", blocking=False), path.exists()
    try:
        with hosts.failing_together():
            if hosts.is_first():
                _acquire(path, lock)
            folder = Folder(path, request.manifest(), hosts.rank())
            useless = folder.checkpoints.load()
        if hosts.is_first():
            for file in [*useless, *path.glob(f"checkpoints/*{PARTIAL}")]:
                file.unlink()
        hosts.wait_for_all()
        yield folder
    finally:
        if lock.is_locked and not existed and not (path / MANIFEST).exists():
            with contextlib.suppress(OSError):  # a run that never started leaves no empty folder
                (path / ".lock").unlink()
                path.rmdir()
        lock.release()


def _acquire(path: Path, lock: filelock.BaseFileLock) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise PPJaxError(f"another process is running in {path}; wait for it, or use a new folder") from None
    except OSError as error:
        raise PPJaxError(f"cannot use {path} as an output folder: {error.strerror}") from None
