"""Which host runs which replicates, and how each learns the others' results."""

import itertools
import logging
import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from ppjax.core.errors import PPJaxError
from ppjax.runner import hosts
from ppjax.storage.checkpoints import Checkpoints
from ppjax.storage.records import Record

_MANY = 8  # sweep points for each host or worker, which keep it busy by themselves
_LONGEST_NAP = 5.0  # seconds between looks at the folder
_LONGEST_LAG = 90.0  # seconds until a new file shows on another host; NFS remembers a listing for 60


def sharers(points: int, among: int) -> int:
    """How many of `among` should share each point. Wider tiles are faster, so it is one if that leaves none idle."""
    return among if points < _MANY * among else 1


def share(unfinished: list[Record], point: int, points: int, rank: int) -> list[Record]:
    """What host `rank` runs of a point. It does not depend on any host's engine or devices."""
    parts, own = sharers(points, hosts.count()), (rank + point) % hosts.count()
    total, found, before = sum(len(record.replicates) for record in unfinished), [], 0
    for record in unfinished:
        origin = record.replicates.start - before
        found.append(record.within(origin + total * own // parts, origin + total * (own + 1) // parts))
        before += len(record.replicates)
    return [record for record in found if record.replicates]


def require_common_folder(folder: Path) -> None:
    """Or the hosts would wait for each other's checkpoints for ever."""
    if hosts.count() == 1:
        return
    sign = folder / f".host-{hosts.gather(np.array(secrets.randbits(31)))[0]}"
    try:
        with hosts.failing_together():
            if hosts.is_first():
                sign.touch()
            elif not _wait_until(sign.exists, _LONGEST_LAG):
                raise PPJaxError(
                    f"this host's {folder} is not the first host's; use a file system that all of them see"
                )
    finally:
        sign.unlink(missing_ok=True)


def meet_in_folder(checkpoints: Checkpoints, stops: Mapping[int, np.ndarray], replicates: int) -> None:
    """Read the others' checkpoints until every point is whole, however long that takes."""
    seen, missing = set[Path](), list(stops)

    def is_whole() -> bool:
        checkpoints.take_in(seen, stops, replicates)
        missing[:] = [at for at in missing if checkpoints.unfinished(Record(at, range(replicates), 0), stops[at])]
        return not missing

    if not _wait_until(is_whole, 60):
        logging.getLogger("ppjax").info("this host's share is done; waiting for the others")
        _wait_until(is_whole, np.inf)


def exchange(saved: list[np.ndarray], unfinished: list[Record], point: int, points: int) -> None:
    """With no folder: fill in a point's `saved` values, which each host has for its share of `unfinished`."""
    spans = ([it.replicates for it in share(unfinished, point, points, rank)] for rank in range(hosts.count()))
    shares = [np.fromiter(itertools.chain(*own), int) for own in spans]
    padded = np.resize(shares[hosts.rank()], max(map(len, shares)))
    for leaf in (leaf for leaf in saved if leaf.size and len(padded)):
        for numbers, part in zip(shares, hosts.gather(leaf[:, padded]), strict=True):
            leaf[:, numbers] = part[:, : len(numbers)]


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    began = time.monotonic()
    while not (holds := condition()) and (waited := time.monotonic() - began) < seconds:
        time.sleep(min(0.02 + waited / 10, _LONGEST_NAP))
    return holds
