"""The two compiled calls that the runner makes, with one tile on each local device.

States and saves go in and out by name, and states stay packed in between. Where the layout has several points, the
task's leaves are stacked, and the replicates of one point follow those of another.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ppjax.core import trees
from ppjax.core.names import Named, by_name, from_names
from ppjax.core.trees import Array, PyTree
from ppjax.engine.layout import SAVES_HELD, Layout, footprint, with_best_layout
from ppjax.engine.outline import Outline
from ppjax.engine.replicate import Replicate
from ppjax.engine.task import State, Task
from ppjax.engine.tile import Tile
from ppjax.kernel.packing import is_packed, pack, unpack
from ppjax.tracing import compiling

SHARED, SPLIT, _SAVES = PartitionSpec(), PartitionSpec("tile"), PartitionSpec(None, "tile")
# So many replicates have saves that take long to fetch, so a call makes few, and the next overlaps their copying.
_WIDE_TILE, _SAVES_OF_WIDE_TILE = 4096, 8


class Calls(NamedTuple):
    """Compiled for a task's code, and good for any numbers in it."""

    start: Callable[..., Named]
    advance: Callable[..., tuple[Named, Named, Array]]
    layout: Layout
    mesh: Mesh

    @property
    def points(self) -> int:
        return self.layout.points * self.mesh.size or 1

    @property
    def replicates(self) -> int:
        """Of each point."""
        return self.layout.replicates * (1 if self.layout.points else self.mesh.size)

    def firsts(self, first: int) -> np.ndarray:
        """The number of the first replicate on each device."""
        return first + self.layout.replicates * np.arange(self.mesh.size) % self.replicates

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


def place_tasks(tasks: Sequence[Task], layout: Layout, mesh: Mesh) -> Task:
    """One task, or several that run the same code. Copies of the last take up any spare room."""
    if not layout.points:
        return place(tasks[0], mesh, SHARED)
    rows = [jax.tree.leaves(task) for task in tasks]
    rows += rows[-1:] * (layout.points * mesh.size - len(rows))
    stacked = [(jnp if trees.is_key(leaves[0]) else np).stack(leaves) for leaves in zip(*rows, strict=True)]
    return place(jax.tree.unflatten(jax.tree.structure(tasks[0]), stacked), mesh, SPLIT)


def compile_calls(task: Task, layout: Layout, mesh: Mesh, done: int) -> Calls:
    """Once, rather than in every worker, by calls that take no steps."""
    with jax.enable_x64(True):
        where = place_tasks([task], layout, mesh), layout, mesh, np.zeros(mesh.size, int)
        start = _start.bind(*where, done)
        span = start(*where, done), done, np.full(_slots(layout), done), 0, 0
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
    return SAVES_HELD if layout.replicates * max(layout.points, 1) <= _WIDE_TILE else _SAVES_OF_WIDE_TILE


def _on_each_device(function: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any) -> Callable[..., Any]:
    if mesh.size == 1:
        return function
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def _for_each_point(function: Callable[..., Any], layout: Layout, axes: Any) -> Callable[..., Any]:
    """`function(task, state, …)`, whose results have replicates along `axes`."""

    def joined(axis: int, results: Named) -> Named:
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, axis, axis + 2), results)

    def side_by_side(tasks: Task, state: Named, *rest: Any) -> Any:
        states = jax.tree.map(lambda it: it.reshape(layout.points, len(it) // layout.points, *it.shape[1:]), state)
        return jax.tree.map(joined, axes, jax.vmap(lambda *own: function(*own, *rest), out_axes=axes)(tasks, states))

    return side_by_side if layout.points else function


@compiling.jit(compiling.RUNS_ONCE, static_argnums=(1, 2))
def _start(task: Task, layout: Layout, mesh: Mesh, firsts: Any, done: Any) -> Named:
    def one_tile(task: Task, nothing: None, firsts: Array, done: Array) -> Named:
        return _stored(Tile(Replicate(task), layout, firsts[0]).init(jnp.int64(done)))

    inputs = SPLIT if layout.points else SHARED, SPLIT, SPLIT, SHARED
    return _on_each_device(_for_each_point(one_tile, layout, 0), mesh, inputs, SPLIT)(task, None, firsts, done)


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2), donate_argnums=(4,))
def _advance(task: Task, layout: Layout, mesh: Mesh, firsts: Any, state: Named, *span: Any) -> tuple[Any, ...]:
    """The state, the saves and each replicate's θ. `span` is what `Tile.advance` takes after the state."""

    def one_tile(task: Task, state: Named, firsts: Array, span: tuple[Array, ...]) -> tuple[Any, ...]:
        tile = Tile(Replicate(task), layout, firsts[0])
        like = tile.init(jnp.int64(0))  # only for its structure
        state = from_names(state, unpack(like))
        new, saved = tile.advance(jax.tree.map(trees.with_key_like, state, like), *span)
        return _stored(new), by_name(saved), jax.vmap(task.end)(unpack(new))

    specs = (SPLIT if layout.points else SHARED, SPLIT, SPLIT, SHARED), (SPLIT, _SAVES, SPLIT)
    return _on_each_device(_for_each_point(one_tile, layout, (0, 1, 0)), mesh, *specs)(task, state, firsts, span)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _pack(layout: Layout, mesh: Mesh, names: tuple[str, ...], state: Named) -> Named:
    def on_one_device(state: Named) -> Named:
        return state | pack({name: state[name] for name in names}, layout.lanes, layout.scattered)

    return _on_each_device(on_one_device, mesh, SPLIT, SPLIT)(state)


def _stored(state: State) -> Named:
    return by_name(trees.without_keys(state), is_packed)
