"""The names of a metric's entries, for one that is more than a number."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ppjax.core.trees import PyTree
from ppjax.model.game import Game
from ppjax.model.problem import Problem

_MOST_ENTRIES = 4096  # of one array in a table, which a spreadsheet can still open


class Axis(NamedTuple):
    kind: str  # group, column, class, label, agent, player, node or entry
    names: tuple[str, ...] | None = None  # if not just its places


type Axes = tuple[Axis, ...]


class Entries(NamedTuple):
    """One array of a metric, with its own axes flattened into the last."""

    leaf: str
    axes: Axes  # each with its names
    values: Any

    @property
    def names(self) -> list[str]:
        """As in acceptance_by_group[Female], or theta.weights[0, 2]."""
        places = itertools.product(*(axis.names or () for axis in self.axes))
        return [f"{self.leaf}[{', '.join(place)}]" if place else self.leaf for place in places]


def feature_axes(problem: Problem) -> Axes:
    return (Axis("column", problem.columns.names),) if problem.columns else ()


def player_axes(problem: Problem) -> Axes:
    return (Axis("player", problem.names),) if isinstance(problem, Game) else ()


def theta_axes(problem: Problem) -> Axes:
    """A θ that has an entry for each feature, or a row of them for each class, takes their names."""
    shape, players = getattr(problem.theta0, "shape", ()), player_axes(problem)
    if not shape or (own := len(shape) - len(players)) > 2:
        return ()
    classes = Axis("class", getattr(getattr(problem.loss, "loss", problem.loss), "classes", None))
    return fitted(players + (classes,) * (own - 1) + feature_axes(problem), shape)


def theta_names(problem: Problem) -> PyTree:
    """Shaped as θ, with at least one axis."""

    def names(path: Any, leaf: Any) -> np.ndarray:
        leaf, key = np.atleast_1d(leaf), jax.tree_util.keystr(path, simple=True, separator=".")
        found = Entries(key, _named(fitted(theta_axes(problem), leaf.shape), leaf.shape), None).names
        return np.reshape(found if key else [name[1:-1] for name in found], leaf.shape)

    return jax.tree.map_with_path(names, problem.theta0)


def fitted(axes: Axes, shape: tuple[int, ...]) -> Axes:
    """One for each of `shape`. Names that do not fit are dropped, so that none can mislead."""
    axes = (*axes, *[Axis("entry")] * len(shape))[: len(shape)]
    return tuple(it if len(it.names or ()) == size else Axis(it.kind) for it, size in zip(axes, shape, strict=True))


def in_common(one: Axes, other: Axes) -> Axes:
    """For sweep points whose names may differ."""
    return tuple(a if a == b else Axis(a.kind) for a, b in zip(one, other, strict=False))


def entries(name: str, value: PyTree, axes: Axes, leading: int) -> Iterator[Entries]:
    """Agents are averaged over, and so are the first axes of an array that is too large for a table."""
    for path, leaf in jax.tree.leaves_with_path({name: value}):
        own = fitted(axes, leaf.shape[leading:])
        if leaf.dtype.kind == "c":
            leaf, own = np.stack([leaf.real, leaf.imag], -1), (*own, Axis("part", ("real", "imaginary")))
        for at, axis in enumerate(own):
            if axis.kind == "agent" or math.prod(leaf.shape[leading:]) > _MOST_ENTRIES:
                leaf = leaf.mean(leading + at, keepdims=True)
                own = (*own[:at], Axis(axis.kind, ("mean",)), *own[at + 1 :])
        flat = leaf.reshape(*leaf.shape[:leading], math.prod(leaf.shape[leading:]))
        yield Entries(jax.tree_util.keystr(path, simple=True, separator="."), _named(own, leaf.shape[leading:]), flat)


def worth_showing(sizes: np.ndarray, most: int, hides_zeros: bool) -> np.ndarray:
    """The places of the `most` largest entries, in order. A column that never moves says nothing."""
    count = np.count_nonzero(sizes) if sizes.any() and (hides_zeros or len(sizes) > most) else len(sizes)
    return np.sort(np.argsort(-sizes, kind="stable")[: min(count, most)])


def _named(axes: Axes, shape: tuple[int, ...]) -> Axes:
    return tuple(Axis(it.kind, it.names or tuple(map(str, range(size)))) for it, size in zip(axes, shape, strict=True))
