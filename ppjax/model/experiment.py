"""A problem paired with a learner."""

from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node
from ppjax.model.learners.protocol import Learner
from ppjax.model.problem import Problem


class Experiment(Node):
    """A problem and a learner: all that a simulation needs but a seed and a length."""

    problem: Problem
    learner: Learner

    def check(self) -> None:
        if not isinstance(self.problem, Problem):
            raise PPJaxError(f"an experiment takes a pp.Problem first, not {type(self.problem).__name__}")
        if not isinstance(self.learner, Learner):
            raise PPJaxError("an experiment's learner must be a pp.Learner, such as pp.SA(optimizer=...)")


def require_experiment(value: object) -> Experiment:
    if not isinstance(value, Experiment):
        raise PPJaxError(f"expected a pp.Experiment(problem, learner), but got {type(value).__name__}")
    return value
