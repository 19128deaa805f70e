"""The two compiled calls that the runner makes, with one tile on each local device.

States and saves go in and out by name, and states stay packed in between.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ppjax.core import trees
from ppjax.core.names import Named, by_name, from_names
from ppjax.core.trees import Array, PyTree
from ppjax.engine.layout import Layout, footprint, with_best_layout
from ppjax.engine.outline import Outline
from ppjax.engine.replicate import Replicate
from ppjax.engine.task import State, Task
from ppjax.engine.tile import Tile
from ppjax.kernel.packing import is_packed, pack, unpack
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

    def to_host(self, state: Named) -> Named:
        """A copy, with replicates on the first axis."""
        return jax.tree.map(np.array, unpack(jax.tree.map(np.asarray, state)))

    def from_host(self, state: Named, like: Named) -> Named:
        packed = tuple(name for name, leaf in like.items() if is_packed(leaf))
        state = place(state, self.mesh, SPLIT)
        return _pack(self.layout, self.mesh, packed, state) if packed else state


def local_mesh(most: int | None = None) -> Mesh:
    return Mesh(np.array(jax.local_devices()[:most]), ("tile",))


def place(tree: PyTree, mesh: Mesh, how: PartitionSpec) -> PyTree:
    return jax.device_put(tree, NamedSharding(mesh, how) if mesh.size > 1 else mesh.devices[0])


def compile_calls(task: Task, layout: Layout, mesh: Mesh, done: int) -> Calls:
    """Once, rather than in every worker, by calls that take no steps."""
    with jax.enable_x64(True):
        where = place(task, mesh, SHARED), layout, mesh, np.zeros(mesh.size, int)
        start = _start.bind(*where, done)
        span = start(*where, done), done, np.full(_slots(layout), done), 0
        advance = _advance.bind(*where, *span)
        jax.block_until_ready(advance(*where, *span))
    return Calls(start, advance, layout, mesh)


def compile_one_tile(task: Task, outline: Outline, engine: str, replicates: int, done: int) -> Calls:
    """For a few replicates on one device."""

    def attempt(layout: Layout) -> Calls:
        whole = layout.replicates * -(-replicates // layout.replicates)
        return compile_calls(task, dataclasses.replace(layout, replicates=whole), local_mesh(1), done)

    return with_best_layout(attempt, engine, outline, footprint(task.experiment, outline), replicates)[0]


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
        return _stored(Tile(Replicate(task), layout, firsts[0]).init(jnp.int64(done)))

    return _on_each_device(on_one_device, mesh, (SHARED, SPLIT, SHARED), SPLIT)(task, firsts, done)


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2), donate_argnums=(4,))
def _advance(task: Task, layout: Layout, mesh: Mesh, firsts: Any, state: Named, *span: Any) -> tuple[Named, Named]:
    """`span` is what `Tile.advance` takes after the state."""

    def on_one_device(task: Task, firsts: Array, state: Named, span: tuple[Array, ...]) -> tuple[Named, Named]:
        tile = Tile(Replicate(task), layout, firsts[0])
        like = tile.init(jnp.int64(0))  # only for its structure
        state = from_names(state, unpack(like))
        new, saved = tile.advance(jax.tree.map(trees.with_key_like, state, like), *span)
        return _stored(new), by_name(saved)

    specs = (SHARED, SPLIT, SPLIT, SHARED), (SPLIT, _SAVES)
    return _on_each_device(on_one_device, mesh, *specs)(task, firsts, state, span)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _pack(layout: Layout, mesh: Mesh, names: tuple[str, ...], state: Named) -> Named:
    def on_one_device(state: Named) -> Named:
        return state | pack({name: state[name] for name in names}, layout.lanes, layout.scattered)

    return _on_each_device(on_one_device, mesh, SPLIT, SPLIT)(state)


def _stored(state: State) -> Named:
    return by_name(trees.without_keys(state), is_packed)
