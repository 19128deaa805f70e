"""Derivatives of a simulated metric, with their standard errors."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from ppjax.analysis import attractors
from ppjax.analysis.equilibria import stable_point_from
from ppjax.analysis.snapshot import Metric, Running
from ppjax.analysis.statistics import Estimate, estimate, with_bias
from ppjax.core import trees
from ppjax.core.errors import NoDerivative, PPJaxError
from ppjax.core.machine import default_workers
from ppjax.core.node import as_floats, as_leaves
from ppjax.core.precision import entry_point, to_numpy, under_transformation
from ppjax.core.streams import seed_words
from ppjax.core.trees import Array, PyTree, Seed
from ppjax.core.validation import require_count
from ppjax.engine import paired
from ppjax.engine.derivatives import MOST_TANGENTS
from ppjax.engine.outline import mark_task
from ppjax.engine.preparation import unsolved_task
from ppjax.engine.simulate import run_task
from ppjax.engine.task import Task
from ppjax.model.experiment import Experiment
from ppjax.model.problem import Nearest, StablePoint
from ppjax.tracing import compiling, traces

_MOST_PAIRED = 1000  # numbers, each of which takes four runs or more
_GROUPS = 16  # of replicates in reverse mode, whose spread gives the standard error to about a fifth
_VECTOR = 8  # replicates, of which each core gets a multiple
_PILOT = 256  # replicates that show which stable points a run reaches

type Run = Callable[..., Array]
type Size = tuple[int, int, str]  # the steps, replicates and engine, which `run` holds unseen by the cache


class Gradient(NamedTuple):
    value: Estimate
    gradient: dict[str, Estimate]  # by parameter; each field is shaped like the parameter


@entry_point
def gradient(
    factory: Callable[..., Experiment],
    parameters: Mapping[str, PyTree],
    key: Seed = 0,
    *,
    steps: int,
    replicates: int = 256,
    metric: str | Metric | Running = "mse",
    engine: str = "auto",
) -> Gradient:
    """Differentiate a simulated metric in an experiment's numbers, with standard errors.

    Up to 8 numbers get each replicate's own derivative, in forward mode. More get reverse mode on 16 independent groups
    of replicates. Where a path can jump, as with a coin, a hinge loss or accuracy, it takes paired differences. The
    target moves with the parameters. It uses every core.

    Args:
        factory: A preset, or any function that builds an `Experiment` from keywords.
        parameters: The keywords to differentiate in, and their values. A value may be any pytree of arrays.
        key: A JAX key or an integer seed.
        steps: The step at which the metric is taken.
        replicates: The number of independent runs.
        metric: A name, or a function of a `Snapshot` that gives one number.
        engine: "kernel", "scan", or "auto" for the faster.

    Returns:
        The pair (`value`, `gradient`): an `Estimate` of the metric, and one of its derivative for each parameter.

    Examples:
        >>> import ppjax as pp
        >>> def build(mean):
        ...     problem = pp.Problem(pp.SquaredLoss(), pp.Immediate(pp.Gaussian(mean, 0.0, sigma=0.0)), 0.0)
        ...     return pp.Experiment(problem, pp.SA(0.5))
        >>> value, gradient = pp.gradient(build, {"mean": 4.0}, steps=1, replicates=2)  # the error is mean²/4
        >>> print(f"{value.mean:.2f} {gradient['mean'].mean:.2f}")
        4.00 2.00
    """
    return Gradients(factory, parameters, steps, replicates, metric, engine)(parameters, key)


@dataclasses.dataclass
class Gradients:
    """`gradient` as a function of parameters like `example` and a key, for the code as it is now."""

    factory: Callable[..., Experiment]
    example: Mapping[str, Any]
    steps: int
    replicates: int
    metric: Any
    engine: str = "auto"
    paired_slope: Callable[..., paired.Slope] = paired.slope

    def __post_init__(self) -> None:
        if not self.example:
            raise PPJaxError("name at least one parameter to differentiate by")
        self.steps = require_count("steps", self.steps)
        self.replicates = require_count("replicates", self.replicates, least=2)
        self.has_checked_target = self.metric != "mse" or under_transformation()
        # The earlier steps show whether the error falls.
        self.stops = np.unique([0, self.steps // 10, self.steps][2 * self.has_checked_target :])
        self._compile()

    def __call__(self, parameters: Mapping[str, Any], key: Any) -> Gradient:
        point, seed = _as_point(parameters), seed_words(key)
        curves, slopes = self.samples(point, seed)
        if not self.has_checked_target and self._finds_other_targets(point, seed, curves):
            return self(parameters, key)
        biases = jax.tree.map(lambda leaf: 0.0, point)
        if slopes is None:
            slopes, biases = self._paired(point, seed)
        each = {name: _summarise(slopes[name], biases[name]) for name in point}
        return Gradient(estimate(curves[:, -1], 0), each)

    def _compile(self) -> None:
        def outline(point: PyTree) -> PyTree:
            leaves, task = jax.tree.flatten(self._task(point, 0))
            return jax.jit(lambda leaves: jax.tree.leaves(mark_task(jax.tree.unflatten(task, leaves))))(leaves), leaves

        point = _as_point(self.example)
        with compiling.known_by(traces.trace_afresh(outline, point)):
            try:
                is_forward = trees.flatten(point).size <= MOST_TANGENTS
                self.samples = self._bind(*((_by_replicate, self.replicates) if is_forward else (_by_group, _GROUPS)))
            except NoDerivative:
                self.samples = self._bind(_values, self.replicates)

    def _task(self, point: PyTree, seed: Any) -> Task:
        task = unsolved_task(self.factory(**point), seed, {"value": self.metric})
        return task._replace(metrics={"value": task.metrics["value"]})

    def _bind(self, program: compiling.Compiled[Any], total: int) -> Callable[[PyTree, Any], tuple[Any, Any]]:
        """A function that shares `total` replicates or groups between the cores."""

        def run(point: PyTree, seed: Array, count: int, first: Array | None = None) -> Array:
            result = run_task(self._task(point, seed)._replace(first=first), self.stops, 0, count, self.engine).result
            if "value" not in result.scalar_metrics:
                raise PPJaxError("the metric to differentiate must be one number")
            return result.values["value"].T.astype(float)

        workers, unit = 1 if under_transformation() else default_workers(), 1 if program is _by_group else _VECTOR
        share = min(unit * math.ceil(total / workers / unit), total)
        fixed = Partial(run), (self.steps, self.replicates, self.engine), share
        bound = program.bind(*fixed, _as_point(self.example), seed_words(0), 0)

        def samples(point: PyTree, seed: Any) -> tuple[Any, Any]:
            one_share = functools.partial(bound, *fixed, point, seed)
            if share == total:
                return one_share(0) if under_transformation() else to_numpy(one_share(0))
            with ThreadPoolExecutor(workers) as pool:
                shares = list(pool.map(entry_point(one_share), range(0, total, share)))
            return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *shares)

        return samples

    def _paired(self, point: PyTree, seed: Any) -> tuple[PyTree, PyTree]:
        flat, unravel = ravel_pytree(point)
        if len(flat) > _MOST_PAIRED:
            raise PPJaxError(
                f"this metric can jump, so each of its {len(flat):,} parameters would need runs of its own; "
                f"the limit is {_MOST_PAIRED:,}"
            )

        def at(entry: int, value: Any) -> PyTree:
            moved = unravel(flat.at[entry].set(value))
            return moved if trees.is_traced(moved) else to_numpy(moved)

        def is_valid(entry: int, value: Any) -> bool:
            try:
                self.factory(**at(entry, value))
            except PPJaxError:
                return False
            return True

        def slope(entry: int) -> paired.Slope:
            here = flat[entry] if trees.is_traced(flat) else float(flat[entry])
            return self.paired_slope(
                lambda value: self.samples(at(entry, value), seed)[0][:, -1], here, functools.partial(is_valid, entry)
            )

        each, biases = map(jnp.array, zip(*map(slope, range(len(flat))), strict=True))
        found = jax.vmap(unravel)(each.T), unravel(biases)
        return found if trees.is_traced(found) else to_numpy(found)

    def _finds_other_targets(self, point: PyTree, seed: Any, curves: np.ndarray) -> bool:
        """If replicates end at other stable points, measure each from the nearest from now on."""
        self.has_checked_target, task, factory = True, self._task(point, seed), self.factory
        if not (
            isinstance(task.experiment.problem.target, StablePoint)
            and attractors.may_have_strayed(self.stops, curves.T)
        ):
            return False
        pilot = unsolved_task(task.experiment, seed, ())
        try:
            starts = run_task(pilot, self.stops, 0, min(self.replicates, _PILOT), self.engine).stable_points
        except PPJaxError:  # the solve failed, which the NaN in the gradient shows
            return False

        def from_nearest(**parameters: Any) -> Experiment:
            problem = (experiment := factory(**parameters)).problem
            target = Nearest([stable_point_from(start, problem) for start in starts])
            return experiment.replace(problem=problem.replace(target=target))

        if starts:
            self.factory = from_nearest
            self._compile()
        return bool(starts)


def _as_point(parameters: Mapping[str, Any]) -> PyTree:
    return as_floats(as_leaves(dict(parameters), "parameters"))


def _summarise(samples: PyTree, biases: PyTree) -> Estimate:
    leaves, structure = jax.tree.flatten(samples)
    each = (with_bias(estimate(leaf, 0), bias) for leaf, bias in zip(leaves, jax.tree.leaves(biases), strict=True))
    return Estimate(*(jax.tree.unflatten(structure, field) for field in zip(*each, strict=True)))


# Each gives curves, as [replicate or group, step], and the slopes of their last values.


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2))
def _values(run: Run, size: Size, count: int, point: PyTree, seed: Array, first: Array) -> tuple[Array, None]:
    return run(point, seed, count, first), None


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2))
def _by_replicate(run: Run, size: Size, count: int, point: PyTree, seed: Array, first: Array) -> tuple[Array, PyTree]:
    def last(point: PyTree) -> tuple[Array, Array]:
        return (curves := run(point, seed, count, first))[:, -1], curves

    return jax.jacfwd(last, has_aux=True)(point)[::-1]


@compiling.jit(compiling.RUNS_LONG, static_argnums=(1, 2))
def _by_group(run: Run, size: Size, count: int, point: PyTree, seed: Array, first: Array) -> tuple[Array, PyTree]:
    def one_group(group: Array) -> tuple[Array, PyTree]:
        own_seed = jax.random.key_data(jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), group))

        def last(point: PyTree) -> tuple[Array, Array]:
            return (curve := run(point, own_seed, math.ceil(size[1] / _GROUPS)).mean(0))[-1], curve

        return jax.grad(last, has_aux=True)(point)[::-1]

    return jax.lax.map(one_group, first + jnp.arange(count))
