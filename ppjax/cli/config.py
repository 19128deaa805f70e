"""Experiments described in text: `KEY=VALUE` arguments and TOML files."""

import dataclasses
import glob
import hashlib
import importlib.util
import itertools
import os
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ppjax import presets
from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.settings import from_text
from ppjax.model.experiment import Experiment
from ppjax.runner.sweeps import Grid, factory_name

# What a file may hold, and the type of each.
_FILE_KEYS: dict[str, Any] = {
    "preset": str,
    "factory": str,
    "set": dict,
    "sweep": dict,
    "steps": int | float,
    "replicates": int | float,
    "seed": int,
    "save_at": list,
    "metrics": list,
    "quantiles": list,
    "precision": int | float,
    "per": str,
    "against": str,
    "out": str,
}


@dataclasses.dataclass
class Config:
    factory: Callable[..., Experiment]
    settings: dict[str, Any]
    sweep: dict[str, list[Any]]
    options: dict[str, Any]  # other keywords of `pp.run`
    out: str | Path | None = None

    def experiment(self) -> Experiment:
        return Grid(self.factory, self.settings, {}).build(0)

    def folders(self) -> Iterator[Path]:
        """Those to try in turn. Without `out`: every one that this command has made, and then a new one."""
        if self.out:
            yield Path(self.out)
            return
        digest = hashlib.sha256(repr((self.settings, self.sweep, self.options)).encode()).hexdigest()
        first = Path("results") / f"{factory_name(self.factory)}-{digest[:8]}"
        made = sorted(first.parent.glob(f"{glob.escape(first.name)}*/"))
        yield from made
        numbered = (first.with_name(f"{first.name}-{number}") for number in itertools.count(2))
        yield from (folder for folder in itertools.chain([first], numbered) if folder not in made)


def read(name: str, settings: Iterable[str] = (), sweeps: Iterable[str] = (), **options: Any) -> Config:
    """`name` is a preset, a TOML file or `FILE.py:function`. The arguments override a file."""
    config = _from_file(Path(name)) if name.lower().endswith(".toml") else Config(find(name), {}, {}, {})
    for key, text in map(split, settings):
        config.settings[key] = from_text(config.factory, key, text)
        config.sweep.pop(key, None)
    swept = [key for key, _ in map(split, sweeps)]
    for key, text in map(split, sweeps):
        if swept.count(key) > 1:
            raise PPJaxError(f"{key} is swept twice; give all its values at once, as {key}=V1,V2")
        config.sweep[key] = [from_text(config.factory, key, value) for value in _listed(text)]
    sizes = getattr(config.factory, "run_defaults", {"steps": 100_000, "replicates": 20})
    config.options = sizes | config.options | {key: value for key, value in options.items() if value not in (None, [])}
    config.out = config.options.pop("out", None)
    return config


def find(name: str, folder: Path = Path()) -> Callable[..., Experiment]:
    """A preset by name, or a user's factory as `FILE.py:function` or `module:function`."""
    source, colon, function = name.rpartition(":")
    if not colon:
        return presets.find(name)
    if "\0" in name:
        raise PPJaxError(f"{name!r} names no file or module")
    path = folder / source
    sys.path.insert(0, str((path.parent if source.endswith(".py") else folder).resolve()))  # as `python FILE` does
    if source.endswith(".py"):
        spec = importlib.util.spec_from_file_location(f"factory_{path.stem}", path) if path.is_file() else None
    else:
        try:
            spec = importlib.util.find_spec(source)
        except ImportError, ValueError:
            spec = None
    if spec is None or spec.loader is None:
        raise PPJaxError(f"cannot find {source}, which should define the factory {function}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, function, None)):
        raise unknown(
            f"function in {source}", function, [key for key, value in vars(module).items() if callable(value)]
        )
    return getattr(module, function)


def _from_file(path: Path) -> Config:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise PPJaxError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    for key, value in content.items():
        if key not in _FILE_KEYS:
            raise unknown(f"key in {path.name} (an experiment's own keys go under [set]):", key, _FILE_KEYS)
        if not isinstance(value, _FILE_KEYS[key]) or isinstance(value, bool):
            raise PPJaxError(f"{key} in {path.name} cannot be {value!r}")
    if ("preset" in content) == ("factory" in content):
        raise PPJaxError(f'{path.name} needs either preset = "NAME" or factory = "FILE.py:function"')
    factory = find(content.pop("preset" if "preset" in content else "factory"), path.parent)

    def meaning(key: str, value: Any) -> Any:
        if not _is_plain(value):
            raise PPJaxError(f"{key} in {path.name} cannot be {value!r}")
        value = from_text(factory, key, value)
        return _beside(path, value) if key == "data" and isinstance(value, str) else value

    settings = {key: meaning(key, value) for key, value in content.pop("set", {}).items()}
    sweep = {
        key: [meaning(key, value) for value in (_listed(values) if isinstance(values, str) else values)]
        if isinstance(values, list | str)
        else values
        for key, values in content.pop("sweep", {}).items()
    }
    content |= {"out": _beside(path, content["out"])} if content.get("out") else {}
    return Config(factory, settings, sweep, content)


def _is_plain(value: Any) -> bool:
    """Not a date or a time, which TOML also has."""
    if isinstance(value, list | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float)


def _beside(file: Path, name: str) -> str:
    if "\0" in name:
        raise PPJaxError(f"{name!r} in {file.name} is not a path")
    return str(file.parent / os.path.expanduser(name))  # noqa: PTH111, as pathlib's raises for an unknown user


def _listed(text: str) -> list[str]:
    return [value for value in text.split(",") if value.strip()]


def split(argument: str) -> tuple[str, str]:
    key, equals, text = argument.partition("=")
    if not equals:
        raise PPJaxError(f"expected KEY=VALUE, but got {argument!r}")
    return key.strip(), text
