"""Walking and re-running traced programs (jaxprs)."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

# What the paths of ppjax's and of JAX's own source files start with.
PPJAX_SOURCE, JAX_SOURCE = f"{Path(__file__).parent.parent}{os.sep}", str(Path(jax.__file__).parent / "_src")
# Given an equation, its inputs, and a function that evaluates it as it stands, give its outputs.
type Rule = Callable[[JaxprEqn, list[Any], Callable[..., list[Any]]], list[Any]]


def make(function: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    """A closed jaxpr and its result's shapes.

    JAX would remember the trace by `function`, and keep the user's code that is in the trees, so it sees neither.
    """
    (leaves, structure), results = jax.tree.flatten(args), []

    def flat(*leaves: Any) -> list[Any]:
        outputs, result = jax.tree.flatten(function(*jax.tree.unflatten(structure, leaves)))
        results.append(result)
        return outputs

    program, shapes = jax.make_jaxpr(flat, return_shape=True)(*leaves)
    return program, jax.tree.unflatten(results[0], shapes)


def expanded(equation: JaxprEqn, function: Callable[..., Any]) -> Any:
    """`function` as a closed jaxpr that takes the equation's operands."""
    avals: list[Any] = [atom.aval for atom in equation.invars]
    return make(function, *(jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals))[0]


def high_level_expansion(equation: JaxprEqn) -> Any:
    """JAX keeps some functions as objects, until it lowers them."""
    return (
        expanded(equation, equation.params["_prim"].expand) if equation.primitive.name == "call_hi_primitive" else None
    )


def equations(jaxpr: Any) -> Iterator[JaxprEqn]:
    """Every equation of `jaxpr`, nested ones included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def edited(program: Any, edit: Callable[[JaxprEqn], JaxprEqn]) -> Any:
    """A jaxpr, closed or not, with `edit` applied to every equation in it. Any other parameter stays as it is."""
    if type(program) is tuple:
        return tuple(edited(part, edit) for part in program)
    if type(program) not in (ClosedJaxpr, Jaxpr):
        return program
    if (inner := getattr(program, "jaxpr", program)) is not program:
        return ClosedJaxpr(edited(inner, edit), program.consts)
    inside = (it.replace(params={name: edited(at, edit) for name, at in it.params.items()}) for it in program.eqns)
    return program.replace(eqns=[edit(equation) for equation in inside])


def operations(function: Callable[..., Any], *args: Any) -> list[str]:
    """The name of every operation in `function(*args)`."""
    return [equation.primitive.name for equation in equations(make(function, *args)[0].jaxpr)]


def rewritten(function: Callable[..., Any], rule: Rule, *args: Any) -> Any:
    """`function(*args)`, with `rule` evaluating each of its equations."""
    program, shapes = make(function, *args)
    return jax.tree.unflatten(jax.tree.structure(shapes), interpret(program, jax.tree.leaves(args), rule))


def interpret(program: Any, args: Sequence[Any], rule: Rule) -> list[Any]:
    """Run a closed jaxpr, looking through inner `jit`s, with `rule` evaluating each equation."""
    jaxpr = program.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *args], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        inputs = [read(atom) for atom in equation.invars]
        if equation.primitive.name == "jit":
            outputs = interpret(equation.params["jaxpr"], inputs, rule)
        else:
            outputs = rule(equation, inputs, functools.partial(evaluate, equation, jaxpr))
        values.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def evaluate(equation: JaxprEqn, jaxpr: Any, *inputs: Any) -> list[Any]:
    """One equation of `jaxpr`, as it stands."""
    pairs = zip(equation.invars, inputs, strict=True)
    named = {atom: value for atom, value in pairs if not isinstance(atom, Literal)}
    alone = jaxpr.replace(constvars=[], invars=list(named), outvars=equation.outvars, eqns=[equation])
    return jax.core.eval_jaxpr(alone, [], *named.values())
