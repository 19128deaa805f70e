"""The two compiled calls that the runner makes, with one tile, or one bundle of them, on each local device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ppjax.core import rows
from ppjax.core.trees import Array, PyTree
from ppjax.engine import loop
from ppjax.engine.layout import Layout
from ppjax.engine.tile import Saved, State, Task, Tile
from ppjax.tracing import compiling

# The tiles' states are joined along their first axis, and their saves along the replicates.
SHARED, SPLIT, _SAVES = PartitionSpec(), PartitionSpec("tile"), PartitionSpec(None, "tile")


def local_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("tile",))


def place(tree: PyTree, mesh: Mesh, how: PartitionSpec) -> PyTree:
    return jax.device_put(tree, NamedSharding(mesh, how) if mesh.size > 1 else mesh.devices[0])


def _on_each_device(function: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any) -> Callable[..., Any]:
    if mesh.size == 1:
        return function
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


@compiling.jit(compiling.RUNS_ONCE, static_argnums=(1, 2))
def start(task: Task, layout: Layout, mesh: Mesh, firsts: Any, done: Any) -> State:
    def on_one_device(task: Task, firsts: Array, done: Array) -> State:
        starts = firsts[0] + layout.lanes * jnp.arange(layout.passes)
        return _joined(lax.map(lambda first: Tile(task, layout, first).init(jnp.int64(done)), starts))

    return _on_each_device(on_one_device, mesh, (SHARED, SPLIT, SHARED), SPLIT)(task, firsts, done)


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2), donate_argnums=4)
def advance(task: Task, layout: Layout, mesh: Mesh, firsts: Any, state: State, *span: Any) -> tuple[State, Saved]:
    """`span` is what `loop.advance` takes after the state."""

    def on_one_device(task: Task, firsts: Array, state: State, span: tuple[Array, ...]) -> tuple[State, Saved]:
        def one_pass(states: State, number: Array) -> tuple[State, Saved]:
            tile = Tile(task, layout, firsts[0] + layout.lanes * number)
            state, saved = loop.advance(tile, rows.row(states, number), *span)
            return rows.with_row(states, number, state), saved

        apart = jax.tree.map(lambda x: x.reshape(layout.passes, len(x) // layout.passes, *x.shape[1:]), state)
        states, saved = lax.scan(one_pass, apart, jnp.arange(layout.passes))
        return _joined(states), loop.join_saves(saved)

    specs = (SHARED, SPLIT, SPLIT, SHARED), (SPLIT, _SAVES)
    return _on_each_device(on_one_device, mesh, *specs)(task, firsts, state, span)


def _joined(states: State) -> State:
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), states)
