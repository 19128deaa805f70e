"""`jax.jit`, with its cache keyed on the traced program and its constants in place of Python's function objects.

Tracing a whole loop or solver takes a second. So an entry point traces an outline: one call of each function
that the user can have written. Inside `known_by(outline)`, a call that was traced under an equal outline is
not traced again. Outside, every call is.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax

from ppjax.core.precision import under_transformation
from ppjax.core.recent import Recent
from ppjax.core.trees import PyTree
from ppjax.tracing import traces
from ppjax.tracing.fingerprints import Fingerprint
from ppjax.tracing.queueing import queued_if_need_be
from ppjax.tracing.traces import Trace

# Where YNNPACK takes sums as well as products, solving or scoring on a large table takes up to twice as long.
_PRODUCTS_ONLY = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
# XLA stops at 256-bit vectors unless told otherwise, and its highest level unrolls loops that
# are better vectorised.
RUNS_LONG = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 2} | _PRODUCTS_ONLY
# For code that takes longer to compile than to run.
RUNS_ONCE = {"xla_backend_optimization_level": 1} | _PRODUCTS_ONLY


class _Executable(NamedTuple):
    call: Callable[..., list[Any]]
    fingerprint: Fingerprint


_outline = contextvars.ContextVar[Trace | None]("outline", default=None)
_executables = Recent[Hashable, _Executable](256)  # by what they compute
_traced = Recent[Hashable, tuple[Hashable, Any]](1024)  # by outline and call: the executable, and its result's tree


@contextlib.contextmanager
def known_by(outline: Trace) -> Iterator[None]:
    """The outline must reach all of the user's code that the compiled calls in this block do."""
    before = _outline.set(outline)
    try:
        yield
    finally:
        _outline.reset(before)


def jit[R](
    options: dict[str, Any], static_argnums: tuple[int, ...] = (), donate_argnums: tuple[int, ...] = ()
) -> Callable[[Callable[..., R]], Compiled[R]]:
    """Static arguments hold none of the user's code. XLA's `options` apply only outside any transformation."""
    return lambda function: Compiled(function, options, static_argnums, donate_argnums)


class Compiled[R]:
    def __init__(
        self, function: Callable[..., R], options: dict[str, Any], static: tuple[int, ...], donated: tuple[int, ...]
    ) -> None:
        functools.update_wrapper(self, function)
        self.function, self.options, self.static, self.donated = function, options, static, donated

    def __call__(self, *args: Any) -> R:
        return self.bind(*args)(*args)

    def bind(self, *args: Any) -> Callable[..., R]:
        """The program as it is now, for arguments shaped like these. No later edit reaches it."""
        outline, dynamic = _outline.get(), self._dynamic(args)
        use = self, under_transformation(), *(args[number] for number in self.static)
        call = outline and (_identity(outline), use, signature(dynamic))
        key, tree = _traced.get(call) or (None, None)
        captured: list[Any] = []
        if (executable := _current(key)) is None:
            program, captured, shapes = self._trace(args, outline)
            key, tree = (use, _program_identity(program, outline)), jax.tree.structure(shapes)
            executable = _current(key) or _executables.put(key, self._compile(program))
            if call and not captured and not traces.holds_users_code(shapes):  # whose classes may be redefined
                _traced.put(call, (key, tree))

        def run(*args: Any) -> R:
            return jax.tree.unflatten(tree, executable.call(captured, *map(jax.tree.leaves, self._dynamic(args))))

        return run

    def _dynamic(self, args: tuple[Any, ...]) -> list[PyTree]:
        return [None if number in self.static else argument for number, argument in enumerate(args)]

    def _trace(self, args: tuple[Any, ...], outline: Trace | None) -> Trace:
        def function(*dynamic: PyTree) -> R:
            return self.function(*(args[n] if n in self.static else argument for n, argument in enumerate(dynamic)))

        if outline is None:
            return traces.trace_afresh(function, *self._dynamic(args))
        with traces.forgetting(outline.program.fingerprint.nests_users_code):
            return traces.trace(function, *self._dynamic(args))

    def _compile(self, program: traces.Program) -> _Executable:
        def run(captured: list[Any], *args: list[Any]) -> list[Any]:
            return program(captured, *(leaf for leaves in args for leaf in leaves))

        run.__name__ = self.function.__name__
        donated = tuple(number + 1 for number in self.donated)
        call: Callable[..., list[Any]] = jax.jit(run, donate_argnums=donated, compiler_options=usable(self.options))
        if not under_transformation():
            call = queued_if_need_be(call, program.closed.jaxpr)
        return _Executable(call, program.fingerprint)


def usable(options: dict[str, Any]) -> dict[str, Any] | None:
    """Those that this XLA knows. A `jit` inside a transformation can have none."""
    wanted = {} if under_transformation() else options
    return {name: value for name, value in wanted.items() if _is_known(name, value)} or None


def clear_caches() -> None:
    """Forget all that has been traced and compiled, by JAX too."""
    _executables.entries.clear()
    _traced.entries.clear()
    jax.clear_caches()


def signature(tree: PyTree) -> Hashable:
    """The shapes, names and sizes in `tree`, with no class or function object."""
    leaves, structure = jax.tree.flatten(tree)
    return _in_words(structure), tuple((it.shape, it.dtype, it.weak_type) for it in map(jax.typeof, leaves))


def _in_words(value: Any) -> Hashable:
    if isinstance(value, jax.tree_util.PyTreeDef):
        return _in_words((value.node_data(), value.children()))
    if isinstance(value, tuple | list):
        return tuple(map(_in_words, value))
    return value if isinstance(value, str | int | float | None) else getattr(value, "__qualname__", None)


def _is_unique(outline: Trace) -> bool:
    """What a callback does, or a captured tracer holds, cannot be compared: such an outline equals only itself."""
    return bool(outline.captured or outline.program.fingerprint.opaque)


def _identity(outline: Trace) -> Hashable:
    return outline.program.fingerprint if _is_unique(outline) else outline.program.fingerprint.digest


def _program_identity(program: traces.Program, outline: Trace | None) -> Hashable:
    if not program.fingerprint.opaque:
        return program.fingerprint.digest
    return program.fingerprint.digest, _identity(outline) if outline and _is_unique(outline) else program.fingerprint


def _current(key: Hashable) -> _Executable | None:
    executable = _executables.get(key)
    return executable if executable and executable.fingerprint.is_current() else None


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return jax.default_backend() == "cpu"
