"""Refuse at once what could not fit in memory, even in tiles."""

import jax
import psutil

from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.engine.layout import Footprint, Layout
from ppjax.engine.outline import Outline

MOST_REPLICATES = 10**9

_COPIES = 3  # of the saved values, while their statistics are taken


def check_fits(outline: Outline, needs: Footprint, layout: Layout, saves: int, workers: int = 1) -> None:
    """`saves` counts saved steps over all replicates and sweep points."""
    memory, at_once = psutil.virtual_memory().total, layout.lanes or layout.replicates
    tile = 2 * layout.replicates * needs.state + at_once * (4 * needs.touched + 2 * layout.block * needs.noise)
    card = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", memory)  # a CPU reports none
    if workers * tile > min(memory, card):
        raise PPJaxError(
            f"one replicate's agents and samples need {_gigabytes(tile)} on each of {workers} workers, but this "
            f"{'GPU' if card < memory else 'machine'} has {_gigabytes(min(memory, card))}; "
            "use fewer agents, or a smaller batch, learner_steps or agent_rounds"
        )
    results = _COPIES * saves * trees.nbytes(outline.saved)
    if results + workers * tile > memory:
        raise PPJaxError(
            f"the results need {_gigabytes(results)}, but this machine has {_gigabytes(memory)}; "
            "use fewer replicates, saved steps, metrics or sweep points"
        )


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
