"""Polyak–Ruppert averaging."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp

from ppjax.core import trees
from ppjax.core.trees import Array, PyTree
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.problem import Problem
from ppjax.model.schedules import PowerLaw, StepSize


class AveragedState(NamedTuple):
    inner: SAState
    mean: PyTree
    terms: Array


class AveragedSA(SA):
    r"""`SA` that deploys its iterates, and reports their running mean, whose variance is the least possible.

    $$\bar\theta_k = \frac1k \sum_{j \le k} \theta_j$$

    Args:
        step_size: γ_k, which must fall more slowly than 1/k. By default it is k^−0.75.

    References:
        Cutler, Díaz and Drusvyatskiy, 2022.
    """

    step_size: StepSize = dataclasses.field(default_factory=lambda: PowerLaw(1.0, 0.0, 0.75))

    def init(self, problem: Problem, theta: PyTree, k: Array) -> AveragedState:
        return AveragedState(super().init(problem, theta, k), theta, jnp.zeros(()))

    def step(self, problem: Problem, state: AveragedState, samples: PyTree, noise: None, k: Array) -> AveragedState:
        inner, terms = super().step(problem, state.inner, samples, noise, k), state.terms + 1
        return AveragedState(inner, trees.add(state.mean, trees.subtract(inner.theta, state.mean), 1 / terms), terms)

    def deployment(self, state: AveragedState) -> PyTree:
        return state.inner.theta

    def iterate(self, state: AveragedState) -> PyTree:
        return state.mean
