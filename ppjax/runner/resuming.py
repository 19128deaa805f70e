"""Taking up a folder where an earlier run left it."""

import contextlib
import functools
import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ppjax.core.errors import DifferentRun
from ppjax.core.names import Named, by_name
from ppjax.engine.task import Saved
from ppjax.model.agents.protocol import Chain
from ppjax.runner import hosts, replay, sharing
from ppjax.runner.points import Points
from ppjax.storage import locks, manifest
from ppjax.storage.folder import Folder, earlier_run
from ppjax.storage.records import Record


@contextlib.contextmanager
def claim(path: Path, points: Points) -> Iterator[Folder]:
    """Lock the folder against other runs, and load what an earlier one left. A refusal changes nothing."""
    asked, existed = points.manifest(), path.exists()
    with contextlib.ExitStack() as stack:
        with hosts.failing_together():
            earlier_run(path, asked)  # that it is another run's says more than that it is busy
            if hosts.is_first():
                stack.callback(locks.acquire(path).release)
                if not existed:
                    stack.callback(_leave_no_empty_folder, path)
            folder = Folder(path, asked, hosts.rank())
            folder.checkpoints.load(functools.cache(functools.partial(_shapes, points)))
            renewed = [record for number in range(len(points)) for record in _checked(folder, points, number)]
        sharing.require_common_folder(path)
        for record in renewed:
            folder.checkpoints.records.add(record)
        if hosts.is_first():
            folder.checkpoints.tidy()
            folder.checkpoints.rewrite(renewed)
        hosts.wait_for_all()
        yield folder


def _leave_no_empty_folder(path: Path) -> None:
    if not (path / manifest.NAME).exists():
        with contextlib.suppress(OSError):
            for name in locks.FILES:
                (path / name).unlink(missing_ok=True)
            path.rmdir()


def _shapes(points: Points, number: int) -> tuple[Named, Named, bool]:
    task, outline = points[number]
    return by_name(outline.saved), by_name(outline.state), isinstance(task.experiment.problem.agents, Chain)


def _checked(folder: Folder, points: Points, number: int) -> Iterator[Record]:
    """Replay a point whose fingerprints prove nothing. Yield its records that need new names or a new format."""
    earlier, checkpoints = folder.earlier, folder.checkpoints.records.points[number]
    if not earlier or manifest.is_same_program(earlier, folder.manifest, number):
        return
    alike = defaultdict(list)
    for record in checkpoints or _from_results(folder.path, number):
        alike[replay.leaf_names(record)].append(record)
    for records in alike.values():
        logging.getLogger("ppjax").info(
            "replaying part of the run in %s, to see that this code gives its values", folder.path
        )
        point = points[number]
        try:
            trial = replay.Replay(point, records, points.request.start, points.request.engine)
            names = trial.new_names({*by_name(point.outline.saved), *by_name(point.outline.state)})
            trial.require_same_values()
        except replay.Mismatch as mismatch:
            causes = [*manifest.request_differences(earlier, folder.manifest), points.grid.about(number, str(mismatch))]
            raise DifferentRun(folder.path, [*causes, *manifest.suspects(earlier, folder.manifest, number)]) from None
        if checkpoints and (names or earlier["format_version"] < manifest.FORMAT_VERSION):
            yield from (replay.renamed(record, names) for record in records)


def _from_results(path: Path, number: int) -> list[Record]:
    """Results whose checkpoints are gone must not be overwritten by another code's either."""
    from ppjax.storage import netcdf  # slow to import

    if not (path / "results.nc").exists():
        return []
    result = netcdf.load(path)
    result = result.select(**result.points[number])
    steps, rows = np.unique(result.spent["steps"], return_index=True)
    saved = {name: leaf[rows] for name, leaf in by_name(Saved(result.values, result.finite)).items()}
    return [Record(number, range(result.replicates), int(steps[-1]), tuple(steps.tolist()), saved)]
