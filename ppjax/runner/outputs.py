"""The files that a run leaves in its folder."""

import numbers
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ppjax.analysis.costs import UNITS
from ppjax.analysis.metrics import named
from ppjax.analysis.results import Result, quantile_suffix
from ppjax.core.errors import PPJaxError, unknown
from ppjax.runner.request import Request
from ppjax.storage.atomic import replacing
from ppjax.storage.folder import figure_name

_TAKEN = "step replicate replicates stderr ci_low ci_high diverged finite updates samples rounds deployments".split()
_MOST_FIGURES = 12  # each takes a third of a second; `ppjax plot` draws any other


def check_names(request: Request, against: str | None, quantiles: Sequence[float]) -> None:
    """Refuse before the run what could not be written after it."""
    swept = [key for key, _ in request.grid.axes]
    for unit, allowed in (request.per, UNITS), (against or request.per, [*UNITS, *swept]):
        if unit not in allowed:
            raise unknown("unit", unit, allowed)
    if not all(isinstance(q, numbers.Real) and 0 <= float(q) <= 1 for q in quantiles):
        raise PPJaxError(f"quantiles must be numbers from 0 to 1, but got {quantiles}")
    if request.start and request.per != "steps":
        raise PPJaxError("a run with a start can only count in steps")
    metrics = {"mse", *named(request.metrics)}
    suffixes = {"_stderr", "_replicates", *map(quantile_suffix, quantiles)}
    names = [*_TAKEN, *(metric + suffix for metric in metrics for suffix in suffixes), *metrics, *swept]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise PPJaxError(f"{repeated[0]!r} already names a column of the results; rename that metric or swept key")


def write(
    result: Result, folder: Path, manifest: dict[str, Any], against: str | None, quantiles: Sequence[float]
) -> None:
    from ppjax.plots import curves, figures
    from ppjax.storage import netcdf

    netcdf.save(result, folder / "results.nc", manifest)  # first, as it holds everything
    frame = result.to_frame(quantiles)
    _write_csv(frame, folder / "summary.csv")
    if result.axes and "mse" in result.values:
        paired = dict(
            zip(("difference", "stderr", "ci_low", "ci_high"), map(np.ravel, result.difference()), strict=True)
        )
        _write_csv(frame[[*result.sweep, "step"]].assign(**paired), folder / "differences.csv")
    names = dict(zip(["mse"], result.scalar_metrics, strict=False)) | {metric: metric for metric in result.metrics}
    for name, metric in list(names.items())[:_MOST_FIGURES]:
        if any(np.size(leaf) for leaf in jax.tree.leaves(result.values[metric])):
            figure = curves.plot(
                result, metric, against=against, title=manifest["experiment"], quantiles=quantiles or None
            )
            figures.save(figure, folder / figure_name(name))


def _write_csv(frame: Any, path: Path) -> None:
    def as_text(cell: Any) -> Any:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    texts = {name: column.map(as_text) for name, column in frame.items() if column.dtype.kind not in "biuf"}
    with replacing(path) as partial:
        frame.assign(**texts).rename(columns=as_text).to_csv(partial, index=False, na_rep="nan")
