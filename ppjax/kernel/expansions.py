"""Composite primitives, written in JAX out of simpler ones."""

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, jaxpr_as_fun

from ppjax.core.trees import Array
from ppjax.kernel.ir import Unsupported
from ppjax.tracing import programs

EXPANSIONS: dict[str, Callable[..., Any]] = {}

_LONGEST_SPELT_OUT = 16  # entries of a running total, past which it is a loop
_LONGEST_SORT, _LARGEST_MATRIX = 256, 16  # past these, XLA's own routines are quicker
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)  # of Threefry-2x32 (Salmon, Moraes, Dror and Shaw, 2011)


def expansion(equation: JaxprEqn) -> Any:
    """A closed jaxpr that computes the same, or None."""
    name, params = equation.primitive.name, equation.params
    if name in ("random_gamma", "random_poisson"):  # only JAX's own code makes JAX's own draws, and it is private
        module, stem = sys.modules.get("jax._src.random.core"), name.removeprefix("random")
        if (sampler := getattr(module, f"{stem}_impl_local", getattr(module, f"{stem}_impl", None))) is None:
            raise Unsupported(name)
        options = {key: value for key, value in params.items() if key != "out_sharding"}
        return programs.expanded(equation, functools.partial(sampler, **options))
    if name == "while" and params["cond_jaxpr"].out_avals[0].shape:
        return programs.expanded(equation, functools.partial(_batch_of_loops, **params))
    if name in EXPANSIONS:
        return programs.expanded(equation, lambda *args: EXPANSIONS[name](*args, **params))
    return programs.high_level_expansion(equation)


def _expands(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: EXPANSIONS.setdefault(name, function)


def _over(axes: int, function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.vmap(_over(axes - 1, function)) if axes else function


def _along(axis: int, function: Callable[..., Any], *arrays: Array) -> Any:
    results = _over(arrays[0].ndim - 1, function)(*(jnp.moveaxis(array, axis, -1) for array in arrays))
    return jax.tree.map(lambda result: jnp.moveaxis(result, -1, axis), results)


def _batch_of_loops(
    *args: Array, cond_nconsts: int, cond_jaxpr: Any, body_nconsts: int, body_jaxpr: Any
) -> list[Array]:
    """What `vmap` makes of a `while_loop`: it has a test for each entry of the carry's first axes."""
    first = cond_nconsts + body_nconsts

    def test(carry: list[Array]) -> Array:
        return jaxpr_as_fun(cond_jaxpr)(*args[:cond_nconsts], *carry)[0]

    def turn(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        going_on, old = state
        pairs = zip(jaxpr_as_fun(body_jaxpr)(*args[cond_nconsts:first], *old), old, strict=True)
        new = [lax.select(lax.broadcast_in_dim(going_on, a.shape, range(going_on.ndim)), a, b) for a, b in pairs]
        return test(new), new

    return lax.while_loop(lambda state: state[0].any(), turn, (test(list(args[first:])), list(args[first:])))[1]


# Random keys


def _generator(keys: Array) -> Any:
    return keys.dtype._impl  # type: ignore[attr-defined]


@_expands("random_bits")
def _random_bits(keys: Array, bit_width: int, shape: tuple[int, ...], **_: Any) -> Array:
    return _over(keys.ndim, lambda words: _generator(keys).random_bits(words, bit_width, shape))(
        jax.random.key_data(keys)
    )


@_expands("random_split")
def _random_split(keys: Array, shape: tuple[int, ...], **_: Any) -> Array:
    words = _over(keys.ndim, lambda words: _generator(keys).split(words, shape))(jax.random.key_data(keys))
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(keys))


@_expands("random_fold_in")
def _random_fold_in(keys: Array, numbers: Array) -> Array:
    shape = jnp.broadcast_shapes(keys.shape, numbers.shape)
    words = jnp.broadcast_to(jax.random.key_data(keys), (*shape, 2)), jnp.broadcast_to(numbers, shape)
    return jax.random.wrap_key_data(_over(len(shape), _generator(keys).fold_in)(*words), impl=jax.random.key_impl(keys))


@_expands("random_seed")
def _random_seed(seeds: Array, impl: Any) -> Array:
    return jax.random.wrap_key_data(_over(seeds.ndim, impl.seed)(seeds), impl=impl)


@_expands("iota_2x32_shape")
def _counters(shape: tuple[int, ...], **_: Any) -> list[Array]:
    numbers = jnp.arange(np.prod(shape), dtype=jnp.uint64).reshape(shape)
    return [(numbers >> np.uint64(32)).astype(jnp.uint32), numbers.astype(jnp.uint32)]


@_expands("threefry2x32")
def _threefry(first_key: Array, second_key: Array, a: Array, b: Array) -> list[Array]:
    keys = first_key, second_key, first_key ^ second_key ^ np.uint32(0x1BD11BDA)
    a, b = jnp.broadcast_arrays(a + keys[0], b + keys[1])
    for turn in range(1, 6):
        for bits in _ROTATIONS[(turn - 1) % 2]:
            a += b
            b = a ^ (b << np.uint32(bits) | b >> np.uint32(32 - bits))
        a, b = a + keys[turn % 3], b + keys[(turn + 1) % 3] + np.uint32(turn)
    return [a, b]


# Along an axis


def _cumulative(combine: Any) -> Callable[..., Array]:
    def expand(x: Array, axis: int, reverse: bool) -> Array:
        x = jnp.moveaxis(jnp.flip(x, axis) if reverse else x, axis, 0)
        if len(x) <= _LONGEST_SPELT_OUT:
            totals = jnp.stack(list(itertools.accumulate(x, combine))) if len(x) else x
        else:
            totals = jnp.concatenate([x[:1], lax.scan(lambda total, row: (combine(total, row),) * 2, x[0], x[1:])[1]])
        return jnp.flip(jnp.moveaxis(totals, 0, axis), axis) if reverse else jnp.moveaxis(totals, 0, axis)

    return expand


for _name, _combine in {
    "sum": lax.add,
    "prod": lax.mul,
    "max": lax.max,
    "min": lax.min,
    "logsumexp": jnp.logaddexp,
}.items():
    _expands(f"cum{_name}")(_cumulative(_combine))


def _first_best(best: Callable[..., Array]) -> Callable[..., Array]:
    def expand(x: Array, axes: tuple[int], index_dtype: Any) -> Array:
        found = (x == best(x, axes, keepdims=True)) | (x != x)
        return jnp.where(found, lax.broadcasted_iota(index_dtype, x.shape, axes[0]), x.shape[axes[0]] - 1).min(axes)

    return expand


_expands("argmax")(_first_best(jnp.max))
_expands("argmin")(_first_best(jnp.min))


@_expands("sort")
def _sort(*arrays: Array, dimension: int, is_stable: bool, num_keys: int) -> list[Array]:
    """By counting each entry's predecessors, which takes no branch. It is stable."""

    def rows(*rows: Array) -> list[Array]:
        places = jnp.arange(len(rows[0]))
        before = places < places[:, None]
        for key in reversed(rows[:num_keys]):
            other, own = key, key[:, None]
            less = (other < own) | (other == other) & (own != own)
            same = (other == own) | (other != other) & (own != own)
            before = less | same & before
        return [jnp.zeros_like(row).at[before.sum(1)].set(row, mode="promise_in_bounds") for row in rows]

    if arrays[0].shape[dimension] > _LONGEST_SORT:
        raise Unsupported(f"a sort of over {_LONGEST_SORT} entries")
    return _along(dimension, rows, *arrays)


@_expands("top_k")
def _top_k(x: Array, k: int, axis: int = -1, **_: Any) -> list[Array]:
    axis %= x.ndim
    values, places = lax.sort((x, -lax.broadcasted_iota(jnp.int32, x.shape, axis)), axis, num_keys=2)
    return [lax.slice_in_dim(jnp.flip(it, axis), 0, k, axis=axis) for it in (values, -places)]


# Linear algebra


def _on_matrices(function: Callable[..., Any], *matrices: Array) -> Any:
    if matrices[0].shape[-1] > _LARGEST_MATRIX:
        raise Unsupported(f"a factorisation of over {_LARGEST_MATRIX} columns")
    return _over(matrices[0].ndim - 2, function)(*matrices)


@_expands("lu")
def _lu(matrix: Array) -> list[Array]:
    def one(a: Array) -> list[Array]:
        rows, columns = np.arange(a.shape[0]), np.arange(a.shape[1])
        pivots, order = [], jnp.arange(len(a), dtype=jnp.int32)
        for k in range(min(a.shape)):
            pivots.append(pivot := k + jnp.argmax(jnp.abs(a[k:, k])).astype(jnp.int32))
            swapped = jnp.where(rows == k, pivot, jnp.where(rows == pivot, k, rows))
            a, order = a[swapped], order[swapped]
            factors = jnp.where(a[k, k] == 0, a[:, k], a[:, k] / a[k, k])[:, None]
            a = jnp.where((rows > k)[:, None] & (columns >= k), jnp.where(columns == k, factors, a - factors * a[k]), a)
        return [a, jnp.stack(pivots), order]

    return _on_matrices(one, matrix)


@_expands("cholesky")
def _cholesky(matrix: Array) -> Array:
    def one(a: Array) -> Array:
        columns, rows = [], np.arange(len(a))
        for k in rows:
            columns.append(column := jnp.where(rows >= k, a[:, k] / jnp.sqrt(a[k, k]), 0))
            a = a - column[:, None] * column
        root = jnp.stack(columns, 1)
        return jnp.where((jnp.diag(root) > 0).all(), root, jnp.nan)

    return _on_matrices(one, matrix)


@_expands("triangular_solve")
def _triangular_solve(
    matrix: Array, rhs: Array, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool, **_: Any
) -> Array:
    def one(a: Array, b: Array) -> Array:
        flipped = transpose_a == left_side
        a, b, solved = a.T if flipped else a, b if left_side else b.T, dict[int, Array]()
        for k in range(len(a))[:: 1 if lower != flipped else -1]:
            rest = functools.reduce(lax.sub, (a[k, j] * row for j, row in solved.items()), b[k])
            solved[k] = rest if unit_diagonal else rest / a[k, k]
        return jnp.stack([solved[k] for k in range(len(a))], 0 if left_side else 1)

    return _on_matrices(one, matrix, rhs)


# Shapes

_expands("stack")(lambda *xs, axis: jnp.concatenate([jnp.expand_dims(x, axis) for x in xs], axis))
_expands("unstack")(lambda x, axis: [lax.index_in_dim(x, at, axis, keepdims=False) for at in range(x.shape[axis])])
_expands("empty")(lambda shape, dtype, **_: jnp.zeros(shape, dtype))
_expands("polynomial")(lambda x, *terms, **_: functools.reduce(lambda total, term: total * x + term, terms[::-1]))


@_expands("split")
def _split(x: Array, sizes: tuple[int, ...], axis: int) -> list[Array]:
    edges = itertools.accumulate(sizes, initial=0)
    return [lax.slice_in_dim(x, start, end, axis=axis) for start, end in itertools.pairwise(edges)]


@_expands("tile")
def _tile(x: Array, reps: tuple[int, ...]) -> Array:
    apart = [size for pair in zip(reps, x.shape, strict=True) for size in pair]
    return lax.broadcast_in_dim(x, apart, range(1, len(apart), 2)).reshape(np.multiply(reps, x.shape))
