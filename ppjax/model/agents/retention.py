"""Users who leave a model that serves them badly (Hashimoto, Srivastava, Namkoong and Liang, 2018)."""

from collections.abc import Callable

import jax.numpy as jnp

from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require, require_non_negative
from ppjax.model.agents.protocol import Context, Population, per_agent


def _halved_exponent(loss: Array) -> Array:
    return jnp.exp(-loss / 2)


class Retention(Population):
    r"""Groups of users, which shrink when the model serves them badly. The learner samples them by their size n.

    $$n \leftarrow \nu(\ell(\theta; z)) \, n + b$$

    Args:
        data: Each group's sample z, along the first axis. It may be any pytree.
        loss: The users' loss `loss(theta, z)`.
        arrivals: The number b who join in each round. It may be `PerAgent`.
        sizes: The first n. It may be `PerAgent`.
        staying: The function ν, which gives the share who stay. By default it is exp(−loss/2).

    References:
        Hashimoto, Srivastava, Namkoong and Liang, 2018.
    """

    data: PyTree
    loss: Callable[[PyTree, PyTree], Array]
    arrivals: Scalar = 1.0
    sizes: Scalar = 1.0
    staying: Callable[[Array], Array] = _halved_exponent

    def check(self) -> None:
        vars(self)["data"] = per_agent(self.data)
        require("data", self.data)
        require_non_negative("sizes and arrivals", (self.sizes, self.arrivals))
        super().check()

    def init(self, key: Array, theta: PyTree) -> Array:
        return self.sizes

    def step(self, state: Array, theta: PyTree, noise: None, context: Context) -> Array:
        return self.staying(self.loss(theta, self.data)) * state + self.arrivals

    def presence(self, state: Array) -> Array:
        return jnp.abs(state)  # never negative, but the search for jumps tries states that are

    def sample(self, state: Array) -> PyTree:
        return self.data
