"""One feature's distribution in each group, over time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ppjax.analysis.costs import UNITS
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Seed
from ppjax.engine.saving import saved_steps
from ppjax.model.people import Groups
from ppjax.plots.factors import Factor
from ppjax.plots.figures import as_plain, label_panels, new_panels
from ppjax.plots.movement import Experiments, Movement, follow

_MOST_GROUPS = 8


def plot_feature(experiments: Experiments, name: str | int, *, steps: int, seed: Seed = 0, start: int = 0) -> Figure:
    """Draw one feature's median, quartiles and tails over time, in each group or else for each label.

    It simulates the first replicate that `run` would.

    Args:
        experiments: One whose agents are a table's rows; or up to six by name, which get a row each.
        name: The feature, by name, or by number if the columns have no names.
        steps: The last step.
        seed: As for `run`.
        start: As for `run`.

    Returns:
        A matplotlib figure.
    """
    movements = follow(experiments, [name], saved_steps(steps, None, start), False, key=seed, start=start)
    groups = [it.experiment.problem.groups or _by_label(it) for it in movements.values()]
    if (across := max(len(it.names) for it in groups)) > _MOST_GROUPS:
        raise PPJaxError(f"there are {across:,} groups, and the plot has room for {_MOST_GROUPS}")
    panels = new_panels(len(movements) * across, across)
    for row, ((title, movement), own) in enumerate(zip(movements.items(), groups, strict=True)):
        factor = Factor.of_entries("group", own.names)
        for number, group in enumerate(factor.labels):
            ax, values = panels[row * across + number], movement.features[1:, own.numbers == number, 0]
            ax.set_title(as_plain(", ".join(filter(None, [title, group]))), fontsize="medium")
            if values.size:
                _draw_spread(ax, movement.steps[1:], values, factor.color(number))
    legend = [
        Line2D([], [], color="0.25", label="median"),
        Line2D([], [], color="0.25", ls="--", lw=1, label="mean"),
        Line2D([], [], color="0.25", lw=8, alpha=0.4, label="25% to 75%"),
        Line2D([], [], color="0.25", lw=8, alpha=0.15, label="5% to 95%"),
    ]
    return label_panels(
        panels, UNITS["steps"], as_plain(movement.names[0]), panels[0].get_title() * (len(panels) == 1), legend
    )


def _draw_spread(ax: Axes, steps: np.ndarray, values: np.ndarray, color: Any) -> None:
    lowest, low, median, high, highest = np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95], axis=1)
    ax.fill_between(steps, lowest, highest, color=color, alpha=0.15, lw=0)
    ax.fill_between(steps, low, high, color=color, alpha=0.3, lw=0)
    ax.plot(steps, median, color=color, label="median")
    ax.plot(steps, values.mean(1), "--", color=color, lw=1, label="mean")
    ax.set_xscale("log")
    ax.grid(alpha=0.25)


def _by_label(movement: Movement) -> Groups:
    """With a label that is a number, everyone is in one group."""
    labels, classes = movement.seen["y"][0], getattr(movement.experiment.problem.loss, "classes", None)
    if classes:
        return Groups(labels.astype(int), classes)
    if len(np.unique(labels)) > _MOST_GROUPS:
        return Groups(np.zeros(len(labels), int), ("everyone",))
    groups = Groups.of(labels)
    return groups.replace(names=tuple(f"y = {name}" for name in groups.names))
