"""A distribution map as a function of other variables than its own."""

from collections.abc import Callable

from ppjax.core.trees import Array, PyTree
from ppjax.model.distributions.protocol import Distribution, Quadrature


class Embedded(Distribution):
    """θ ↦ D(embed(θ)): what one player can do to the data while the others stand still."""

    law: Distribution
    embed: Callable[[PyTree], PyTree]

    def draw(self, key: Array) -> PyTree:
        return self.law.draw(key)

    def sample(self, theta: PyTree, noise: PyTree) -> PyTree:
        return self.law.sample(self.embed(theta), noise)

    def rules_for(self, key: Array, samples: int, rough: bool) -> Quadrature:
        return self.law.rules_for(key, samples, rough)

    def support(self, theta: PyTree, rules: Quadrature) -> tuple[PyTree, Array]:
        return self.law.support(self.embed(theta), rules)

    def carry(self, z: PyTree, old: PyTree, new: PyTree) -> PyTree:
        return self.law.carry(z, self.embed(old), self.embed(new))

    def statistic(self, z: PyTree) -> PyTree:
        return self.law.statistic(z)

    def log_density(self, parameter: Array, z: PyTree) -> Array:
        return self.law.log_density(parameter, z)
