"""Repeated risk minimisation."""

from collections.abc import Callable

import jax
import numpy as np

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require_count, require_non_negative
from ppjax.model import risk
from ppjax.model.agents.chains import Immediate
from ppjax.model.agents.protocol import Population
from ppjax.model.learners.protocol import Capabilities, Learner
from ppjax.model.problem import Problem
from ppjax.solvers.ascent import minimize_tree
from ppjax.tracing import dataflow

_SAMPLES = 2**14  # of a D(θ) that can only be sampled, for each exact refit


class RRM(Learner):
    r"""Repeated risk minimisation: refit the model on the data that the last one brought about.

    $$
    \theta_k = \operatorname*{argmin}_\varphi \; \mathrm{mean}\, \ell(\varphi; z)
    + \lambda \|\varphi - \theta_{k-1}\|^2
    $$

    It goes to θ_PS if ε < μ/L, and may run away otherwise. Each refit is gradient descent from the last model, so
    on a loss that is not convex it finds a local minimum. If it finds none, the replicate counts as diverged. Give it a
    `batch` large enough to fit, or `exact`.

    Args:
        regularization: The pull λ towards the last model.
        period: Refit only at every so many steps, so that stateful agents can settle.
        exact: Take the mean over a whole population, or over D(θ) of immediate agents, and not over a batch.

    Examples:
        >>> import ppjax as pp
        >>> experiment = pp.presets.gaussian(zbar=1, eps=0.5, agents="immediate", learner=pp.RRM(exact=True))
        >>> print(pp.simulate(experiment, 0, steps=3, metrics="theta").values["theta"][:, 0].round(6))
        [0.   1.   1.5  1.75]

    References:
        Perdomo, Zrnic, Mendler-Dünner and Hardt, *Performative Prediction*, 2020; with a period, Brown, Hod and
        Kalemaj, 2020.
    """

    regularization: Scalar = 0.0
    period: int = static(default=1)
    exact: bool = static(default=False)

    def check(self) -> None:
        super().check()
        require_non_negative("regularization", self.regularization)
        vars(self)["period"] = require_count("period", self.period)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(census=self.exact)

    def validate(self, problem: Problem) -> None:
        if self._reads_law(problem) and type(problem.agents) is not Immediate:
            raise PPJaxError(
                "exact RRM reads D(θ) and would not see these agents lag; use immediate agents, or a batch"
            )
        is_curved = dataflow.depends_on(
            lambda theta: jax.grad(problem.sample_loss)(theta, problem.example()), problem.theta0
        )
        if not (is_curved or problem.projection or trees.is_traced(self.regularization) or self.regularization):
            raise PPJaxError("RRM needs μ > 0, but this loss is linear in θ; use RGD, or set regularization")

    def step(self, problem: Problem, state: PyTree, samples: PyTree, noise: None, k: Array) -> PyTree:
        evidence = self.evidence(problem, state, samples)
        return self.refit(problem, lambda model: self.fit(problem, model, evidence), state, k)

    def evidence(self, problem: Problem, theta: PyTree, samples: PyTree) -> PyTree:
        """What a step tells of the data: its samples, or where D(θ) is read, θ."""
        return theta if self._reads_law(problem) else samples

    def fit(self, problem: Problem, model: PyTree, evidence: PyTree) -> Array:
        if not self._reads_law(problem):
            return problem.batch_loss(model, evidence)
        rules = risk.quadrature(problem, _SAMPLES, risk.is_rough(problem, risk.mean_field))
        return risk.decoupled_risk(problem, rules, model, evidence)

    def refit(self, problem: Problem, fit: Callable[[PyTree], Array], theta: PyTree, k: Array) -> PyTree:
        def objective(model: PyTree) -> Array:
            return fit(model) + self.regularization * trees.squared_distance(model, theta)

        def minimum() -> PyTree:
            return minimize_tree(objective, theta, problem.projection)

        return minimum() if self.period == 1 else jax.lax.cond(k % self.period == 0, minimum, lambda: theta)

    def _reads_law(self, problem: Problem) -> bool:
        return self.exact and not isinstance(problem.agents, Population)

    def deployments(self, steps: np.ndarray) -> np.ndarray:
        return -(-steps // max(self.period, self.learner_steps))
