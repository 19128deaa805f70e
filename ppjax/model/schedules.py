"""Step sizes whose constants are leaves. As in optax, the argument counts finished steps: k − 1."""

from collections.abc import Callable

import jax.numpy as jnp

from ppjax.core.node import Node
from ppjax.core.trees import Array, Scalar
from ppjax.core.validation import require, require_non_negative

type StepSize = Scalar | Callable[[Array], Array] | None


class InverseTime(Node):
    r"""The step size that gives an error of O(1/k), once c0 exceeds 1/(2μ̃).

    $$\gamma_k = \frac{c_0}{c_1 + k}, \quad k = 1, 2, \ldots$$

    As an optax schedule is, it is called with the number of finished steps, k − 1.

    Args:
        c0: The scale.
        c1: The delay, which keeps the first steps small.

    Examples:
        >>> import ppjax as pp
        >>> print(pp.InverseTime(c0=5, c1=19)(0))
        0.25
    """

    c0: Scalar
    c1: Scalar = 0.0

    def check(self) -> None:
        require_non_negative("c0", self.c0)
        require("c1", self.c1, "finite and above -1", lambda c1: c1 > -1)

    def __call__(self, count: Array) -> Array:
        return self.c0 / (self.c1 + _step(count))


class PowerLaw(InverseTime):
    r"""A step size that falls as any power of k.

    $$\gamma_k = \frac{c_0}{(c_1 + k)^p}$$

    Args:
        power: The exponent p.

    Examples:
        >>> import ppjax as pp
        >>> print(pp.PowerLaw(c0=1, c1=15, power=0.5)(0))
        0.25
    """

    power: Scalar = 0.5

    def check(self) -> None:
        super().check()
        require_non_negative("power", self.power)

    def __call__(self, count: Array) -> Array:
        return self.c0 / (self.c1 + _step(count)) ** self.power


def _step(count: Array) -> Array:
    return jnp.asarray(count + 1, float)
