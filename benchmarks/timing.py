"""Timing rivals side by side, and checking first that they simulate the same thing."""

import statistics
import threading
import timeit
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import psutil

_MOST_STANDARD_ERRORS = 5


def seconds(call: Callable[[], Any]) -> float:
    """With garbage collection off, or a rival would pay for a sweep over JAX's objects."""
    return timeit.timeit(call, number=1)


def with_peak_memory(call: Callable[[], Any]) -> tuple[float, float]:
    """Seconds, and the most megabytes by which the process grew."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    elapsed = seconds(call)
    done.set()
    return elapsed, (max(*sizes, process.memory_info().rss) - sizes[0]) / 1e6


def steps_for(call: Callable[[int], Any], duration: float) -> int:
    """How many steps take about `duration` seconds, or longer if the cost of starting would show."""
    fixed, steps = min(seconds(lambda: call(1)) for _ in range(2)), 4
    wanted = max(duration, min(8 * fixed, 10 * duration))
    before = 0.0
    # A time is trusted only if it grew in step with the job, as one slow spell would otherwise cut the job short.
    while not wanted / 4 <= (extra := min(seconds(lambda: call(steps)) for _ in range(2)) - fixed) <= 8 * before:  # noqa: B023
        before, steps = extra, 4 * steps
    return max(round(steps * wanted / extra), 1)


def stretched(steps: int, call: Callable[[int], Any], fixed: float, duration: float) -> int:
    """Up to four times the `steps`, where `call` would hardly get going after the `fixed` seconds that it starts in."""
    call(steps)  # a longer run may get another layout
    running = max(seconds(lambda: call(steps)) - fixed, 1e-3)
    return round(steps * np.clip(max(duration / 3, 8 * fixed) / running, 1, 4))


def interleaved(calls: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Median seconds. Taking turns spreads a busy machine's slow spells over all of them."""
    times = [{name: seconds(call) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(one_round[name] for one_round in times) for name in calls}


def require_agreement(name: str, samples: Mapping[str, np.ndarray]) -> float:
    """Compare each one's mean θ and mean ‖θ‖² with the first's; return the worst gap in standard errors."""
    moments = {who: np.column_stack([theta, (theta**2).sum(1)]) for who, theta in samples.items()}
    (first, reference), *others = moments.items()
    worst = 0.0
    for who, other in others:
        error = np.sqrt(reference.var(0, ddof=1) / len(reference) + other.var(0, ddof=1) / len(other))
        gap = np.max(np.abs(reference.mean(0) - other.mean(0)) / (error + 1e-9))
        if not gap < _MOST_STANDARD_ERRORS:
            raise SystemExit(f"{name}: {who} and {first} differ by {gap:.1f} standard errors, so no ratio is reported")
        worst = max(worst, float(gap))
    return worst
