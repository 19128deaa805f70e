"""The crowds of several nodes, side by side. Their states are a tuple, with an entry for each run of like nodes."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp

from ppjax.core import random, rows, trees
from ppjax.core.streams import Purpose, Streams
from ppjax.core.trees import Array, PyTree
from ppjax.crowds.copies import Copies
from ppjax.crowds.members import Members
from ppjax.crowds.protocol import Crowd, Keep, Seen, Standing
from ppjax.model.agents.nodes import Network, Run
from ppjax.model.agents.protocol import Agents, Chain, Context, Population
from ppjax.model.distributions.mixture import by_weight
from ppjax.model.learners.protocol import Learner
from ppjax.model.outline import OneAgent
from ppjax.model.problem import Census


def crowd_of(agents: Agents, theta0: PyTree, learner: Learner, reversible: bool = False, packs: bool = True) -> Crowd:
    """Only if it `packs` does making it cost anything."""
    if isinstance(agents, Network):
        return Sites(agents, theta0, learner, reversible, packs)
    if isinstance(agents, Population):
        return Members(agents, theta0, learner, reversible, packs)
    assert isinstance(agents, Chain)
    return Copies(agents, learner)


class Sites:
    """A learner that works by node deploys a θ for each, and sees each one's batch. Any other samples their mixture."""

    def __init__(self, nodes: Network, theta0: PyTree, learner: Learner, reversible: bool, packs: bool) -> None:
        self.nodes, self.runs, self.learner, self.by_node = nodes, nodes.runs(), learner, learner.capabilities.by_node
        self.make = lambda agents, packs=False: crowd_of(agents, theta0, learner, reversible, packs)
        self.lone = {run.first: self.make(run.agents, packs) for run in self.runs if run.count == 1}

    def init(self, streams: Streams, theta: PyTree) -> Standing:
        return _joined(self._with_streams(lambda crowd, own: crowd.init(own, theta), streams))

    def draw_rounds(self, streams: Streams) -> PyTree:
        return self._with_streams(lambda crowd, own: crowd.draw_rounds(own), streams, axis=1)

    def move(self, standing: Standing, theta: PyTree, noise: PyTree, context: Context, keep: Keep) -> Standing:
        def move(crowd: Crowd, standing: Standing, noise: PyTree, theta: PyTree = theta) -> Standing:
            return crowd.move(standing, theta, noise, context, keep)

        own = [[run.rows_of(theta) for run in self.runs]] if self.by_node else []
        return _joined(self._each(move, _split(standing), noise, *own))

    def draw_samples(self, streams: Streams) -> PyTree:
        own = self._with_streams(lambda crowd, own: crowd.draw_samples(own), streams)
        keys = streams.keys(Purpose.SAMPLE, self.learner.batch)
        return own, None if self.by_node else jax.vmap(by_weight, (None, 0))(self.nodes.shares, keys)

    def sample(self, standing: Standing, noise: PyTree, k: Array) -> Seen:
        found, chosen = self._each(lambda crowd, *own: crowd.sample(*own, k), _split(standing), noise[0]), noise[1]
        samples, anyone = self._stacked([it.samples for it in found]), None
        if self.nodes.may_be_empty:
            anyone = self._stacked(
                [
                    jnp.ones(run.shape, bool) if it.anyone is None else it.anyone
                    for run, it in zip(self.runs, found, strict=True)
                ]
            )
        if self.by_node:
            return Seen(self._weighted(samples, anyone))
        places = chosen * self.learner.batch + jnp.arange(self.learner.batch, dtype=chosen.dtype)
        mixed = jax.tree.map(lambda leaf: rows.take(jax.lax.collapse(leaf, 0, 2), places), samples)
        return Seen(mixed, None if anyone is None else rows.take(anyone, chosen).all())

    def foresee(self, agents: PyTree, draws: PyTree, later: PyTree) -> PyTree:
        (rounds, (samples, chosen)), (next_rounds, (next_samples, _)) = draws, later
        each = zip(
            self.runs,
            agents,
            zip(rounds, samples, strict=True),
            zip(next_rounds, next_samples, strict=True),
            strict=True,
        )
        hinted = [
            self.lone[run.first].foresee(own, now, then) if run.count == 1 else now for run, own, now, then in each
        ]
        return tuple(it[0] for it in hinted), (tuple(it[1] for it in hinted), chosen)

    def like(self, ones: Iterator[OneAgent]) -> tuple[Standing, PyTree]:
        found = [self.make(run.one).like(ones) for run in self.runs]
        standing = _joined(
            [
                own if run.count == 1 else trees.copies(own, run.count)
                for run, (own, _) in zip(self.runs, found, strict=True)
            ]
        )
        samples = self._stacked(
            [
                own if run.count == 1 else trees.copies(own, run.count)
                for run, (_, own) in zip(self.runs, found, strict=True)
            ]
        )
        if not self.by_node:
            return standing, rows.row(samples, 0)
        return standing, self._weighted(samples, jnp.ones(self.nodes.size, bool) if self.nodes.may_be_empty else None)

    def _weighted(self, samples: PyTree, anyone: Array | None) -> PyTree:
        """A node with nobody present has no loss to descend."""
        if anyone is None:
            return samples
        return Census(samples, anyone[:, None] * jnp.ones((1, self.learner.batch)))

    def _each(self, method: Callable[..., PyTree], *args: PyTree, axis: int = 0) -> tuple[PyTree, ...]:
        """`method(crowd, …)` for each run, with its own entry of each of `args`."""

        def of_run(run: Run, *own: PyTree) -> PyTree:
            if run.count == 1:
                return method(self.lone[run.first], *own)
            return jax.vmap(lambda agents, *own: method(self.make(agents), *own), out_axes=axis)(run.agents, *own)

        return tuple(map(of_run, self.runs, *args, strict=True))

    def _with_streams(self, method: Callable[..., PyTree], streams: Streams, axis: int = 0) -> tuple[PyTree, ...]:
        roots = random.child(streams.root, jnp.arange(self.nodes.size))
        own = [run.rows_of(roots) for run in self.runs]
        return self._each(lambda crowd, root: method(crowd, Streams(root, streams.step)), own, axis=axis)

    def _stacked(self, values: list[PyTree]) -> PyTree:
        """With a first axis of all the nodes."""
        return trees.concatenate([run.with_node_axis(it) for run, it in zip(self.runs, values, strict=True)])


def _joined(standings: tuple[Standing, ...] | list[Standing]) -> Standing:
    return Standing(*zip(*standings, strict=True))


def _split(standing: Standing) -> list[Standing]:
    return list(map(Standing, *standing, strict=True))
