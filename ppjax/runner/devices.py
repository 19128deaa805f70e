"""The two compiled calls that the runner makes, with one tile, or one bundle of them, on each local device.

States and saves go in and out by name and by replicate, so no layout is seen outside.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ppjax.core import rows, trees
from ppjax.core.names import Named, by_name, from_names
from ppjax.core.trees import Array, PyTree
from ppjax.engine import loop
from ppjax.engine.layout import Layout, natively_if_possible
from ppjax.engine.task import State, Task
from ppjax.engine.tile import Tile
from ppjax.tracing import compiling

SHARED, SPLIT, _SAVES = PartitionSpec(), PartitionSpec("tile"), PartitionSpec(None, "tile")


class Calls(NamedTuple):
    """Compiled for a task's code, and good for any numbers in it."""

    start: Callable[..., Named]
    advance: Callable[..., tuple[Named, Named]]
    layout: Layout
    mesh: Mesh

    @property
    def replicates(self) -> int:
        return self.layout.replicates * self.mesh.size

    @property
    def slots(self) -> int:
        return _slots(self.layout)


def local_mesh(most: int | None = None) -> Mesh:
    return Mesh(np.array(jax.local_devices()[:most]), ("tile",))


def place(tree: PyTree, mesh: Mesh, how: PartitionSpec) -> PyTree:
    return jax.device_put(tree, NamedSharding(mesh, how) if mesh.size > 1 else mesh.devices[0])


def compile_calls(task: Task, layout: Layout, mesh: Mesh, done: int) -> Calls:
    """Once, rather than in every worker, by calls that take no steps."""

    def compiled(layout: Layout) -> Calls:
        where = place(task, mesh, SHARED), layout, mesh, np.zeros(mesh.size, int)
        start = _start.bind(*where, done)
        span = start(*where, done), done, np.full(_slots(layout), done), 0
        advance = _advance.bind(*where, *span)
        jax.block_until_ready(advance(*where, *span))
        return Calls(start, advance, layout, mesh)

    with jax.enable_x64(True):
        return natively_if_possible(compiled, layout)


def _slots(layout: Layout) -> int:
    """The saves in one call."""
    return 64 if layout.replicates <= 4096 else 8


def _on_each_device(function: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any) -> Callable[..., Any]:
    if mesh.size == 1:
        return function
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


@compiling.jit(compiling.RUNS_ONCE, static_argnums=(1, 2))
def _start(task: Task, layout: Layout, mesh: Mesh, firsts: Any, done: Any) -> Named:
    def on_one_device(task: Task, firsts: Array, done: Array) -> Named:
        def one_pass(first: Array) -> Named:
            tile = Tile(task, layout, first)
            return _stored(tile, tile.init(jnp.int64(done)))

        return _joined(lax.map(one_pass, firsts[0] + layout.lanes * jnp.arange(layout.passes)))

    return _on_each_device(on_one_device, mesh, (SHARED, SPLIT, SHARED), SPLIT)(task, firsts, done)


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2), donate_argnums=(4,))
def _advance(task: Task, layout: Layout, mesh: Mesh, firsts: Any, state: Named, *span: Any) -> tuple[Named, Named]:
    """`span` is what `loop.advance` takes after the state."""

    def on_one_device(task: Task, firsts: Array, state: Named, span: tuple[Array, ...]) -> tuple[Named, Named]:
        def one_pass(states: Named, number: Array) -> tuple[Named, Named]:
            tile = Tile(task, layout, firsts[0] + layout.lanes * number)
            state, saved = loop.advance(tile, _restored(tile, rows.row(states, number)), *span)
            return rows.with_row(states, number, _stored(tile, state)), by_name(saved)

        apart = {name: leaf.reshape(layout.passes, layout.lanes, *leaf.shape[1:]) for name, leaf in state.items()}
        states, saved = lax.scan(one_pass, apart, jnp.arange(layout.passes))
        return _joined(states), loop.join_saves(saved)

    specs = (SHARED, SPLIT, SPLIT, SHARED), (SPLIT, _SAVES)
    return _on_each_device(on_one_device, mesh, *specs)(task, firsts, state, span)


def _stored(tile: Tile, state: State) -> Named:
    return by_name(trees.without_keys(tile.by_replicate(state)))


def _restored(tile: Tile, named: Named) -> State:
    def as_it_was(leaf: Array, like: Array) -> Array:
        return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like)) if trees.is_key(like) else leaf

    new = tile.init(jnp.int64(0))  # only for its structure
    return tile.laid_out(jax.tree.map(as_it_was, from_names(named, new), new))


def _joined(states: Named) -> Named:
    return {name: lax.collapse(leaf, 0, 2) for name, leaf in states.items()}
