"""The workloads, and the grid around them."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

import ppjax as pp

# Gaussian: zbar, sigma, eps, rho, c0, c1. Population: l2, eps, alpha, c0, c1.
GAUSSIAN = 10.0, 50.0, 0.1, 0.1, 555.6, 987.7
L2, EPS, ALPHA, C0, C1 = 0.5, 1.0, 0.5, 4.0, 200.0


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    m: int = 0  # none for the Gaussian problem
    d: int = 1
    active: int = 5
    strategic: int = 0  # how many columns move, if not all
    logistic: bool = False
    batch: int = 1
    replicates: int = 1000
    points: int = 1  # of a sweep over c0
    own_functions: bool = False
    target: float = 1  # the least speed-up over Numba that is asked for
    workload: str = ""  # the headline row that it belongs to
    command: bool = False  # whether to time the command line too, as every headline row does

    @property
    def c0_values(self) -> list[float]:
        return [(C0 if self.m else GAUSSIAN[4]) * (1 + point / 10) for point in range(self.points)]

    @property
    def settings(self) -> dict[str, Any]:
        keys = "m d active strategic logistic batch own_functions".split()
        return {key: getattr(self, key) for key in keys}

    @property
    def movable(self) -> np.ndarray:
        return np.isin(np.arange(self.d), strategic_columns(self.d, self.strategic)) * 1.0


def strategic_columns(d: int, count: int) -> np.ndarray:
    return np.linspace(0, d, count or d, endpoint=False).astype(int)


@functools.cache
def agents(m: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    y = np.arange(m) % 2.0
    return np.random.default_rng(0).normal(size=(m, d)) + (2 * y[:, None] - 1) / np.sqrt(d), y


def own_loss(theta: Any, z: Any) -> Any:
    x, y = z
    return jnp.log(1 + jnp.exp(x @ theta)) - y * (x @ theta) + L2 / 2 * theta @ theta


def own_quadratic(x: Any, base: Any, y: Any, theta: Any) -> Any:
    return theta @ x - jnp.sum((x - base) ** 2) / (2 * EPS)


def own_logistic(x: Any, base: Any, y: Any, theta: Any) -> Any:
    score = theta @ x
    return y * score - jnp.log1p(jnp.exp(score)) - jnp.sum((x - base) ** 2) / (2 * EPS)


def build(
    m: int, d: int, active: int, strategic: int, logistic: bool, batch: int, own_functions: bool, c0: float
) -> pp.Experiment:
    """A case as a user would write it."""
    if not m:
        zbar, sigma, eps, rho, _, c1 = GAUSSIAN
        return pp.presets.gaussian(zbar=zbar, sigma=sigma, eps=eps, rho=rho, c0=c0, c1=c1)
    if own_functions:
        loss, utility = own_loss, own_logistic if logistic else own_quadratic
    else:
        loss, utility = pp.LogisticLoss(L2), (pp.LogisticUtility if logistic else pp.QuadraticUtility)(EPS)
    crowd = pp.GradientAscent(*agents(m, d), utility, ALPHA, active=active, strategic=strategic_columns(d, strategic))
    return pp.Experiment(pp.Problem(loss, crowd, np.zeros(d)), pp.SA(pp.InverseTime(c0, C1), batch=batch))


def _both_utilities(case: Case) -> list[Case]:
    return [dataclasses.replace(case, name=f"{case.name}, {name}", logistic=name == "U_lg") for name in ("U_q", "U_lg")]


def _vary(case: Case, axis: str, *values: Any, **also: Any) -> list[Case]:
    changed = {"workload": "", "target": 1} | also
    return [dataclasses.replace(case, name=f"{case.name}, {axis} = {v:,}", **{axis: v}, **changed) for v in values]


GAUSS = Case("gaussian", target=11, workload="gaussian")
SMALL = _both_utilities(Case("small", 200, 3, target=3.5, workload="small"))
CREDIT = _both_utilities(
    Case("credit-sized", 18_357, 11, strategic=3, replicates=100, target=4, workload="credit-sized")
)
WIDE = _both_utilities(
    Case("credit-sized, all strategic", 18_357, 11, replicates=100, target=2.2, workload="credit-sized")
)
ALL_ACTIVE = _both_utilities(Case("all active", 1000, 10, 1000, replicates=100, target=5, workload="all active"))

WORKLOADS = [GAUSS, *SMALL, *CREDIT, *WIDE, *ALL_ACTIVE]
GRID = [
    *_vary(GAUSS, "replicates", 1, 100_000),
    *_vary(GAUSS, "replicates", 20),
    *_vary(SMALL[0], "replicates", 1, 100_000),
    *_vary(CREDIT[1], "replicates", 1, target=1.5),
    *_vary(CREDIT[1], "active", 20, target=3),
    *(case for base in (*SMALL, CREDIT[0]) for case in _vary(base, "replicates", 20)),
    *_vary(CREDIT[1], "replicates", 20, target=2.5),
    *_vary(ALL_ACTIVE[1], "replicates", 1),
    *_vary(SMALL[0], "m", 20, 2000),
    *_vary(SMALL[0], "m", 1_000_000, replicates=20, target=4),
    *_vary(SMALL[0], "d", 1, 10, 30, 100),
    *_vary(SMALL[1], "d", 30, target=1.7),
    *_vary(SMALL[1], "d", 100),
    *_vary(ALL_ACTIVE[1], "d", 1, 100),
    *(case for base in ALL_ACTIVE for case in _vary(base, "strategic", 3, target=5)),
    *_vary(CREDIT[1], "strategic", 10, target=2.2),
    *_both_utilities(Case("Adult-sized", 12_048, 104, strategic=2, replicates=20)),
    *_vary(ALL_ACTIVE[1], "m", 20, active=20),
    *_vary(ALL_ACTIVE[1], "m", 100_000, active=100_000, replicates=20),
    *_vary(ALL_ACTIVE[0], "active", 1, 30, 300, 900),
    *_vary(ALL_ACTIVE[1], "active", 300),
    *_vary(SMALL[1], "batch", 10, 100),
    *_vary(SMALL[1], "points", 8, replicates=100),
    *(
        dataclasses.replace(c, name=f"{c.name}, own functions", own_functions=True, workload="")
        for c in (*SMALL, CREDIT[1], ALL_ACTIVE[1])
    ),
]
QUICK = [dataclasses.replace(case, replicates=64) for case in (GAUSS, SMALL[1])]
GPU = [
    *_vary(CREDIT[1], "replicates", 100, target=2, command=True),
    *_vary(SMALL[1], "points", 100, replicates=100, target=2),
    *(case for base in (GAUSS, *SMALL) for case in _vary(base, "replicates", 1000, 30_000, 1_000_000, target=2)),
    *(case for base in (CREDIT[1], ALL_ACTIVE[1]) for case in _vary(base, "replicates", 1000, target=2)),
]
GPU_GRADIENT = _vary(SMALL[1], "replicates", 30_000)
ENGINES = {"cpu": "auto", "gpu": "kernel"}  # which on a GPU is not yet the default
