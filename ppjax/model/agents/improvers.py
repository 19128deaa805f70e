"""Agents whose labels follow what they change (Miller, Milli and Hardt, 2020)."""

import dataclasses
from collections.abc import Callable

from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.gradient_ascent import GradientAscent
from ppjax.model.distributions.protocol import Distribution


class Improvers(GradientAscent):
    """`GradientAscent` agents whose labels follow what they change.

    The metric `improvement` is the change in the label, and `gaming` the change in the score beyond that.

    Args:
        labels: Their labels before they move.
        outcome: A function `outcome(x, base, y)` that gives the label of an agent who began at (base, y).

    References:
        Miller, Milli and Hardt, 2020.
    """

    outcome: Callable[[Array, Array, Array], Array] = dataclasses.field(kw_only=True)

    def sample(self, state: Array) -> tuple[Array, Array]:
        x, y = super().sample(state)
        return x, self.outcome(x, self.features, y)

    def stationary(self) -> Distribution:
        return self.distribution()

    def traced_fields(self, state: Array, theta: PyTree) -> dict[str, PyTree]:
        return super().traced_fields(state, theta) | {"outcome": self.sample(state)[1]}
