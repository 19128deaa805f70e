"""A pytree's leaves by name, with nothing of its classes or of the order of its fields."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

import jax

from ppjax.core.trees import PyTree

type Named = dict[str, Any]


def by_name(tree: PyTree, is_leaf: Callable[[Any], bool] | None = None) -> Named:
    """Each leaf under its fields, keys and positions, percent-encoded and joined by slashes, as in learner/theta/0."""
    named: Named = {}
    for path, leaf in jax.tree.leaves_with_path(tree, is_leaf):
        name = "/".join(quote(jax.tree_util.keystr((key,), simple=True), "", errors="surrogatepass") for key in path)
        while name in named:  # such as the keys 1 and "1"
            name += "'"
        named[name] = leaf
    return named


def from_names(named: Mapping[str, Any], like: PyTree) -> PyTree:
    return jax.tree.unflatten(jax.tree.structure(like), [named[name] for name in by_name(like)])
