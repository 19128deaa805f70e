"""What traced code can tell the kernel. To any other engine, it does nothing."""

from collections.abc import Callable

import jax

from ppjax.core.trees import Array, PyTree

PREFETCH, IN_KERNEL, ACROSS_WARP = "ppjax_prefetch", "ppjax_in_kernel", "ppjax_across_warp"


def prefetch(now: Array, later: Array, tables: list[Array]) -> Array:
    """The row numbers `now`. Each, as it is used, asks for the row of each table that stands in its place `later`."""
    return ppjax_prefetch(now, later, *tables)


def either(in_kernel: Callable[[], PyTree], otherwise: Callable[[], PyTree]) -> PyTree:
    """For two ways to the very same result. The kernel is quick at a long loop of short turns, and XLA is not."""
    return jax.lax.cond(ppjax_in_kernel(), in_kernel, otherwise)


def across_warp(table: Array) -> Array:
    """A number for each thread of a warp, where all have the same table. Each then works out only its own.

    The threads must read it together.
    """
    return ppjax_across_warp(table)


@jax.jit
def ppjax_across_warp(table: Array) -> Array:
    return table.copy()


@jax.jit
def ppjax_in_kernel() -> Array:
    return jax.numpy.logical_not(True)


@jax.jit
def ppjax_prefetch(now: Array, later: Array, *tables: Array) -> Array:
    return now + 0
