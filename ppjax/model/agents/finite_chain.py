"""Agents on finitely many states."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import rows
from ppjax.core.errors import PPJaxError
from ppjax.core.node import as_floats
from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.protocol import Chain, Context
from ppjax.model.distributions.protocol import Distribution, Quadrature
from ppjax.tracing import compiling


def _pick(probabilities: Array, uniform: Array) -> Array:
    below = jnp.where(jnp.tri(len(probabilities), dtype=bool), probabilities, 0).sum(1)
    return (below[:-1] <= uniform).sum()


class FiniteChain(Chain):
    """A Markov chain on n states, which starts in the first. D(θ) is its stationary law.

    For these agents, `check` and `bound` can work out every constant of the theorem.

    Args:
        values: The sample z of each state, along the first axis.
        transition: A function of θ that gives the n × n matrix P_θ, whose rows sum to 1.

    Examples:
        >>> import jax.numpy as jnp
        >>> import ppjax as pp
        >>> chain = pp.FiniteChain([0.0, 1.0], lambda theta: jnp.array([[0.9, 0.1], [0.3, 0.7]]))
        >>> print(f"{pp.stable_point(pp.Problem(pp.SquaredLoss(), chain, 0.0)).theta:.2f}")
        0.25
    """

    values: PyTree
    transition: Callable[[PyTree], Array]

    def check(self) -> None:
        vars(self)["values"] = as_floats(self.values)

    @property
    def size(self) -> int:
        return len(jax.tree.leaves(self.values)[0])

    def matrix(self, theta: PyTree) -> Array:
        matrix = jnp.asarray(self.transition(theta))
        if matrix.shape != (self.size, self.size):
            raise PPJaxError(f"{self.size} states need a square transition matrix of that size, not {matrix.shape}")
        return matrix

    def probabilities(self, theta: PyTree) -> Array:
        """The stationary law π, from π(I − P + 11ᵀ) = 1ᵀ."""
        return jnp.linalg.solve((jnp.eye(self.size) - self.matrix(theta) + 1).T, jnp.ones(self.size))

    def init(self, key: Array, theta: PyTree) -> Array:
        return jnp.zeros((), int)

    def draw(self, key: Array) -> Array:
        return jax.random.uniform(key)

    def step(self, state: Array, theta: PyTree, noise: Array, context: Context) -> Array:
        return _pick(rows.row(self.matrix(theta), state), noise)

    def sample(self, state: Array) -> PyTree:
        return rows.row(self.values, state)

    def distribution(self) -> Distribution:
        return _Stationary(self)

    def stationary(self) -> Distribution:
        return self.distribution()

    def forgetting_rate(self, theta: PyTree) -> float:
        return 1 - np.sort(np.abs(np.linalg.eigvals(_matrix(self, theta))))[-2]

    def concerns(self, theta: PyTree) -> list[str]:
        matrix = np.asarray(_matrix(self, theta))
        if (matrix < 0).any() or not np.allclose(matrix.sum(1), 1):
            raise PPJaxError("each row of the transition matrix must hold probabilities that sum to 1")
        return []


@compiling.jit(compiling.RUNS_ONCE)
def _matrix(chain: FiniteChain, theta: PyTree) -> Array:
    return chain.matrix(theta)


class _Stationary(Distribution):
    chain: FiniteChain

    def draw(self, key: Array) -> Array:
        return self.chain.draw(key)

    def sample(self, theta: PyTree, noise: Array) -> PyTree:
        return self.chain.sample(_pick(self.chain.probabilities(theta), noise))

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        return Quadrature(None, jnp.ones((1, self.chain.size)))

    def support(self, theta: PyTree, rules: Quadrature) -> tuple[PyTree, Array]:
        return self.chain.values, self.chain.probabilities(theta)
