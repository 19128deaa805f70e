"""run.json: what a folder's run was asked to do, and what its code computed. The format is in docs/files.md."""

import functools
import json
import platform
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ppjax.core import fields, trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import PyTree
from ppjax.storage import earlier_formats
from ppjax.tracing.fingerprints import Fingerprint, checksum, digest
from ppjax.tracing.traces import Program

FORMAT_VERSION = 3
NAME = "run.json"
CHECKSUM = "sha256:"

type Manifest = dict[str, Any]


def read(folder: Path, keys: list[str]) -> Manifest:
    try:
        stored = json.loads((folder / NAME).read_text())
        if stored["format_version"] > FORMAT_VERSION:
            raise PPJaxError(f"{folder} was written by a newer ppjax; upgrade to resume this run")
        stored = earlier_formats.manifest(stored)
        return {key: stored[key] for key in keys}
    except json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError:
        raise PPJaxError(
            f"{folder / NAME} is damaged, so the folder's contents cannot be trusted; use a new one"
        ) from None


def describe_numbers(tree: PyTree) -> dict[str, str]:
    """Every number and every array's checksum, by where it stands."""

    def text(value: Any) -> str:
        array = np.asarray(trees.without_keys(value))
        if array.ndim:
            return f"{CHECKSUM}{checksum(array)} {list(array.shape)}"
        # Derived numbers may differ in the last bit between machines.
        return str(array) if array.dtype == bool else f"{array.item():.13g}"

    return {path: text(value) for path, value in fields.numbers(tree)}


def describe_program(program: Program) -> dict[str, Any]:
    named, nameless = program.fingerprint, Fingerprint(program.closed, program.inputs, named=False)
    return {
        "parts": named.parts,
        "names": digest(*sorted(named.names)),
        "nameless": digest(*sorted(nameless.parts.items())),
        "opaque": named.opaque,
    }


@functools.cache
def toolchain() -> dict[str, str]:
    """What else decides a trace. Fingerprints that differ mean an edit only if this does not."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    features = np.show_config("dicts").get("SIMD Extensions", {}).get("found", [])  # they set a constant's last bits
    return {
        "ppjax": digest(*(path.read_text(encoding="utf-8") for path in sources)),
        **{name: version(name) for name in ("jax", "optax", "numpy")},
        "machine": digest(platform.system(), platform.machine(), jax.default_backend(), features),
    }


def differences(old: Manifest, new: Manifest) -> Iterator[str]:
    """Why the run that `new` asks for cannot go on from `old`."""
    yield from _changed(old, new, ("seed", "start", "per", "sweep", "metrics"))
    if json.dumps(old["sweep"]) == json.dumps(new["sweep"]) or old["sweep"] == new["sweep"]:
        each = (list(_point_differences(old, new, number)) for number in range(len(new["points"])))
        if found := next(filter(None, each), None):
            yield from request_differences(old, new)
            yield from found
    for key in ("steps", "replicates"):
        if new[key] < old[key]:
            yield f"{key} was {old[key]:,}, and can grow but not shrink to {new[key]:,}"
    within = [step for step in new["saved_steps"] if step <= old["steps"]]
    if new["steps"] >= old["steps"] and within not in (old["saved_steps"], old["saved_steps"][:-1]):
        yield f"it saved at other steps up to {old['steps']:,}"


def request_differences(old: Manifest, new: Manifest) -> Iterator[str]:
    """These only explain: settings that build the same experiment, such as a data file's new path, do not count."""
    yield from _changed(old, new, ("experiment",))
    yield from _changed(old["settings"], new["settings"], absent="the default")


def is_same_program(old: Manifest, new: Manifest, point: int) -> bool:
    """If false, and yet there are no `differences`, only a replay can tell."""
    was, now = _program(old, point), _program(new, point)
    return bool(was) and was["parts"] == now["parts"] and not now["opaque"]


def suspects(old: Manifest, new: Manifest, point: int) -> Iterator[str]:
    """What may lie behind a replay's other values."""
    if (was := _program(old, point)) and (part := _first_changed_part(was, _program(new, point))):
        yield f"the first part to trace differently is {part}"


def changed_numbers(before: dict[str, str], after: dict[str, str]) -> Iterator[str]:
    return _changed(before, after, [path for path in after if path in before])


def _program(manifest: Manifest, point: int) -> dict[str, Any]:
    return manifest["programs"].get(manifest["points"][point].get("program"), {})


def _point_differences(old: Manifest, new: Manifest, point: int) -> Iterator[str]:
    before, after = ({k: v for k, v in it["points"][point].items() if k != "program"} for it in (old, new))
    yield from changed_numbers(before, after)
    was, now = _program(old, point), _program(new, point)
    if old["toolchain"] != new["toolchain"] or was["parts"] == now["parts"]:
        return
    alike = was["nameless"] == now["nameless"] and sorted(before.values()) == sorted(after.values())
    if not (alike and was["names"] != now["names"]):  # then a field may only have been renamed
        yield f"{_first_changed_part(was, now)} has changed"


def _first_changed_part(was: dict[str, Any], now: dict[str, Any]) -> str | None:
    return next((it for it in {**now["parts"], **was["parts"]} if was["parts"].get(it) != now["parts"].get(it)), None)


def _changed(old: dict[str, Any], new: dict[str, Any], keys: Any = None, absent: str = "absent") -> Iterator[str]:
    for key in {**old, **new} if keys is None else keys:
        before, now = old.get(key, absent), new.get(key, absent)
        if json.dumps(before) != json.dumps(now) and (before != now or isinstance(now, dict)):
            is_data = str(now).startswith(CHECKSUM)
            yield f"the data in {key} have changed" if is_data else f"{key} was {before}, and is now {now}"
