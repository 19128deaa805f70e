"""Set apart the numbers in a loop's body that follow from its counter alone, such as a step size."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Var, jaxprs_in_params

from ppjax.core.trees import Array, PyTree
from ppjax.tracing import programs


def split(body: Callable[..., PyTree], counter: Array, *args: PyTree) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`ahead` and `rest`, where `rest(ahead(counter), counter, *args)` is `body(counter, *args)`.

    `ahead` gives a list of arrays with one entry each. It is safe to call with a counter that the loop never reaches.
    """
    program, shapes = programs.make(body, counter, *args)
    jaxpr = program.jaxpr
    counted, unknown = {jaxpr.invars[0]}, set(jaxpr.invars[1:])
    early, late = list[JaxprEqn](), list[JaxprEqn]()
    for equation in jaxpr.eqns:
        inputs = _variables(equation.invars)
        is_counted = not counted.isdisjoint(inputs)
        if equation.effects or not unknown.isdisjoint(inputs) or (is_counted and not _is_light(equation)):
            unknown.update(equation.outvars)
            late.append(equation)
        elif is_counted:
            counted.update(equation.outvars)
            early.append(equation)
        else:  # the same at every turn
            early.append(equation)
            late.append(equation)
    read = _variables([*(atom for equation in late for atom in equation.invars), *jaxpr.outvars])
    passed = [variable for variable in read if variable in counted and variable is not jaxpr.invars[0]]

    def run(equations: list[JaxprEqn], inputs: list[Var], outputs: list[Any], *values: PyTree) -> list[Any]:
        part = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *inputs], outvars=outputs, eqns=equations)
        return jax.core.eval_jaxpr(part, [], *program.consts, *jax.tree.leaves(values))

    def rest(*values: PyTree) -> PyTree:
        return jax.tree.unflatten(
            jax.tree.structure(shapes), run(late, [*passed, *jaxpr.invars], jaxpr.outvars, values)
        )

    return lambda counter: run(early, jaxpr.invars[:1], passed, counter), rest


def _variables(atoms: list[Any]) -> list[Var]:
    return list(dict.fromkeys(atom for atom in atoms if isinstance(atom, Var)))


def _is_light(equation: JaxprEqn) -> bool:
    """Whether its results are single numbers, and it is sure to end."""
    inner = (it for jaxpr in jaxprs_in_params(equation.params) for it in programs.equations(jaxpr))
    has_open_loop = any(it.primitive.name == "while" for it in (equation, *inner))
    return not has_open_loop and all(getattr(result.aval, "size", None) == 1 for result in equation.outvars)
