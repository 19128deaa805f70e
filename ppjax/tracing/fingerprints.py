"""A hash of what a traced program computes.

Each value is hashed from its operation and its operands' hashes. So comments, names, dead code, the
order of independent statements and an inner `jit` leave no mark, and every number and branch does.
"""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from ppjax.core import names
from ppjax.core.trees import PyTree, is_key
from ppjax.tracing import programs
from ppjax.tracing.programs import JAX_SOURCE, PPJAX_SOURCE

_MARK = "ppjax part:"
_CUSTOM_DERIVATIVES = "custom_jvp_call", "custom_vjp_call"


def mark(part: str, tree: PyTree) -> PyTree:
    """Record `tree` as what `part` computes. Whatever reads it depends on its name alone, so a change stays here."""
    marked = (checkpoint_name(jnp.asarray(x), f"{_MARK}{part} {path}") for path, x in names.by_name(tree).items())
    return jax.tree.unflatten(jax.tree.structure(tree), marked)


def digest(*pieces: object) -> str:
    return hashlib.sha256(" ".join(map(str, pieces)).encode(errors="surrogatepass")).hexdigest()[:32]


def checksum(array: Any) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8)).hexdigest()


class Fingerprint:
    """Of a closed jaxpr whose inputs are called `inputs`. With `named` false, no input's or leaf's name counts."""

    def __init__(self, program: Any, inputs: Sequence[object], named: bool = True) -> None:
        self.opaque = False  # whether something unseen decides its results, as a callback's code does
        self.nests_users_code = False  # in a `jit`, a branch or a loop, whose traces JAX remembers
        self.names = set(map(str, inputs))
        self._named, self._arrays = named, dict[int, tuple[np.ndarray, str]]()
        self._marked, self._expanding = defaultdict[str, list[str]](list), list[str]()
        self._captured = [id(value) for value in program.consts if isinstance(value, jax.core.Tracer)]
        whole = self._whole(program, inputs if named else [""] * len(inputs))
        self.parts = {part: digest(*sorted(leaves)) for part, leaves in self._marked.items()}
        self.digest = digest(whole, self.parts, *inputs)

    def is_current(self) -> bool:
        """A trace shares memory with the NumPy arrays that it captured, so changing one changes the program."""
        return all(checksum(array) == known for array, known in self._arrays.values())

    def _whole(self, program: Any, inputs: Iterable[object]) -> str:
        variables, effects = getattr(program, "jaxpr", program).invars, list[str]()
        hashes = [digest(name, _type(variable)) for name, variable in zip(inputs, variables, strict=True)]
        return digest(hashes, self._run(program, hashes, effects), effects)

    def _run(self, program: Any, inputs: list[str], effects: list[str]) -> list[str]:
        jaxpr = getattr(program, "jaxpr", program)
        hashes = dict(zip(jaxpr.constvars, map(self._constant, getattr(program, "consts", ())), strict=True))
        hashes.update(zip(jaxpr.invars, inputs, strict=True))

        def read(atom: Any) -> str:
            return self._constant(np.asarray(atom.val, _type(atom)[1])) if isinstance(atom, Literal) else hashes[atom]

        for equation in jaxpr.eqns:
            outputs = self._apply(equation, [read(atom) for atom in equation.invars], effects)
            hashes.update(zip(equation.outvars, outputs, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: JaxprEqn, inputs: list[str], effects: list[str]) -> list[str]:
        name, params = equation.primitive.name, equation.params
        if name == "jit":
            self.nests_users_code |= _is_users(params["jaxpr"])
            return self._run(params["jaxpr"], inputs, effects)
        if name == "custom_vmap_call":
            return self._run(params["call"], inputs, effects)
        if name == "call_hi_primitive" and type(params["_prim"]).__module__.startswith("jax._src.numpy"):
            return self._run(programs.high_level_expansion(equation), inputs, effects)
        if name == "name" and params["name"].startswith(_MARK):
            return [self._record(params["name"].removeprefix(_MARK), inputs[0], equation.outvars[0])]
        if name in _CUSTOM_DERIVATIVES:
            settings: Any = self._whole(params["call_jaxpr"], range(len(inputs))), self._derivative(equation)
        else:
            settings = self._setting(params), name.startswith("random") and jax.threefry_partitionable.value
        self.opaque |= name in ("swap", "addupdate")  # what a `Ref` holds does not follow from any operands
        operation = digest(name, settings, inputs)
        effects += [operation] * bool(equation.effects)
        return [f"{operation}.{number}" for number in range(len(equation.outvars))]

    def _record(self, name: str, value: str, variable: Any) -> str:
        part = name.rpartition(" ")[0]
        self.names.add(name)
        self._marked[part].append(digest(name if self._named else part, value))
        return digest(name if self._named else part, _type(variable))

    def _constant(self, value: Any) -> str:
        if isinstance(value, jax.core.Tracer):
            return digest("captured", self._captured.index(id(value)), jax.typeof(value).str_short())
        if is_key(value):
            with jax.ensure_compile_time_eval():
                return digest(value.dtype, self._constant(jax.random.key_data(value)))
        if id(value) not in self._arrays or self._arrays[id(value)][0] is not value:
            self._arrays[id(value)] = value, checksum(value)
        return digest(value.dtype, value.shape, self._arrays[id(value)][1])

    def _setting(self, value: Any) -> Any:
        """An operation's parameter, free of anything that differs between processes."""
        if isinstance(value, Jaxpr | ClosedJaxpr):
            self.nests_users_code |= _is_users(value)
            return self._whole(value, range(len(getattr(value, "jaxpr", value).invars)))
        if hasattr(value, "random_bits"):  # a generator of random numbers
            return value.name
        if isinstance(value, tuple | list):
            return [self._setting(item) for item in value]
        if isinstance(value, dict):
            return [(key, self._setting(value[key])) for key in sorted(value)]
        if isinstance(value, np.ndarray | jax.Array):
            return self._constant(value)
        if isinstance(value, frozenset):
            return sorted(map(str, value))
        text = repr(value)
        if " at 0x" in text or (callable(value) and not isinstance(value, type)):
            self.opaque = True
            return type(value).__name__
        return text

    def _derivative(self, equation: JaxprEqn) -> str:
        """A custom rule is Python until it is used, so use it. One that calls its own function is followed once."""
        source = _source(equation.params["call_jaxpr"])
        if PPJAX_SOURCE in source or _is_jaxs_own(equation) or source in self._expanding:
            return ""
        self._expanding.append(source)
        try:
            with contextlib.suppress(Exception):  # a rule that fails is an error only for whoever differentiates
                rule = _trace_derivative(equation)
                return self._whole(rule, range(len(rule.in_avals)))
            return "no derivative"
        finally:
            self._expanding.pop()


def _trace_derivative(equation: JaxprEqn) -> Any:
    jaxpr = equation.params["call_jaxpr"].jaxpr
    avals: list[Any] = [atom.aval for atom in equation.invars]
    moving = [
        i for i in range(equation.params["num_consts"], len(avals)) if jnp.issubdtype(avals[i].dtype, jnp.inexact)
    ]

    def derivative(inputs: list[Any]) -> Any:
        def function(changed: dict[int, Any]) -> list[Any]:
            outputs = programs.evaluate(equation, jaxpr, *(changed.get(i, value) for i, value in enumerate(inputs)))
            return [output for output in outputs if jnp.issubdtype(output.dtype, jnp.inexact)]

        point = {i: inputs[i] for i in moving}
        if equation.primitive.name == "custom_jvp_call":
            return jax.jvp(function, (point,), (jax.tree.map(jnp.sin, point),))
        outputs, pull_back = jax.vjp(function, point)
        return outputs, pull_back([jnp.sin(output) for output in outputs])

    return jax.make_jaxpr(derivative)(
        [jax.ShapeDtypeStruct(it.shape, it.dtype, weak_type=it.weak_type) for it in avals]
    )


def _type(variable: Any) -> tuple[Any, ...]:
    return variable.aval.shape, variable.aval.dtype


def _source(program: Any) -> str:
    return getattr(program, "jaxpr", program).debug_info.func_src_info or ""


def _is_jaxs_own(equation: JaxprEqn) -> bool:
    """Whether a function and its rule stand in one file of JAX's. A user may give one of JAX's functions a new rule."""
    parts = equation.params["call_jaxpr"], equation.params.get("jvp_jaxpr_fun")
    return (
        all(parts)
        and len(files := {_source(it).partition(" at ")[2].rpartition(":")[0] for it in parts}) == 1
        and JAX_SOURCE in files.pop()
    )


def _is_users(program: Any) -> bool:
    return PPJAX_SOURCE not in _source(program) and JAX_SOURCE not in _source(program)
