"""The figures of Li and Wai (2022). docs/reproduction.md says where the set-up differs from theirs."""

import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppjax import presets
from ppjax.analysis.results import Result
from ppjax.cli import report
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree
from ppjax.engine.saving import saved_steps
from ppjax.model.experiment import Experiment
from ppjax.model.learners.sa import SA, SAState
from ppjax.model.problem import Problem
from ppjax.model.risk import mean_field, quadrature
from ppjax.plots import curves, figures
from ppjax.runner.run import run
from ppjax.storage.atomic import replacing

_GREEDY = {"agents": "immediate"}
_CREDIT_SAMPLES = 200 * 18_357


class _StepPerPass(SA):
    """What the paper draws as RRM: one gradient step on the whole table for each pass over it."""

    def step(self, problem: Problem, state: SAState, samples: PyTree, noise: None, k: Array) -> SAState:
        gradient = mean_field(problem, quadrature(problem, self.batch), state.theta)
        return self.descend(problem.project, state, gradient, 0.0, k)


class Figure(NamedTuple):
    name: str
    title: str
    preset: Callable[..., Experiment]
    curves: Mapping[str, dict[str, Any]]  # each one's settings
    length: int
    replicates: int
    per: str = "samples"
    against: str = "samples"
    linear: bool = False  # whether the horizontal axis is
    published: tuple[
        tuple[str, int | None, float], ...
    ] = ()  # curve, step (None for the last), value read off the plot


def _alphas(eps: float, *shares: float, **also: Any) -> dict[str, dict[str, Any]]:
    return {f"α = {share:g}ε": {"eps": eps, "alpha": share * eps, **also} for share in shares}


def _varying(key: str, noun: str, *counts: int) -> dict[str, dict[str, Any]]:
    return {f"{noun}: {count}": {"utility": "logistic", key: count} for count in counts}


def _credit(name: str, title: str, curves: dict[str, Any], linear: bool = True, **options: Any) -> Figure:
    return Figure(f"credit-{name}", title, presets.credit, curves, _CREDIT_SAMPLES, 24, linear=linear, **options)


FIGURES = (
    Figure(
        "gaussian",
        "Gaussian mean",
        presets.gaussian,
        {"greedy deploy": _GREEDY} | {f"ρ = {rho}": {"rho": rho} for rho in (0.1, 0.01, 0.001)},
        10**7,
        128,
    ),
    Figure("svm", "Synthetic SVM", presets.svm, {"greedy deploy": _GREEDY} | _alphas(2, 0.5, 0.1, 0.05), 400_000, 128),
    _credit(
        "a",
        "Credit, U_q",
        {"RRM": {"learner": _StepPerPass(0.177, batch=18_357), **_GREEDY}, "greedy deploy": _GREEDY}
        | _alphas(0.01, 0.5, 0.1, 0.01),
        published=(
            *(
                ("α = 0.5ε", k, value)
                for k, value in {0: 0.6, 500_000: 0.05, 10**6: 7e-3, 1_500_000: 1.2e-3, 3 * 10**6: 2.5e-4}.items()
            ),
            *(("RRM", 18_357 * passes, value) for passes, value in {50: 0.086, 100: 0.0194, 150: 0.0046}.items()),
            ("RRM", None, 0.00113),
        ),
    ),
    _credit("b", "Credit, U_lg", _varying("learner_steps", "learner steps", 1, 2, 4), per="steps", against="rounds"),
    _credit(
        "c",
        "Credit, U_lg",
        _varying("batch", "batch", 1, 5, 10),
        per="steps",
        against="steps",
        published=(("batch: 1", None, 2.5e-4), ("batch: 5", None, 5e-5), ("batch: 10", None, 2.5e-5)),
    ),
    _credit("d", "Credit, U_lg", _varying("agent_rounds", "agent rounds", 1, 2, 4)),
    _credit("large-shift", "Credit at ε = 30 (ours)", _alphas(30, 0.5, 0.01, 0.002, c0=40, c1=4000), linear=False),
)


def reproduce(out: str | Path, data: str | Path | None = None, quick: bool = False) -> str:
    """Draw the figures of Li and Wai (2022), and compare their values with ours. It takes a few minutes.

    Args:
        out: The folder for a PNG of each figure, and for `comparison.csv`.
        data: The path of the Give Me Some Credit table. Without it, the credit figures are left out.
        quick: Whether to run an eightieth of the length, to see that it works.

    Returns:
        The comparison, as text.
    """
    out, left_out = Path(out), []
    rows: list[list[Any]] = []
    if data is not None:
        presets.credit(data=data)  # a bad file should stop it now, not after the first figures
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PPJaxError(f"cannot use {out} as an output folder: {error.strerror}") from None
    for figure in FIGURES:
        if figure.preset is presets.credit and data is None:
            left_out.append(figure.name)
            continue
        logging.getLogger("ppjax").info("drawing %s", out / f"{figure.name}.png")
        results = _draw(figure, out, {"data": data} if figure.preset is presets.credit else {}, quick)
        rows += _compare(figure, results, quick)

    columns = ["figure", "curve", "at", "paper", "ours", "stderr"]
    with replacing(out / "comparison.csv") as partial:
        pd.DataFrame(rows, columns=columns).to_csv(partial, index=False)
    cells = [
        [a, b, f"{at:,}", "" if np.isnan(paper) else f"{paper:.1e}", report.plus_minus(*ours)]
        for a, b, at, paper, *ours in rows
    ]
    text = report.table([columns[:-1], *cells], left=2)
    if left_out:
        text += f"\n\nLeft out for want of the credit table (--data): {', '.join(left_out)}."
        text += "\n`ppjax run credit` says where to get it."
    return text + ("\n\nThese are short runs; the paper's values are for its full length." if quick else "")


def _draw(figure: Figure, out: Path, data: dict[str, Any], quick: bool) -> dict[str, Result]:
    length, replicates = (figure.length // 80, 4) if quick else (figure.length, figure.replicates)
    save_at = {*saved_steps(length), *np.linspace(0, length, 60 * figure.linear, dtype=int)}
    save_at |= {step for _, step, _ in figure.published if step and step <= length}
    ax, results = figures.new_axes(), {}
    for name, settings in figure.curves.items():
        sizes: dict[str, Any] = {"steps": length, "replicates": replicates, "save_at": save_at, "per": figure.per}
        results[name] = run(figure.preset(**data, **settings), **sizes)
        curves.plot(results[name], against=figure.against, title=figure.title, ax=ax, name=name, confidence=0.9)
    if figure.linear:
        ax.set_xscale("linear")
        ax.set_xlim(left=0)
    figures.save(ax.figure, out / f"{figure.name}.png")  # type: ignore[arg-type]
    return results


def _compare(figure: Figure, results: Mapping[str, Result], quick: bool) -> Iterator[list[Any]]:
    for name, result in results.items():
        published = {step: value for curve, step, value in figure.published if curve == name}
        for at, step in enumerate(result.saved_steps):
            is_last = at == len(result.saved_steps) - 1
            if is_last or step in published:
                paper = published.get(None if is_last and not quick else step, np.nan)
                yield [figure.name, name, step, paper, result.mse[at], result.stderr[at]]
