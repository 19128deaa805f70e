"""Agents moving against the decision boundary."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ppjax.core.errors import PPJaxError
from ppjax.core.precision import entry_point
from ppjax.core.trees import Array, PyTree, Seed
from ppjax.core.validation import require_count
from ppjax.engine.saving import saved_steps
from ppjax.model.losses import SoftmaxLoss
from ppjax.model.problem import Problem
from ppjax.plots.figures import PALETTE, as_plain, label_panels, new_panels
from ppjax.plots.movement import Experiments, Movement, follow
from ppjax.tracing import compiling

_SHOWN = 300  # agents; more would hide each other
_GRID = 48  # points along each axis, at which the boundary is sought
_MOST_PANELS, _MOST_FRAMES = 8, 200  # for one experiment


def plot_agents(
    experiments: Experiments,
    x: str | int,
    y: str | int,
    *,
    steps: int,
    save_at: Iterable[int] | None = None,
    seed: Seed = 0,
    start: int = 0,
) -> Figure:
    """Draw up to 300 agents and their moves against the decision boundary, in a panel for each of a few steps.

    It simulates the first replicate that `run` would. The boundary is that of an agent whose other features are at
    their mean, and a marker is filled if that agent is itself accepted.

    Args:
        experiments: One whose agents are a table's rows; or up to six by name, which get a row each.
        x: The feature along the horizontal axis, by name, or by number if the columns have no names.
        y: The feature along the vertical axis.
        steps: The last step.
        save_at: The other steps to draw. By default there are two early ones.
        seed: As for `run`.
        start: As for `run`.

    Returns:
        A matplotlib figure.
    """
    fallback = {start + round((require_count("steps", steps) - start) * share) for share in (0.001, 0.03)} - {start}
    stops = _stops(steps, sorted(fallback) if save_at is None else save_at, start, _MOST_PANELS)
    scenes = _scenes(experiments, (x, y), stops, seed, start)
    panels = new_panels(len(scenes) * len(stops), across=len(stops))
    for number, ax in enumerate(panels):
        scenes[number // len(stops)].draw(ax, stops[number % len(stops)])
    return _finished(panels, scenes)


def animate_agents(
    experiments: Experiments,
    x: str | int,
    y: str | int,
    *,
    steps: int,
    save_at: Iterable[int] | None = None,
    seed: Seed = 0,
    start: int = 0,
) -> FuncAnimation:
    """Animate `plot_agents`, with a frame for each saved step.

    Args:
        experiments: One whose agents are a table's rows; or up to six by name, which get a panel each.
        x: The feature along the horizontal axis.
        y: The feature along the vertical axis.
        steps: The last step.
        save_at: The other steps to draw, up to 200. By default, about ten to a decade.
        seed: As for `run`.
        start: As for `run`.

    Returns:
        A matplotlib animation, which `.save("agents.gif", writer="pillow")` writes.
    """
    stops = _stops(steps, save_at, start, _MOST_FRAMES)
    scenes = _scenes(experiments, (x, y), stops, seed, start)
    panels = new_panels(len(scenes))

    def frame(step: int) -> Any:
        for ax, scene in zip(panels, scenes, strict=True):
            for artist in [*ax.collections]:
                artist.remove()
            scene.draw(ax, step)

    frame(stops[-1])
    figure = _finished(panels, scenes)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # or else the panels would shift from frame to frame
    return FuncAnimation(figure, frame, stops, interval=200)


def _stops(steps: int, save_at: Iterable[int] | None, start: int, most: int) -> list[int]:
    stops = [step for step in saved_steps(steps, save_at, start).tolist() if step > start or save_at is not None]
    if len(stops) > most:
        raise PPJaxError(f"save_at has {len(stops):,} steps, and there is room for {most}")
    return stops


class _Scene:
    """One experiment's agents and boundary, at any of the steps that were followed."""

    def __init__(self, title: str, movement: Movement, shown: np.ndarray, limits: np.ndarray) -> None:
        self.title, self.movement, self.shown, self.limits = title, movement, shown, limits
        self.grid = np.stack(np.meshgrid(*np.linspace(limits[0], limits[1], _GRID).T), -1)

    def draw(self, ax: Axes, step: int) -> None:
        movement, at = self.movement, self.movement.steps.tolist().index(step)
        problem, seen = movement.experiment.problem, jax.tree.map(lambda leaf: leaf[at], movement.seen)
        before, now = movement.features[0, self.shown], movement.features[at, self.shown]
        positive, labels = getattr(problem.loss, "positive", None), seen["y"][self.shown]
        colors = np.where(labels > 0 if positive is None else labels == positive, PALETTE[1], PALETTE[0]).tolist()

        points = np.tile(seen["mean"], (_GRID**2, 1))
        centre, scale = (it[movement.places] for it in (movement.columns.centre, movement.columns.scale))
        points[:, movement.places] = (self.grid.reshape(-1, 2) - centre) / scale
        margins = entry_point(_margins)(problem, seen["theta"], points).reshape(_GRID, _GRID)
        if np.isfinite(margins).all() and margins.max() > 0:
            ax.contourf(*self.grid.transpose(2, 0, 1), margins, [0, np.inf], colors="0.9", zorder=0)
            if margins.min() <= 0:
                ax.contour(*self.grid.transpose(2, 0, 1), margins, [0], colors="black", linewidths=1)
        ax.add_collection(LineCollection(list(np.stack([before, now], 1)), colors=colors, linewidths=0.5, alpha=0.4))
        faces = np.where(seen["accepted"][self.shown], colors, "white")
        ax.scatter(now[:, 0], now[:, 1], s=12, facecolors=faces, edgecolors=colors, linewidths=0.6, alpha=0.8)
        ax.set(xlim=self.limits[:, 0], ylim=self.limits[:, 1])
        ax.set_title(as_plain(", ".join(filter(None, [self.title, f"k = {step:,}"]))), fontsize="medium")


def _scenes(experiments: Experiments, names: tuple[Any, Any], stops: list[int], seed: Seed, start: int) -> list[_Scene]:
    movements = follow(experiments, names, [start, *stops], True, key=seed, start=start)
    if len({*next(iter(movements.values())).places}) == 1:
        raise PPJaxError("a plot of agents needs two different features")
    shown = [np.random.default_rng(0).permutation(it.features.shape[1])[:_SHOWN] for it in movements.values()]
    points = np.concatenate(
        [it.features[:, own].reshape(-1, 2) for it, own in zip(movements.values(), shown, strict=True)]
    )
    low, high = np.quantile(points[np.isfinite(points).all(1)], [0.001, 0.999], axis=0)
    room = np.where(high > low, (high - low) / 12, 1)
    limits = np.stack([low - room, high + room])
    return [_Scene(title, it, own, limits) for (title, it), own in zip(movements.items(), shown, strict=True)]


@compiling.jit(compiling.RUNS_ONCE)
def _margins(problem: Problem, theta: PyTree, points: Array) -> Array:
    """Positive where a point is accepted. With a loss that only predicts, just the sign is known."""
    if isinstance(problem.loss, SoftmaxLoss) and problem.score is None:
        scores, is_wanted = points @ theta.T, np.arange(len(theta)) == problem.loss.positive
        return scores @ (1.0 * is_wanted) - scores[:, ~is_wanted].max(1)
    try:
        return jax.vmap(problem.margin, (None, 0))(theta, points)
    except PPJaxError:
        return jax.vmap(problem.accepts, (None, 0))(theta, points) - 0.5


def _finished(panels: list[Axes], scenes: list[_Scene]) -> Figure:
    def marker(label: str, color: str, face: str) -> Line2D:
        return Line2D([], [], marker="o", ls="", ms=5, mec=color, mfc=face, label=label)

    has_others = len(scenes[0].movement.columns.names) > 2 + ("intercept" in scenes[0].movement.columns.names)
    legend = [
        marker("label positive", PALETTE[1], PALETTE[1]),
        marker("label negative", PALETTE[0], PALETTE[0]),
        marker("accepted", "0.25", "0.25"),
        marker("rejected", "0.25", "white"),
        Line2D([], [], color="0.5", lw=0.5, label="move so far"),
        Line2D([], [], color="black", lw=1, label="boundary" + ", with other\nfeatures at their mean" * has_others),
    ]
    x, y = map(as_plain, scenes[0].movement.names)
    return label_panels(panels, x, y, panels[0].get_title() * (len(panels) == 1), legend)
