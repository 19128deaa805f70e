"""Plots from a finished run's folder."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ppjax import presets
from ppjax.analysis.results import label
from ppjax.cli import config
from ppjax.core.errors import PPJaxError, unknown
from ppjax.model.experiment import Experiment
from ppjax.plots import agents, figures
from ppjax.plots.curves import plot
from ppjax.plots.feature import plot_feature
from ppjax.plots.heat_map import heat_map
from ppjax.plots.movement import MOST_EXPERIMENTS
from ppjax.runner.sweeps import Grid
from ppjax.storage import manifest as manifests
from ppjax.storage import netcdf
from ppjax.storage.folder import figure_name
from ppjax.theory.bound import bound
from ppjax.theory.predict import predict


class Stored:
    """A run's result, or the part of it `at` some swept values. Its experiments can be built again, and are checked."""

    def __init__(self, path: Path, at: Iterable[str], factory: str | None, settings: Iterable[str]) -> None:
        self.whole, self.folder = netcdf.load(path), path if path.is_dir() else path.parent
        self.factory, self.settings, self.point = factory, list(settings), dict(map(self._swept_value, at))
        self.result = self.whole.select(**self.point)

    def curves(self, metric: str | None, kind: str, predicted: bool, bounded: bool, **options: Any) -> Iterator[Path]:
        if (predicted or bounded) and metric not in (None, "mse"):
            raise PPJaxError("the prediction and the bound are for mse alone")
        overlays = self._overlays(predicted, bounded) if predicted or bounded else {}
        name = metric or self.result.metrics[0]
        against = f"-{options['against']}" * (options["against"] in self.result.sweep)
        drawn = {name + against: plot(self.result, metric, overlays=overlays, **options)}
        if len(self.result.axes) == 2:
            drawn[f"{name}-heatmap"] = heat_map(self.result, metric, entries=options["entries"], scale=options["scale"])
        for stem, figure in drawn.items():
            figures.save(figure, path := self._path(stem, kind))
            yield path

    def agents(self, features: str, kind: str, save_at: list[Any] | None) -> Path:
        if len(names := features.split(",")) != 2:
            raise PPJaxError(f"--agents takes two features, as X,Y, but got {features!r}")
        path, (experiments, options) = self._path("agents", kind), self._first_replicates()
        if kind.lower() == "gif":
            figures.save_gif(agents.animate_agents(experiments, *names, save_at=save_at, **options), path)
        else:
            figures.save(agents.plot_agents(experiments, *names, save_at=save_at, **options), path)
        return path

    def feature(self, name: str, kind: str) -> Path:
        experiments, options = self._first_replicates()
        figures.save(plot_feature(experiments, name, **options), path := self._path(f"feature-{name}", kind))
        return path

    def _swept_value(self, argument: str) -> tuple[str, Any]:
        key, text = config.split(argument)
        if key not in self.whole.sweep:
            raise unknown("swept key", key, self.whole.sweep)
        spellings = {
            spelling: value
            for value in self.whole.sweep[key]
            for spelling in (label({key: value}).partition("=")[2], str(value), str(value).lower(), f"{value}.0")
        }
        return key, spellings.get(text.strip(), text)

    def _path(self, stem: str, kind: str) -> Path:
        return self.folder / figure_name("-".join(filter(None, [stem, label(self.point)])), kind)

    def _manifest(self) -> manifests.Manifest:
        if not (self.folder / manifests.NAME).is_file():
            raise PPJaxError(f"this plot needs the run's {manifests.NAME}, which is not in {self.folder}")
        return manifests.read(self.folder, ["preset", "experiment", "settings", "points", "seed", "start"])

    def _experiments(self) -> list[Experiment]:
        manifest = self._manifest()
        # A result file names no code to run, so only a preset is rebuilt from it alone.
        if not self.factory and manifest["preset"] not in presets.PRESETS:
            raise PPJaxError(
                f"this plot builds {manifest['experiment']} again; name it with --factory FILE.py:function"
            )
        asked = config.read(self.factory or manifest["preset"], self.settings)
        settings = manifest["settings"] | asked.settings
        if objects := [key for key, value in settings.items() if re.fullmatch(r"<\w+>", str(value))]:
            raise PPJaxError(
                f"{objects[0]} was a Python object, which the folder does not hold; use --set, or plot in Python"
            )
        grid, experiments = Grid(asked.factory, settings, self.whole.sweep), []
        for number, point in enumerate(self.whole.points):
            if point | self.point == point:
                experiments.append(experiment := grid.build(number))
                now = manifests.describe_numbers({"problem": experiment.problem, "learner": experiment.learner})
                for change in manifests.changed_numbers(manifest["points"][number], now):
                    raise PPJaxError(f"the experiment is no longer the one in {self.folder}: {change}")
        return experiments

    def _first_replicates(self) -> tuple[dict[str, Experiment], dict[str, Any]]:
        if len(points := self.result.points) > MOST_EXPERIMENTS:
            raise PPJaxError(
                f"the sweep has {len(points):,} points, and there is room for {MOST_EXPERIMENTS}; use --at KEY=VALUE"
            )
        manifest, steps = self._manifest(), int(self.result.spent["steps"][..., -1].min())
        experiments = dict(zip(map(label, points), self._experiments(), strict=True))
        return experiments, {"steps": steps, "seed": manifest["seed"], "start": manifest["start"]}

    def _overlays(self, predicted: bool, bounded: bool) -> dict[str, np.ndarray]:
        if self._manifest()["start"]:
            raise PPJaxError("a run with a start cannot be overlaid")
        lines: dict[str, list[np.ndarray]] = {}
        for point, experiment in zip(self.result.points, self._experiments(), strict=True):
            stops, repeats = np.unique(self.result.select(**point).spent["steps"], return_inverse=True)
            if predicted:
                lines.setdefault("predicted", []).append(
                    predict(experiment, steps=stops[-1], save_at=stops).mse[repeats]
                )
            if bounded:
                found = bound(experiment, steps=stops[-1], save_at=stops)
                finite = np.isfinite(found.total).all()
                name = "bound" if finite else "bound's transient term (its other term is infinite)"
                lines.setdefault(name, []).append((found.total if finite else found.transient)[repeats])
        return {name: np.reshape(each, self.result.mse.shape) for name, each in lines.items()}
