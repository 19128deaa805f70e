"""The base of every component: a frozen dataclass that is also a pytree."""

import dataclasses
import numbers
from collections.abc import Iterable
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np
from jax.tree_util import GetAttrKey, Partial

from ppjax.core import docstrings
from ppjax.core.errors import PPJaxError
from ppjax.core.precision import require_x64
from ppjax.core.settings import parameters_of
from ppjax.core.trees import PyTree, is_key


def static(*, default: Any = dataclasses.MISSING, kw_only: Any = dataclasses.MISSING) -> Any:
    """Declare a `Node`'s field that sets a shape or a structure. It stays a Python value, and changing it recompiles.

    Args:
        default: The field's default.
        kw_only: Whether it must be passed by keyword.

    Returns:
        A dataclass field, to assign in the class's body.
    """
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Node:
    """The base of every part of an experiment: a frozen dataclass that is also a pytree.

    A subclass lists its fields as a dataclass does. Numbers and arrays become float64 leaves, so changing them never
    recompiles, and gradients reach them. A plain function is part of the structure; bind numbers to it with `Partial`.

    Examples:
        >>> import ppjax as pp
        >>> class Power(pp.Node):
        ...     scale: float
        ...     degree: int = pp.static(default=2)
        ...
        ...     def __call__(self, theta, z):
        ...         return self.scale * (theta - z) ** self.degree
        >>> print(Power(0.5).replace(scale=2)(3.0, 1.0))
        8.0
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    # A closed form, and the methods that it was worked out for. A subclass that changes those does not inherit it.
    _rests_on: ClassVar[dict[str, tuple[str, ...]]] = {}

    def __init_subclass__(cls) -> None:
        _drop_closed_forms(cls)
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False)(cls))
        _inherit_descriptions(cls)
        fixed = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if field.name not in fixed]

        def flatten(node: Node) -> tuple[list[Any], tuple[Any, ...]]:
            children = [(GetAttrKey(name), getattr(node, name)) for name in traced]
            return children, tuple(getattr(node, name) for name in fixed)

        def unflatten(structure: tuple[Any, ...], children: Iterable[Any]) -> Node:
            # JAX also unflattens with placeholders, which the constructor would refuse.
            node = object.__new__(cls)
            vars(node).update(zip(fixed + traced, (*structure, *children), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if not field.metadata.get("static"):
                name = f"{type(self).__name__}'s {field.name}"
                vars(self)[field.name] = as_leaves(getattr(self, field.name), name)
        self.check()

    def check(self) -> None:
        """Raise `PPJaxError` for a field that is out of range. The constructor calls it."""

    def replace(self, **changes: PyTree) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)


def _inherit_descriptions(cls: type[Node]) -> None:
    """So that `help` describes every argument, though the source describes only a class's own."""
    if cls.__doc__ and "Args:" in cls.__doc__:
        described = {
            name: text for base in cls.__mro__[::-1] for name, text in docstrings.arguments(base.__doc__).items()
        }
        cls.__doc__ = docstrings.with_arguments(cls.__doc__, described, parameters_of(cls))


def _drop_closed_forms(cls: type[Node]) -> None:
    protocol = next(base for base in cls.__mro__ if "_rests_on" in vars(base))
    for form, methods in cls._rests_on.items() if cls is not protocol else ():
        inherited = (getattr(super(cls, cls), method, None) for method in methods if callable(vars(cls).get(method)))
        if form not in vars(cls) and any(method not in vars(protocol).values() for method in inherited):
            setattr(cls, form, getattr(protocol, form))


def as_leaves(tree: PyTree, name: str) -> PyTree:
    """Make `tree` fit to be traced: float64 NumPy arrays, and functions as pytrees."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and is_key(leaf):
            return leaf
        if isinstance(leaf, jax.core.Tracer):
            require_x64()
            return leaf.astype(np.float64) if jax.dtypes.issubdtype(leaf.dtype, np.floating) else leaf
        if isinstance(leaf, Node):
            return leaf
        if callable(leaf):
            return Partial(leaf)
        try:
            array = np.asarray(leaf)
        except ValueError:
            raise PPJaxError(f"{name} has rows of different lengths") from None
        if array.dtype.kind not in "biu" and not jax.dtypes.issubdtype(array.dtype, np.floating):
            raise PPJaxError(f"{name} must be numeric, but holds {array.dtype.name} values")
        # Arrays of integers may be class labels or indices; a lone 1 means 1.0.
        stays_integer = array.dtype.kind in "iu" and array.ndim > 0
        return array if stays_integer else array.astype(np.float64, copy=False)[()]

    return jax.tree.map(convert, tree, is_leaf=lambda x: isinstance(x, Node) or _is_list_of_numbers(x))


def _is_list_of_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(item, numbers.Real) or _is_list_of_numbers(item) for item in value
    )


def as_floats(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.astype(np.float64, copy=False), tree)
