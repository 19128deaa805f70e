"""Agents that are a single Markov chain."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require_non_negative, require_share
from ppjax.model.agents.protocol import Chain, Context
from ppjax.model.agents.stability import ascent_concerns, curvature, require_slope
from ppjax.model.distributions.gaussian import Gaussian
from ppjax.model.distributions.protocol import Distribution, Quadrature
from ppjax.solvers.ascent import maximize
from ppjax.tracing import compiling
from ppjax.tracing.simplify import simplified

_BASE_POINTS = 256  # at which the stability of an ascent is tested


class Immediate(Chain):
    r"""Agents who adapt at once, so that every sample is drawn afresh. With `SA`, this is greedy deploy.

    $$z_k \sim D(\theta)$$

    Args:
        law: The distribution map D(θ), such as a `Gaussian` or a population's `distribution()`.

    Examples:
        >>> import ppjax as pp
        >>> problem = pp.Problem(pp.SquaredLoss(), pp.Immediate(pp.Gaussian(mean=1.0, shift=0.75)), 0.0)
        >>> print(f"{pp.stable_point(problem).theta:.2f}")
        4.00

    References:
        Mendler-Dünner, Perdomo, Zrnic and Hardt, *Stochastic Optimization for Performative Prediction*, 2020.
    """

    law: Distribution

    def check(self) -> None:
        if not isinstance(self.law, Distribution):
            raise PPJaxError(
                f"{type(self).__name__} needs a distribution map, such as pp.Gaussian(...), "
                "pp.Sampled(function) or a population's .distribution()"
            )

    def init(self, key: Array, theta: PyTree) -> PyTree:
        return trees.zeros_like(jax.eval_shape(lambda: self.law.sample(theta, self.draw(key))))

    def draw(self, key: Array) -> PyTree:
        return self.law.draw(key)

    def step(self, state: PyTree, theta: PyTree, noise: PyTree, context: Context) -> PyTree:
        return self.law.sample(theta, noise)

    def distribution(self) -> Distribution:
        return self.law

    def stationary(self) -> Distribution | None:
        return self.law

    def forgetting_rate(self, theta: PyTree) -> float:
        return 1.0


class Autoregressive(Immediate):
    r"""Agents who move a share of the way to a fresh sample in each round.

    $$z \leftarrow (1 - \rho) z + \rho \tilde z, \quad \tilde z \sim D(\theta)$$

    Their stationary law has the mean of D(θ), but only ρ/(2 − ρ) of its variance.

    Args:
        rho: That share ρ, above 0 and at most 1.
        z0: Where the chain starts. By default, at zero.

    Examples:
        >>> import ppjax as pp
        >>> agents = pp.Autoregressive(pp.Gaussian(mean=10, shift=0.1, sigma=3), rho=0.2)
        >>> print(f"{agents.stationary().sigma:.2f}")
        1.00

    References:
        Li and Wai, *State Dependent Performative Prediction with Stochastic Approximation*, 2022.
    """

    rho: Scalar
    z0: PyTree = None

    def check(self) -> None:
        super().check()
        require_share("rho", self.rho)

    def init(self, key: Array, theta: PyTree) -> PyTree:
        zeros = jax.tree.map(lambda leaf: leaf.astype(float), super().init(key, theta))
        return zeros if self.z0 is None else trees.add(zeros, self.z0)

    def step(self, state: PyTree, theta: PyTree, noise: PyTree, context: Context) -> PyTree:
        return trees.add(trees.scale(1 - self.rho, state), self.law.sample(theta, noise), self.rho)

    def stationary(self) -> Distribution | None:
        if type(self.law) is not Gaussian:
            return None
        return self.law.replace(sigma=self.law.sigma * (self.rho / (2 - self.rho)) ** 0.5)

    def forgetting_rate(self, theta: PyTree) -> float:
        return self.rho.min()


class StochasticAscent(Chain):
    r"""One agent who climbs a utility whose base point ζ is drawn afresh in each round.

    $$z \leftarrow z + \alpha \nabla_z U(z; \zeta, \theta)$$

    D(θ) is the law of the best response to one ζ, and the chain starts at one.

    Args:
        base: A distribution map, whose samples at θ = 0 are ζ: arrays x̄, or pairs (x̄, y).
        utility: A function `utility(x, base, y, theta)`. It gets y = None if ζ has no label.
        alpha: The rate α.

    References:
        Li and Wai, the poster of *State Dependent Performative Prediction with Stochastic Approximation*, 2022.
    """

    base: Distribution
    utility: Callable[[Array, Array, PyTree, PyTree], Array]
    alpha: Scalar

    def check(self) -> None:
        require_non_negative("alpha", self.alpha)

    def unshifted(self, theta: PyTree, noise: PyTree) -> tuple[Array, PyTree]:
        zeta = self.base.sample(trees.zeros_like(theta), noise)
        return zeta if isinstance(zeta, tuple) else (zeta, None)

    def init(self, key: Array, theta: PyTree) -> PyTree:
        return self.unshifted(theta, self.draw(key))

    def draw(self, key: Array) -> PyTree:
        return self.base.draw(key)

    def step(self, state: PyTree, theta: PyTree, noise: PyTree, context: Context) -> PyTree:
        (x, _), (base, y) = state, self.unshifted(theta, noise)
        return x + self.alpha * jax.grad(simplified(self.utility))(x, base, y, theta), y

    def sample(self, state: PyTree) -> PyTree:
        x, y = state
        return x if y is None else (x, y)

    def distribution(self) -> Distribution:
        return _BestResponseToBase(self)

    def traced_fields(self, state: PyTree, theta: PyTree) -> dict[str, PyTree]:
        return {"utility": self.utility(state[0], state[0] / 2, state[1], theta)}

    def concerns(self, theta: PyTree) -> list[str]:
        return ascent_concerns(self.alpha, _curvature_at_base(self, theta))


@compiling.jit(compiling.RUNS_ONCE)
def _curvature_at_base(agents: StochasticAscent, theta: PyTree) -> Array:
    def at_one(key: Array) -> Array:
        base, y = agents.init(key, theta)
        return curvature(simplified(lambda x: agents.utility(x, base, y, theta)), base)

    return jax.vmap(at_one)(jax.random.split(jax.random.key(0), _BASE_POINTS))


class _BestResponseToBase(Distribution):
    agents: StochasticAscent

    def draw(self, key: Array) -> PyTree:
        return self.agents.draw(key)

    def sample(self, theta: PyTree, noise: PyTree) -> PyTree:
        base, y = self.agents.unshifted(theta, noise)

        def utility(shift: Array, theta: PyTree) -> Array:
            moved = simplified(lambda shift, base: self.agents.utility(base + shift, base, y, theta))
            return moved(shift.reshape(jnp.shape(base)), base)

        require_slope(utility, start := jnp.zeros(jnp.size(base)), theta)
        shift = maximize(lambda shift: utility(shift, theta), start, rate=0.0)
        return self.agents.sample((base + jnp.where(self.agents.alpha > 0, shift.reshape(jnp.shape(base)), 0), y))

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        return self.agents.base.quadrature(key, samples)

    def random_rules(self, key: Array, samples: int) -> Quadrature:
        return self.agents.base.random_rules(key, samples)
