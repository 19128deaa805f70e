"""Which of a simulation's metrics autodiff would get wrong, as some of its inputs move."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from ppjax.core import random
from ppjax.core.names import Named
from ppjax.core.trees import Array, PyTree
from ppjax.engine.loop import run_until
from ppjax.engine.tangents import Inputs, Methods, TracedReplicate
from ppjax.engine.task import State
from ppjax.tracing import dataflow, jumps
from ppjax.tracing.dataflow import Source

_DOUBT = Source.STEP | Source.JUMP


def rough_metrics(replicate: TracedReplicate, inputs: Inputs, moving: Mapping[int, Any]) -> set[str]:
    """By their names as saved. One step is searched, from states all around the first."""
    parameters = {number: inputs[number] for number in moving}

    def given(parameters: dict[int, Any]) -> Methods:
        return replicate.given([parameters.get(number, value) for number, value in enumerate(inputs)])

    def whole_run(parameters: dict[int, Any]) -> tuple[State, Named]:
        methods, root, k = given(parameters), jnp.uint64(0), jnp.int64(0)
        state = run_until(methods, 1, k, k, root, methods.init(root, k))
        return state, methods.save(state, k)

    in_state, in_saves = dataflow.sources(whole_run, parameters)
    doubted = [name for name, source in in_saves.items() if source & _DOUBT and name != "finite"]
    if not doubted:
        return set()

    def is_moved(source: Source, leaf: Any) -> bool:
        return bool(source & (Source.INPUT | Source.STEP)) and jnp.issubdtype(leaf.dtype, jnp.floating)

    nudges = jax.tree.map(lambda source, leaf: leaf if is_moved(source, leaf) else None, in_state, replicate.state)

    def one_step(chance: Array, point: tuple[State, dict[int, Any]]) -> tuple[State, State, Named]:
        methods, k = given(jax.tree.map(jumps.as_parameter, point[1])), _any_step(chance)
        first = methods.init(chance, k - 1)
        state = jax.tree.map(lambda by, leaf: leaf if by is None else leaf + by, point[0], first, is_leaf=_is_none)
        state = methods.step(state, methods.draw(chance, k), k)
        return first, state._replace(totals=None), methods.save(state, k)

    def misleads(part: Any) -> bool:
        return jumps.misleads(lambda *args: part(one_step(*args)), (nudges, parameters))

    if dataflow.union(jax.tree.leaves(in_state._replace(totals=None))) & _DOUBT and misleads(lambda it: it[:2]):
        return set(doubted)
    return {name for name in doubted if Source.JUMP in in_saves[name] or misleads(lambda it: it[2][name])}  # noqa: B023


def _any_step(chance: Array) -> Array:
    """From 1 to about 1,000, and mostly early, while step sizes are large."""
    return jnp.exp(7 * jax.random.uniform(random.as_key(chance)) ** 2).astype(jnp.int64)


def _is_none(leaf: PyTree) -> bool:
    return leaf is None
