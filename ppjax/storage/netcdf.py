"""Results as labelled xarray datasets, and `results.nc`. The schema is in docs/files.md."""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from ppjax.analysis import statistics
from ppjax.analysis.results import Result
from ppjax.core.errors import PPJaxError
from ppjax.storage.atomic import replacing
from ppjax.storage.identity import CHECKSUM, checksum

FORMAT_VERSION = 1
_SPENT = {"steps": "updates", "samples": "samples", "rounds": "rounds", "deployments": "deployments"}


def to_xarray(result: Result) -> xr.Dataset:
    """Every replicate's values, and their means and errors, with named dimensions."""
    curve = (*result.sweep, "step")
    variables: dict[str, Any] = {name: (curve, np.asarray(result.spent[unit])) for unit, name in _SPENT.items()}
    variables["diverged"] = curve, result.diverged
    variables["finite"] = (*curve, "replicate"), np.asarray(result.finite)
    leaves = {
        jax.tree_util.keystr(path, simple=True, separator="."): x
        for path, x in jax.tree.leaves_with_path(result.values)
    }
    for name, values in leaves.items():
        own = tuple(f"{name}_dim_{axis}" for axis in range(values.ndim - len(curve) - 1))
        mean, stderr, low, high = statistics.estimate(np.asarray(values), len(curve), positive=name == "mse")
        errors = {"stderr": stderr, "ci_low": low, "ci_high": high} if name == "mse" else {f"{name}_stderr": stderr}
        variables |= {key: (curve + own, value) for key, value in {name: mean, **errors}.items()}
        variables[f"{name}_replicates"] = (*curve, "replicate", *own), np.asarray(values)
    coordinates = {key: np.array(values) for key, values in result.axes} | {"step": result.steps}
    attributes = {
        "format_version": FORMAT_VERSION,
        "step_unit": result.unit,
        "confidence": statistics.CONFIDENCE,
        "metrics": json.dumps(list(leaves)),
        "sweep": json.dumps(result.sweep),
        "notes": json.dumps(result.notes),
    }
    return xr.Dataset(variables, coordinates, attributes)


def save(result: Result, path: Path, manifest: dict[str, Any]) -> None:
    arrays = sorted({text for point in manifest["points"] for text in point.values() if text.startswith(CHECKSUM)})
    dataset = to_xarray(result).assign_attrs(
        experiment=manifest["experiment"],
        configuration=json.dumps(manifest),
        seed=manifest["seed"] if manifest["seed"] < 2**63 else str(manifest["seed"]),
        data_checksum=checksum("".join(arrays).encode()),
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
    """The result in a run's folder, or in a `results.nc`."""
    path = Path(path) / "results.nc" if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise PPJaxError(f"there are no results at {path}")
    try:
        dataset = xr.load_dataset(path, engine="h5netcdf")
        if dataset.attrs["format_version"] > FORMAT_VERSION:
            raise PPJaxError("it was written by a newer ppjax")
        return Result(
            {name: dataset[f"{name}_replicates"].values for name in json.loads(dataset.attrs["metrics"])},
            dataset["finite"].values,
            {unit: dataset[name].values for unit, name in _SPENT.items()},
            tuple(dataset["step"].values.tolist()),
            tuple((key, tuple(values)) for key, values in json.loads(dataset.attrs["sweep"]).items()),
            tuple(json.loads(dataset.attrs["notes"])),
            dataset.attrs["step_unit"],
        )
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise PPJaxError(f"cannot read {path} as ppjax results: {error}") from None
