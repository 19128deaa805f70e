"""State-dependent stochastic approximation, with any optax optimiser."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require_non_negative
from ppjax.model.learners.protocol import Learner
from ppjax.model.problem import Problem

# Optax has no list of what an optimiser needs, but the types in its state give it away.
_REFUSED = {
    "Linesearch": "lbfgs, or another line search: it assumes that the loss stays the same between steps",
    "Lookahead": "lookahead: it needs a pair of models in place of θ",
    "AddNoise": "noisy_sgd or add_noise: its one random key would be shared by all replicates",
    "DifferentiallyPrivate": "dpsgd: its one random key would be shared by all replicates",
    "Hutchinson": "sophia: its one random key would be shared by all replicates",
    "ScheduleFree": "schedule_free: the parameters that it steps are not the model to report",
}


class SAState(NamedTuple):
    theta: PyTree
    optimizer: optax.OptState


class SA(Learner):
    """θ_k = Π(θ_{k−1} − γ_k·g), where g is the batch mean of ∇ℓ (Li and Wai, 2022).

    `step_size` is a number or a schedule. `optimizer` is an optax factory, which is called inside
    the trace with γ_k and `hyperparameters`, so that those can change without recompiling:

        pp.SA(pp.InverseTime(c0=4.0, c1=200.0))
        pp.SA(1e-2, optimizer=optax.adam, hyperparameters={"b1": 0.8})

    A ready-made optimiser works too, with no `step_size`:

        pp.SA(optimizer=optax.adam(optax.cosine_decay_schedule(1e-2, 10_000)))
    """

    step_size: Any = None
    optimizer: optax.GradientTransformation | Callable[..., optax.GradientTransformation] = static(
        default=optax.sgd, kw_only=True
    )
    hyperparameters: dict[str, Any] = dataclasses.field(default_factory=dict, kw_only=True)

    def check(self) -> None:
        super().check()
        if isinstance(self.step_size, optax.GradientTransformation):
            raise PPJaxError("pass a ready-made optax optimiser by keyword: pp.SA(optimizer=...)")
        if callable(self.optimizer) and self.step_size is None:
            raise PPJaxError("SA needs a step_size, or a ready-made optax optimizer")
        if not callable(self.optimizer) and (self.step_size is not None or self.hyperparameters):
            raise PPJaxError(
                "a ready-made optimizer holds its own step size and hyperparameters; "
                "to give them here, pass the factory, as in optimizer=optax.adam"
            )
        if not callable(self.step_size):
            require_non_negative("step_size", self.step_size)

    def gamma(self, k: Array) -> Array:
        """The step size of update k."""
        if not callable(self.step_size):
            return self.step_size
        try:
            return self.step_size(k - 1)
        except jax.errors.ConcretizationTypeError:
            name = getattr(getattr(self.step_size, "func", None), "__name__", type(self.step_size).__name__)
            raise PPJaxError(f"the schedule {name} branches on the step in Python; use jnp.where") from None

    def init(self, problem: Problem, theta: PyTree, k: Array) -> PyTree:
        state = self._build(k).init(theta)
        _refuse_unusable(state)

        def widen(path: tuple[Any, ...], leaf: Array) -> Array:
            # Optax counts in int32, which saturates, and which turns schedules into float32.
            if jnp.result_type(leaf) != jnp.int32:
                return leaf
            is_count = getattr(path[-1], "name", None) == "count"
            return jnp.asarray(leaf, jnp.int64) + (k - 1 if is_count else 0)

        state = jax.tree.map_with_path(widen, state)
        # Some optimisers start a field in float32, and update it in θ's own precision.
        stepped = jax.eval_shape(lambda: self.descend(lambda same: same, SAState(theta, state), theta, 1.0, k))
        return SAState(theta, trees.cast_like(state, stepped.optimizer))

    def step(self, problem: Problem, state: PyTree, samples: PyTree, noise: PyTree, k: Array) -> PyTree:
        value, gradient = jax.value_and_grad(problem.batch_loss)(state.theta, samples)
        return self.descend(problem.project, state, gradient, value, k)

    def descend(
        self, project: Callable[[PyTree], PyTree], state: SAState, gradient: PyTree, value: Any, k: Array
    ) -> SAState:
        """One projected step of the optimiser along any estimate of the gradient."""
        updates, optimizer = self._build(k).update(gradient, state.optimizer, state.theta, value=value)
        return SAState(project(optax.apply_updates(state.theta, updates)), optimizer)

    def iterate(self, state: PyTree) -> PyTree:
        return state.theta

    def traced_fields(self, k: Array) -> dict[str, PyTree]:
        return {"step_size": self.gamma(k)}

    def _build(self, k: Array) -> optax.GradientTransformationExtraArgs:
        made = self.optimizer(self.gamma(k), **self.hyperparameters) if callable(self.optimizer) else self.optimizer
        return optax.with_extra_args_support(made)


def _refuse_unusable(state: optax.OptState) -> None:
    parts = " ".join(re.findall(r"\w+State", str(jax.tree.structure(state))))
    for part, reason in _REFUSED.items():
        if part in parts:
            raise PPJaxError(f"SA cannot use optax's {reason}")
