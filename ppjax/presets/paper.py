"""The problems of Li and Wai (2022)."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppjax.core import machine
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import ArrayLike, namespace
from ppjax.core.validation import require, require_count, require_non_negative
from ppjax.model.agents.chains import Autoregressive
from ppjax.model.distributions.gaussian import Gaussian
from ppjax.model.losses import SquaredLoss
from ppjax.model.problem import Problem
from ppjax.presets.linear_model import linear_model
from ppjax.presets.preset import preset
from ppjax.presets.setup import Setup

if TYPE_CHECKING:
    import pandas as pd

_MOST_CELLS, _MOST_COLUMNS = 10**9, 10**5
_COPIES = 4  # of the table, while it is made and run


@preset(steps=1_000_000, replicates=100)
def gaussian(*, zbar: float = 10.0, sigma: float = 50.0, eps: float = 0.1, rho: float = 0.1) -> Setup:
    """The mean of N(zbar + eps·θ, sigma²), from autoregressive agents.

    Args:
        zbar: The mean of z at θ = 0.
        sigma: The standard deviation of a fresh sample.
        eps: The sensitivity ε: how far the mean follows θ.
        rho: The share ρ of the way that the agents move in a round.
    """
    require("zbar", zbar)
    require_non_negative("eps", eps)
    agents = Autoregressive(Gaussian(zbar, eps, sigma), rho)
    margin = namespace(eps).where(eps < 1, 1 - eps, 1.0)  # μ̃, or μ where that is not positive
    problem = Problem(SquaredLoss(), agents, 0.0)
    return Setup(problem, 500 / margin, lambda c0: 800 / margin**2, radius=1 + sigma, mu=1.0, margin=margin, L=1.0)


@preset(steps=400_000, replicates=100, like=linear_model)
def svm(
    *,
    m: int = 2000,
    d: int = 3,
    l2: float = 0.1,
    utility: str = "quadratic",
    eps: float = 2.0,
    alpha: float | None = None,
    active: int | None = None,
) -> Setup:
    """Logistic regression on two synthetic clusters of gradient-ascent agents.

    Args:
        m: The number of agents.
        d: The number of features.
    """
    return linear_model(*clusters(m, d), l2, utility=utility, eps=eps, alpha=alpha, active=active)


@preset(steps=3_000_000, replicates=20, like=linear_model)
def credit(
    *,
    data: str | Path | pd.DataFrame | ArrayLike = None,
    rows: int | None = None,
    data_seed: int = 0,
    utility: str = "quadratic",
    eps: float = 0.01,
    alpha: float | None = None,
    active: int | None = None,
) -> Setup:
    """Credit scoring on Kaggle's Give Me Some Credit table, as in the paper.

    Args:
        data: The path of cs-training.csv, or of a zip of it.
        rows: The size of a random subsample. By default, all 18,357 are used.
        data_seed: The seed of that subsample.
    """
    from ppjax.data.credit import load_credit  # pandas is slow to import
    from ppjax.data.table import split_rows

    table, moves = load_credit(data)
    l2, kept = 1000 / len(table.y), split_rows(len(table.y), rows, 0, data_seed).training
    fitting: dict[str, Any] = {"utility": utility, "eps": eps, "alpha": alpha, "active": active}
    setup = linear_model(table.x[kept], table.y[kept], l2, intercept=True, strategic=moves.strategic, **fitting)
    setup = setup._replace(problem=setup.problem.replace(columns=table.columns))
    # 100/μ̃ and 8·60.665²/μ̃² at ε = 0.01. They are kept at every ε, as μ̃ is negative past 0.0115.
    return setup._replace(c0=13759.8, c1=lambda c0: 5.5743e8)


def clusters(m: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Two equal classes of unit Gaussians whose means lie 2 apart, always from the same seed."""
    m, d = require_count("m", m, least=2), require_count("d", d, most=_MOST_COLUMNS)
    if m * d > (most := min(_MOST_CELLS, machine.memory() // (8 * _COPIES))):
        raise PPJaxError(f"m·d = {m * d:,} would need {8 * _COPIES * m * d / 1e9:,.0f} GB; the limit is {most:,}")
    y = np.arange(m) % 2.0
    return np.random.default_rng(0).normal(size=(m, d)) + (2 * y[:, None] - 1) / np.sqrt(d), y
