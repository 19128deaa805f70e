"""An output folder: whose it is, and whether this run may carry on in it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ppjax.core.errors import PPJaxError
from ppjax.storage.atomic import replacing
from ppjax.storage.checkpoints import FORMAT_VERSION, Checkpoints
from ppjax.storage.identity import CHECKSUM, checksum

MANIFEST = "run.json"
_OUTPUTS = ("results.nc", "summary.csv", "differences.csv", "mse.png", "checkpoints/*.npz")


class Folder:
    def __init__(self, path: Path, manifest: dict[str, Any], rank: int) -> None:
        self.path, self.manifest, self.rank = path, manifest, rank
        earlier = self._earlier()
        if earlier:
            _refuse_if_different(path, earlier, self.manifest)
        self.replicates_before = earlier["replicates"] if earlier else 0
        self.recorded = False
        identity = json.dumps([self.manifest[key] for key in ("seed", "start", "points")], sort_keys=True)
        run_id = earlier["id"] if earlier else checksum(identity.encode())
        self.manifest["id"] = run_id
        self.checkpoints = Checkpoints(path / "checkpoints", run_id, self.record)

    def aim_for(self, replicates: int) -> None:
        self.manifest["replicates"], self.recorded = replicates, False

    def record(self) -> None:
        """Claim the folder. That waits for the first progress, so a run that cannot start leaves no claim."""
        if not self.recorded:
            with replacing(self.path / MANIFEST, tag=self.rank) as partial:
                self.checkpoints.folder.mkdir(exist_ok=True)
                partial.write_text(json.dumps(self.manifest, indent=1))
            self.recorded = True

    def _earlier(self) -> dict[str, Any] | None:
        path = self.path / MANIFEST
        if not path.exists():
            if found := [file for pattern in _OUTPUTS for file in self.path.glob(pattern)]:
                raise PPJaxError(f"{found[0]} exists, with no {MANIFEST} to say what run made it; use a new folder")
            return None
        try:
            earlier = json.loads(path.read_text())
            if earlier["format_version"] > FORMAT_VERSION:
                raise PPJaxError(f"{self.path} was written by a newer ppjax; upgrade to resume this run")
            return {key: earlier[key] for key in [*self.manifest, "id"]}
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            raise PPJaxError(f"{path} is damaged, so the folder's contents cannot be trusted; use a new one") from None


def _refuse_if_different(path: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    if differences := list(_differences(old, new)):
        shown = "; ".join(dict.fromkeys(differences[:3]))
        raise PPJaxError(f"{path} holds a different run ({shown}); use a new folder, or delete that one")


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    yield from _changed(old, new, ("seed", "start", "per", "sweep", "metrics"))
    if old["points"] != new["points"] and old["sweep"] == new["sweep"]:
        # Settings that build the same experiment, such as a data file's new path, do not count.
        yield from _changed(old, new, ("experiment",))
        yield from _changed(old["settings"], new["settings"], absent="the default")
        yield from next(_changed(a, b) for a, b in zip(old["points"], new["points"], strict=True) if a != b)
    for key in ("steps", "replicates"):
        if new[key] < old[key]:
            yield f"{key} was {old[key]:,}, and can grow but not shrink to {new[key]:,}"
    within = [step for step in new["saved_steps"] if step <= old["steps"]]
    if new["steps"] >= old["steps"] and within not in (old["saved_steps"], old["saved_steps"][:-1]):
        yield f"it saved at other steps up to {old['steps']:,}"


def _changed(old: dict[str, Any], new: dict[str, Any], keys: Any = None, absent: str = "absent") -> Iterator[str]:
    for key in keys or {**old, **new}:
        before, now = old.get(key, absent), new.get(key, absent)
        if json.dumps(before) != json.dumps(now) and (before != now or isinstance(now, dict)):
            yield (
                f"the data in {key} have changed"
                if str(now).startswith(CHECKSUM)
                else f"{key} was {before}, and is now {now}"
            )
