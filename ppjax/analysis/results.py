"""What a simulation returns."""

import dataclasses
import html
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ppjax.analysis import statistics
from ppjax.analysis.axes import Axes, Entries, entries, fitted
from ppjax.analysis.statistics import CONFIDENCE, Estimate
from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.trees import ArrayLike, PyTree, is_traced, widened

if TYPE_CHECKING:
    import pandas as pd

type Swept = str | int | float


def _static(default: Any) -> Any:
    return dataclasses.field(default=default, metadata={"static": True})


def _concrete(tree: PyTree) -> PyTree:
    """NumPy keeps float64 even after the caller has left `jax.enable_x64`."""
    return tree if is_traced(tree) else jax.tree.map(np.asarray, tree)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Every replicate's metrics at the saved steps, as `run`, `simulate` and `load` return them.

    Arrays such as `mse` have an axis for each swept key, and then one of saved steps.

    Attributes:
        values: Each metric by name, with the axes [*sweep, step, replicate, …].
        finite: Whether each replicate's θ is still finite.
        spent: The steps, samples, rounds and deployments so far, by name.
        saved_steps: The same as `steps`, as a tuple.
        axes: Each swept key, with its values.
        notes: What the run warned of.
        unit: What `steps` counts.
        engine: "kernel" or "scan"; both, if parts of the run differed.
        target: What `mse` is measured from: "θ_PS", "θ_PO", "θ_Nash" or "target".
        metric_axes: The names of each metric's entries, which `names` reads.

    Examples:
        >>> import ppjax as pp
        >>> result = pp.simulate(pp.presets.gaussian(sigma=1), 0, steps=100_000, replicates=64)
        >>> print(f"{result.rate().mean:.0f}", result.ci_low[-1] < result.mse[-1] < result.ci_high[-1])
        -1 True
        >>> list(result.to_frame().columns)
        ['step', 'mse', 'stderr', 'ci_low', 'ci_high', 'replicates', 'diverged']
    """

    values: dict[str, PyTree]
    finite: ArrayLike
    spent: dict[str, ArrayLike]
    saved_steps: tuple[int, ...] = _static(())
    axes: tuple[tuple[str, tuple[Swept, ...]], ...] = _static(())
    notes: tuple[str, ...] = _static(())
    unit: str = _static("steps")
    engine: str = _static("")
    target: str = _static("target")
    metric_axes: tuple[tuple[str, Axes], ...] = _static(())

    @property
    def steps(self) -> np.ndarray:
        """The saved steps, in the unit that the run counted."""
        return np.array(self.saved_steps)

    @property
    def samples(self) -> ArrayLike:
        """The samples that the learner has used by each saved step."""
        return self.spent["samples"]

    @property
    def rounds(self) -> ArrayLike:
        """The rounds that the agents have taken by each saved step."""
        return self.spent["rounds"]

    @property
    def deployments(self) -> ArrayLike:
        """The models that the agents have been shown by each saved step."""
        return self.spent["deployments"]

    @property
    def points(self) -> list[dict[str, Swept]]:
        """Each sweep point's settings, in the order of the flattened leading axes."""
        return [dict(zip(self.sweep, values, strict=True)) for values in itertools.product(*self.sweep.values())]

    @property
    def sweep(self) -> dict[str, tuple[Swept, ...]]:
        """Each swept key's values, in the order of the leading axes."""
        return dict(self.axes)

    @property
    def replicates(self) -> int:
        """The number of independent runs at each sweep point."""
        return self.finite.shape[-1]

    @property
    def diverged(self) -> ArrayLike:
        """How many replicates have overflowed. They stay in the mean, which is then not finite."""
        return (~_concrete(self.finite)).sum(-1)

    @property
    def mse(self) -> ArrayLike:
        """The estimate of E‖θ_k − target‖²."""
        return self._values("mse").mean(-1)

    @property
    def stderr(self) -> ArrayLike:
        """The standard error of `mse`."""
        return self.estimate().stderr

    @property
    def ci_low(self) -> ArrayLike:
        """The lower edge of the 95% band about `mse`."""
        return self.estimate().ci_low

    @property
    def ci_high(self) -> ArrayLike:
        """The upper edge of the 95% band about `mse`."""
        return self.estimate().ci_high

    def estimate(self, metric: str = "mse", confidence: float = CONFIDENCE) -> Estimate:
        """Any metric's mean over the replicates.

        Args:
            metric: The name of one that was saved.
            confidence: The interval's level.

        Returns:
            An `Estimate`, with the axes [*sweep, step, …].
        """
        return self._summary(metric, lambda leaf, axis: statistics.estimate(leaf, axis, confidence, metric == "mse"))

    def quantile(self, metric: str = "mse", q: float = 0.5, confidence: float = CONFIDENCE) -> Estimate:
        """Any metric's quantile over the replicates. One that has diverged counts as the largest.

        Args:
            metric: The name of one that was saved.
            q: The quantile's level, from 0 to 1.
            confidence: The level of its interval, whose ends are order statistics.

        Returns:
            An `Estimate`, with the axes [*sweep, step, …].
        """
        return self._summary(metric, lambda leaf, axis: statistics.quantile(leaf, q, axis, confidence))

    def median(self, metric: str = "mse", confidence: float = CONFIDENCE) -> Estimate:
        """The `quantile` at one half, with the same `metric` and `confidence`."""
        return self.quantile(metric, 0.5, confidence)

    def names(self, metric: str) -> list[str]:
        """The names along a metric's last axis: those of its groups, its columns or its players."""
        if not (
            axes := fitted(dict(self.metric_axes).get(metric, ()), np.shape(self._values(metric))[self.finite.ndim :])
        ):
            raise PPJaxError(f"{metric} is not an array, so it has no entries to name")
        return list(axes[-1].names or map(str, range(self.values[metric].shape[-1])))

    def entries(self, metric: str) -> list[Entries]:
        """Each of its arrays as [*sweep, step, replicate, entry], with the names that tables and plots give those."""
        return list(entries(metric, self._values(metric), dict(self.metric_axes).get(metric, ()), self.finite.ndim))

    def rate(self, metric: str = "mse", *, since: float | None = None, confidence: float = CONFIDENCE) -> Estimate:
        """Fit the exponent p in metric ∝ kᵖ.

        Args:
            metric: The name of a positive number that was saved.
            since: The first step to fit. By default the fit is over the last decade.
            confidence: The level of the interval, which is a jackknife's.

        Returns:
            An `Estimate` for each sweep point.
        """
        used = (self.steps > 0) & (self.steps >= (self.steps[-1] / 10 if since is None else since))
        if used.sum() < 2:
            raise PPJaxError("a rate needs two saved steps to fit; save more, or pass an earlier `since`")
        return statistics.fit_slope(self.steps[used], self._values(metric)[..., used, :], confidence)

    def difference(self, metric: str = "mse", /, **baseline: Swept) -> Estimate:
        """Subtract one sweep point from every other. They share their draws, so the errors are paired.

        Args:
            metric: The name of one that was saved.
            **baseline: The swept keys' values at the point to subtract. By default it is the first.

        Returns:
            An `Estimate`, with the axes [*sweep, step, …].
        """
        baseline = baseline or {key: values[0] for key, values in self.axes}
        dropped = tuple(axis for axis, key in enumerate(self.sweep) if key in baseline)
        reference = np.expand_dims(self.select(**baseline)._values(metric), dropped)
        with np.errstate(invalid="ignore"):
            return statistics.estimate(self._values(metric) - reference, self.finite.ndim - 1)

    def select(self, **point: Swept) -> Result:
        """Take part of a sweep.

        Args:
            **point: Values for some of the swept keys.

        Returns:
            A `Result` without those axes.
        """
        for key, value in point.items():
            if key not in self.sweep:
                raise unknown("swept key", key, self.sweep)
            if value not in self.sweep[key]:
                raise unknown(f"value of {key}", value, map(str, self.sweep[key]))
        index = tuple(values.index(point[key]) if key in point else slice(None) for key, values in self.axes)
        rest = tuple((key, values) for key, values in self.axes if key not in point)
        return dataclasses.replace(jax.tree.map(lambda leaf: leaf[index], self), axes=rest)

    def to_frame(self, quantiles: Iterable[float] = ()) -> pd.DataFrame:
        """The table in `summary.csv`: a row for each sweep point and step, and columns for each metric's entries."""
        import pandas as pd  # slow to import

        index = pd.MultiIndex.from_product([*self.sweep.values(), self.steps], names=[*self.sweep, "step"])
        error = self.estimate() if "mse" in self.values else Estimate(*[np.nan] * 4)
        columns = dict(zip(("mse", "stderr", "ci_low", "ci_high"), error, strict=True))
        columns |= {"replicates": self.replicates, "diverged": self.diverged}
        levels = {quantile_suffix(q): q for q in quantiles}
        for part in (part for metric in self.metrics for part in self.entries(metric)):
            found = (
                {}
                if part.leaf == "mse"
                else dict(zip(("", "_stderr"), statistics.estimate(part.values, -2), strict=False))
            )
            found |= {suffix: statistics.quantile(part.values, q, -2).mean for suffix, q in levels.items()}
            columns |= {name + it: found[it][..., at] for at, name in enumerate(part.names) for it in found}
        flat = {name: np.broadcast_to(column, self.diverged.shape).ravel() for name, column in columns.items()}
        return pd.DataFrame(flat, index).reset_index()

    @property
    def metrics(self) -> list[str]:
        """All that were saved, with the scalar ones first."""
        return list(dict.fromkeys([*self.scalar_metrics, *self.values]))

    @property
    def scalar_metrics(self) -> list[str]:
        """The metrics that are one real number for each replicate, `mse` first."""
        names = [name for name, value in self.values.items() if getattr(value, "ndim", None) == self.finite.ndim]
        return sorted((name for name in names if self.values[name].dtype.kind != "c"), key=lambda name: name != "mse")

    def __repr__(self) -> str:
        sweep = "".join(f", {len(values)} values of {key}" for key, values in self.axes)
        saves = f"{len(self.saved_steps)} saved steps up to {self.saved_steps[-1]:,}"
        return f"<Result: {', '.join(self.values)} of {self.replicates:,} replicates at {saves}{sweep}>"

    def _repr_html_(self) -> str:
        frame = self.to_frame()
        last = frame[frame.step == self.saved_steps[-1]] if self.axes else frame.iloc[::-10].iloc[::-1]
        table = last.to_html(index=False, float_format="{:.4g}".format, max_rows=40, max_cols=30, escape=True)
        return "".join(f"<p>{html.escape(line)}</p>" for line in (repr(self)[1:-1], *self.notes)) + table

    def _summary(self, metric: str, statistic: Callable[[Any, int], Estimate]) -> Estimate:
        leaves, structure = jax.tree.flatten(self._values(metric))
        each = [statistic(leaf, self.finite.ndim - 1) for leaf in leaves]
        return Estimate(*(jax.tree.unflatten(structure, field) for field in zip(*each, strict=True)))

    def _values(self, metric: str) -> PyTree:
        if metric == "mse" and metric not in self.values:
            raise PPJaxError(f"the problem has no target, so there is no mse; saved: {', '.join(self.values)}")
        if metric not in self.values:
            raise unknown("metric", metric, self.values)
        return jax.tree.map(widened, _concrete(self.values[metric]))


def quantile_suffix(q: float) -> str:
    return "_median" if q == 0.5 else f"_q{q:g}"


def label(point: Mapping[str, Any]) -> str:
    """A sweep point, as in eps=0.1, batch=2."""
    return ", ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in point.items()
    )
