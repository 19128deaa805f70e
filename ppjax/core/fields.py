"""Where each number of an experiment stands, as a user would write it: problem.agents.features.rows."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from ppjax.core.node import Node
from ppjax.core.trees import PyTree


def leaf_paths(tree: PyTree) -> list[str]:
    """A different one for each leaf, in order."""
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]


def numbers(tree: PyTree, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every leaf, and every static field that is a number or a tuple of them."""
    if isinstance(tree, Node):
        parts: dict[Any, Any] = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    elif isinstance(tree, Partial):
        parts = {**dict(enumerate(tree.args)), **tree.keywords}
    elif jax.tree_util.all_leaves([tree]):
        parts = {}
        if isinstance(tree, int | float | np.number | np.ndarray | jax.Array):
            yield path, tree
    else:
        children = jax.tree.leaves_with_path(tree, lambda child: child is not tree)
        parts = {jax.tree_util.keystr(key, simple=True): child for key, child in children}
    for name, part in parts.items():
        yield from numbers(part, f"{path}.{name}".lstrip("."))
