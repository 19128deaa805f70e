"""State-dependent stochastic approximation, with any optax optimiser."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require_non_negative
from ppjax.model.learners import optimizers
from ppjax.model.learners.protocol import Learner
from ppjax.model.problem import Problem
from ppjax.model.schedules import StepSize
from ppjax.tracing import dataflow


class SAState(NamedTuple):
    theta: PyTree
    optimizer: optax.OptState


class SA(Learner):
    r"""State-dependent stochastic approximation: SGD on the agents as they stand, with any optax optimiser.

    $$\theta_k = \Pi\left(\theta_{k-1} - \gamma_k \nabla \ell(\theta_{k-1}; z_k)\right)$$

    It ignores its own effect on the data, and goes to θ_PS.

    Args:
        step_size: γ_k, as a number or a schedule such as `InverseTime`.
        optimizer: An optax factory, such as `optax.adam`. It is called inside the trace with γ_k and `hyperparameters`,
            so those can be swept and differentiated. A ready-made optimiser works too, with no `step_size`.
        hyperparameters: The factory's other keywords.

    Examples:
        >>> import optax
        >>> import ppjax as pp
        >>> plain = pp.SA(pp.InverseTime(c0=4.0, c1=199.0), batch=10)
        >>> adam = pp.SA(1e-2, optimizer=optax.adam, hyperparameters={"b1": 0.8})
        >>> ready_made = pp.SA(optimizer=optax.adam(optax.cosine_decay_schedule(1e-2, 10_000)))
        >>> print(f"{plain.gamma(1):.2f}")
        0.02

    References:
        Li and Wai, *State Dependent Performative Prediction with Stochastic Approximation*, 2022.
    """

    step_size: StepSize = None
    optimizer: optax.GradientTransformation | Callable[..., optax.GradientTransformation] = static(
        default=optax.sgd, kw_only=True
    )
    hyperparameters: dict[str, PyTree] = dataclasses.field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        if callable(self.optimizer):
            vars(self)["hyperparameters"] = optimizers.with_flags_fixed(self.optimizer, self.hyperparameters)
        super().__post_init__()

    def check(self) -> None:
        super().check()
        if isinstance(self.optimizer, optax.MultiSteps):
            vars(self)["optimizer"] = self.optimizer.gradient_transformation()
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

    def validate(self, problem: Problem) -> None:
        if self.optimizer is optax.sgd or not callable(self.step_size):
            return

        def kept(gamma: Array) -> PyTree:
            state = self._made(gamma).init(problem.theta0)
            return optimizers.refreshed(state, lambda: self._made(1.0).init(problem.theta0))

        if dataflow.depends_on(kept, 1.0):
            raise PPJaxError(
                f"optax's {self._name} reads its step size only at the start; give a number, not a schedule"
            )

    def gamma(self, k: Array) -> Scalar:
        """The step size of update k."""
        if not callable(self.step_size):
            return self.step_size
        try:
            return self.step_size(k - 1)
        except jax.errors.ConcretizationTypeError:
            name = getattr(getattr(self.step_size, "func", None), "__name__", type(self.step_size).__name__)
            raise PPJaxError(f"the schedule {name} branches on the step in Python; use jnp.where") from None

    def init(self, problem: Problem, theta: PyTree, k: Array) -> PyTree:
        optimizers.refuse_unusable(state := self._build(k).init(theta))
        state = optimizers.counting_from(state, k - 1)
        # Some optimisers start a field in float32, and update it in θ's own precision.
        stepped = jax.eval_shape(lambda: self.descend(lambda same: same, SAState(theta, state), theta, jnp.ones(()), k))
        return SAState(theta, trees.cast_like(state, stepped.optimizer))

    def step(self, problem: Problem, state: PyTree, samples: PyTree, noise: PyTree, k: Array) -> PyTree:
        value, gradient = jax.value_and_grad(problem.batch_loss)(state.theta, samples)
        return self.descend(problem.project, state, gradient, value, k)

    def descend(
        self, project: Callable[[PyTree], PyTree], state: SAState, gradient: PyTree, value: Scalar, k: Array
    ) -> SAState:
        """One projected step of the optimiser along any estimate of the gradient."""
        made, optimizer = self._build(k), state.optimizer
        if callable(self.step_size):
            optimizer = optimizers.refreshed(optimizer, lambda: made.init(state.theta))
        updates, optimizer = made.update(gradient, optimizer, state.theta, value=value)
        return SAState(project(optax.apply_updates(state.theta, updates)), optimizer)

    def iterate(self, state: PyTree) -> PyTree:
        return state.theta

    def traced_fields(self, k: Array) -> dict[str, PyTree]:
        return {"step_size": self.gamma(k)}

    def _build(self, k: Array) -> optax.GradientTransformationExtraArgs:
        return self._made(self.gamma(k))

    def _made(self, gamma: Any) -> optax.GradientTransformationExtraArgs:
        made = self.optimizer
        try:
            made = made(gamma, **optimizers.as_keywords(self.hyperparameters)) if callable(made) else made
        except TypeError as error:  # JAX's errors for a tracer that is read in Python are among these
            cause = str(error).partition("\n")[0]
            raise PPJaxError(
                f"cannot build {self._name} from a step size and hyperparameters ({cause}); pass it ready-made"
            ) from None
        return optax.with_extra_args_support(
            made.gradient_transformation() if isinstance(made, optax.MultiSteps) else made
        )

    @property
    def _name(self) -> str:
        return getattr(getattr(self.optimizer, "func", self.optimizer), "__name__", "optimiser")
