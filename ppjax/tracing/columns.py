"""Between a vector and some fixed columns of it, in forms that compile to less than indexing does."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from ppjax.core.trees import Array
from ppjax.tracing import programs
from ppjax.tracing.lanes import ELEMENTWISE

_MOST_SET_SINGLY = 12  # columns; each costs a pass over the vector, but the passes fuse and vectorise


def narrow(x: Array, columns: Sequence[int]) -> Array:
    """`x[columns]`, for ascending columns."""
    return jnp.concatenate([x[start:stop] for start, stop, chosen in _runs(columns, len(x)) if chosen])


def widen(values: Array, columns: Sequence[int], size: int) -> Array:
    """A vector of `size` with `values` in its ascending `columns`, and zeros elsewhere."""
    if len(columns) < size and len(columns) <= _MOST_SET_SINGLY:
        wide = jnp.zeros(size)
        for number, column in enumerate(columns):
            wide = jnp.where(np.arange(size) == column, values[number], wide)
        return wide
    pieces, used = [], 0
    for start, stop, chosen in _runs(columns, size):
        pieces.append(values[used : used + stop - start] if chosen else jnp.zeros(stop - start))
        used += chosen * (stop - start)
    return jnp.concatenate(pieces)


def within(function: Callable[[Array], Array], values: Array, columns: Sequence[int], size: int) -> Array:
    """`narrow(function(widen(values)))`, with what acts entry by entry done on those columns alone."""
    if len(columns) == size:
        return function(values)
    wide = widen(values, columns, size)
    twins = {id(wide): (wide, values)}  # each is kept with its wide form, so that no id is used again

    def twin(value: Any) -> Any:
        if id(value) in twins:
            return twins[id(value)][1]
        return narrow(value, columns) if jnp.shape(value) == (size,) else value

    def both(equation: JaxprEqn, inputs: list[Any], evaluate: Callable[..., list[Any]]) -> list[Any]:
        outputs, name = evaluate(*inputs), equation.primitive.name
        if [jnp.shape(output) for output in outputs] == [(size,)]:
            if name in ELEMENTWISE:
                twins[id(outputs[0])] = outputs[0], equation.primitive.bind(*map(twin, inputs), **equation.params)
            elif name == "broadcast_in_dim":
                twins[id(outputs[0])] = outputs[0], jnp.broadcast_to(twin(inputs[0]), len(columns))
        return outputs

    return twin(programs.rewritten(function, both, wide))


def _runs(columns: Sequence[int], size: int) -> Iterator[tuple[int, int, bool]]:
    for chosen, group in itertools.groupby(range(size), set(columns).__contains__):
        run = list(group)
        yield run[0], run[-1] + 1, chosen
