"""A problem paired with a learner."""

from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node
from ppjax.model.game import Game
from ppjax.model.learners.players import Players
from ppjax.model.learners.protocol import Learner
from ppjax.model.problem import Problem


class Experiment(Node):
    """A problem and a learner: all that a simulation needs but a seed and a length.

    A `Game` takes a list with a learner for each player, or one that every player copies.
    """

    problem: Problem
    learner: Learner

    def check(self) -> None:
        if not isinstance(self.problem, Problem):
            raise PPJaxError(f"an experiment takes a pp.Problem first, not {type(self.problem).__name__}")
        if isinstance(self.problem, Game) and not isinstance(self.learner, Players):
            is_one = isinstance(self.learner, Learner)
            vars(self)["learner"] = Players([self.learner] * self.problem.players if is_one else self.learner)
        if not isinstance(self.learner, Learner):
            raise PPJaxError("an experiment's learner must be a pp.Learner, such as pp.SA(optimizer=...)")
        if self.problem.constraints is not None and not self.learner.capabilities.constraints:
            raise PPJaxError(
                f"{type(self.learner).__name__} would ignore the problem's constraints; "
                "use pp.PrimalDual (learner=primal_dual), or a projection"
            )


def require_experiment(value: object) -> Experiment:
    if not isinstance(value, Experiment):
        raise PPJaxError(f"expected a pp.Experiment(problem, learner), but got {type(value).__name__}")
    return value
