"""A learner for each player of a game."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree
from ppjax.model.game import Game
from ppjax.model.learners.protocol import Capabilities, Learner
from ppjax.model.problem import Census, Problem


class Players(Learner):
    """A learner for each player of a `Game`. An `Experiment` makes this from a list of learners.

    Each sees the game as a problem of its own, in which the others' deployments are given. So `SA` is repeated SGD,
    `PathwisePerfGD` is gradient play, `AdaptivePerfGD` is adaptive play, and `DFO` is derivative-free play. They move
    at once, and see the same samples.

    Args:
        learners: One for each player.
        batch: It is the largest of theirs.
        learner_steps: It is taken from theirs, which must agree.
        agent_rounds: It is taken from theirs, which must agree.

    References:
        Narang, Faulkner, Drusvyatskiy, Fazel and Ratliff, *Multiplayer Performative Prediction*, 2023.
    """

    learners: Sequence[Learner]

    def check(self) -> None:
        if not (
            isinstance(self.learners, list | tuple)
            and self.learners
            and all(isinstance(it, Learner) for it in self.learners)
        ):
            raise PPJaxError("a game takes a pp.Learner, or a list with one for each player")
        if len({(it.learner_steps, it.agent_rounds, it.capabilities.census) for it in self.learners}) > 1:
            raise PPJaxError(
                "the players share their agents, so they must agree on learner_steps, agent_rounds and exact"
            )
        first, batch = self.learners[0], max(it.batch for it in self.learners)
        vars(self).update(
            learners=tuple(self.learners),
            batch=batch,
            learner_steps=first.learner_steps,
            agent_rounds=first.agent_rounds,
        )

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(census=self.learners[0].capabilities.census)

    def validate(self, problem: Problem) -> None:
        if not isinstance(problem, Game) or problem.players != len(self.learners):
            raise PPJaxError(f"{len(self.learners)} learners need a pp.Game with as many players")
        if any(it.capabilities.by_node for it in self.learners):
            raise PPJaxError("a player deploys one θ, so it cannot use DSGD or FedAvg")
        for learner, own in self._seated(problem, problem.theta0):
            learner.validate(own)

    def init(self, problem: Problem, theta: PyTree, k: Array) -> PyTree:
        states = [it.init(own, theta[at], k) for at, (it, own) in enumerate(self._seated(problem, theta))]
        return tuple(states) if isinstance(theta, tuple) else states

    def draw(self, problem: Problem, key: Array) -> PyTree:
        seated = enumerate(self._seated(problem, problem.theta0))
        return [it.draw(own, jax.random.fold_in(key, at)) for at, (it, own) in seated]

    def deploy(self, problem: Problem, state: PyTree, noise: PyTree, k: Array) -> PyTree:
        seated = self._seated(problem, self.deployment(state), state, noise)
        return _joined(state, [learner.deploy(*own, k) for learner, *own in seated])

    def step(self, problem: Problem, state: PyTree, samples: PyTree, noise: PyTree, k: Array) -> PyTree:
        def batch_of(learner: Learner) -> PyTree:
            return samples if isinstance(samples, Census) else jax.tree.map(lambda leaf: leaf[: learner.batch], samples)

        seated = self._seated(problem, self.deploy(problem, state, noise, k), state, noise)
        return type(state)(it.step(own, before, batch_of(it), draw, k) for it, own, before, draw in seated)

    def iterate(self, state: PyTree) -> PyTree:
        return _joined(state, [it.iterate(own) for it, own in zip(self.learners, state, strict=True)])

    def deployment(self, state: PyTree) -> PyTree:
        return _joined(state, [it.deployment(own) for it, own in zip(self.learners, state, strict=True)])

    def traced_fields(self, k: Array) -> dict[str, PyTree]:
        return {f"{at}.{name}": it for at, own in enumerate(self.learners) for name, it in own.traced_fields(k).items()}

    def deployments(self, steps: np.ndarray) -> np.ndarray:
        return np.max([it.deployments(steps) for it in self.learners], axis=0)

    def _seated(self, game: Problem, theta: PyTree, *args: PyTree) -> Iterator[tuple[Any, ...]]:
        """Each learner, its own problem, and its own entry of each of `args`."""
        assert isinstance(game, Game)
        return zip(self.learners, (game.player(at, theta) for at in range(game.players)), *args, strict=True)


def _joined(state: PyTree, parts: list[PyTree]) -> PyTree:
    """The state is a tuple where θ is, and a list where θ is an array."""
    return tuple(parts) if isinstance(state, tuple) else jnp.stack(parts)
