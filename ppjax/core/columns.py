"""Between a vector and some fixed columns of it, by splitting, which costs less than indexing, in derivatives too."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from ppjax.core.trees import Array


def narrow(x: Array, columns: Sequence[int]) -> Array:
    """`x[columns]`, for ascending columns."""
    lengths, chosen = _runs(columns, len(x))
    return jnp.concatenate(list(itertools.compress(lax.split(x, lengths), chosen)))


def widen(values: Array, columns: Sequence[int], size: int) -> Array:
    """A vector of `size` with `values` in its ascending `columns`. Elsewhere it has −0, which adds at no cost."""
    lengths, chosen = _runs(columns, size)
    pieces = iter(lax.split(values, list(itertools.compress(lengths, chosen))))
    return jnp.concatenate(
        [
            next(pieces) if is_chosen else np.full(length, -0.0)
            for length, is_chosen in zip(lengths, chosen, strict=True)
        ]
    )


def _runs(columns: Sequence[int], size: int) -> tuple[list[int], list[bool]]:
    """The length of each stretch of neighbours that are all chosen or all not, and which of those it is."""
    runs = [(len(list(run)), chosen) for chosen, run in itertools.groupby(range(size), set(columns).__contains__)]
    return [length for length, _ in runs], [chosen for _, chosen in runs]
