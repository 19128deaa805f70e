"""Slopes as central differences, for functions that autodiff would get wrong."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from ppjax.core.trees import Array, PyTree, Scalar

SHARE = 0.1  # of 1 + |x|: wide enough to span many steps of a sampled mean


def widths(x: Array, share: Scalar = SHARE) -> Array:
    return share * (1 + jnp.abs(x))


def jacobian(function: Callable[[Array], Array], x: Array, width: Array) -> Array:
    """With the entries of x on the last axis. One evaluation at a time, so that memory stays that of one."""
    values = lax.map(function, x[None] + jnp.concatenate([jnp.diag(width), -jnp.diag(width)]))
    rises = jnp.moveaxis(values[: len(x)] - values[len(x) :], 0, -1)
    return rises / jnp.broadcast_to(2 * width, rises.shape)


def slope(function: Callable[[Array], Array], x: Array, rough: bool, share: Scalar = SHARE) -> Array:
    """The Jacobian, by differences only if `function` is `rough`."""
    return jacobian(function, x, widths(x, share)) if rough else jax.jacfwd(function)(x)


def gradient(function: Callable[[PyTree], Array], x: PyTree, rough: bool, share: Scalar = SHARE) -> PyTree:
    if not rough:
        return jax.grad(function)(x)
    flat, unravel = ravel_pytree(x)
    return unravel(jacobian(lambda flat: function(unravel(flat)), flat, widths(flat, share)))
