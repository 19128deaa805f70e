"""Records of tiles, kept in memory and, given a folder, in checkpoint files.

A file holds the records that changed since the last one, and is deleted once all of them have
been superseded. The format is in docs/files.md.
"""

import dataclasses
import json
import math
import threading
import time
import uuid
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from ppjax.core.errors import PPJaxError, PPJaxWarning
from ppjax.engine.layout import Layout
from ppjax.storage.atomic import replacing
from ppjax.storage.records import Record

FORMAT_VERSION = 2

_MOST_PENDING_BYTES = 64 << 20
_WRITING_SHARE = 0.01  # of the run time


class Ledger:
    """The furthest record of every tile."""

    def __init__(self) -> None:
        self.points: dict[int, dict[int, Record]] = defaultdict(dict)

    def put(self, records: Iterable[Record]) -> None:
        for record in records:
            self.points[record.point][record.first] = dataclasses.replace(record, state=None)

    def wants(self, since: float) -> bool:
        """Whether a tile last recorded at time `since` should be recorded again."""
        return False

    def flush(self) -> None:
        """Make all that was put durable."""


class Checkpoints(Ledger):
    """A ledger that survives the process. `run_id` keeps another run's files from being trusted."""

    def __init__(self, folder: Path, run_id: str, before_writing: Callable[[], None]) -> None:
        super().__init__()
        self.folder, self.run_id, self.before_writing = folder, run_id, before_writing
        self.pending: dict[tuple[int, int], Record] = {}
        self.homes: dict[tuple[int, int], Path] = {}
        self.live: Counter[Path] = Counter()
        self.lock = threading.RLock()
        self.began = self.flushed = time.monotonic()
        self.interval = 1.0

    def load(self) -> list[Path]:
        """Read every file, and return those that are of no more use."""
        paths = sorted(self.folder.glob("*.npz"))
        for path in paths:
            try:
                records = _read(path, self.run_id)
            except PPJaxError:
                raise
            except (
                ValueError,
                KeyError,
                TypeError,
                OSError,
                EOFError,
                RuntimeError,
                zipfile.BadZipFile,
            ) as error:
                message = f"the checkpoint {path} is damaged ({error}), so its replicates will be run again"
                warnings.warn(message, PPJaxWarning, stacklevel=2)
                continue
            for record in records:
                known = self.points[record.point].get(record.first)
                if known is None or (record.done, record.layout.replicates) > (known.done, known.layout.replicates):
                    self.points[record.point][record.first] = record
                    self.homes[record.point, record.first] = path
        self.live.update(self.homes.values())
        return [path for path in paths if path not in self.live]

    def put(self, records: Iterable[Record]) -> None:
        records = list(records)
        with self.lock:
            super().put(records)
            self.pending.update({(record.point, record.first): record for record in records})
            if self.wants(self.flushed) or sum(record.nbytes for record in self.pending.values()) > _MOST_PENDING_BYTES:
                self.flush()

    def wants(self, since: float) -> bool:
        return time.monotonic() - since > self.interval

    def flush(self) -> None:
        with self.lock:
            if not self.pending:
                return
            began, path = time.monotonic(), self.folder / f"{uuid.uuid4().hex}.npz"
            self.before_writing()
            _write(path, self.run_id, list(self.pending.values()))
            for tile in self.pending:
                if old := self.homes.get(tile):
                    self.live[old] -= 1
                    if not self.live[old]:
                        old.unlink(missing_ok=True)
                self.homes[tile] = path
            self.live[path] = len(self.pending)
            self.pending.clear()
            self.flushed = time.monotonic()
            # A long run can afford to lose a minute, which spares a shared file system.
            self.interval = max(1.0, (self.flushed - began) / _WRITING_SHARE, min((began - self.began) / 20, 60))


def _write(path: Path, run_id: str, records: list[Record]) -> None:
    def shapes(leaves: Iterable[np.ndarray]) -> list[object]:
        return [[leaf.dtype.str, leaf.shape] for leaf in leaves]

    entries = [
        {
            **vars(record),
            "layout": vars(record.layout),
            "saved": shapes(record.saved),
            "state": None if record.state is None else shapes(record.state),
        }
        for record in records
    ]
    index = json.dumps({"format_version": FORMAT_VERSION, "run": run_id, "records": entries}).encode()
    data = b"".join(leaf.tobytes() for record in records for leaf in (*record.saved, *(record.state or ())))
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, index=np.frombuffer(index, np.uint8), data=np.frombuffer(data, np.uint8))


def _read(path: Path, run_id: str) -> list[Record]:
    with (
        path.open("rb") as file,
        np.load(file, allow_pickle=False) as archive,
    ):  # the zip's CRC covers every byte
        index, data = json.loads(archive["index"].tobytes()), archive["data"]
    if index["format_version"] > FORMAT_VERSION:
        raise PPJaxError(f"{path} was written by a newer ppjax; upgrade to resume this run")
    if index["run"] != run_id:
        raise PPJaxError(f"the checkpoint {path} belongs to another run; move it out of the folder")
    offset = 0

    def next_leaf(dtype: str, shape: list[int]) -> np.ndarray:
        nonlocal offset
        leaf = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
        offset += leaf.nbytes
        return leaf

    return [
        Record(
            entry["point"],
            entry["first"],
            Layout(**entry["layout"]),
            entry["done"],
            tuple(entry["steps"]),
            tuple(next_leaf(*leaf) for leaf in entry["saved"]),
            None if entry["state"] is None else tuple(next_leaf(*leaf) for leaf in entry["state"]),
        )
        for entry in index["records"]
    ]
