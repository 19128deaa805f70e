"""Readers of what earlier releases stored. Nothing else knows of formats 1 and 2.

Their run.json has no `programs` or `toolchain`, so such a run is checked by replay. Its `points` also name classes
and functions, under paths where format 3 has nothing. A checkpoint's record is one tile, whose leaves have no names
and lie as its `layout` ran them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ppjax.core.errors import DifferentRun
from ppjax.core.names import Named
from ppjax.storage.records import Record

ENGINE = "scan"  # the only one that they had

# For a sweep point: the shapes of one replicate's saved values and state, and whether its agents are a chain.
type Shapes = Callable[[int], tuple[Named, Named, bool]]


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    return {"programs": {}, "toolchain": None, "engines": [ENGINE]} | stored if stored["format_version"] < 3 else stored


def target(stored: dict[str, Any]) -> str:
    """Their results.nc does not name it, but holds the run.json that does."""
    kinds = " ".join({point.get("problem.target", "") for point in stored.get("points", ())})
    return {"StablePoint": "θ_PS", "OptimalPoint": "θ_PO"}.get(kinds, "target")


def record(entry: dict[str, Any], take: Callable[[Any, list[int]], np.ndarray], shapes: Shapes, folder: Path) -> Record:
    """`take(dtype, shape)` reads the next leaf."""
    saved, state, is_chain = shapes(entry["point"])
    lanes, passes = entry["layout"]["lanes"], entry["layout"].get("passes", 1)  # format 1 has no passes

    def by_replicate(name: str, leaf: np.ndarray) -> np.ndarray:
        """The passes' states were joined along their first axis."""
        own = state[name].shape
        if name.partition("/")[0] == "agents" and is_chain:
            leaf = leaf.reshape(passes, own[0], lanes, *own[1:]).swapaxes(1, 2)
        elif name.partition("/")[0] == "agents" and not entry["layout"]["sparse"]:
            leaf = np.moveaxis(leaf.reshape(passes, *own[1:], lanes, own[0]), (-2, -1), (1, 2))
        return leaf.reshape(passes * lanes, *own)

    def named(stored: list[Any], expected: Named, copies: int) -> Named:
        if [np.prod(shape) for _, shape in stored] != [copies * leaf.size for leaf in expected.values()]:
            raise DifferentRun(folder, ["its state or its metrics had another form"])
        # A dtype that NumPy lacks, such as bfloat16, was listed only by its size.
        dtypes = (
            like.dtype if "V" in dtype else dtype for (dtype, _), like in zip(stored, expected.values(), strict=True)
        )
        return {name: take(dtype, shape) for name, dtype, (_, shape) in zip(expected, dtypes, stored, strict=True)}

    values = named(entry["saved"], saved, len(entry["steps"]) * passes * lanes) if entry["steps"] else {}
    leaves = None if entry["state"] is None else named(entry["state"], state, passes * lanes)
    return Record(
        entry["point"],
        range(entry["first"], entry["first"] + passes * lanes),
        entry["done"],
        tuple(entry["steps"]),
        values,
        leaves and {name: by_replicate(name, leaf) for name, leaf in leaves.items()},
    )
