"""Arithmetic on pytrees."""

import functools
import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ppjax.core.errors import PPJaxError

Array: TypeAlias = jax.Array
PyTree: TypeAlias = Any
Scalar: TypeAlias = Any  # a Python number, or an array or tracer of shape ()


def add(a: PyTree, b: PyTree, scale: Scalar = None) -> PyTree:
    """a + b, or a + scale·b."""
    return jax.tree.map(lambda x, y: x + (y if scale is None else scale * y), a, b)


def subtract(a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(jnp.subtract, a, b)


def scale(factor: Scalar, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: factor * x, tree)


def require_alike(a: PyTree, b: PyTree) -> None:
    """Broadcasting would turn a θ of the wrong shape into a silently different model."""
    if shapes(a) != shapes(b):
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


def zeros_like(tree: PyTree) -> PyTree:
    """Zeros for a tree of arrays or of their shapes."""
    return jax.tree.map(lambda x: jnp.zeros(jnp.shape(x), jnp.result_type(x)), tree)


def cast_like(tree: PyTree, model: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: jnp.asarray(x, jnp.result_type(y)), tree, model)


def nbytes(shapes: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def shapes(tree: PyTree) -> PyTree:
    """The tree with each leaf's shape in its place, for messages and comparisons."""
    return jax.tree.map(lambda leaf: list(np.shape(leaf)), tree)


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
