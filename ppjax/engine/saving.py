"""When to save."""

from collections.abc import Iterable

import numpy as np

from ppjax.core.errors import PPJaxError
from ppjax.core.validation import require_count

# Round numbers, about evenly spaced on a log scale.
_TENTHS = (10, 12, 15, 20, 25, 30, 40, 50, 60, 80)


def saved_steps(steps: int, save_at: Iterable[int] | None = None, start: int = 0) -> np.ndarray:
    """The steps to save at, in order. The last is always `steps`."""
    start = require_count("start", start, least=0)
    steps = require_count("steps", steps, least=start + 1)
    if save_at is None:
        offsets = {tenths * 10**power // 10 for power in range(len(str(steps))) for tenths in _TENTHS}
        chosen = {start + offset for offset in offsets | {0} if start + offset < steps}
    else:
        chosen = {require_count("a saved step", step, least=start) for step in save_at}
        if max(chosen, default=steps) > steps:
            raise PPJaxError(f"cannot save at step {max(chosen):,}, past steps = {steps:,}")
    return np.array(sorted(chosen | {steps}), np.int64)
