"""Refuse at once what could not fit in memory, even in tiles."""

from ppjax.core import machine
from ppjax.core.errors import PPJaxError
from ppjax.engine.layout import Footprint, Layout
from ppjax.kernel.cuda import MOST_SCRATCH

MOST_REPLICATES = 10**9

_COPIES = 3  # of the saved values, while their statistics are taken


def check_fits(needs: Footprint, layout: Layout, saves: int, workers: int = 1) -> None:
    """`saves` counts saved steps over all replicates and sweep points."""
    memory, card, at_once = machine.memory(), machine.device_memory(), layout.lanes or layout.replicates
    state = 2 * layout.replicates * max(layout.points, 1) * needs.state
    tile = state + max(at_once * (4 * needs.touched + 2 * layout.block * needs.noise), MOST_SCRATCH * layout.threads)
    if workers * tile > card:
        raise PPJaxError(
            f"one replicate's agents and samples need {_gigabytes(tile)} on each of {workers} workers, but this "
            f"{'GPU has' if card < memory else 'process may use'} {_gigabytes(card)}; "
            "use fewer agents, or a smaller batch, learner_steps or agent_rounds"
        )
    results = _COPIES * saves * needs.saved
    if results + workers * tile > memory:
        raise PPJaxError(
            f"the results need {_gigabytes(results)}, but this process may use {_gigabytes(memory)}; "
            "use fewer replicates, saved steps, metrics or sweep points"
        )


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
