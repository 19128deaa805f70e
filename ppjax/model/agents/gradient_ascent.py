"""The paper's population: agents who climb their utility, a few at a time."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core import columns, random, rows, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import as_floats, static
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require, require_non_negative
from ppjax.model.agents.protocol import Context, PerAgent, Population
from ppjax.model.agents.stability import ascent_concerns, curvature, frozen_concerns, require_slope
from ppjax.model.distributions.protocol import Distribution, Quadrature, every_row
from ppjax.model.utilities import LogisticUtility, QuadraticUtility
from ppjax.solvers.ascent import maximize
from ppjax.tracing import compiling
from ppjax.tracing.simplify import simplified


class GradientAscent(Population):
    """Each active agent does x ← x + α·∇ₓU(x; x̄, y, θ), starting from its own x̄ (Li and Wai, 2022).

    `features` holds x̄ as [m, d], and `labels` holds y, which never changes. Only the `strategic`
    columns (all by default) move. `constraint(x, base)` projects a move back onto what the agent
    may do. `alpha`, and any number inside `utility` or `constraint`, may be `PerAgent`.

    An agent's state is its shift x − x̄ in the strategic columns, so replicates share the table.
    """

    features: Any
    labels: Any
    utility: Callable[[Array, Array, Array, PyTree], Array]
    alpha: Scalar
    strategic: Sequence[int] | None = static(default=None, kw_only=True)
    constraint: Callable[[Array, Array], Array] | None = dataclasses.field(default=None, kw_only=True)

    def check(self) -> None:
        if not isinstance(self.features, PerAgent):
            vars(self)["features"] = PerAgent(as_floats(self.features))
        if not isinstance(self.labels, PerAgent):
            vars(self)["labels"] = PerAgent(self.labels)
        if self.features.rows.ndim != 2:
            raise PPJaxError(f"features must have shape [m, d], but have {self.features.rows.shape}")
        if not isinstance(self.alpha, PerAgent) and np.ndim(self.alpha) > 0:
            raise PPJaxError("alpha must be one number, or pp.PerAgent(array) for one per agent")
        allowed = range(self.features.rows.shape[1])
        strategic = list(allowed if self.strategic is None else self.strategic)
        if not strategic or any(isinstance(c, bool | np.bool_) or c not in allowed for c in strategic):
            raise PPJaxError(f"strategic must list column numbers from 0 to {allowed[-1]}, but is {strategic}")
        vars(self)["strategic"] = tuple(sorted({int(column) for column in strategic}))
        require("features", self.features)
        require("labels", self.labels)
        if isinstance(self.utility, LogisticUtility):
            require("a logistic utility's labels", self.labels, "0 or 1", lambda y: (y >= 0) & (y <= 1))
        require_non_negative("alpha", self.alpha)
        super().check()

    def init(self, key: Array, theta: PyTree) -> Array:
        return jnp.zeros_like(self.narrow(self.features))

    def step(self, state: Array, theta: PyTree, noise: None, context: Context) -> Array:
        return self.project(state + self.alpha * jax.grad(self.utility_of_shift)(state, theta))

    def sample(self, state: Array) -> tuple[Array, Array]:
        return self.features + self.widen(state), self.labels

    def distribution(self) -> Distribution:
        return BestResponse(self)

    def stationary(self) -> Distribution:
        return self.distribution()

    def cost(self, state: Array) -> Array:
        """What this agent has paid to move: the utility's `cost(x, base)`, or else ‖x − x̄‖²/2."""
        if hasattr(self.utility, "cost"):
            return self.utility.cost(self.features + self.widen(state), self.features)
        return jnp.sum(state**2) / 2

    def traced_fields(self, state: Array, theta: PyTree) -> dict[str, PyTree]:
        x, base, y = self.features + self.widen(state), self.features, self.labels
        return {
            "utility": self.utility(x, base, y, theta),
            "constraint": self.constraint and self.constraint(x, base),
        }

    def concerns(self, theta: PyTree) -> list[str]:
        alpha = self.alpha.rows if isinstance(self.alpha, PerAgent) else self.alpha
        curvatures, frozen = _at_rest(self, theta)
        return ascent_concerns(alpha, curvatures) + frozen_concerns(np.flatnonzero(frozen), self.size)

    def utility_of_shift(self, shift: Array, theta: PyTree) -> Array:
        def utility(wide_shift: Array, base: Array) -> Array:
            value = self.utility(base + wide_shift, base, self.labels, theta)
            if jnp.shape(value) != ():
                raise PPJaxError(f"the utility must return a scalar, but returns shape {jnp.shape(value)}")
            return value

        return simplified(utility)(self.widen(shift), self.features)

    def project(self, shift: Array) -> Array:
        if (constraint := self.constraint) is None:
            return shift
        return self.narrow(constraint(self.features + self.widen(shift), self.features) - self.features)

    def best_shift(self, theta: PyTree) -> Array:
        """The shift at which this agent's ascent comes to rest."""
        return _unless_still(self.alpha, self.peak(theta, self.alpha))

    def peak(self, theta: PyTree, rate: Scalar = 0.0) -> Array:
        """The peak of the utility that ascent with this rate leads to, or with very short steps."""
        start = jnp.zeros_like(self.narrow(self.features))
        if self.is_quadratic:
            trees.require_alike(theta, self.features)
            return self.narrow(self.utility.eps * theta)  # type: ignore[attr-defined]
        if type(self.utility) is not LogisticUtility:
            require_slope(self.utility_of_shift, start, theta)
        project = None if self.constraint is None else self.project
        return maximize(lambda shift: self.utility_of_shift(shift, theta), start, project, rate)

    @property
    def is_quadratic(self) -> bool:
        """Whether the peak is at εθ. In a subclass of either it may not be."""
        return type(self) is GradientAscent and type(self.utility) is QuadraticUtility and self.constraint is None

    def narrow(self, x: Array) -> Array:
        """The strategic columns of x."""
        return columns.narrow(x, self.strategic or ())

    def widen(self, shift: Array) -> Array:
        """A shift, with zeros in the other columns."""
        return columns.widen(shift, self.strategic or (), len(self.features))


@jax.custom_jvp
def _unless_still(alpha: Array, shift: Array) -> Array:
    """With a rule of its own, so that no derivative in α is taken for one through a step."""
    return jnp.where(alpha > 0, shift, 0)


_unless_still.defjvps(None, lambda change, _, alpha, shift: jnp.where(alpha > 0, change, 0))


@compiling.jit(compiling.RUNS_ONCE)
def _at_rest(population: GradientAscent, theta: PyTree) -> tuple[Array, Array]:
    """Each agent's curvature there, and whether only the shortness of its steps keeps it where it started."""

    def one(traits: list[Array]) -> tuple[Array, Array]:
        agent = population.agent(traits)
        utility, start = (
            functools.partial(agent.utility_of_shift, theta=theta),
            jnp.zeros_like(agent.narrow(agent.features)),
        )
        steps = agent.alpha * np.geomspace(1, 1e3, 7)[:, None] * jax.grad(utility)(start)[None]
        moves = jnp.abs(jax.vmap(agent.project)(steps)).max(1) > 1e-9 * jnp.abs(steps).max(1) + 1e-12
        is_frozen = ~moves[0] & moves[1:].any() & (jnp.abs(steps[0]).max() > 1e-9)
        return curvature(utility, agent.best_shift(theta)), is_frozen

    return jax.vmap(one)(population.traits())


class BestResponse(Distribution):
    """D(θ) of a population: a uniformly drawn agent, at its exact best response to θ."""

    population: GradientAscent

    def shift(self, agent: GradientAscent, theta: PyTree) -> Array:
        return agent.best_shift(theta)

    def draw(self, key: Array) -> Array:
        return random.index(key, self.population.size)

    def sample(self, theta: PyTree, noise: Array) -> tuple[Array, Array]:
        agent = self.population.agent(rows.row(self.population.traits(), noise))
        return agent.sample(self.shift(agent, theta))

    def quadrature(self, key: Array, samples: int) -> Quadrature:
        return every_row(self.population.size)

    def carry(self, z: tuple[Array, Array], old: PyTree, new: PyTree) -> tuple[Array, Array]:
        agent = self.population.first()
        if not (len(self.population.traits()) == 2 and agent.is_quadratic):  # only then is the shift the same for all
            return super().carry(z, old, new)
        return z[0] + agent.widen(self.shift(agent, new) - self.shift(agent, old)), z[1]
