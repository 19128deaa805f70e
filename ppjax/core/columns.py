"""Between a vector and some fixed columns of it, by slices, which cost less than indexing does."""

import itertools
from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np

from ppjax.core.trees import Array


def narrow(x: Array, columns: Sequence[int]) -> Array:
    """`x[columns]`, for ascending columns."""
    return jnp.concatenate([x[start:stop] for start, stop, chosen in _runs(columns, len(x)) if chosen])


def widen(values: Array, columns: Sequence[int], size: int) -> Array:
    """A vector of `size` with `values` in its ascending `columns`. Elsewhere it has −0, which adds at no cost."""
    pieces, used = [], 0
    for start, stop, chosen in _runs(columns, size):
        pieces.append(values[used : used + stop - start] if chosen else np.full(stop - start, -0.0))
        used += chosen * (stop - start)
    return jnp.concatenate(pieces)


def _runs(columns: Sequence[int], size: int) -> Iterator[tuple[int, int, bool]]:
    for chosen, group in itertools.groupby(range(size), set(columns).__contains__):
        run = list(group)
        yield run[0], run[-1] + 1, chosen
