"""A replicate whose state carries its own derivatives, so that forward mode is only a larger step."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from ppjax.core import rows
from ppjax.core.names import by_name
from ppjax.core.trees import Array, PyTree
from ppjax.engine.replicate import Replicate
from ppjax.engine.task import Task
from ppjax.tracing import traces

type Inputs = list[Any]  # every traced value that a replicate reads
type Pair = tuple[PyTree, PyTree]  # values, and their slopes


class Methods(NamedTuple):
    """What a tile asks of a `Replicate`."""

    root: Callable[..., Array]
    init: Callable[..., PyTree]
    draw: Callable[..., PyTree]
    step: Callable[..., PyTree]
    foresee: Callable[..., PyTree]
    save: Callable[..., PyTree]


class TracedReplicate:
    """A replicate as programs of their inputs. A derivative is taken later, when the user's code may have changed."""

    def __init__(self, task: Task, found: Inputs) -> None:
        """Its inputs are put in `found`."""
        self.programs: dict[str, tuple[traces.Program, list[int], Any]] = {}

        def trace(name: str, method: Callable[..., PyTree], *args: PyTree) -> PyTree:
            program, captured, shapes = traces.trace(method, *args)
            found.extend(value for value in captured if not any(value is known for known in found))
            places = {id(value): number for number, value in enumerate(found)}
            self.programs[name] = program, [places[id(value)] for value in captured], jax.tree.structure(shapes)
            return shapes

        replicate, root, k = Replicate(task), jnp.uint64(0), jnp.int64(0)
        trace("root", replicate.root, k)
        state, noise = trace("init", replicate.init, root, k), trace("draw", replicate.draw, root, k)
        trace("step", replicate.step, state, noise, k)
        trace("step if live", Replicate(task, reversible=True).step, state, noise, k, jnp.bool(True))
        trace("foresee", replicate.foresee, state, noise, noise)
        self.in_loop = range(len(found))
        self.state = state  # its shapes, as with `saved`
        self.saved = trace("save", lambda *args: by_name(replicate.save(*args)), state, k)

    def given(self, inputs: Inputs) -> Methods:
        def run(name: str, *args: PyTree) -> PyTree:
            program, places, result = self.programs[name]
            return jax.tree.unflatten(result, program([inputs[place] for place in places], *jax.tree.leaves(args)))

        def step(state: PyTree, noise: PyTree, k: Array, live: Array | None = None) -> PyTree:
            return run("step" if live is None else "step if live", state, noise, k, live)

        return Methods(*(functools.partial(run, name) for name in Methods._fields))._replace(step=step)


class WithTangents:
    """Each state, noise and save is a pair: itself, and its slopes in the numbers of the `moving` inputs."""

    def __init__(self, replicate: TracedReplicate, moving: Sequence[int]) -> None:
        self.replicate, self.moving = replicate, sorted(moving)
        self.carried = [number for number in self.moving if number in replicate.in_loop]  # these come first

    def given(self, inputs: Inputs) -> Methods:
        def push(which: Sequence[int], method: Callable[..., PyTree], *pairs: Pair) -> PyTree:
            values, slopes = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
            return with_slopes(
                lambda inputs, values: method(self.replicate.given(inputs), *values), inputs, which, values, slopes
            )

        def foresee(state: Pair, noise: Pair, later: Pair) -> Pair:
            (values, slopes), hinted = state, noise[0]
            for number in range(len(numbers(inputs, self.carried))):
                hinted = self.replicate.given(inputs).foresee(
                    _merged(values, rows.row(slopes, number)), hinted, later[0]
                )
            return self.replicate.given(inputs).foresee(values, hinted, later[0]), noise[1]

        def save(state: Pair, k: Array) -> PyTree:
            count = len(numbers(inputs, self.moving))
            padded = jax.tree.map(lambda it: jnp.pad(it, [(0, count - len(it))] + [(0, 0)] * (it.ndim - 1)), state[1])
            return push(self.moving, lambda it, state: it.save(state, k), (state[0], padded))

        return Methods(
            self.replicate.given(inputs).root,
            lambda root, k: push(self.carried, lambda it: it.init(root, k)),
            lambda root, k: push(self.carried, lambda it: it.draw(root, k)),
            lambda state, noise, k: push(self.carried, lambda it, *args: it.step(*args, k), state, noise),
            foresee,
            save,
        )


def numbers(inputs: Inputs | Mapping[int, Any], which: Sequence[int]) -> Array:
    return ravel_pytree([inputs[number] for number in which])[0]


def with_slopes(
    function: Callable[[Inputs, PyTree], PyTree], inputs: Inputs, which: Sequence[int], values: PyTree, slopes: PyTree
) -> tuple[PyTree, PyTree]:
    """`function(inputs, values)`, and the slopes of its floats, on a first axis, in `numbers(inputs, which)`."""
    point, unravel = ravel_pytree([inputs[number] for number in which])

    def of_floats(point: Array, floats: PyTree) -> tuple[PyTree, PyTree]:
        changed = dict(zip(which, unravel(point), strict=True))
        result = function([changed.get(number, value) for number, value in enumerate(inputs)], _merged(values, floats))
        return _floats(result), result

    def along(direction: Array, slopes: PyTree) -> tuple[PyTree, PyTree]:
        _, slope, result = jax.jvp(of_floats, (point, _floats(values)), (direction, slopes), has_aux=True)
        return result, slope

    return jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(point), dtype=point.dtype), slopes)


def _merged(tree: PyTree, floats: PyTree) -> PyTree:
    return jax.tree.map(lambda old, new: old if new is None else new, tree, floats)


def _floats(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf if jnp.issubdtype(leaf.dtype, jnp.inexact) else None, tree)
