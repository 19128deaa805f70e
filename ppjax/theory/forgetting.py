"""How fast agents forget where they were, when θ is held still."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ppjax.core import random, rows, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node
from ppjax.core.trees import Array, PyTree
from ppjax.model.agents.protocol import Agents, Context, Population
from ppjax.solvers import differences
from ppjax.tracing import compiling, jumps

_ROUNDS = 32  # over which the rate of forgetting is measured


class _Lone(Node):
    """One agent, chosen by a random word, at a fixed θ."""

    agents: Agents

    def one_agent(self, noise: Array) -> Agents:
        if not isinstance(self.agents, Population):
            return self.agents
        return self.agents.agent(rows.row(self.agents.traits(), random.index(random.as_key(noise), self.agents.size)))

    def step(self, theta: PyTree, noise: Array, state: PyTree, k: Array) -> PyTree:
        agent = self.one_agent(noise)
        if isinstance(agent, Population) and agent.statistic(state) is not None:
            raise PPJaxError("the theory follows one agent at a time, so it has no rate for agents who read each other")
        return agent.checked_step(state, theta, agent.draw(random.as_key(random.child(noise, k))), Context(k, k))

    def state(self, theta: PyTree, noise: Array) -> PyTree:
        start = self.one_agent(noise).checked_init(random.as_key(random.child(noise, 0)), theta)
        return jax.lax.fori_loop(1, _ROUNDS + 1, lambda k, state: self.step(theta, noise, state, k), start)


def forgetting_rate(agents: Agents, theta: PyTree) -> float:
    """The share of its distance from equilibrium that an active agent loses in a round, at the slowest."""
    if (known := agents.forgetting_rate(theta)) is not None:
        return float(known)
    return float(1 - np.abs(np.linalg.eigvals(_contraction(_Lone(agents), theta))).max())


@compiling.jit(compiling.RUNS_ONCE)
def _contraction(law: _Lone, theta: PyTree) -> Array:
    """The mean Jacobian of a round. Where autodiff cannot give that, how fast two copies meet on shared draws."""
    words, k = random.word(jnp.uint64(0), jnp.arange(1024)), jnp.int64(_ROUNDS + 1)
    like = jax.eval_shape(lambda: law.state(theta, words[0]))

    def jacobian(noise: Array) -> Array:
        state, unravel = ravel_pytree(law.state(theta, noise))
        return jax.jacfwd(lambda x: trees.flatten(law.step(theta, noise, unravel(x), k)))(state)

    def gaps(noise: Array) -> Array:
        def rounds(state: PyTree, first: int) -> PyTree:
            return jax.lax.fori_loop(first, first + _ROUNDS, lambda k, it: law.step(theta, noise, it, k), state)

        pair = (one := law.state(theta, noise)), jax.tree.map(_nudged, rounds(one, 4 * _ROUNDS))
        later = [rounds(state, 2 * _ROUNDS) for state in pair]
        return jnp.stack([jnp.abs(trees.flatten(a) - trees.flatten(b)).sum() for a, b in (pair, later)])

    are_floats = all(leaf.dtype.kind == "f" for leaf in jax.tree.leaves(like))
    if are_floats and not jumps.misleads(lambda noise, state: law.step(theta, noise, state, k), like):
        return jax.vmap(jacobian)(words).mean(0)
    before, after = jax.vmap(gaps)(words).mean(0)
    return ((after / (before + 1e-100) + 1e-3 / len(words)) ** (1 / _ROUNDS)).reshape(1, 1)


def _nudged(leaf: Array) -> Array:
    return leaf + differences.widths(leaf) if leaf.dtype.kind == "f" else leaf
