"""Repeated risk minimisation."""

import jax
import numpy as np

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require_count, require_non_negative
from ppjax.model import risk
from ppjax.model.agents.chains import Immediate
from ppjax.model.learners.protocol import Learner
from ppjax.model.problem import Problem
from ppjax.solvers.ascent import minimize_tree
from ppjax.tracing import dataflow


class RRM(Learner):
    """θ ← argmin_φ mean ℓ(φ; z) + regularization·‖φ − θ‖² (Perdomo, Zrnic, Mendler-Dünner and Hardt, 2020).

    The mean is over the `batch`, or with `exact` over D(θ) itself. With `period` r it refits only
    at every r-th step, so that stateful agents can settle (Brown, Hod and Kalemaj, 2020).
    """

    regularization: Scalar = 0.0
    period: int = static(default=1)
    exact: bool = static(default=False)

    def check(self) -> None:
        super().check()
        require_non_negative("regularization", self.regularization)
        vars(self)["period"] = require_count("period", self.period)

    def validate(self, problem: Problem) -> None:
        if self.exact and type(problem.agents) is not Immediate:
            raise PPJaxError(
                "exact RRM reads D(θ) and would not see these agents lag; use immediate agents, or a batch"
            )
        is_curved = dataflow.depends_on(
            lambda theta: jax.grad(problem.sample_loss)(theta, problem.example()), problem.theta0
        )
        if not (is_curved or problem.projection or trees.is_traced(self.regularization) or self.regularization):
            raise PPJaxError("RRM needs μ > 0, but this loss is linear in θ; use RGD, or set regularization")

    def step(self, problem: Problem, state: PyTree, samples: PyTree, noise: None, k: Array) -> PyTree:
        def objective(model: PyTree) -> Array:
            if self.exact:
                rules = risk.quadrature(problem, 2**14, risk.is_rough(problem, risk.mean_field))
                fit = risk.decoupled_risk(problem, rules, model, state)
            else:
                fit = problem.batch_loss(model, samples)
            return fit + self.regularization * trees.squared_distance(model, state)

        def refit() -> PyTree:
            return minimize_tree(objective, state, problem.projection)

        return refit() if self.period == 1 else jax.lax.cond(k % self.period == 0, refit, lambda: state)

    def deployments(self, steps: np.ndarray) -> np.ndarray:
        return -(-steps // max(self.period, self.learner_steps))
