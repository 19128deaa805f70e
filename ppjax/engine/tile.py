"""Replicates side by side, run from save to save by either engine."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ppjax.core import rows
from ppjax.core.trees import Array, PyTree
from ppjax.engine.layout import Layout
from ppjax.engine.loop import run_in_warp, run_until
from ppjax.engine.unrolling import run_unrolled
from ppjax.kernel.mapping import update_each
from ppjax.kernel.packing import pack, unpack


class Tile:
    """The `layout.replicates` numbered from `first`. Its saves and unpacked states have those on their first axis.

    `replicate` is a `Replicate`, or anything with its methods.
    """

    def __init__(self, replicate: Any, layout: Layout, first: Array) -> None:
        self.replicate, self.layout = replicate, layout
        self.roots = jax.vmap(replicate.root)(first + jnp.arange(layout.replicates))

    def init(self, k: Array) -> PyTree:
        return self.pack(jax.vmap(self.replicate.init, (0, None))(self.roots, k))

    def pack(self, state: PyTree) -> PyTree:
        return pack(state, self.layout.lanes, self.layout.scattered) if self.layout.lanes else state

    def draw_block(self, done: Array) -> PyTree:
        """The noise for the steps after step `done`, as [step, replicate, …]."""
        draw = jax.vmap(self.replicate.draw, (0, None))
        return jax.vmap(draw, (None, 0))(self.roots, done + 1 + jnp.arange(self.layout.block))

    def step(self, state: PyTree, noise: PyTree, k: Array, live: Array | None = None) -> PyTree:
        return jax.vmap(self.replicate.step, (0, 0, None, None))(state, noise, k, live)

    def save(self, state: PyTree, k: Array) -> PyTree:
        return jax.vmap(self.replicate.save, (0, None))(unpack(state), k)

    def run_until(self, state: PyTree, done: Array, stop: Array) -> PyTree:
        if self.layout.threads:
            one = functools.partial(run_in_warp, self.replicate, done, stop)
            return update_each(one, self.layout.lanes, self.roots, state, threads=True)
        one = functools.partial(run_until, self.replicate, self.layout.block, done, stop)
        if self.layout.lanes:
            return update_each(one, self.layout.lanes, self.roots, state)
        if self.layout.unrolled and (unrolled := run_unrolled(self, state, done, stop)) is not None:
            return unrolled
        return jax.vmap(one)(self.roots, state)

    def advance(
        self, state: PyTree, done: Array, stops: Array, count: Array, saves: Array | None = None
    ) -> tuple[PyTree, PyTree]:
        """Run from step `done` through the first `count` of `stops`, saving at each, as [stop, replicate].

        If only the first `saves` are wanted, the others cost nothing: a metric may take far longer than a step.
        """

        def to_next_stop(number: Array, carry: tuple[PyTree, Array, PyTree]) -> tuple[PyTree, Array, PyTree]:
            state, done, saved = carry
            state = self.run_until(state, done, stops[number])
            save, blank = functools.partial(self.save, state, stops[number]), rows.row(saved, number)
            values = save() if saves is None else lax.cond(number < saves, save, lambda: blank)
            return state, stops[number], rows.with_row(saved, number, values)

        state, _, saved = lax.fori_loop(0, count, to_next_stop, (state, done, self.blank_saves(state, len(stops))))
        return state, saved

    def blank_saves(self, state: PyTree, count: int) -> PyTree:
        one = jax.eval_shape(lambda: self.save(state, jnp.int64(0)))
        return jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape), leaf.dtype), one)
