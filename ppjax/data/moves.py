"""Which columns of a table its agents can move, which way, and at what cost."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from ppjax.core.errors import PPJaxError, some_of
from ppjax.core.settings import number
from ppjax.core.spelling import canonical, found, listed
from ppjax.core.trees import namespace
from ppjax.core.validation import require_positive
from ppjax.data.contents import Contents
from ppjax.data.table import Table


class Moves(NamedTuple):
    """Columns by their numbers."""

    strategic: tuple[int, ...]
    increasing: tuple[int, ...] = ()
    decreasing: tuple[int, ...] = ()
    weights: Any = None  # of the cost, for every column

    def describe(self, names: tuple[str, ...]) -> str:
        ways = dict.fromkeys(self.increasing, " (up only)") | dict.fromkeys(self.decreasing, " (down only)")
        return "  strategic: " + some_of([names[at] + ways.get(at, "") for at in self.strategic])


def read_moves(
    contents: Contents, table: Table, strategic: Any, immutable: Any, increasing: Any, decreasing: Any, cost: Any
) -> Moves:
    """By default all numbers are strategic, but for those that make the groups."""
    fixed = places(table, immutable, "immutable")
    if strategic is None:
        numbers = [name for name, it in contents.features.items() if not isinstance(it, pd.Categorical)]
        movable = places(table, [name for name in numbers if name not in contents.grouping], "strategic")
        movable = tuple(at for at in movable if at not in fixed)
    else:
        movable = places(table, strategic, "strategic")
    if not movable:
        raise PPJaxError("no column can move, as categories and groups do only if asked to; name some under strategic")

    def among_movable(names: Any, key: str) -> tuple[int, ...]:
        if still := [table.columns.names[at] for at in places(table, names, key) if at not in movable]:
            raise PPJaxError(f"{key} names {still[0]!r}, which is not strategic")
        return places(table, names, key)

    up, down = among_movable(increasing, "increasing"), among_movable(decreasing, "decreasing")
    for both, keys in (
        (set(up) & set(down), "increasing and decreasing"),
        (set(fixed) & set(movable), "strategic and immutable"),
    ):
        if both:
            raise PPJaxError(f"{table.columns.names[min(both)]!r} is both {keys}")
    weights = {at: weight for name, weight in _weights(cost).items() for at in among_movable([name], "cost")}
    every = [weights.get(at, 1.0) for at in range(len(table.sources))]
    return Moves(movable, up, down, namespace(every).array(every, float) if weights else None)


def places(table: Table, names: Any, key: str) -> tuple[int, ...]:
    """A category's name stands for all its columns."""
    columns: dict[str, list[int]] = {}
    for at, (name, source) in enumerate(zip(table.columns.names, table.sources, strict=True)):
        for known in {source, name} if source else ():
            columns.setdefault(known, []).append(at)
    spelt = {canonical(name): name for name in columns}
    names = [names] if isinstance(names, str) and canonical(names) in spelt else listed(names)
    known_as = list(dict.fromkeys(filter(None, table.sources)))
    return tuple(
        sorted({at for it in names for at in columns[spelt.get(canonical(it)) or found(it, known_as, f"{key} column")]})
    )


def _weights(cost: Any) -> Mapping[Any, Any]:
    if not isinstance(cost, Mapping):
        pairs = [pair.rpartition(":") for pair in listed(cost)]
        if not all(colon for _, colon, _ in pairs):
            raise PPJaxError(f"cost takes NAME:WEIGHT,NAME:WEIGHT, but got {cost!r}")
        cost = {name: number(f"the cost of {name!r}", weight) for name, _, weight in pairs}
    for name, weight in cost.items():
        if isinstance(weight, list | dict):
            raise PPJaxError(f"the cost of {name!r} must be one number, but got {weight!r}")
        require_positive(f"the cost of {name!r}", weight)
    return cost
