"""Independent copies of a chain, one for each sample of a round."""

from collections.abc import Iterator

import jax

from ppjax.core import trees
from ppjax.core.streams import Purpose, Streams
from ppjax.core.trees import Array, PyTree
from ppjax.crowds.protocol import Keep, Seen, Standing
from ppjax.model.agents.protocol import Chain, Context
from ppjax.model.learners.protocol import Learner
from ppjax.model.outline import OneAgent


class Copies:
    def __init__(self, chain: Chain, learner: Learner) -> None:
        self.chain, self.learner, self.count = chain, learner, learner.batch * learner.learner_steps

    def init(self, streams: Streams, theta: PyTree) -> Standing:
        return Standing(jax.vmap(self.chain.checked_init, (0, None))(streams.keys(Purpose.START, self.count), theta))

    def draw_rounds(self, streams: Streams) -> PyTree:
        return jax.vmap(jax.vmap(self.chain.draw))(streams.keys(Purpose.AGENT, self.learner.agent_rounds, self.count))

    def move(self, standing: Standing, theta: PyTree, noise: PyTree, context: Context, keep: Keep) -> Standing:
        moved = jax.vmap(self.chain.checked_step, (0, None, 0, None))(standing.agents, theta, noise, context)
        return Standing(keep(moved, standing.agents))

    def draw_samples(self, streams: Streams) -> None:
        return None

    def sample(self, standing: Standing, noise: None, k: Array) -> Seen:
        agents, batch, turns = standing.agents, self.learner.batch, self.learner.learner_steps
        if turns > 1:
            agents = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, (k - 1) % turns * batch, batch), agents)
        return Seen(jax.vmap(self.chain.sample)(agents))

    def foresee(self, agents: PyTree, draws: PyTree, later: PyTree) -> PyTree:
        return draws

    def like(self, ones: Iterator[OneAgent]) -> tuple[Standing, PyTree]:
        one = next(ones)
        return Standing(trees.copies(one.state, self.count)), trees.copies(one.sample, self.learner.batch)
