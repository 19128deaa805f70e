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
from ppjax.core.trees import Array, ArrayLike, PyTree, Scalar
from ppjax.core.validation import require, require_non_negative
from ppjax.model.agents.protocol import Context, PerAgent, Population, ShiftedTable
from ppjax.model.agents.stability import ascent_concerns, curvature, frozen_concerns, require_slope
from ppjax.model.distributions.protocol import Distribution, Quadrature, every_row
from ppjax.model.losses import class_scores
from ppjax.model.utilities import ClassUtility, LogisticUtility, QuadraticUtility, SoftmaxUtility
from ppjax.solvers.ascent import maximize
from ppjax.solvers.shortest import shortest_move
from ppjax.tracing import compiling
from ppjax.tracing.simplify import simplified


class GradientAscent(Population):
    r"""The paper's population: a table's rows, a few of which climb their utility in each round.

    $$x \leftarrow x + \alpha \nabla_x U(x; \bar x, y, \theta)$$

    Each starts from its own row x̄, and D(θ) is a uniformly drawn agent's best response. An agent's state is its shift
    x − x̄ in the strategic columns, so that replicates share the table.

    Args:
        features: The rows x̄, as [agent, feature].
        labels: Their labels y, which never change.
        utility: A function `utility(x, base, y, theta)`, such as a `QuadraticUtility`. Its numbers may be `PerAgent`.
        alpha: The rate α, which may be `PerAgent`. Ascent is unstable once α times the utility's curvature reaches 2.
        strategic: The numbers of the columns that can move. By default, all can.
        increasing: Strategic columns that cannot fall below where they began.
        decreasing: Strategic columns that cannot rise above where they began.
        constraint: A function `constraint(x, base)` that projects a move onto whatever else the agent may do.

    Examples:
        >>> import numpy as np
        >>> import ppjax as pp
        >>> x, y = np.array([[1.0, 0.0], [-1.0, 0.0]]), np.array([1, 0])
        >>> agents = pp.GradientAscent(x, y, pp.QuadraticUtility(eps=0.5), alpha=0.25, strategic=[0])
        >>> still = pp.Experiment(pp.Problem(pp.LogisticLoss(), agents, np.ones(2), target=None), pp.Fixed())
        >>> print(pp.simulate(still, 0, steps=3, metrics="shift").values["shift"][:, 0, 0])  # towards εθ
        [0.     0.25   0.375  0.4375]

    References:
        Li and Wai, *State Dependent Performative Prediction with Stochastic Approximation*, 2022.
    """

    features: ArrayLike
    labels: ArrayLike
    utility: Callable[[Array, Array, Array, PyTree], Array]
    alpha: Scalar
    strategic: Sequence[int] | None = static(default=None, kw_only=True)
    increasing: Sequence[int] = static(default=(), kw_only=True)
    decreasing: Sequence[int] = static(default=(), kw_only=True)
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
        for name in "increasing", "decreasing":
            if not set(listed := list(getattr(self, name))) <= set(strategic):
                raise PPJaxError(f"{name} must list strategic columns, but is {listed}")
            vars(self)[name] = tuple(sorted(map(int, listed)))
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

    def shifted_table(self) -> ShiftedTable:
        return ShiftedTable(self.features.rows, self.labels.rows, tuple(self.strategic or ()))

    def cost(self, state: Array) -> Array:
        """What this agent has paid to move: the utility's `cost(x, base)`, or else ‖x − x̄‖²/2."""
        if hasattr(self.utility, "cost"):
            return self.utility.cost(self.features + self.widen(state), self.features)
        return jnp.sum(state**2) / 2

    def burden(self, score: Callable[[Array], Array]) -> Array:
        """The shortest move x − x̄ that it may make with `score(move)` ≥ 0, with the utility's `weights`."""
        weights = getattr(self.utility, "weights", None)
        weights = self.narrow(jnp.ones_like(self.features) * (1 if weights is None else weights))
        project = None if self.constraint is None and type(self).project is GradientAscent.project else self.project
        return shortest_move(lambda shift: score(self.widen(shift)), weights, self.one_way, project)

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
        shift = self.one_way(shift)
        if (constraint := self.constraint) is None:
            return shift
        return self.narrow(constraint(self.features + self.widen(shift), self.features) - self.features)

    def one_way(self, shift: Array) -> Array:
        up, down = (np.isin(self.strategic or (), columns) for columns in (self.increasing, self.decreasing))
        if self.increasing:
            shift = jnp.maximum(shift, np.where(up, 0, -np.inf))
        return jnp.minimum(shift, np.where(down, 0, np.inf)) if self.decreasing else shift

    def best_shift(self, theta: PyTree) -> Array:
        """The shift at which this agent's ascent comes to rest."""
        return _unless_still(self.alpha, self.peak(theta, self.alpha))

    def peak(self, theta: PyTree, rate: Scalar = 0.0) -> Array:
        """The peak of the utility that ascent with this rate leads to, or with very short steps."""
        start = jnp.zeros_like(self.narrow(self.features))
        if self.is_quadratic:
            trees.require_alike(free := self.utility.peak(self.labels, theta), self.features)  # type: ignore[attr-defined]
            return self.one_way(self.narrow(free))
        utility: Callable[[Array], Array] = functools.partial(self.utility_of_shift, theta=theta)
        if type(self.utility) not in (LogisticUtility, SoftmaxUtility):
            require_slope(self.utility_of_shift, start, theta)
        elif type(self) is GradientAscent and len(self.features) > 2 * len(start):
            utility = self._folded_utility(theta)
        project = None if self.is_free else self.project
        return maximize(utility, start, project, rate)

    def _folded_utility(self, theta: Array) -> Callable[[Array], Array]:
        """A built-in one reads x̄ only through its score, which can stand for all the columns that do not move."""
        utility: Any = self.utility
        if utility.weights is not None:
            utility = utility.replace(
                weights=jnp.append(self.narrow(utility.weights * jnp.ones_like(self.features)), 1)
            )
        score = (class_scores if type(utility) is SoftmaxUtility else trees.dot)(theta, self.features)
        folded = jnp.concatenate([theta[..., np.array(self.strategic)], score[..., None]], axis=-1)
        base = np.append(np.zeros(len(self.strategic or ())), 1)
        return simplified(lambda shift: utility(jnp.append(shift, 1), base, self.labels, folded))

    @property
    def is_quadratic(self) -> bool:
        """Whether the peak has a closed form. In a subclass of either it may not."""
        is_linear = type(self.utility) in (QuadraticUtility, ClassUtility)
        return type(self) is GradientAscent and is_linear and self.constraint is None

    @property
    def is_free(self) -> bool:
        """Whether the strategic columns can take any values."""
        return self.constraint is None and not (self.increasing or self.decreasing)

    @property
    def has_one_rate(self) -> bool:
        """Whether every agent and column forgets at about α/ε."""
        is_built_in = type(self) is GradientAscent and type(self.utility) in (QuadraticUtility, LogisticUtility)
        return is_built_in and len(self.traits()) == 2 and self.utility.weights is None  # type: ignore[attr-defined]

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

    def one(agent: GradientAscent) -> tuple[Array, Array]:
        utility = functools.partial(agent.utility_of_shift, theta=theta)
        start = jnp.zeros_like(agent.narrow(agent.features))
        steps = agent.alpha * np.geomspace(1, 1e3, 7)[:, None] * jax.grad(utility)(start)[None]
        moves = jnp.abs(jax.vmap(agent.project)(steps)).max(1) > 1e-9 * jnp.abs(steps).max(1) + 1e-12
        is_frozen = ~moves[0] & moves[1:].any() & (jnp.abs(steps[0]).max() > 1e-9)
        return curvature(utility, agent.best_shift(theta)), is_frozen

    return population.each(one)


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

    def rows_of_support(self, rules: Quadrature) -> Array:
        return rules.noise.ravel()

    def on_rows(self, features: Array, labels: Array, **traits: Array) -> Distribution:
        given, names = {"features": features, "labels": labels, **traits}, self.population.trait_names()
        if given.keys() != set(names):
            wanted = ", ".join(f"{name!r}: …" for name in names if name not in ("features", "labels"))
            raise PPJaxError(f"those held out need their own rows of what the agents have each: traits={{{wanted}}}")
        population = self.population.agent([PerAgent(given[name]) for name in names])
        return self.replace(population=population.replace(active=None))

    def carry(self, z: tuple[Array, Array], old: PyTree, new: PyTree) -> tuple[Array, Array]:
        agent = self.population.first()
        is_same_for_all = agent.is_quadratic and type(agent.utility) is QuadraticUtility
        if not (is_same_for_all and len(self.population.traits()) == 2):
            return super().carry(z, old, new)
        return z[0] + agent.widen(self.shift(agent, new) - self.shift(agent, old)), z[1]
