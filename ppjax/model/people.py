"""What a study knows of its agents besides how they move: their columns, their groups, and who is held out."""

import dataclasses
from typing import Any

import numpy as np

from ppjax.core.errors import PPJaxError, some_of
from ppjax.core.node import Node, as_floats, static
from ppjax.core.trees import ArrayLike, is_traced
from ppjax.core.validation import require

_MOST_GROUPS = 1000


class Columns(Node):
    """The features' names, and their units in the table that they came from.

    Args:
        names: One for each feature.
        centre: With `scale`, what plots of agents use to show a feature x as `centre` + `scale`·x.
        scale: A number, or one for each feature.
    """

    names: tuple[str, ...] = static()
    centre: ArrayLike = 0.0
    scale: ArrayLike = 1.0

    def check(self) -> None:
        if isinstance(self.names, str):
            raise PPJaxError(f"columns must be a list of names, but got {self.names!r}")
        vars(self)["names"] = names = tuple(map(str, self.names))
        if len(set(names)) < len(names):
            raise PPJaxError(f"two columns are named {next(name for name in names if names.count(name) > 1)!r}")


class Groups(Node):
    """Each agent's group, as its place among `names`."""

    numbers: ArrayLike
    names: tuple[str, ...] = static()

    def check(self) -> None:
        if len(self.names) > _MOST_GROUPS:
            raise PPJaxError(
                f"there are {len(self.names):,} groups ({some_of(self.names)}); the limit is {_MOST_GROUPS:,}"
            )

    @classmethod
    def of(cls, values: Any) -> Groups:
        """From any value for each agent. They are sorted, as text if they are of several kinds."""
        if isinstance(values, Groups):
            return values
        if is_traced(values) or (array := np.asarray(values)).ndim != 1:
            raise PPJaxError("groups must hold one value for each agent, and cannot be traced")
        names, numbers = np.unique(array.astype(str) if array.dtype == object else array, return_inverse=True)
        return cls(numbers, tuple(str(name).removesuffix(".0" * (array.dtype.kind == "f")) for name in names))

    def sizes(self) -> dict[str, int]:
        return dict(zip(self.names, np.bincount(self.numbers, minlength=len(self.names)).tolist(), strict=True))


class Holdout(Node):
    """People whom the learner never sees. They are judged at their best response to θ, made as the agents make theirs.

    Args:
        features: Their unmoved features, as [person, feature].
        labels: Their labels.
        groups: Any value for each, for held-out metrics by group.
        traits: These people's rows of any `PerAgent` array that the agents have besides features and labels, by its
            place among the agents' fields, as in `{"alpha": rates, "utility.eps": eps}`. An error lists the names.
    """

    features: ArrayLike
    labels: ArrayLike
    groups: ArrayLike = dataclasses.field(default=None, kw_only=True)
    traits: dict[str, ArrayLike] = dataclasses.field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.traits, dict) or not all(np.ndim(rows) for rows in self.traits.values()):
            raise PPJaxError("traits must be a dictionary of plain arrays, such as traits={'alpha': rates}")
        vars(self)["groups"] = None if self.groups is None else Groups.of(self.groups)
        super().__post_init__()

    def check(self) -> None:
        vars(self)["features"] = as_floats(self.features)
        require("the held-out features and labels", (self.features, self.labels))
        arrays = [self.features, self.labels, *self.traits.values(), *([self.groups.numbers] if self.groups else [])]
        if len({np.shape(array)[:1] for array in arrays}) > 1 or np.ndim(self.features) != 2:
            shapes = [list(np.shape(array)) for array in arrays]
            raise PPJaxError(f"a holdout needs features as [n, d], and n of all else, but has shapes {shapes}")
