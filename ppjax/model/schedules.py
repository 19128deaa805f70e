"""Step sizes whose constants are leaves. As in optax, the argument counts finished steps: k − 1."""

import jax.numpy as jnp

from ppjax.core.node import Node
from ppjax.core.trees import Array, Scalar
from ppjax.core.validation import require, require_non_negative


class InverseTime(Node):
    """γ_k = c0/(c1 + k), for k = 1, 2, …"""

    c0: Scalar
    c1: Scalar = 0.0

    def check(self) -> None:
        require_non_negative("c0", self.c0)
        require("c1", self.c1, "finite and above -1", lambda c1: c1 > -1)

    def __call__(self, count: Array) -> Array:
        return self.c0 / (self.c1 + _step(count))


class PowerLaw(InverseTime):
    """γ_k = c0/(c1 + k)^power."""

    power: Scalar = 0.5

    def check(self) -> None:
        super().check()
        require_non_negative("power", self.power)

    def __call__(self, count: Array) -> Array:
        return self.c0 / (self.c1 + _step(count)) ** self.power


def _step(count: Array) -> Array:
    return jnp.asarray(count + 1, float)
