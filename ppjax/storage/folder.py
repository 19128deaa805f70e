"""An output folder: whose it is, and whether this run may carry on in it."""

import json
import re
from pathlib import Path

from ppjax.core.errors import DifferentRun, PPJaxError
from ppjax.storage import manifest as manifests
from ppjax.storage.atomic import replacing
from ppjax.storage.checkpoints import Checkpoints
from ppjax.storage.manifest import Manifest
from ppjax.tracing.fingerprints import digest

_OUTPUTS = ("results.nc", "summary.csv", "differences.csv", "mse.png", "checkpoints/*.npz")


def figure_name(subject: str, kind: str = "png") -> str:
    """With nothing of users' text that a path would take for more than a name."""
    return re.sub(r"[^\w=.-]+", "_", subject)[:60] + f".{kind}"


class Folder:
    """`rank` is that of this process, among those that share the run."""

    def __init__(self, path: Path, manifest: Manifest, rank: int) -> None:
        self.path, self.rank, self.earlier = path, rank, earlier_run(path, manifest)
        self.replicates_before = self.earlier["replicates"] if self.earlier else 0
        self.recorded = False
        identity = json.dumps([manifest[key] for key in ("seed", "start", "points")], sort_keys=True)
        self.manifest = manifest | {"id": self.earlier["id"] if self.earlier else digest(identity)}
        self.manifest["engines"] = self.earlier["engines"] if self.earlier else []  # the run adds to these
        self.checkpoints = Checkpoints(path / "checkpoints", self.manifest["id"], self.record)

    def aim_for(self, replicates: int) -> None:
        self.manifest["replicates"], self.recorded = replicates, False

    def record(self) -> None:
        """Claim the folder. That waits for the first progress, so a run that cannot start leaves no claim."""
        if not self.recorded:
            with replacing(self.path / manifests.NAME, tag=self.rank) as partial:
                self.checkpoints.folder.mkdir(exist_ok=True)
                partial.write_text(json.dumps(self.manifest, indent=1))
            self.recorded = True


def earlier_run(path: Path, manifest: Manifest) -> Manifest | None:
    """The run that is in the folder, if any. One that `manifest` cannot go on from is refused."""
    if not (path / manifests.NAME).exists():
        if found := [
            file for pattern in (*_OUTPUTS, *map(figure_name, manifest["metrics"])) for file in path.glob(pattern)
        ]:
            raise PPJaxError(f"{found[0]} exists, with no {manifests.NAME} to say what run made it; use a new folder")
        return None
    earlier = manifests.read(path, [*manifest, "id", "engines"])
    if differences := list(manifests.differences(earlier, manifest)):
        raise DifferentRun(path, differences)
    return earlier
