"""Keeping calls from several threads out of a deadlock in jaxlib.

On a CPU, a large batch of factorisations holds one of XLA's threads while it waits for the others to do the work. If
every thread is held so, none is left. jaxlib 0.10 shares out batches of 200,000 operations or more.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from ppjax.core.machine import default_workers
from ppjax.tracing import programs

_FACTORISATIONS = frozenset(
    "cholesky eig eigh geqp3 geqrf householder_product lu qr schur svd triangular_solve".split()
)
_LEAST_SHARED = 20_000  # in entries times the longer side, which counts up to ten times too few operations


def queued_if_need_be(call: Callable[..., Any], jaxpr: Any) -> Callable[..., Any]:
    """`call`, which runs `jaxpr`, made to wait its turn if that holds such a batch."""
    if jax.default_backend() != "cpu" or not any(map(_is_shared_out, programs.equations(jaxpr))):
        return call
    turns = _turns()

    def in_turn(*args: Any) -> Any:
        with turns:
            return jax.block_until_ready(call(*args))

    return in_turn


def _is_shared_out(equation: JaxprEqn) -> bool:
    if equation.primitive.name not in _FACTORISATIONS:
        return False
    shapes = [atom.aval.shape for atom in equation.invars]  # type: ignore[attr-defined]
    return any(math.prod(it[:-2]) > 1 and math.prod(it) * max(it[-2:]) >= _LEAST_SHARED for it in shapes)


@functools.cache
def _turns() -> threading.Semaphore:
    return threading.Semaphore(max(default_workers() // 4, 1))  # one call may hold a few threads
