"""Arithmetic on pytrees."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ppjax.core.errors import PPJaxError

Array = jax.Array
type PyTree = Any  # arrays, in any nesting of tuples, lists, dictionaries and modules
if TYPE_CHECKING:  # which cannot follow a value that is a list, then an array, and then a tracer
    type Scalar = Any
    type ArrayLike = Any
else:
    type Scalar = float | Array
    type ArrayLike = float | Sequence | np.ndarray | Array
type Seed = int | Array  # an integer, or a JAX key


def add(a: PyTree, b: PyTree, scale: Scalar = None) -> PyTree:
    """a + b, or a + scale·b."""
    return jax.tree.map(lambda x, y: x + (y if scale is None else scale * y), a, b)


def subtract(a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(jnp.subtract, a, b)


def scale(factor: Scalar, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: factor * x, tree)


def are_alike(a: PyTree, b: PyTree) -> bool:
    """Whether they have one structure and the same shapes."""
    return bool(jax.tree.flatten(shapes(a)) == jax.tree.flatten(shapes(b)))


def require_alike(a: PyTree, b: PyTree) -> None:
    """Broadcasting would turn a θ of the wrong shape into a silently different model."""
    if not are_alike(a, b):
        raise PPJaxError(f"θ and the data it is applied to must have one shape, but have {shapes(a)} and {shapes(b)}")


def dot(a: PyTree, b: PyTree) -> Array:
    require_alike(a, b)
    first, *rest = jax.tree.leaves(jax.tree.map(lambda x, y: jnp.sum(x * y), a, b))
    return functools.reduce(jnp.add, rest, first)


def squared_distance(a: PyTree, b: PyTree) -> Array:
    require_alike(a, b)
    difference = subtract(a, b)
    return dot(difference, difference)


def where(condition: Scalar, a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)


def stack(trees: Sequence[PyTree]) -> PyTree:
    """Trees of one structure as one, with a new first axis."""
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *trees)


def copies(tree: PyTree, count: int) -> PyTree:
    return jax.tree.map(lambda leaf: jax.lax.broadcast(leaf, (count,)), tree)


def concatenate(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *trees)


def zeros_like(tree: PyTree) -> PyTree:
    """Zeros for a tree of arrays or of their shapes."""
    return jax.tree.map(lambda x: jnp.zeros(jnp.shape(x), jnp.result_type(x)), tree)


def cast_like(tree: PyTree, model: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: jnp.asarray(x, jnp.result_type(y)), tree, model)


def as_carried(tree: PyTree, step: Callable[[PyTree], PyTree] | None = None) -> PyTree:
    """A state may start as 0, or as integers that `step` turns into floats, but a loop carries one type throughout."""
    tree = jax.tree.map(lambda x: x.astype(float if x.weak_type else x.dtype), jax.tree.map(jnp.asarray, tree))
    while step is not None and any(leaf.dtype != float for leaf in jax.tree.leaves(tree)):
        before, tree = tree, at_least_as_wide(tree, jax.eval_shape(functools.partial(step, tree)))
        if types(before) == types(tree):
            break
    return tree


def at_least_as_wide(tree: PyTree, other: PyTree) -> PyTree:
    def widen(x: Any, y: Any) -> Any:
        if is_key(x) or getattr(x, "dtype", None) == y.dtype:
            return x
        with jax.numpy_dtype_promotion("standard"):
            return jnp.asarray(x).astype(jnp.result_type(x, y))

    return jax.tree.map(widen, tree, other)


def widened(array: Any) -> Any:
    """In 64 bits, fit to be summed: integers for a count, and otherwise floats."""
    dtype = np.int64 if array.dtype.kind in "bi" else complex if array.dtype.kind == "c" else float
    return array if array.dtype == dtype else array.astype(dtype)


def without_keys(tree: PyTree) -> PyTree:
    """With each random key as its words, which NumPy can hold."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, tree)


def with_key_like(words: Array, like: Array) -> Array:
    """The inverse of `without_keys`, for one leaf."""
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(like)) if is_key(like) else words


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def nbytes(shapes: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def shapes(tree: PyTree) -> PyTree:
    """The tree with each leaf's shape in its place, for messages."""
    return jax.tree.map(lambda leaf: list(np.shape(leaf)), tree)


def types(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", tree)


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*values: PyTree) -> Any:
    """`jax.numpy` for tracers, and otherwise NumPy, which is float64 whatever JAX's settings."""
    return jnp if is_traced(values) else np


def flatten(tree: PyTree) -> Array:
    """Every entry, as one vector of floats."""
    return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)])


def unflatten(vector: Array, like: PyTree) -> PyTree:
    return ravel_pytree(like)[1](vector)


def in_words(tree: PyTree) -> str:
    entries = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])
    return "(" + ", ".join(f"{entry:.6g}" for entry in entries[:12]) + (", …)" if len(entries) > 12 else ")")
