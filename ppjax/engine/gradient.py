"""Derivatives of a simulated metric, with their standard errors."""

import functools
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from ppjax.analysis.statistics import Estimate, estimate
from ppjax.core.errors import PPJaxError
from ppjax.core.machine import default_workers
from ppjax.core.node import as_floats, as_leaves
from ppjax.core.precision import entry_point, under_transformation
from ppjax.core.streams import seed_words
from ppjax.core.trees import Array, PyTree
from ppjax.core.validation import require_count
from ppjax.engine.outline import mark_task
from ppjax.engine.preparation import unsolved_task
from ppjax.engine.simulate import simulate
from ppjax.model.experiment import Experiment
from ppjax.tracing import compiling, traces

_MOST_FORWARD = 8  # numbers, past which reverse mode is cheaper
_GROUPS = 16
_VECTOR = 8  # replicates, of which each core gets a multiple

Run: TypeAlias = Callable[..., Array]
Size: TypeAlias = tuple[
    int, int, str
]  # the steps, replicates and engine, which `run` holds unseen by the cache of programs


class Gradient(NamedTuple):
    value: Estimate
    gradient: dict[str, Estimate]  # by parameter; each field is shaped like the parameter


@entry_point
def gradient(
    factory: Callable[..., Experiment],
    parameters: Mapping[str, Any],
    key: Any = 0,
    *,
    steps: int,
    replicates: int = 256,
    metric: Any = "mse",
    engine: str = "auto",
) -> Gradient:
    """A metric at step `steps` of `factory(**parameters)`, and its derivative in each parameter.

    A few numbers get each replicate's own derivative, in forward mode. More get reverse mode on
    16 independent groups of replicates, whose spread gives the error. It uses every core.
    """
    return gradient_function(factory, parameters, steps, replicates, metric, engine)(parameters, key)


def gradient_function(
    factory: Callable[..., Experiment],
    parameters: Mapping[str, Any],
    steps: int,
    replicates: int,
    metric: Any,
    engine: str = "auto",
) -> Callable[[Mapping[str, Any], Any], Gradient]:
    """`gradient` as a function of such parameters and a key, for the code as it is now."""
    if not parameters:
        raise PPJaxError("name at least one parameter to differentiate by")
    steps, replicates = require_count("steps", steps), require_count("replicates", replicates, least=2)
    metrics = {"value": metric}

    def outline(point: PyTree) -> PyTree:
        leaves, task = jax.tree.flatten(unsolved_task(factory(**point), 0, metrics))
        return jax.jit(lambda leaves: jax.tree.leaves(mark_task(jax.tree.unflatten(task, leaves))))(leaves), leaves

    def run(point: PyTree, seed: Array, count: int, first: Array | None = None) -> Array:
        result = simulate(
            factory(**point),
            seed,
            steps=steps,
            replicates=count,
            save_at=(),
            metrics=metrics,
            engine=engine,
            first=first,
        )
        if "value" not in result.scalar_metrics:
            raise PPJaxError("the metric to differentiate must be one number")
        return result.values["value"][-1]

    workers = 1 if under_transformation() else default_workers()
    is_forward = sum(leaf.size for leaf in jax.tree.leaves(_as_point(parameters))) <= _MOST_FORWARD
    total, unit = (replicates, _VECTOR) if is_forward else (_GROUPS, 1)
    share = min(unit * math.ceil(total / workers / unit), total)

    def arguments(parameters: Mapping[str, Any], key: Any) -> tuple[Any, ...]:
        return Partial(run), (steps, replicates, engine), share, _as_point(parameters), seed_words(key)

    with compiling.known_by(traces.trace_afresh(outline, _as_point(parameters))):
        samples = (_by_replicate if is_forward else _by_group).bind(*arguments(parameters, 0), 0)

    def evaluate(parameters: Mapping[str, Any], key: Any) -> Gradient:
        one_share = functools.partial(samples, *arguments(parameters, key))
        if share == total:
            return _summarise(*one_share(0))
        with ThreadPoolExecutor(workers) as pool:
            shares = list(pool.map(entry_point(one_share), range(0, total, share)))
        return _summarise(*jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *shares))

    return evaluate


def _as_point(parameters: Mapping[str, Any]) -> PyTree:
    return as_floats(as_leaves(dict(parameters), "parameters"))


def _summarise(values: Array, slopes: dict[str, PyTree]) -> Gradient:
    if not isinstance(values, jax.core.Tracer):
        values, slopes = jax.tree.map(np.asarray, (values, slopes))

    def summarise(samples: PyTree) -> Estimate:
        leaves, structure = jax.tree.flatten(samples)
        return Estimate(
            *(jax.tree.unflatten(structure, field) for field in zip(*(estimate(x, 0) for x in leaves), strict=True))
        )

    return Gradient(summarise(values), {name: summarise(slope) for name, slope in slopes.items()})


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2))
def _by_replicate(run: Run, size: Size, count: int, point: PyTree, seed: Array, first: Array) -> tuple[Array, PyTree]:
    slopes, values = jax.jacfwd(lambda point: (run(point, seed, count, first),) * 2, has_aux=True)(point)
    return values, slopes


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2))
def _by_group(run: Run, size: Size, count: int, point: PyTree, seed: Array, first: Array) -> tuple[Array, PyTree]:
    def one_group(group: Array) -> tuple[Array, PyTree]:
        own_seed = jax.random.key_data(jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), group))
        return jax.value_and_grad(lambda point: run(point, own_seed, math.ceil(size[1] / _GROUPS)).mean())(point)

    return jax.lax.map(one_group, first + jnp.arange(count))
