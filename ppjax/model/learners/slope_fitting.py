"""Learning how the data respond to θ: least squares over a window of deployments."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ppjax.core import random, rows, trees
from ppjax.core.node import static
from ppjax.core.trees import Array, PyTree, Scalar
from ppjax.core.validation import require_count, require_non_negative
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.problem import Problem
from ppjax.solvers import linear


class WindowState(NamedTuple):
    inner: SAState
    window: Array  # [history, cause and effect]
    moments: Array  # of (1, cause, effect), summed over the window
    effect: Array  # the last one seen


class FitsResponse(SA):
    """SA along g plus a correction that needs the slope J of some mean of the data in θ.

    J is fitted over the last `history` steps, about their means. Deployments carry Gaussian
    `dither`, without which they soon lie too close together to show a slope. There is no
    correction for the first `warmup` steps.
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

    def cause(self, deployed: Array, last_effect: Array) -> Array:
        return deployed

    def long_run(self, slope: Array, size: int) -> Array:
        """J, from the fitted slope of the effect on the cause."""
        return slope

    def pull(self, problem: Problem, theta: PyTree, samples: PyTree, effect: Array) -> Array:
        """The gradient of the expected loss in the mean effect."""
        raise NotImplementedError

    def init(self, problem: Problem, theta: PyTree, k: Array) -> WindowState:
        effect = trees.zeros_like(jax.eval_shape(lambda: self.effect(problem, problem.example())))
        width = 1 + len(self.cause(trees.flatten(theta), effect)) + len(effect)
        return WindowState(
            super().init(problem, theta, k), jnp.zeros((self.history, width)), jnp.zeros((width, width)), effect
        )

    def draw(self, problem: Problem, key: Array) -> Array:
        return random.normal(key, trees.flatten(problem.theta0).shape)

    def deploy(self, problem: Problem, state: WindowState, noise: Array, k: Array) -> PyTree:
        return problem.project(trees.add(state.inner.theta, trees.unflatten(noise, problem.theta0), self.dither))

    def step(self, problem: Problem, state: WindowState, samples: PyTree, noise: Array, k: Array) -> Any:
        theta, deployed = state.inner.theta, trees.flatten(self.deploy(problem, state, noise, k))
        effect = jax.vmap(lambda z: self.effect(problem, z))(samples).mean(0)
        cause = self.cause(deployed, state.effect)
        new, old = jnp.concatenate([jnp.ones(1), cause, effect]), rows.row(state.window, k % self.history)
        moments = state.moments + jnp.outer(new, new) - jnp.outer(old, old)

        slope = self.long_run(linear.regression_slope(moments, len(cause)), len(deployed))
        correction = jnp.where(k > self.warmup, (self.pull(problem, theta, samples, effect)[:, None] * slope).sum(0), 0)
        value, gradient = jax.value_and_grad(problem.batch_loss)(theta, samples)
        inner = self.descend(
            problem.project, state.inner, trees.add(gradient, trees.unflatten(correction, theta)), value, k
        )
        return WindowState(inner, rows.with_row(state.window, k % self.history, new), moments, effect)

    def iterate(self, state: WindowState) -> PyTree:
        return state.inner.theta
