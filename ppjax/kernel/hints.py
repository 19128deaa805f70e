"""What traced code can tell the kernel. To any other engine, it does nothing."""

import jax

from ppjax.core.trees import Array

PREFETCH = "ppjax_prefetch"


def prefetch(anchor: Array, rows: Array, tables: list[Array]) -> Array:
    """Say that these `rows` of each table will soon be read. The hint is taken if the returned `anchor` is used."""
    return ppjax_prefetch(anchor, rows.reshape(-1), *tables)


@jax.jit
def ppjax_prefetch(anchor: Array, rows: Array, *tables: Array) -> Array:
    return anchor + 0
