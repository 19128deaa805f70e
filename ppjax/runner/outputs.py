"""The files that a run leaves in its folder."""

from pathlib import Path
from typing import Any

import numpy as np

from ppjax.analysis.costs import UNITS
from ppjax.analysis.metrics import named
from ppjax.analysis.results import Result
from ppjax.core.errors import PPJaxError, unknown
from ppjax.runner.request import Request
from ppjax.storage.atomic import replacing

_TAKEN = "step replicate replicates stderr ci_low ci_high diverged finite updates samples rounds deployments".split()


def check_names(request: Request, against: str | None) -> None:
    """Refuse before the run what could not be written after it."""
    for unit in request.per, against or request.per:
        if unit not in UNITS:
            raise unknown("unit", unit, UNITS)
    if request.start and request.per != "steps":
        raise PPJaxError("a run with a start can only count in steps")
    metrics = {"mse", *named(request.metrics)}
    derived = [f"{metric}_{suffix}" for metric in metrics for suffix in ("stderr", "replicates")]
    names = [*_TAKEN, *derived, *metrics, *(key for key, _ in request.grid.axes)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise PPJaxError(f"{repeated[0]!r} already names a column of the results; rename that metric or swept key")


def write(result: Result, folder: Path, manifest: dict[str, Any], against: str | None) -> None:
    from ppjax.plots import curves
    from ppjax.storage import netcdf

    netcdf.save(result, folder / "results.nc", manifest)  # first, as it holds everything
    frame = result.to_frame()
    _write_csv(frame, folder / "summary.csv")
    if result.axes and "mse" in result.values:
        paired = dict(
            zip(("difference", "stderr", "ci_low", "ci_high"), map(np.ravel, result.difference()), strict=True)
        )
        _write_csv(frame[[*result.sweep, "step"]].assign(**paired), folder / "differences.csv")
    if result.scalar_metrics:
        curves.save(curves.plot(result, against=against, title=manifest["experiment"]), folder / "mse.png")


def _write_csv(frame: Any, path: Path) -> None:
    def as_text(cell: Any) -> Any:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    texts = {name: column.map(as_text) for name, column in frame.items() if column.dtype.kind not in "biuf"}
    with replacing(path) as partial:
        frame.assign(**texts).rename(columns=as_text).to_csv(partial, index=False, na_rep="nan")
