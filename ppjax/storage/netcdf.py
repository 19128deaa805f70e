"""Results as labelled xarray datasets, and `results.nc`. The schema is in docs/files.md."""

import hashlib
import json
import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from ppjax.analysis import statistics
from ppjax.analysis.axes import Axis, fitted
from ppjax.analysis.results import Result
from ppjax.core.errors import PPJaxError
from ppjax.storage import earlier_formats
from ppjax.storage.atomic import replacing
from ppjax.storage.manifest import CHECKSUM

FORMAT_VERSION = 1
_SPENT = {"steps": "updates", "samples": "samples", "rounds": "rounds", "deployments": "deployments"}
_FORBIDDEN = re.compile(r"[/\x00-\x1f\x7f\ud800-\udfff]|^[^\w]| $")
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
_LONGEST_NAME = 200


def to_xarray(result: Result) -> xr.Dataset:
    """Label a result's arrays, as `results.nc` does.

    Args:
        result: From `run`, `simulate` or `load`.

    Returns:
        An xarray dataset with every replicate's values, and their means and errors. Its dimensions are the swept keys,
        `step`, `replicate`, and each metric's own.

    Examples:
        >>> import ppjax as pp
        >>> pp.to_xarray(pp.simulate(pp.presets.gaussian(), 0, steps=1000, replicates=64)).mse_replicates.dims
        ('step', 'replicate')
    """
    taken = {"step", "replicate", "finite", "diverged", "stderr", "ci_low", "ci_high", *_SPENT.values()}
    coordinates: dict[str, Any] = {_free_name(key, taken): _coordinate(values) for key, values in result.axes} | {
        "step": result.steps
    }
    curve, stored, axes = tuple(coordinates), [], dict(result.metric_axes)
    variables: dict[str, Any] = {name: (curve, np.asarray(result.spent[unit])) for unit, name in _SPENT.items()}
    variables["diverged"] = curve, result.diverged
    variables["finite"] = (*curve, "replicate"), np.asarray(result.finite)
    for leaf, original in _leaves(result).items():
        values = _storable(original)
        dimensions = [f"_dim_{axis}" for axis in range(values.ndim - len(curve) - 1)]
        name = _free_name(leaf, taken, ["_stderr", "_replicates", *dimensions])
        own = tuple(name + dimension for dimension in dimensions)
        for dimension, axis in zip(own, fitted(axes.get(leaf, ()), original.shape[len(curve) + 1 :]), strict=False):
            if axis.names:
                coordinates[dimension] = (
                    dimension,
                    [_UNSTORABLE.sub("_", it) for it in axis.names],
                    {"long_name": axis.kind},
                )
        mean, stderr, low, high = statistics.estimate(values, len(curve), positive=name == "mse")
        errors = {"stderr": stderr, "ci_low": low, "ci_high": high} if name == "mse" else {f"{name}_stderr": stderr}
        variables |= {key: (curve + own, value) for key, value in {name: mean, **errors}.items()}
        changes = {"metric": json.dumps(leaf)} if name != leaf else {}
        changes |= {"metric_dtype": original.dtype.name} if values.dtype != original.dtype else {}
        variables[f"{name}_replicates"] = (*curve, "replicate", *own), values, changes
        stored.append(name)
    attributes = {
        "format_version": FORMAT_VERSION,
        "step_unit": result.unit,
        "engine": result.engine,
        "confidence": statistics.CONFIDENCE,
        "metrics": json.dumps(stored),
        "target": result.target,
        "axes": json.dumps(axes),
        "sweep": json.dumps(result.sweep),
        "notes": json.dumps(result.notes),
    }
    return xr.Dataset(variables, coordinates, attributes)


def _leaves(result: Result) -> dict[str, np.ndarray]:
    leaves: dict[str, np.ndarray] = {}
    for path, leaf in jax.tree.leaves_with_path(result.values):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        while name in leaves:  # as with the keys "a.b" and "a", "b"
            name += "_"
        leaves[name] = np.asarray(leaf)
    return leaves


def _free_name(wanted: str, taken: set[str], suffixes: Sequence[str] = ()) -> str:
    """The nearest name that netCDF allows and that is not `taken`, with or without `suffixes`. It is then taken."""
    name = _FORBIDDEN.sub("_", wanted[:_LONGEST_NAME]) or "_"
    while any(name + suffix in taken for suffix in ("", *suffixes)):
        name += "_"
    taken.update(name + suffix for suffix in ("", *suffixes))
    return name


def _coordinate(values: tuple[Any, ...]) -> np.ndarray:
    array = np.array(values)
    return array.astype(str) if array.dtype == object else array  # as are integers past 64 bits


def _storable(values: np.ndarray) -> np.ndarray:
    """With no loss, in a dtype that netCDF has. A complex number becomes a pair."""
    if values.dtype.kind == "c":
        return np.stack([values.real, values.imag], -1)
    return values if values.dtype.kind in "biu" or values.dtype == float else values.astype(np.float32)


def _as_it_was(variable: xr.DataArray) -> np.ndarray:
    dtype = np.dtype(variable.attrs.get("metric_dtype", variable.dtype))
    return np.ascontiguousarray(variable).view(dtype)[..., 0] if dtype.kind == "c" else variable.values.astype(dtype)


def save(result: Result, path: Path, manifest: dict[str, Any]) -> None:
    arrays = sorted({text for point in manifest["points"] for text in point.values() if text.startswith(CHECKSUM)})
    dataset = to_xarray(result).assign_attrs(
        experiment=manifest["experiment"],
        configuration=json.dumps(manifest),
        seed=manifest["seed"] if manifest["seed"] < 2**63 else str(manifest["seed"]),
        data_checksum=CHECKSUM + hashlib.sha256("".join(arrays).encode()).hexdigest(),
        versions=json.dumps(
            {"python": platform.python_version()}
            | {name: version(name) for name in ("ppjax", "jax", "jaxlib", "optax", "numpy")}
        ),
        device=f"{jax.device_count()} × {jax.local_devices()[0].device_kind}",
    )
    # HDF5 can crash on a full disk, so it writes to memory and Python writes the file.
    with replacing(path) as partial:
        partial.write_bytes(dataset.to_netcdf(engine="h5netcdf"))


def load(path: str | Path) -> Result:
    """Read a result that this or any earlier ppjax stored. Loading runs no code.

    Args:
        path: A run's folder, or its `results.nc`.

    Returns:
        The `Result` that the run returned.

    Examples:
        >>> import ppjax as pp
        >>> result = pp.run(pp.presets.gaussian, steps=1000, out="study")
        >>> print((pp.load("study").mse == result.mse).all())
        True
    """
    path = Path(path) / "results.nc" if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise PPJaxError(f"there are no results at {path}")
    try:
        dataset = xr.load_dataset(path, engine="h5netcdf")
        if dataset.attrs["format_version"] > FORMAT_VERSION:
            raise PPJaxError("it was written by a newer ppjax")
        stored = {name: dataset[f"{name}_replicates"] for name in json.loads(dataset.attrs["metrics"])}
        return Result(
            {
                json.loads(it.attrs["metric"]) if "metric" in it.attrs else name: _as_it_was(it)
                for name, it in stored.items()
            },
            dataset["finite"].values,
            {unit: dataset[name].values for unit, name in _SPENT.items()},
            tuple(dataset["step"].values.tolist()),
            tuple((key, tuple(values)) for key, values in json.loads(dataset.attrs["sweep"]).items()),
            tuple(json.loads(dataset.attrs["notes"])),
            dataset.attrs["step_unit"],
            dataset.attrs.get("engine", earlier_formats.ENGINE),
            dataset.attrs.get("target") or earlier_formats.target(json.loads(dataset.attrs.get("configuration", "{}"))),
            tuple(
                (name, tuple(Axis(kind, names and tuple(names)) for kind, names in axes))
                for name, axes in json.loads(dataset.attrs.get("axes", "{}")).items()
            ),
        )
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise PPJaxError(f"cannot read {path} as ppjax results: {error}") from None
