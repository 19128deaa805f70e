"""The problems of Li and Wai (2022), and the same model on any table."""

from pathlib import Path
from typing import Any

import numpy as np

from ppjax.core import machine
from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.trees import namespace
from ppjax.core.validation import require, require_count, require_non_negative
from ppjax.model.agents.chains import Autoregressive
from ppjax.model.agents.gradient_ascent import GradientAscent
from ppjax.model.distributions.gaussian import Gaussian
from ppjax.model.losses import LogisticLoss, SquaredLoss
from ppjax.model.problem import Problem
from ppjax.model.utilities import LogisticUtility, QuadraticUtility
from ppjax.presets.preset import preset
from ppjax.presets.setup import Setup

_UTILITIES: dict[str, Any] = {"quadratic": QuadraticUtility, "logistic": LogisticUtility}
_MOST_CELLS, _MOST_COLUMNS = 10**9, 10**5
_COPIES = 4  # of the table, while it is made and run


@preset(steps=1_000_000, replicates=100)
def gaussian(*, zbar: float = 10.0, sigma: float = 50.0, eps: float = 0.1, rho: float = 0.1) -> Setup:
    """The mean of N(zbar + eps·θ, sigma²), from autoregressive agents."""
    require("zbar", zbar)
    require_non_negative("eps", eps)
    agents = Autoregressive(Gaussian(zbar, eps, sigma), rho)
    margin = namespace(eps).where(eps < 1, 1 - eps, 1.0)  # μ̃, or μ where that is not positive
    problem = Problem(SquaredLoss(), agents, 0.0)
    return Setup(problem, 500 / margin, lambda c0: 800 / margin**2, radius=1 + sigma, mu=1.0, margin=margin, L=1.0)


@preset(steps=400_000, replicates=100)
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
    """Logistic regression on two synthetic clusters of gradient-ascent agents."""
    x, y = clusters(m, d)
    return _classification(x, y, None, l2, False, utility, eps, alpha, active)


@preset(steps=3_000_000, replicates=20)
def credit(
    *,
    data: str | Path | Any = None,
    utility: str = "quadratic",
    eps: float = 0.01,
    alpha: float | None = None,
    active: int | None = None,
) -> Setup:
    """Credit scoring on Kaggle's Give Me Some Credit table, as in the paper."""
    from ppjax.data.credit import load_credit  # pandas is slow to import

    table = load_credit(data)
    setup = _classification(table.x, table.y, table.strategic, 1000 / len(table.y), True, utility, eps, alpha, active)
    # 100/μ̃ and 8·60.665²/μ̃² at ε = 0.01. They are kept at every ε, as μ̃ is negative past 0.0115.
    return setup._replace(c0=13759.8, c1=lambda c0: 5.5743e8)


@preset(steps=400_000, replicates=20)
def table(
    *,
    data: str | Path | Any = None,
    label: str | Any = None,
    strategic: str | Any = None,
    ignore: str | Any = None,
    decimal: str | None = None,
    standardize: bool = True,
    intercept: bool = True,
    l2: float = 0.1,
    utility: str = "quadratic",
    eps: float = 0.1,
    alpha: float | None = None,
    active: int | None = None,
) -> Setup:
    """Logistic regression on your own table, whose rows are gradient-ascent agents."""
    from ppjax.data.table import load_table  # pandas is slow to import

    loaded = load_table(data, label, strategic, ignore, decimal, standardize)
    return _classification(loaded.x, loaded.y, loaded.strategic, l2, intercept, utility, eps, alpha, active)


def clusters(m: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Two equal classes of unit Gaussians whose means lie 2 apart, always from the same seed."""
    m, d = require_count("m", m, least=2), require_count("d", d, most=_MOST_COLUMNS)
    if m * d > (most := min(_MOST_CELLS, machine.memory() // (8 * _COPIES))):
        raise PPJaxError(f"m·d = {m * d:,} would need {8 * _COPIES * m * d / 1e9:,.0f} GB; the limit is {most:,}")
    y = np.arange(m) % 2.0
    return np.random.default_rng(0).normal(size=(m, d)) + (2 * y[:, None] - 1) / np.sqrt(d), y


def _stable_alpha(eps: Any, l2: Any, is_logistic: bool) -> Any:
    """ε/2, unless that may overshoot. U_lg's curvature is up to 1/ε + ‖θ‖²/4, and l2·‖θ_PS‖² ≤ max s·σ(−s) < 0.28."""
    xp = namespace(eps, l2)
    return eps * xp.minimum(0.5, 1.9 / (1 + 0.07 * eps / xp.maximum(l2, 0.01))) if is_logistic else eps / 2


def _classification(
    x: Any, y: Any, strategic: Any, l2: Any, intercept: bool, utility: Any, eps: Any, alpha: Any, active: Any
) -> Setup:
    if isinstance(utility, str) and utility not in _UTILITIES:
        raise unknown("utility", utility, _UTILITIES)
    require_non_negative("eps", eps)
    xp, (m, d) = namespace(x, l2), x.shape
    if intercept:
        x = xp.column_stack([x, np.ones(m)])
    agents = GradientAscent(
        x,
        y,
        _UTILITIES[utility](eps) if isinstance(utility, str) else utility,
        alpha=_stable_alpha(eps, l2, utility == "logistic") if alpha is None else alpha,
        active=min(5, m) if active is None else active,
        strategic=range(d) if strategic is None else strategic,
    )
    loss = LogisticLoss(l2 * (np.arange(x.shape[1]) < d))
    # μ̃ is rarely positive at a shift worth studying, so the step size rests on the penalty alone,
    # and starts at the inverse of the loss's smoothness.
    smoothness = l2 + xp.einsum("ij,ij->", x, x) / (4 * m)
    problem, c0 = Problem(loss, agents, np.zeros(x.shape[1])), 2 / xp.clip(l2, 0.01, 0.1)
    return Setup(problem, c0, lambda c0: c0 * smoothness, radius=0.3, mu=l2, margin=l2 - smoothness * eps, L=smoothness)
