"""What ppjax raises and warns with. Imports nothing heavy, so that every layer can use it."""

import contextlib
import difflib
import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any


class PPJaxError(ValueError):
    """Input that ppjax cannot use.

    It is a `ValueError`, and the first line of its message names the cause. The command line prints that message, and
    exits with status 1.
    """


class DifferentRun(PPJaxError):
    """A folder holds the results of another request, or of other code. Takes that folder, and the causes."""

    def __str__(self) -> str:
        shown = "; ".join(list(dict.fromkeys(self.args[1]))[:4])
        return f"{self.args[0]} holds a different run ({shown}); use a new folder, or delete that one"


class NoDerivative(PPJaxError):
    """Autodiff would miss part of a derivative, as it does at a jump."""


class NotSettled(PPJaxError):
    """Agents at a fixed θ have no stationary law that simulation can find."""


class PPJaxWarning(UserWarning):
    """Something about a run that its curve would not explain by itself.

    Diverged replicates, several stable points and an error that levels off each get one. A result keeps their texts in
    `notes`.
    """


_said = ContextVar[set[str] | None]("said", default=None)


def warn(text: str) -> None:
    """It points at the user's own line, however deep in ppjax it is raised."""
    said = _said.get()
    if said is None or text not in said:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
        inside = itertools.takewhile(lambda name: name.partition(".")[0] in ("ppjax", "contextlib"), modules)
        warnings.warn(text, PPJaxWarning, stacklevel=1 + len(list(inside)))
    if said is not None:
        said.add(text)


@contextlib.contextmanager
def warning_once(said: set[str]) -> Iterator[None]:
    """For a sweep, which builds its preset many times. `said` is added to."""
    before = _said.set(said)
    try:
        yield
    finally:
        _said.reset(before)


def some_of(items: Sequence[object] | Any) -> str:
    return ", ".join(map(str, items[:8])) + (", …" if len(items) > 8 else "")


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """Empty if none is near."""
    nearest = difflib.get_close_matches(str(name).lower(), list(known), n=1, cutoff=0.5)
    return f"did you mean {nearest[0]!r}?" if nearest else ""


def unknown(kind: str, name: object, known: Iterable[str]) -> PPJaxError:
    """The error for a name that is not among `known`."""
    choices = list(known)
    hint = f"{guess} " if (guess := did_you_mean(name, choices)) else ""
    return PPJaxError(f"unknown {kind} {name!r}; {hint}choose from: {', '.join(choices)}")
