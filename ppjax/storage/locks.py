"""Keeping a second process out of a folder, but never one that comes after a crash."""

import errno
import logging
from pathlib import Path

import filelock

from ppjax.core.errors import PPJaxError

FILES = ".lock", ".lease"

_NO_FLOCK = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP
_LEASE_SECONDS = 15.0  # processes must agree on it


def acquire(folder: Path) -> filelock.BaseFileLock:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return _flock(folder) or _lease(folder)
    except filelock.Timeout:
        raise PPJaxError(f"another process is running in {folder}; wait for it, or use a new folder") from None
    except OSError as error:
        raise PPJaxError(f"cannot use {folder} as an output folder: {error.strerror}") from None


def _flock(folder: Path) -> filelock.BaseFileLock | None:
    """The system lets go of it when its holder dies."""
    lock = filelock.FileLock(folder / FILES[0], fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except OSError as error:
        if error.errno in _NO_FLOCK:
            return None
        raise
    return lock


def _lease(folder: Path) -> filelock.BaseFileLock:
    """Its holder keeps renewing it, which is all that another host can see of whether that one lives."""
    lease = filelock.SoftFileLease(folder / FILES[1], lease_duration=_LEASE_SECONDS)
    try:
        lease.acquire(blocking=False)
    except filelock.Timeout:
        logging.getLogger("ppjax").info(
            "waiting %g s to see whether the run in %s is still alive", _LEASE_SECONDS, folder
        )
        lease.acquire(timeout=1.5 * _LEASE_SECONDS)
    return lease
