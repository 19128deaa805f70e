"""Writing a file so that a crash leaves the old one or the new one, and never part of either."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ppjax.core.errors import PPJaxError

PARTIAL = ".partial"


@contextlib.contextmanager
def replacing(path: Path, tag: int = 0) -> Iterator[Path]:
    """Yield a path to write to, which then takes the place of `path`. Rival writers differ in `tag`."""
    partial = path.with_name(f"{path.name}.{tag}{PARTIAL}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise PPJaxError(f"cannot write {path}: {error.strerror or error}; what was saved before is intact") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
