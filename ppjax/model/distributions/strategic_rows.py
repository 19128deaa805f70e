"""Distribution maps in which the rows of a table react to any model, with no utility."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ppjax.core import random, rows
from ppjax.core.node import as_floats
from ppjax.core.trees import Array, ArrayLike, PyTree, Scalar
from ppjax.core.validation import require, require_non_negative
from ppjax.model.agents.stability import require_slope
from ppjax.model.distributions.protocol import Distribution, Quadrature, every_row
from ppjax.solvers.shortest import shortest_move


class TableMap(Distribution):
    """The base of distribution maps in which a uniformly drawn row of a table reacts to θ.

    Subclasses have `movable`, which is 0 in the columns that cannot change.

    Args:
        features: The rows x̄, as [row, feature].
        labels: Their labels, which do not change.
        score: A function `score(theta, x)` of one row.
    """

    features: ArrayLike
    labels: ArrayLike
    score: Callable[[PyTree, Array], Array]

    def check(self) -> None:
        vars(self)["features"] = as_floats(self.features)
        require("features", self.features)

    def on_rows(self, features: Array, labels: Array, **traits: Array) -> Distribution:
        return self.replace(features=features, labels=labels)

    def burden(self, score: Callable[[Array], Array]) -> Array:
        movable = self.movable != 0  # type: ignore[attr-defined]
        return shortest_move(score, jnp.ones(self.features.shape[1:]), lambda move: movable * move)


class GradientResponse(TableMap):
    r"""A table's rows, each of which takes one step against the gradient of its score. It suits any model.

    $$x = \bar x - \varepsilon \, \nabla_x \, \mathrm{score}(\theta, \bar x)$$

    Args:
        eps: The length ε of that step.
        movable: 1 in the strategic columns, and 0 elsewhere.

    References:
        Perdomo, Zrnic, Mendler-Dünner and Hardt, *Performative Prediction*, 2020, for a linear score.
    """

    eps: Scalar
    movable: ArrayLike = 1.0

    def check(self) -> None:
        super().check()
        require_non_negative("eps", self.eps)

    def draw(self, key: Array) -> Array:
        return random.index(key, len(self.features))

    def sample(self, theta: PyTree, noise: Array) -> tuple[Array, Array]:
        base, y = rows.row((self.features, self.labels), noise)
        require_slope(lambda x, theta: self.score(theta, x), base, theta)
        return base - self.eps * self.movable * jax.grad(self.score, 1)(theta, base), y

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        return every_row(len(self.features))

    def rows_of_support(self, rules: Quadrature) -> Array:
        return rules.noise.ravel()


class ResampleIfRejected(TableMap):
    r"""A table's rows, each of which may take the strategic features of another that is drawn uniformly.

    $$P(\text{resample}) = \mathrm{score}(\theta, \bar x) + \delta$$

    Args:
        delta: δ. The score must lie in [0, 1 − δ].
        movable: 1 in the strategic columns, and 0 elsewhere.

    References:
        Mofakhami, Mitliagkas and Gidel, 2023.
    """

    delta: Scalar = 0.9
    movable: ArrayLike = 1.0

    def check(self) -> None:
        super().check()
        require("delta", self.delta, "from 0 to 1", lambda delta: (delta >= 0) & (delta <= 1))

    def draw(self, key: Array) -> tuple[Array, Array]:
        for_rows, for_coin = jax.random.split(key)
        return random.index(for_rows, len(self.features), (2,)), jax.random.uniform(for_coin)

    def outcomes(self, theta: PyTree, pair: Array) -> tuple[Array, Array, Array, Array]:
        """A row's own features, its features if it resamples, its label, and the odds that it does."""
        (own, y), other = rows.row((self.features, self.labels), pair[0]), rows.row(self.features, pair[1])
        return own, own + self.movable * (other - own), y, self.score(theta, own) + self.delta

    def sample(self, theta: PyTree, noise: tuple[Array, Array]) -> tuple[Array, Array]:
        own, borrowed, y, odds = self.outcomes(theta, noise[0])
        return jnp.where(noise[1] < odds, borrowed, own), y

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        size = len(self.features)
        if size * size > samples:
            return super().quadrature(key, samples)
        return Quadrature(
            (jnp.indices((size, size)).reshape(2, -1).T[None], None), jnp.full((1, size * size), size**-2.0)
        )

    def rows_of_support(self, rules: Quadrature) -> Array:
        return jnp.tile(rules.noise[0][..., 0].ravel(), 2)

    def support(self, theta: PyTree, rules: Quadrature) -> tuple[PyTree, Array]:
        own, borrowed, y, odds = jax.vmap(self.outcomes, (None, 0))(theta, rules.noise[0].reshape(-1, 2))
        weights = rules.weights.ravel() / len(rules.weights)
        return (jnp.concatenate([own, borrowed]), jnp.tile(y, 2)), jnp.concatenate(
            [weights * (1 - odds), weights * odds]
        )
