"""The `Args:` section of a docstring, so that each argument is described once."""

import inspect
import re
import textwrap
from collections.abc import Iterable

_SECTION = re.compile(r"^(?:Args|Attributes):\n((?: {4}.*\n?)+)", re.MULTILINE)


def summary(docstring: str | None) -> str:
    return " ".join(inspect.cleandoc(docstring or "").partition("\n\n")[0].split())


def arguments(docstring: str | None) -> dict[str, str]:
    section = _SECTION.search(inspect.cleandoc(docstring or ""))
    entries = re.findall(r"^ {4}\**(\w+): (.*(?:\n {8}.*)*)", section[1] if section else "", re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}


def with_arguments(docstring: str, described: dict[str, str], names: Iterable[str]) -> str:
    """With those of `names` that are `described` as its `Args:`, in that order."""
    entries = (f"{name}: {described[name]}" for name in names if name in described)
    lines = "".join(textwrap.fill(it, 116, initial_indent=" " * 4, subsequent_indent=" " * 8) + "\n" for it in entries)
    text, found = _SECTION.subn(lambda _: f"Args:\n{lines}", inspect.cleandoc(docstring), count=1)
    return text if found else f"{text}\n\nArgs:\n{lines}"
