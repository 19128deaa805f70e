"""A problem paired with a learner."""

from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node
from ppjax.model.game import Game
from ppjax.model.learners.players import Players
from ppjax.model.learners.protocol import Learner
from ppjax.model.problem import Problem


class Experiment(Node):
    """A problem and a learner: all that a simulation needs but a seed and a length.

    Like all its parts, it is an immutable pytree, and `replace` makes a changed copy.

    Args:
        problem: What is learnt, and from whom.
        learner: How θ is updated. A `Game` takes a list with a learner for each player, or one for all to copy.

    Examples:
        >>> import ppjax as pp
        >>> problem = pp.Problem(pp.SquaredLoss(), pp.Autoregressive(pp.Gaussian(9, 0.1), rho=0.2), theta0=0.0)
        >>> experiment = pp.Experiment(problem, pp.SA(pp.InverseTime(3, 10)))
        >>> print(pp.simulate(experiment, 0, steps=10_000).mse[-1] < 0.01)
        True
    """

    problem: Problem
    learner: Learner

    def check(self) -> None:
        if not isinstance(self.problem, Problem):
            raise PPJaxError(f"an experiment takes a pp.Problem first, not {type(self.problem).__name__}")
        if isinstance(self.problem, Game) and not isinstance(self.learner, Players):
            each = [self.learner] * self.problem.players if isinstance(self.learner, Learner) else self.learner
            vars(self)["learner"] = Players(each)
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
