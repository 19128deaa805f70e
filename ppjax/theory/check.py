"""Whether an experiment meets the theorem."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ppjax.analysis.attractors import are_apart
from ppjax.analysis.settling import solve_for_limit
from ppjax.analysis.solving import SAMPLES, solve
from ppjax.core import trees
from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.precision import entry_point
from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.nodes import Network
from ppjax.model.experiment import Experiment, require_experiment
from ppjax.model.game import Game
from ppjax.model.learners.protocol import Learner
from ppjax.model.outline import known_for_theory
from ppjax.model.problem import Problem
from ppjax.model.risk import is_rough, mean_field, quadrature
from ppjax.model.schedules import InverseTime
from ppjax.solvers import differences
from ppjax.theory import theorem
from ppjax.theory.constants import Kind, Quantity, constants, weakest
from ppjax.theory.theorem import Theorem
from ppjax.tracing import compiling

CONSTANTS = Theorem._fields[:-1]


class Finding(NamedTuple):
    holds: bool | None  # None where it cannot be told
    kind: Kind
    detail: str

    def __str__(self) -> str:
        if self.holds is None:
            return f"unknown: {self.detail}"
        hedge = {"exact": "", "bounded": "" if self.holds else " by the bounds", "estimated": " by estimate"}[self.kind]
        return f"{'yes' if self.holds else 'no'}{hedge}: {self.detail}"


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    constants: dict[str, Quantity]
    conditions: dict[str, Finding]
    broken: list[str]  # assumptions that fail
    theta_ps: PyTree
    limit: PyTree  # where SA settles, if that is not θ_PS; otherwise None
    schedule: InverseTime | None  # a suggestion

    def __repr__(self) -> str:
        order = [
            name
            for name in ("mu", "L", "eps", "sigma", "mu_tilde", "mixing_time", *CONSTANTS[4:])
            if name in self.constants
        ]
        rows = ((name, *self.constants[name]) for name in order)
        lines = [f"θ_PS = {trees.in_words(self.theta_ps)}", ""]
        lines += [f"{name:<12}{value:>12.5g}  {kind:<10} {note}".rstrip() for name, value, kind, note in rows]
        lines += ["", *(f"{name:<20}{finding}" for name, finding in self.conditions.items()), ""]
        lines += [f"Broken assumption: {text}" for text in self.broken]
        if self.limit is not None:
            lines.append(
                f"The agents' stationary law is not D(θ): SA settles at {trees.in_words(self.limit)}, not at θ_PS."
            )
        if self.schedule:
            constants = f"c0={self.schedule.c0:.4g} c1={self.schedule.c1:.4g}"
            lines.append(f"Suggested step size, from the local curvature and with no guarantee: {constants}")
        return "\n".join(lines).rstrip()


@entry_point
def check(experiment: Experiment, **known: float) -> Report:
    r"""Report what the theory says of an experiment, without running it.

    The report has the theorem's constants, each marked as exact, bounded or estimated, and tests its conditions, the
    first of which is

    $$\varepsilon < \mu / L$$

    With nodes, ε is their mean sensitivity.

    Args:
        experiment: One whose agents have a `distribution()`.
        **known: Constants that you have proved, such as `L=2`, to use in place of ours.

    Returns:
        A report, which prints as a table. It has the `constants`, the `conditions`, the `broken` assumptions,
        `theta_ps`, the `limit` where SA settles if that differs, and a suggested `schedule`.

    Examples:
        >>> import ppjax as pp
        >>> print(pp.check(pp.presets.gaussian(eps=0.1)).conditions["eps < mu/L"])
        yes: 0.1 against 1

    References:
        Li and Wai, *State Dependent Performative Prediction with Stochastic Approximation*, 2022.
    """
    with known_for_theory(require_experiment(experiment).problem, SAMPLES, experiment.learner):
        return report_on(experiment.problem, experiment.learner, known)


def report_on(problem: Problem, learner: Learner, known: dict[str, float]) -> Report:
    if isinstance(problem, Game) or problem.constraints is not None:
        raise PPJaxError("the theorem is for one θ that is free or projected, and not for a game or for constraints")
    problem.distribution("the theorem")
    problem.require_labels()
    stable = solve(mean_field, problem, SAMPLES)
    if not stable.converged:
        raise PPJaxError(f"the theorem does not apply, as the stable point could not be solved for ({stable.status})")
    for name in known:
        if name not in CONSTANTS:
            raise unknown("constant", name, CONSTANTS)
    found = constants(problem, stable.theta) | {
        name: Quantity(value, "bounded", "given") for name, value in known.items()
    }
    mu, smoothness, eps = found["mu"], found["L"], found["eps"]
    found["mu_tilde"] = margin = Quantity(
        mu.value - (eps.value and smoothness.value * eps.value), weakest(mu, smoothness, eps), "mu − L·eps"
    )

    eigenvalues = np.linalg.eigvals(_jacobian(problem, stable.theta))
    slowest, fastest = eigenvalues.real.min(), np.abs(eigenvalues).max()
    local: Kind = "exact" if stable.error < 1e-8 and math.isfinite(smoothness.value) else "estimated"
    conditions = {
        "mean " * isinstance(problem.agents, Network) + "eps < mu/L": Finding(
            margin.value > 0, margin.kind, f"{eps.value:.4g} against {mu.value / (smoothness.value or math.nan):.4g}"
        ),
        "locally stable": Finding(
            bool(slowest > 0), local, f"the eigenvalues of ∇h(θ_PS) have real parts from {slowest:.4g}"
        ),
    }
    if problem.projection is not None and stable.residual < _field_norm(problem, stable.theta) - 1e-2:
        conditions["locally stable"] = Finding(None, local, "θ_PS lies on the edge of the constraint")
    conditions |= _step_conditions(learner, found)

    schedule = None
    if slowest > 0:  # the tail is then within 4/3 of the best in the slowest direction, and γ₁ suits the lag
        c0 = 2 / slowest
        lag = np.nan_to_num(found["mixing_time"].value, nan=1, posinf=1)
        schedule = InverseTime(
            c0, c0 * max(fastest**2 / slowest, np.nan_to_num(smoothness.value, posinf=0), np.sqrt(lag) * fastest)
        )
    limit = _limit_if_apart(problem, stable)
    return Report(found, conditions, list(_broken(found, problem)), jax.device_get(stable.theta), limit, schedule)


@compiling.jit(compiling.RUNS_ONCE)
def _jacobian(problem: Problem, theta: PyTree) -> Array:
    (x, unravel), rules = ravel_pytree(theta), quadrature(problem, SAMPLES, rough := is_rough(problem, mean_field))
    return differences.slope(lambda x: trees.flatten(mean_field(problem, rules, unravel(x))), x, rough)


@compiling.jit(compiling.RUNS_ONCE)
def _field_norm(problem: Problem, theta: PyTree) -> Array:
    return jnp.linalg.norm(trees.flatten(mean_field(problem, quadrature(problem, 4096), theta)))


def theorem_for(learner: Any, found: dict[str, Quantity]) -> Theorem:
    return Theorem._make([*(found[name].value for name in CONSTANTS), float(theorem.step_sizes(learner, [1])[0])])


def _step_conditions(learner: Any, found: dict[str, Quantity]) -> dict[str, Finding]:
    margin = found["mu_tilde"]
    if not theorem.is_plain_sa(learner) or (learner.learner_steps, learner.agent_rounds) != (1, 1):
        return {"step sizes": Finding(None, "exact", "the theorem covers plain SA, with one agent round to a step")}
    # For c0/(c1 + k) and for a constant, the first steps are the worst; other schedules are sampled.
    k = np.unique(np.geomspace(2, 1e12, 2000).astype(int))
    before, now = theorem.step_sizes(learner, k - 1), theorem.step_sizes(learner, k)
    simple = type(learner.step_size) is InverseTime or not callable(learner.step_size)
    sampled = Quantity(0, "exact" if simple else "estimated")
    slow = bool(np.all(before - now <= now * now * margin.value / 4 + 1e-15 * now))
    gentle = margin.value / (2 * found["L"].value ** 2 or math.nan)
    conditions = {
        "non-increasing": Finding(bool(np.all(before >= now)), sampled.kind, f"γ₁ = {before[0]:.4g}"),
        "slowly decreasing": Finding(slow, weakest(sampled, margin), "γ_{k−1}/γ_k ≤ 1 + γ_k·μ̃/4"),
        "γ₁ ≤ μ̃/(2L²)": Finding(bool(before[0] <= gentle), margin.kind, f"{before[0]:.4g} against {gentle:.4g}"),
        "γ₁ suits the mixing": Finding(None, "exact", "the Poisson equation is not solved for these agents"),
    }
    if all(name in found for name in CONSTANTS):
        limit, kind = theorem_for(learner, found).largest_step(), weakest(*(found[name] for name in CONSTANTS))
        conditions["γ₁ suits the mixing"] = Finding(
            bool(before[0] <= limit), kind, f"{before[0]:.4g} against {limit:.4g}"
        )
    return conditions


def _broken(found: dict[str, Quantity], problem: Problem) -> Iterable[str]:
    if found["mu"].value <= 1e-12:
        yield f"the loss is not strongly convex (mu: {found['mu'].note})"
    if math.isinf(found["L"].value):
        yield "the loss's gradient jumps, so no L exists"
    if math.isinf(found["sigma"].value):
        yield f"the noise is unbounded, so no sigma exists ({found['sigma'].note})"
    if math.isinf(found["mixing_time"].value):
        yield "the agents never settle"
    yield from problem.agents.concerns(problem.theta0)


def _limit_if_apart(problem: Problem, stable: Any) -> PyTree:
    try:
        limit = solve_for_limit(problem)
    except PPJaxError:  # the agents do not settle, which the mixing time reports
        return None
    return limit.theta if are_apart(limit, stable) else None
