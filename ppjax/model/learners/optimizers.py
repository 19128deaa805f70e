"""What it takes for any optax optimiser to run inside a compiled loop as it does in a plain one."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.node import Node, static
from ppjax.core.trees import Array

# Optax has no list of what an optimiser needs, but the types in its state give it away.
_REFUSED = {
    "Linesearch": "lbfgs, or another line search: it assumes that the loss stays the same between steps",
    "Lookahead": "lookahead: it needs a pair of models in place of θ",
    "AddNoise": "noisy_sgd or add_noise: its one random key would be shared by all replicates",
    "DifferentiallyPrivate": "dpsgd or its aggregate: its one random key would be shared by all replicates",
    "Hutchinson": "sophia: its one random key would be shared by all replicates",
    "SAMState": "sam: between its updates, the parameters that it steps are not the model to report",
    "ScheduleFree": "schedule_free: the parameters that it steps are not the model to report",
}


class _Fixed(Node):
    """A hyperparameter that optax reads in Python, such as a flag. Changing it recompiles."""

    value: Any = static()


def with_flags_fixed(factory: Callable[..., Any], hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    def fixed(name: str, value: Any) -> Any:
        if type(value) in (int, float) and not _takes_a_tracer(factory, hyperparameters, name):
            return _Fixed(value)
        return jax.tree.map(
            lambda leaf: _Fixed(leaf) if isinstance(leaf, bool | str | type | np.dtype) else leaf,
            value,
            is_leaf=_is_fixed,
        )

    return {name: fixed(name, value) for name, value in hyperparameters.items()}


def as_keywords(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    return jax.tree.map(lambda leaf: leaf.value if _is_fixed(leaf) else leaf, dict(hyperparameters), is_leaf=_is_fixed)


def refuse_unusable(state: optax.OptState) -> None:
    parts = " ".join(re.findall(r"\w+State", str(jax.tree.structure(state))))
    for part, reason in _REFUSED.items():
        if part in parts:
            raise PPJaxError(f"SA cannot use optax's {reason}")


def counting_from(state: optax.OptState, done: Array) -> optax.OptState:
    """With counts in 64 bits, as int32 saturates and turns schedules into float32. Only schedules skip `done` steps."""

    def skip(part: Any) -> Any:
        return part._replace(count=part.count + done) if _is_schedule(part) else part

    def widen(part: Any) -> Any:
        return jnp.int64(part) if not _needs_int32(part) and jnp.result_type(part) == jnp.int32 else part

    return jax.tree.map(skip, jax.tree.map(widen, state, is_leaf=_needs_int32), is_leaf=_is_schedule)


def refreshed(state: optax.OptState, new: Callable[[], optax.OptState]) -> optax.OptState:
    """`inject_hyperparams` keeps the step size in the state, so it is taken from a `new` state at every step."""

    def refresh(old: Any, fresh: Any) -> Any:
        if not _is_injected(old):
            return old
        inner = jax.tree.map(refresh, old.inner_state, fresh.inner_state, is_leaf=_is_injected)
        return old._replace(hyperparams=trees.cast_like(fresh.hyperparams, old.hyperparams), inner_state=inner)

    if not any(map(_is_injected, jax.tree.leaves(state, _is_injected))):
        return state
    return jax.tree.map(refresh, state, new(), is_leaf=_is_injected)


def _takes_a_tracer(factory: Callable[..., Any], hyperparameters: Mapping[str, Any], name: str) -> bool:
    def step(value: Array) -> None:
        optimizer = optax.with_extra_args_support(factory(0.1, **as_keywords(hyperparameters) | {name: value}))
        theta = jnp.ones((2, 2))
        optimizer.update(theta, optimizer.init(theta), theta, value=theta[0, 0])

    try:
        jax.eval_shape(step, 1.0)
    except Exception:  # a fault that has another cause shows again, when the optimiser runs
        return False
    return True


def _is_fixed(leaf: Any) -> bool:
    return isinstance(leaf, _Fixed)


def _needs_int32(part: Any) -> bool:
    return isinstance(part, optax.contrib.ReduceLROnPlateauState)


def _is_schedule(part: Any) -> bool:
    return type(part).__name__ in ("ScaleByScheduleState", "WrappedScheduleState", "WeightDecaySchedule")


def _is_injected(part: Any) -> bool:
    return isinstance(part, optax.InjectHyperparamsState | optax.InjectStatefulHyperparamsState)
