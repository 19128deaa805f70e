"""A policy that is never changed, to see what it does to people in the long run."""

from ppjax.core.trees import Array, PyTree
from ppjax.model.learners.protocol import Learner
from ppjax.model.problem import Problem


class Fixed(Learner):
    """θ stays at θ_0."""

    def step(self, problem: Problem, state: PyTree, samples: PyTree, noise: None, k: Array) -> PyTree:
        return state
