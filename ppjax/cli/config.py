"""Experiments described in text: `KEY=VALUE` arguments and TOML files."""

import dataclasses
import glob
import hashlib
import importlib.util
import inspect
import itertools
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ppjax import presets
from ppjax.core.errors import PPJaxError, unknown
from ppjax.model.experiment import Experiment
from ppjax.runner.sweeps import Grid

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
    "precision": int | float,
    "per": str,
    "against": str,
    "out": str,
}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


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
        first = Path("results") / f"{self.factory.__name__}-{digest[:8]}"
        made = sorted(first.parent.glob(f"{glob.escape(first.name)}*/"))
        yield from made
        numbered = (first.with_name(f"{first.name}-{number}") for number in itertools.count(2))
        yield from (folder for folder in itertools.chain([first], numbered) if folder not in made)


def read(name: str, settings: Iterable[str] = (), sweeps: Iterable[str] = (), **options: Any) -> Config:
    """`name` is a preset, a TOML file or `FILE.py:function`. The arguments override a file."""
    config = _from_file(Path(name)) if name.lower().endswith(".toml") else Config(find(name), {}, {}, {})
    for key, text in map(_split, settings):
        config.settings[key] = _parse(config.factory, key, text)
        config.sweep.pop(key, None)
    swept = [key for key, _ in map(_split, sweeps)]
    for key, text in map(_split, sweeps):
        if swept.count(key) > 1:
            raise PPJaxError(f"{key} is swept twice; give all its values at once, as {key}=V1,V2")
        config.sweep[key] = [_parse(config.factory, key, value) for value in text.split(",") if value.strip()]
    sizes = getattr(config.factory, "run_defaults", {"steps": 100_000, "replicates": 20})
    config.options = sizes | config.options | {key: value for key, value in options.items() if value not in (None, [])}
    config.out = config.options.pop("out", None)
    return config


def find(name: str, folder: Path = Path()) -> Callable[..., Experiment]:
    """A preset by name, or a user's factory as `FILE.py:function` or `module:function`."""
    source, colon, function = name.rpartition(":")
    if not colon:
        return presets.find(name)
    path = folder / source
    sys.path.insert(0, str((path.parent if source.endswith(".py") else folder).resolve()))  # as `python FILE` does
    if source.endswith(".py"):
        spec = importlib.util.spec_from_file_location(f"factory_{path.stem}", path) if path.is_file() else None
    else:
        spec = importlib.util.find_spec(source.partition(".")[0]) and importlib.util.find_spec(source)
    if spec is None or spec.loader is None:
        raise PPJaxError(f"cannot find {source}, which should define the factory {function}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, function, None)):
        raise unknown(
            f"function in {source}", function, [key for key, value in vars(module).items() if callable(value)]
        )
    return getattr(module, function)


def number(name: str, text: str) -> int | float:
    try:
        return int(text) if text.strip().lstrip("+-").replace("_", "").isdigit() else float(text)
    except ValueError:
        raise PPJaxError(f"{name} must be a number, but got {text!r}") from None


def _from_file(path: Path) -> Config:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise PPJaxError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    for key, value in content.items():
        if key not in _FILE_KEYS:
            raise unknown(f"key in {path.name} (an experiment's own keys go under [set]):", key, _FILE_KEYS)
        if not isinstance(value, _FILE_KEYS[key]):
            raise PPJaxError(f"{key} in {path.name} cannot be {value!r}")
    if ("preset" in content) == ("factory" in content):
        raise PPJaxError(f'{path.name} needs either preset = "NAME" or factory = "FILE.py:function"')
    factory = find(content.pop("preset", None) or content.pop("factory"), path.parent)
    settings = {k: _parse(factory, k, v) if isinstance(v, str) else v for k, v in content.pop("set", {}).items()}
    for table, key in (settings, "data"), (content, "out"):
        if isinstance(table.get(key), str):
            table[key] = str(path.parent / Path(table[key]).expanduser())
    return Config(factory, settings, content.pop("sweep", {}), content)


def _split(argument: str) -> tuple[str, str]:
    key, equals, text = argument.partition("=")
    if not equals:
        raise PPJaxError(f"expected KEY=VALUE, but got {argument!r}")
    return key.strip(), text


def _parse(factory: Callable[..., Experiment], key: str, text: str) -> Any:
    """By the key's annotation or default; without either, as whatever the text looks like."""
    text, parameter = text.strip(), inspect.signature(factory).parameters.get(key)
    kind = ""
    if parameter:
        kind = str(type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation)
    if "str" in kind:
        return text
    if "bool" in kind or text.lower() in ("true", "false"):
        if text.lower() not in _TRUTHS or "float" in kind:
            raise PPJaxError(f"{key} cannot be {text!r}")
        return _TRUTHS[text.lower()]
    if "float" in kind or "int" in kind:
        return number(key, text)
    try:
        numbers = [number(key, part) for part in text.strip("[]").split(",")]
    except PPJaxError:
        return text
    return numbers if len(numbers) > 1 else numbers[0]
