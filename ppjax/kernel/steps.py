"""A jaxpr as a flat list of the operations that matter, with calls inlined and composite operations expanded."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from ppjax.core import trees
from ppjax.kernel import hints
from ppjax.kernel.expansions import expansion
from ppjax.kernel.ir import Unsupported
from ppjax.tracing.dataflow import scan_sizes

_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_vmap_call": "call"}
_CALLS |= dict.fromkeys(["closed_call", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr")
_IDENTITIES = frozenset("copy device_put name optimization_barrier random_clone stop_gradient".split())


@dataclasses.dataclass(eq=False)
class Variable:
    shape: tuple[int, ...]
    dtype: np.dtype  # a random key is one 64-bit word
    constant: np.ndarray | None = None


class Step(NamedTuple):
    name: str
    params: dict[str, Any]
    inputs: list[Variable]
    outputs: list[Variable]
    bodies: list[Body]  # a loop's test and then its body, or the branches


@dataclasses.dataclass(eq=False)
class Body:
    inputs: list[Variable]
    steps: list[Step]
    outputs: list[Variable]

    @functools.cached_property
    def last_uses(self) -> dict[Variable, int]:
        uses = {variable: number for number, step in enumerate(self.steps) for variable in step.inputs}
        return uses | dict.fromkeys(self.outputs, len(self.steps))


def flatten(program: Any) -> Body:
    inputs, steps = [variable(it.aval) for it in getattr(program, "jaxpr", program).invars], list[Step]()
    outputs = _inline(program, inputs, steps)
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            kept.append(step)
            needed.update(step.inputs)
    return Body(inputs, kept[::-1], outputs)


def variable(aval: Any) -> Variable:
    if not hasattr(aval, "dtype") or "Ref" in type(aval).__name__:
        raise Unsupported(f"a value of type {aval}")
    if trees.is_key(aval) and aval.dtype.itemsize != 8:
        raise Unsupported(f"a random {aval.dtype}")
    dtype = np.dtype(np.uint64 if trees.is_key(aval) else aval.dtype)
    if dtype.kind not in "biu" and dtype.name not in ("float32", "float64"):
        raise Unsupported(f"a value of type {dtype}")
    return Variable(aval.shape, dtype)


def _constant(aval: Any, value: Any) -> Variable:
    made = variable(aval)
    if trees.is_key(aval):
        with jax.ensure_compile_time_eval():
            value = np.ascontiguousarray(jax.random.key_data(value)).view(np.uint64)[..., 0]
    made.constant = np.array(value, made.dtype)
    return made


def _inline(program: Any, inputs: Sequence[Variable], steps: list[Step]) -> list[Variable]:
    jaxpr = getattr(program, "jaxpr", program)
    known = {
        it: _constant(it.aval, value) for it, value in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True)
    }
    known.update(zip(jaxpr.invars, inputs, strict=True))

    def read(atoms: Iterable[Any]) -> list[Variable]:
        return [_constant(atom.aval, atom.val) if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, _lower(equation, read(equation.invars), steps), strict=True))
    return read(jaxpr.outvars)


def _lower(equation: JaxprEqn, inputs: list[Variable], steps: list[Step]) -> list[Variable]:
    name, params = equation.primitive.name, dict(equation.params)
    if name in _IDENTITIES:
        return inputs
    if name == "jit" and params["name"] in (hints.PREFETCH, hints.ACROSS_WARP):
        steps.append(
            Step(params["name"].removeprefix("ppjax_"), {}, inputs, [variable(it.aval) for it in equation.outvars], [])
        )
        return steps[-1].outputs
    if name == "jit" and params["name"] == hints.IN_KERNEL:
        return [_constant(equation.outvars[0].aval, True)]
    if name in _CALLS:
        return _inline(params[_CALLS[name]], inputs, steps)
    if name == "custom_linear_solve":
        lengths = params["const_lengths"]
        own = inputs[lengths.matvec + lengths.vecmat :][: lengths.solve]
        return _inline(params["jaxprs"].solve, own + inputs[sum(lengths) :], steps)
    if name == "cond" and (platforms := params.get("branches_platforms")):
        chosen = next(number for number, names in enumerate(platforms) if names is None or "cpu" in names)
        return _inline(params["branches"][chosen], inputs[1:], steps)
    if (expanded := expansion(equation)) is not None:
        return _inline(expanded, inputs, steps)

    bodies = {"while": ["cond_jaxpr", "body_jaxpr"], "scan": ["jaxpr"]}.get(name, [])
    inner = [flatten(program) for program in (params["branches"] if name == "cond" else map(params.get, bodies))]
    if equation.effects and not inner:
        raise Unsupported(name)
    if name == "scan":
        params["num_consts"], params["num_carry"] = scan_sizes(params)
    steps.append(Step(name, params, inputs, [variable(it.aval) for it in equation.outvars], inner))
    return steps[-1].outputs


class Variation:
    """Which results of a body differ between lanes, and the types of the arrays in which lanes write different rows."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.scattered: set[tuple[tuple[int, ...], np.dtype]] = set()
        self.swept: set[tuple[int, ...]] = set()  # the shapes that are added or multiplied as a whole
        self.of = functools.cache(self._of)

    def _of(self, body: Body, inputs: tuple[bool, ...]) -> tuple[bool, ...]:
        varying = {variable for variable, varies in zip(body.inputs, inputs, strict=True) if varies}
        for step in body.steps:
            flags = tuple(variable in varying for variable in step.inputs)
            if step.name in ("add", "sub", "mul", "dot_general"):
                self.swept.update(it.shape for it in step.inputs)
            if step.name.startswith("scatter") and (flags[1] or self.lanes == 1):
                self.scattered.add((step.inputs[0].shape, step.inputs[0].dtype))
            results = self.through(step, flags) if step.bodies else [any(flags)] * len(step.outputs)
            results = [any(flags[:2])] if step.name == "prefetch" else results
            varying.update(variable for variable, varies in zip(step.outputs, results, strict=True) if varies)
        return tuple(variable in varying for variable in body.outputs)

    def through(self, step: Step, flags: tuple[bool, ...]) -> tuple[bool, ...]:
        """For a loop or a branch."""
        if step.name == "cond":
            return tuple(
                flags[0] or any(each) for each in zip(*(self.of(it, flags[1:]) for it in step.bodies), strict=True)
            )
        skipped = step.params.get("cond_nconsts", 0)
        first = skipped + step.params.get("body_nconsts", step.params.get("num_consts"))
        last = first + step.params.get("num_carry", len(flags))
        while True:
            results = self.of(step.bodies[-1], flags[skipped:])
            masked = step.name == "while" and self.of(step.bodies[0], flags[:skipped] + flags[first:])[0]
            carried = tuple(masked or old or new for old, new in zip(flags[first:last], results, strict=False))
            if carried == flags[first:last]:
                return carried + results[len(carried) :]
            flags = flags[:first] + carried + flags[last:]
