"""Plots from a finished run's folder."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ppjax import presets
from ppjax.analysis.results import Result
from ppjax.core.errors import PPJaxError
from ppjax.plots import curves
from ppjax.storage import netcdf
from ppjax.storage.manifest import NAME as MANIFEST
from ppjax.theory.check import bound
from ppjax.theory.predict import predict


def redraw(
    folder: Path, metric: str | None, against: str | None, kind: str, predicted: bool, bounded: bool
) -> Iterator[Path]:
    result, folder = netcdf.load(folder), folder if folder.is_dir() else folder.parent
    if (predicted or bounded) and metric not in (None, "mse"):
        raise PPJaxError("the prediction and the bound are for mse alone")
    overlays = _overlays(result, folder, predicted, bounded) if predicted or bounded else {}
    figures = {"": curves.plot(result, metric, against=against, overlays=overlays)}
    if len(result.axes) == 2:
        figures["-heatmap"] = curves.heat_map(result, metric)
    for suffix, figure in figures.items():
        path = folder / f"{metric or result.scalar_metrics[0]}{suffix}.{kind}"
        curves.save(figure, path)
        yield path


def _overlays(result: Result, folder: Path, predicted: bool, bounded: bool) -> dict[str, np.ndarray]:
    manifest = json.loads((folder / MANIFEST).read_text()) if (folder / MANIFEST).is_file() else {}
    if manifest.get("preset") not in presets.PRESETS or manifest["start"]:
        # A result file names no code to run, so only a preset can be rebuilt from it.
        raise PPJaxError("only a preset's run can be overlaid here; in Python, pass overlays= to pp.plot")
    lines: dict[str, list[np.ndarray]] = {}
    for point in result.points:
        experiment = presets.PRESETS[manifest["preset"]](**manifest["settings"], **point)
        stops, repeats = np.unique(result.select(**point).spent["steps"], return_inverse=True)
        if predicted:
            lines.setdefault("predicted", []).append(predict(experiment, steps=stops[-1], save_at=stops).mse[repeats])
        if bounded:
            found = bound(experiment, steps=stops[-1], save_at=stops)
            finite = np.isfinite(found.total).all()
            name = "bound" if finite else "bound's transient term (its other term is infinite)"
            lines.setdefault(name, []).append((found.total if finite else found.transient)[repeats])
    return {name: np.reshape(each, result.mse.shape) for name, each in lines.items()}
