"""A policy that is never changed, to see what it does to people in the long run."""

from ppjax.core.trees import Array, PyTree
from ppjax.model.learners.protocol import Learner
from ppjax.model.problem import Problem


class Fixed(Learner):
    """A learner that stays at θ_0, to see what one policy does to people in the long run.

    Args:
        batch: The number of samples that a `Running` metric sees at each step.
    """

    def step(self, problem: Problem, state: PyTree, samples: PyTree, noise: None, k: Array) -> PyTree:
        return state
