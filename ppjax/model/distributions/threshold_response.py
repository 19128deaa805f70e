"""Rows that jump to the decision threshold when acceptance is worth the cost."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ppjax.core import random, rows, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import static
from ppjax.core.trees import Array, ArrayLike, PyTree, Scalar
from ppjax.core.validation import require_non_negative, require_positive
from ppjax.model.distributions.gaussian import GaussianNoise
from ppjax.model.distributions.protocol import Quadrature, every_row
from ppjax.model.distributions.strategic_rows import TableMap
from ppjax.solvers.shortest import is_linear

_OVERSHOOT = 1e-9  # of the score, so that rounding leaves nobody who has paid just short
_FINER = 8  # points to a sample asked for, as the solvers take differences of the steps that jumps make


class ThresholdResponse(TableMap):
    r"""A table's rows, each of which jumps to the decision boundary if it would be rejected and the jump is worth it.

    $$\mathrm{cost} \cdot \|x - \bar x\| \le 1$$

    The score must be linear in x, and accepts where it is positive.

    Args:
        cost: The cost of moving by one unit, where acceptance is worth 1.
        noise: If it is given, each row aims by θ + N(0, noise²) in place of θ.
        movable: 1 in the strategic columns, and 0 elsewhere.
        noise_size: With `noise`, the number of θ's entries.

    References:
        Hardt, Megiddo, Papadimitriou and Wootters, 2016; with noise, Jagadeesan, Mendler-Dünner and Hardt, 2021.
    """

    cost: Scalar = 1.0
    noise: Scalar | None = None
    movable: ArrayLike = 1.0
    noise_size: int = static(default=1, kw_only=True)

    def check(self) -> None:
        super().check()
        require_positive("cost", self.cost)
        require_non_negative("noise", self.noise)

    def draw(self, key: Array) -> tuple[Array, Array | None]:
        for_row, for_noise = jax.random.split(key)
        return random.index(for_row, len(self.features)), None if self.noise is None else random.normal(
            for_noise, (self.noise_size,)
        )

    def sample(self, theta: PyTree, noise: tuple[Array, Scalar]) -> tuple[Array, Array]:
        (base, y), size = rows.row((self.features, self.labels), noise[0]), len(trees.flatten(theta))
        if self.noise is not None and size != self.noise_size:
            raise PPJaxError(f"θ has {size:,} entries, each of which is misjudged; set noise_size={size}")
        believed = theta if self.noise is None else trees.add(theta, trees.unflatten(noise[1], theta), self.noise)
        if not is_linear(lambda x: self.score(believed, x), base):
            raise PPJaxError("a jump to the threshold needs a score that is linear in x")
        score, slope = jax.value_and_grad(self.score, 1)(believed, base)
        squares = trees.dot(slope, direction := self.movable * slope)
        moves = (score <= 0) & ((self.cost * score) ** 2 <= squares) & (squares > 0)
        return base + jnp.where(moves, (_OVERSHOOT - score) / jnp.where(moves, squares, 1), 0) * direction, y

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        """With noise, the row is one more coordinate of points that are evenly spread."""
        if self.noise is None:
            return (rules := every_row(len(self.features)))._replace(noise=(rules.noise, None))
        points, weights = GaussianNoise(noise_shape=(1 + self.noise_size,)).random_rules(key, _FINER * samples)
        places = jnp.minimum(jax.scipy.special.ndtr(points[..., 0]) * len(self.features), len(self.features) - 1)
        return Quadrature((places.astype(jnp.uint32), points[..., 1:]), weights)

    def rows_of_support(self, rules: Quadrature) -> Array:
        return rules.noise[0].ravel()

    def burden(self, score: Callable[[Array], Array]) -> Array:
        return self.cost * super().burden(score)
