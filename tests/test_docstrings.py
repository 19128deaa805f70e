"""Every public name describes its arguments and its result, and its examples print what they say."""

import doctest
import inspect
import re

import pytest

import ppjax as pp
from ppjax.core import docstrings

NAMES = {name: getattr(pp, name) for name in pp.__all__ if name not in ("presets", "random", "Partial")}
NAMES |= {f"random.{name}": getattr(pp.random, name) for name in ("normal", "index", "stock_key")}
EXAMPLES = {name: it for name, it in NAMES.items() if ">>>" in (it.__doc__ or "")}


def signature_of(value):
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    return inspect.Signature() if is_error else inspect.signature(value)


def test_every_argument_and_result_is_described_and_has_a_type():
    faults = []
    for name, value in NAMES.items():
        signature, described = signature_of(value), docstrings.arguments(value.__doc__)
        if described.keys() != signature.parameters.keys():
            faults.append(f"{name} is wrong about {described.keys() ^ signature.parameters.keys()}")
        if inspect.isfunction(value) and signature.return_annotation is not None and "Returns:" not in value.__doc__:
            faults.append(f"{name} does not say what it returns")
        if name != "static" and re.search(r"\bAny\b", str(signature)):  # which stands in a field of any type
            faults.append(f"{name} shows Any")
    assert faults == []
    assert len(EXAMPLES) >= 30


def test_no_preset_shows_any():
    assert [name for name, it in pp.presets.PRESETS.items() if re.search(r"\bAny\b", str(inspect.signature(it)))] == []


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.sampled
def test_the_example_prints_what_it_says(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report, example = [], doctest.DocTestParser().get_doctest(EXAMPLES[name].__doc__, {"__name__": name}, name, None, 0)
    assert not doctest.DocTestRunner().run(example, out=report.append).failed, "".join(report)
