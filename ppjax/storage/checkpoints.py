"""Records that survive the process.

A file holds the records that changed since the last one, and is deleted once all of them have
been superseded. The format is in docs/files.md.
"""

import dataclasses
import io
import itertools
import json
import math
import time
import uuid
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ppjax.core.errors import PPJaxError, warn
from ppjax.core.names import Named
from ppjax.storage import earlier_formats
from ppjax.storage.atomic import PARTIAL, replacing
from ppjax.storage.manifest import FORMAT_VERSION
from ppjax.storage.records import Ledger, Record, Records

_MOST_PENDING_BYTES = 64 << 20
_WRITING_SHARE = 0.01  # of the run time
_DAMAGE = ValueError, LookupError, TypeError, OSError, EOFError, RuntimeError, zipfile.BadZipFile


class Checkpoints(Ledger):
    """`run_id` keeps another run's files from being trusted."""

    def __init__(self, folder: Path, run_id: str, before_writing: Callable[[], None]) -> None:
        super().__init__()
        self.folder, self.run_id, self.before_writing = folder, run_id, before_writing
        self.pending, self.pending_bytes = Records(), 0
        self.written, self.live = Records(), Counter[Path]()  # where each replicate is, and how many each file has
        self.damaged: dict[Path, Exception] = {}
        self.began = self.flushed = time.monotonic()
        self.interval = 1.0

    def load(self, shapes: earlier_formats.Shapes) -> None:
        """Read every file, and change none."""
        found, self.shapes = [], shapes
        for path in sorted(self.folder.glob("*.npz")):
            try:
                found += [(record, path) for record in self._read(path)]
                self.live[path] = 0
            except PPJaxError:
                raise
            except PermissionError as error:
                raise PPJaxError(f"cannot read the checkpoint {path}: {error.strerror}") from None
            except _DAMAGE as error:
                self.damaged[path] = error
        for record, path in sorted(found, key=lambda it: (it[0].done, it[0].state is not None)):
            self.records.add(record)
            self._count(record, path)

    def take_in(self, seen: set[Path], stops: Mapping[int, np.ndarray], replicates: int) -> None:
        """The saves of the first `replicates`, wherever another process has written all of a point's `stops`."""

        def is_finished(entry: dict[str, Any]) -> bool:
            is_wanted = entry["point"] in stops and entry["first"] < replicates
            return is_wanted and bool(np.isin(stops[entry["point"]], entry["steps"]).all())

        for path in set(self.folder.glob("*.npz")) - seen - self.live.keys():
            try:
                with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                    wanted = list(map(is_finished, json.loads(archive["index"].tobytes())["records"]))
                records = itertools.compress(self._read(path), wanted) if any(wanted) else ()
            except _DAMAGE as error:
                if not path.exists():  # its writer has superseded it
                    continue
                raise PPJaxError(f"cannot read another host's checkpoint {path} ({error}); run again") from None
            seen.add(path)
            for record in (it.within(0, replicates) for it in records):
                self.records.add(dataclasses.replace(record, state=None))

    def tidy(self) -> None:
        """Set damaged files aside, and delete those that are superseded or were never finished."""
        for path, error in self.damaged.items():
            aside = self.folder / "damaged" / path.name
            aside = aside.with_stem(f"{path.stem}-{uuid.uuid4().hex}") if aside.exists() else aside
            aside.parent.mkdir(exist_ok=True)
            path.rename(aside)
            message = f"the checkpoint {path} is damaged ({error}), so it is set aside as {aside}"
            warn(f"{message}, and its replicates will be run again")
        for path in self.folder.glob(f"*{PARTIAL}"):
            path.unlink()
        self._delete_unused()

    def rewrite(self, records: Iterable[Record]) -> None:
        """Store these in place of what was loaded. The manifest still tells of the old ones, until all are new."""
        for record in records:
            self._hold(record)
            if self.pending_bytes > _MOST_PENDING_BYTES:
                self._write_pending()
        if any(self.pending):
            self._write_pending()

    def put(self, records: Iterable[Record]) -> None:
        with self.lock:
            for record in records:
                super().put([record])
                self._hold(record)
            if self.wants(self.flushed) or self.pending_bytes > _MOST_PENDING_BYTES:
                self.flush()

    def wants(self, since: float) -> bool:
        return time.monotonic() - since > self.interval

    def flush(self) -> None:
        with self.lock:
            if not any(self.pending):
                return
            began = time.monotonic()
            self.before_writing()
            self._write_pending()
            self.flushed = time.monotonic()
            # A long run can afford to lose a minute, which spares a shared file system.
            self.interval = max(1.0, (self.flushed - began) / _WRITING_SHARE, min((began - self.began) / 20, 60))

    def _hold(self, record: Record) -> None:
        self.pending_bytes += record.nbytes - sum(old.nbytes for old in self.pending.add(record))

    def _write_pending(self) -> None:
        path = self.folder / f"{uuid.uuid4().hex}.npz"
        self._write(path, list(self.pending))
        for record in self.pending:
            self._count(record, path)
        self.pending, self.pending_bytes = Records(), 0
        self._delete_unused()

    def _count(self, record: Record, path: Path) -> None:
        place = Record(record.point, record.replicates, record.done, file=path)
        for sign, it in (1, place), *((-1, old) for old in self.written.add(place)):
            assert it.file is not None
            self.live[it.file] += sign * len(it.replicates)

    def _delete_unused(self) -> None:
        for path in [path for path, replicates in self.live.items() if not replicates]:
            path.unlink(missing_ok=True)
            del self.live[path]

    def _write(self, path: Path, records: list[Record]) -> None:
        leaves: list[np.ndarray] = []

        def listed(named: Named) -> list[object]:
            leaves.extend(named.values())
            return [[name, leaf.dtype.name, leaf.shape] for name, leaf in named.items()]

        entries = [
            {
                "point": record.point,
                "first": record.replicates.start,
                "count": len(record.replicates),
                "done": record.done,
                "steps": record.steps,
                "saved": listed(record.saved),
                "state": None if record.state is None else listed(record.state),
                "ends": [] if record.ends is None else listed({"theta": record.ends}),
            }
            for record in records
        ]
        index = json.dumps({"format_version": FORMAT_VERSION, "run": self.run_id, "records": entries}).encode()
        data = b"".join(leaf.tobytes() for leaf in leaves)
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, index=np.frombuffer(index, np.uint8), data=np.frombuffer(data, np.uint8))

    def _read(self, path: Path) -> list[Record]:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:  # the zip's CRC covers every byte
            index, data = json.loads(archive["index"].tobytes()), io.BytesIO(archive["data"].tobytes())
        if index["format_version"] > FORMAT_VERSION:
            raise PPJaxError(f"{path} was written by a newer ppjax; upgrade to resume this run")
        if index["run"] != self.run_id:
            raise PPJaxError(f"the checkpoint {path} belongs to another run; move it out of the folder")

        def take(dtype: Any, shape: list[int]) -> np.ndarray:
            return np.frombuffer(data.read(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)

        if index["format_version"] < FORMAT_VERSION:
            return [earlier_formats.record(entry, take, self.shapes, self.folder.parent) for entry in index["records"]]

        def named(entries: list[list[Any]]) -> Named:
            return {name: take(dtype, shape) for name, dtype, shape in entries}

        return [
            Record(
                entry["point"],
                range(entry["first"], entry["first"] + entry["count"]),
                entry["done"],
                tuple(entry["steps"]),
                named(entry["saved"]),
                None if entry["state"] is None else named(entry["state"]),
                named(entry.get("ends", [])).get("theta"),
            )
            for entry in index["records"]
        ]
