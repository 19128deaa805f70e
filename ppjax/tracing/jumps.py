"""Whether autodiff sees all of how a function changes.

The trace shows where it may not: at a comparison, a rounding, a `stop_gradient` or a user's own derivative rule. Many
of those are harmless, as in a Huber loss. So such a function is run along random lines, and searched for a real jump
and for a slope that is not autodiff's. Whatever it captures from an outer trace gets made-up values.
"""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn

from ppjax.core import random, trees
from ppjax.core.errors import NoDerivative
from ppjax.core.recent import Recent
from ppjax.core.trees import Array, PyTree
from ppjax.tracing import compiling, dataflow, programs, traces
from ppjax.tracing.dataflow import Source

type Function = Callable[[Array, PyTree], PyTree]  # of a random word, and of the floats in question

_WORK = 2**21  # entries of the function's largest array, over all lines
_LINES = 24, 512  # the fewest and the most
_QUARTERINGS = 24  # of a line, which leave a few times the spacing of float64
_LEAST_JUMP = 1e-6  # of the function's size, which is above float32's rounding


class _Flaw(enum.Enum):
    NONE, HIDDEN_SLOPE, JUMP = range(3)


_verdicts = Recent[str, _Flaw](1024)


def misleads(function: Function, like: PyTree) -> bool:
    return _flaw(function, like) is not _Flaw.NONE


def has_jump(function: Function, like: PyTree) -> bool:
    return _flaw(function, like) is _Flaw.JUMP


def as_parameter(x: Array) -> Array:
    """Positive and near 1/2 for any x, as a rate, a share or a variance has to be."""
    return 0.5 + 0.4 * jnp.tanh(x + 0.3 * jnp.sin(jnp.arange(x.size, dtype=x.dtype)).reshape(x.shape))


def without_blind_derivative(value: PyTree, function: Function, like: PyTree, message: str) -> PyTree:
    """`value`, which follows from `function`. Its derivative in what that captures is refused if autodiff misleads."""
    program, captured, _ = traces.trace(function, np.uint64(0), like)
    guarded = jax.custom_jvp(lambda value, captured: value)

    def rule(primals: tuple[PyTree, list[Any]], tangents: tuple[PyTree, list[Any]]) -> tuple[PyTree, PyTree]:
        moving = {at: primals[1][at] for at, it in enumerate(tangents[1]) if not isinstance(it, SymbolicZero)}

        def of_both(chance: Array, both: tuple[PyTree, dict[int, Array]]) -> PyTree:
            values = [as_parameter(both[1][at]) if at in moving else it for at, it in enumerate(primals[1])]
            return program(values, chance, *jax.tree.leaves(both[0]))

        if moving and misleads(of_both, (shapes, moving)):
            raise NoDerivative(message)
        return guarded(*primals), tangents[0]

    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(jnp.shape(leaf), float), like)
    guarded.defjvp(rule, symbolic_zeros=True)
    return guarded(value, captured)


def _flaw(function: Function, like: PyTree) -> _Flaw:
    closed, _ = programs.make(function, np.uint64(0), like)
    inputs = closed.in_avals[1:]
    found = dataflow.union(dataflow.propagate(closed.jaxpr, [Source.NONE] + [Source.INPUT] * len(inputs)))
    if not found & (Source.STEP | Source.JUMP):
        return _Flaw.NONE
    program = traces.Program(closed, range(1 + len(inputs)))
    if Source.JUMP in found or program.fingerprint.opaque:  # a callback is not to see made-up numbers
        return _Flaw.JUMP
    if (verdict := _verdicts.get(program.fingerprint.digest)) is None:
        captured = [jax.typeof(value) for value in closed.consts if trees.is_traced(value)]
        with jax.core.eval_context():
            quick = traces.Program(programs.edited(closed, _without_search), program.inputs)
            verdict = _verdicts.put(program.fingerprint.digest, _search(quick, captured, inputs))
    return verdict


def _without_search(equation: JaxprEqn) -> JaxprEqn:
    """A root jumps where its equation does. With made-up numbers, the search for it would be slow, or fail."""
    if not dataflow.is_root(equation) or equation.invars[1].aval != equation.outvars[0].aval:
        return equation
    return equation.replace(primitive=lax.copy_p, invars=equation.invars[1:2], params={})


def _search(program: traces.Program, captured: Sequence[Any], inputs: Sequence[Any]) -> _Flaw:
    atoms = (atom for equation in programs.equations(program.closed.jaxpr) for atom in equation.outvars)
    largest = max(math.prod(getattr(atom.aval, "shape", ())) for atom in atoms)
    lines = int(np.clip(_WORK // max(largest, 1), *_LINES))

    def along_one(word: Array) -> Array:
        made_up = [_made_up(aval, random.as_key(random.child(word, 6 + at))) for at, aval in enumerate(captured)]
        return _examine(_line(lambda chance, x: program(made_up, chance, *x), inputs, word))

    along_all = jax.jit(lambda words: lax.map(along_one, words), compiler_options=compiling.usable(compiling.RUNS_ONCE))
    finite, varying, jumps, wrong = np.sum(jax.device_get(along_all(random.word(np.uint64(0), jnp.arange(lines)))), 0)
    if jumps or not varying or finite < lines / 16:  # the last two leave it in doubt
        return _Flaw.JUMP
    return _Flaw.HIDDEN_SLOPE if wrong > 1 else _Flaw.NONE


def _made_up(aval: Any, key: Array) -> Array:
    """Mostly a share, which suits rates and sizes too. Sometimes a label, which may be tested for equality."""
    if trees.is_key(aval):
        return jnp.zeros(aval.shape, aval.dtype)
    shares, is_label = jax.random.uniform(key, aval.shape, minval=0.2, maxval=0.8), random.index(key, 1021) % 3 == 0
    is_float = jnp.issubdtype(aval.dtype, jnp.inexact)
    labels = (shares > 0.5) | (is_float and not aval.shape)
    return (jnp.where(is_label, labels.astype(float), shares) if is_float else labels).astype(aval.dtype)


def _line(function: Function, inputs: Sequence[Any], word: Array) -> Callable[[Array], tuple[Array, Array]]:
    """A random mix of the results, and their size, as some of the inputs move along a line of any length."""

    def normal(purpose: int, number: int, shape: tuple[int, ...] = ()) -> Array:
        return random.normal(random.as_key(random.child(random.child(word, purpose), number)), shape)

    def at(t: Array, number: int, like: Any) -> Array:
        radius = jnp.exp(jnp.clip(2.5 * normal(0, number), -5, 7)) * (len(inputs) == 1 or normal(1, number) > -0.4)
        offset = normal(2, number, like.shape) * (normal(3, 0) > -0.7)  # some pass through 0, where a norm has its kink
        return (radius * (offset + 2 * t * normal(4, number, like.shape))).astype(like.dtype)

    def along(t: Array) -> tuple[Array, Array]:
        results = function(word, [at(t, number, like) for number, like in enumerate(inputs)])
        mixed = trees.flatten([it for it in results if not trees.is_key(it)])
        mixed *= normal(5, 0, mixed.shape)
        return mixed.sum(), lax.stop_gradient(jnp.linalg.norm(mixed))

    return along


def _examine(along: Callable[[Array], tuple[Array, Array]]) -> Array:
    """Whether the line is finite, whether it varies, whether it jumps, and whether its slope is not autodiff's."""

    def with_slope(t: Array) -> tuple[Array, Array, Array]:
        try:
            return jax.jvp(along, (t,), (jnp.ones(()),), has_aux=True)
        except TypeError:  # a custom_vjp has only reverse mode
            (value, size), slope = jax.value_and_grad(along, has_aux=True)(t)
            return value, slope, size

    def narrow(points: Array, number: Array) -> tuple[Array, Any]:
        """To the quarter whose rise is least like the others'. The first turn only measures a slope."""
        values, slopes, sizes = jax.vmap(with_slope)(points)
        rises = jnp.diff(values)
        odd = jnp.argmax(jnp.abs(rises - (rises.sum() - rises.max() - rises.min()) / 2))
        low, high = jnp.where(number == 0, jnp.array([-1, 0.9137]), lax.dynamic_slice_in_dim(points, odd, 2))
        return jnp.linspace(low, high, 5), (values, slopes[2], sizes.max(), jnp.abs(rises[odd]))

    offsets = 1e-6 * np.array([-4, -1, 0, 1, 4])
    _, (values, slopes, sizes, rises) = lax.scan(narrow, 0.618 + offsets, jnp.arange(1 + _QUARTERINGS))
    wide, close = (values[0, 4] - values[0, 0]) / 8e-6, (values[0, 3] - values[0, 1]) / 2e-6
    is_sure = (jnp.abs(wide - close) < 1e-5 * jnp.abs(close)) & (jnp.abs(close) > 1e-4 * sizes[0])
    stays = (rises[-1] > 0.7 * rises[-3]) & (rises[-1] < 1.5 * rises[-3])  # a slope's shrinks, and a pole's grows
    is_wrong = is_sure & ~(jnp.abs(slopes[0] - close) < 1e-3 * jnp.abs(close))
    has_jumped = stays & (rises[-1] > _LEAST_JUMP * sizes[1])
    return jnp.stack([jnp.isfinite(values).all(), jnp.ptp(values) > 0, has_jumped, is_wrong])
