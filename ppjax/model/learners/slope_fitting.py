"""Learning how the data respond to θ: least squares over a window of deployments."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core import rows, trees
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require_count, require_non_negative
from ppjax.model.learners.protocol import noise_like_theta
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.problem import Problem
from ppjax.solvers import linear


class WindowState(NamedTuple):
    inner: SAState
    window: Any  # of the last steps' rows (1, deployment, effect)
    moments: Array  # of those rows, summed over the window
    effect: Array  # the last one seen


class FitsResponse(SA):
    """The base of learners that add to ∇ℓ a correction, which needs the slope J of some mean of the data in θ.

    Args:
        dither: The standard deviation of noise on each deployment, without which they soon lie too close together to
            show a slope.
        history: The number of past steps over which J is fitted by least squares.
        warmup: The number of first steps with no correction.
    """

    dither: Scalar = 0.1
    history: int = static(default=100, kw_only=True)
    warmup: int = static(default=20, kw_only=True)

    def check(self) -> None:
        super().check()
        require_non_negative("dither", self.dither)
        vars(self).update(
            history=require_count("history", self.history, 2, 10**6), warmup=require_count("warmup", self.warmup, 0)
        )

    def effect(self, problem: Problem, z: PyTree) -> Array:
        """The vector whose mean responds to θ."""
        raise NotImplementedError

    def pull(self, problem: Problem, theta: PyTree, samples: PyTree, effect: Array, k: Array) -> Array:
        """The gradient of the expected loss in the mean effect."""
        raise NotImplementedError

    def fit(self, state: WindowState, deployed: Array, effect: Array, k: Array) -> tuple[WindowState, Array]:
        """The state with this step's deployment and effect taken in, and J."""
        new, old = jnp.concatenate([jnp.ones(1), deployed, effect]), rows.row(state.window, k % self.history)
        moments = state.moments + jnp.outer(new, new) - jnp.outer(old, old)
        state = WindowState(state.inner, rows.with_row(state.window, k % self.history, new), moments, effect)
        return state, linear.regression_slope(moments, len(deployed))

    def init(self, problem: Problem, theta: PyTree, k: Array) -> WindowState:
        effect = trees.zeros_like(jax.eval_shape(lambda: self.effect(problem, problem.example())))
        width = 1 + len(trees.flatten(theta)) + len(effect)
        return WindowState(
            super().init(problem, theta, k), jnp.zeros((self.history, width)), jnp.zeros((width, width)), effect
        )

    def draw(self, problem: Problem, key: Array) -> Array:
        return noise_like_theta(problem, key)

    def deploy(self, problem: Problem, state: WindowState, noise: Array, k: Array) -> PyTree:
        return problem.project(trees.add(state.inner.theta, trees.unflatten(noise, problem.theta0), self.dither))

    def step(self, problem: Problem, state: WindowState, samples: PyTree, noise: Array, k: Array) -> Any:
        theta, deployed = state.inner.theta, trees.flatten(self.deploy(problem, state, noise, k))
        effect = jax.vmap(lambda z: self.effect(problem, z))(samples).mean(0)
        state, slope = self.fit(state, deployed, effect, k)
        correction = jnp.where(
            k > self.warmup, (self.pull(problem, theta, samples, effect, k)[:, None] * slope).sum(0), 0
        )
        value, gradient = jax.value_and_grad(problem.batch_loss)(theta, samples)
        inner = self.descend(
            problem.project, state.inner, trees.add(gradient, trees.unflatten(correction, theta)), value, k
        )
        return state._replace(inner=inner)

    def iterate(self, state: WindowState) -> PyTree:
        return state.inner.theta
