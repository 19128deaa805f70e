"""A sweep's points, each traced while the user's code is as the factory left it for that point."""

import functools
import json
import os
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from ppjax.analysis.axes import in_common
from ppjax.analysis.costs import steps_within
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.recent import Recent
from ppjax.engine.layout import Footprint, footprint
from ppjax.engine.outline import Outline, outline
from ppjax.engine.preparation import unsolved_task
from ppjax.engine.task import Task
from ppjax.runner.request import Request
from ppjax.storage import manifest
from ppjax.storage.manifest import Manifest
from ppjax.tracing import compiling, traces
from ppjax.tracing.fingerprints import Fingerprint, checksum, digest


class Point(NamedTuple):
    task: Task  # not yet solved
    outline: Outline

    @property
    def needs(self) -> Footprint:
        return footprint(self.task.experiment, self.outline)

    @property
    def code(self) -> str:
        return self.outline.trace.program.fingerprint.digest

    def meaning(self) -> object:
        """What it computes with the numbers that it reads. A callback's doings cannot be compared."""
        program = self.outline.trace.program
        values = [checksum(leaf) for leaf in jax.tree.leaves(trees.without_keys(self.task))]
        return object() if program.fingerprint.opaque else Fingerprint(program.closed, values).parts

    def numbers(self) -> dict[str, str]:
        experiment = self.task.experiment
        parts = {"problem": experiment.problem, "learner": experiment.learner, "metrics": self.task.metrics}
        return manifest.describe_numbers(parts)


class Points:
    """Every point is built and traced at once, so that bad input at any of them stops the run before it starts."""

    def __init__(self, request: Request, stored: bool) -> None:
        self.request, self.grid, self.stored = request, request.grid, stored
        # A user's factory may set a global or fill an array for one point, and so change the others.
        self.interfere = len(self.grid.points) > 1 and not self.grid.is_preset
        self.outlines = Recent[Hashable, Outline](64)
        self.steps: list[np.ndarray] = []  # the update at each save; in another unit than steps, some may repeat
        self.descriptions: list[dict[str, str]] = []
        self.programs: dict[str, dict[str, Any]] = {}
        self.alike = Counter[str]()  # how many points run each code
        for number in range(len(self.grid.points)):
            point = self._trace(number)
            self.alike[point.code] += 1
            self.names: dict[str, Any] = _in_common(self.names, point.task.names()) if number else point.task.names()
            self.steps.append(steps_within(point.task.experiment.learner, request.per, request.stops))
            self.descriptions.append(self._describe(point))
            if stored:
                self._note_program(point)
        self.metrics = sorted(point.task.metrics)
        self._refuse_idle_axes()

    def __len__(self) -> int:
        return len(self.grid.points)

    def __getitem__(self, number: int) -> Point:
        point = self._trace(number)
        if self.interfere and self._describe(point) != self.descriptions[number]:
            self.grid.build.cache_clear()
            point = self._trace(number)
            if self.stored and self._describe(point) != self.descriptions[number]:
                raise PPJaxError(
                    f"{self.grid.name} builds another experiment each time, so a folder could not say which one "
                    "it holds; seed its random numbers inside it, or make its data outside"
                )
        return point

    def manifest(self) -> Manifest:
        """The request as JSON. Its `points` and `programs` hold all that decides the results, however it was set."""
        request, grid = self.request, self.grid
        described = {
            "format_version": manifest.FORMAT_VERSION,
            "experiment": grid.name,
            "preset": grid.name if grid.is_preset else None,
            "settings": grid.settings,
            "sweep": dict(grid.axes),
            "seed": int.from_bytes(request.seed.astype(">u4").tobytes()),
            "start": request.start,
            "per": request.per,
            "steps": request.stops[-1],
            "saved_steps": request.stops.tolist(),
            "replicates": request.replicates,
            "precision": request.precision,
            "metrics": self.metrics,
            "points": self.descriptions,
            "programs": self.programs,
            "toolchain": manifest.toolchain(),
        }
        return json.loads(json.dumps(described, default=_plain))

    def _refuse_idle_axes(self) -> None:
        numbers, meaning = np.arange(len(self)).reshape(self.grid.shape), functools.cache(lambda it: self[it].meaning())
        for axis, (key, values) in enumerate(self.grid.axes):
            lines = np.moveaxis(numbers, axis, -1).reshape(-1, len(values))
            if len(values) > 1 and all(meaning(line[0]) == meaning(other) for line in lines for other in line[1:]):
                raise PPJaxError(
                    f"{key} changes nothing at any point of this sweep, as nothing in the experiment uses it"
                )

    def _trace(self, number: int) -> Point:
        task = unsolved_task(self.grid.build(number), self.request.seed, self.request.metrics)
        if self.interfere and traces.holds_users_code(task):
            return Point(task, outline(task))
        # Nothing that runs between the points can change this code, so those that are alike share a trace.
        key = jax.tree.structure(task), compiling.signature(task)
        return Point(task, self.outlines.get(key) or self.outlines.put(key, outline(task)))

    def _describe(self, point: Point) -> dict[str, str]:
        if not (self.stored or self.interfere):
            return {}
        return point.numbers() | {"program": digest(*sorted(point.outline.trace.program.fingerprint.parts.items()))}

    def _note_program(self, point: Point) -> None:
        if (name := self.descriptions[-1]["program"]) not in self.programs:
            self.programs[name] = manifest.describe_program(point.outline.trace.program)


def _in_common(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """A name that is not every point's would mislead."""
    theirs = dict(other["metric_axes"])
    return {
        "target": one["target"] if one["target"] == other["target"] else "target",
        "metric_axes": tuple((name, in_common(axes, theirs.get(name, ()))) for name, axes in one["metric_axes"]),
    }


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and np.size(value) <= 100:
        return value.tolist()
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
