"""Each learner beside a NumPy loop of the same rule, run one replicate at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import ppjax as pp
from benchmarks import timing

# ℓ = ‖z − θ‖²/2 + ‖θ‖²/2, with z ∼ N(MEAN + EPS·θ, I): θ_PS and θ_PO differ, and every rule applies.
MEAN, EPS, D = np.array([1.0, -2.0]), 0.5, 2
PROBLEM = pp.Problem(pp.SquaredLoss(1.0), pp.Immediate(pp.Gaussian(MEAN, EPS)), np.zeros(D), target=None)
SCHEDULE, HISTORY, WARMUP, EXPLORE, RADIUS = pp.InverseTime(2, 100), 30, 20, 25, 0.8

Sampler = Callable[[np.ndarray], np.ndarray]


def _gamma(k: int) -> float:
    return 2 / (100 + k)


def _loss(theta: np.ndarray, z: np.ndarray) -> np.ndarray:
    return (((z - theta) ** 2).sum(1) + theta @ theta) / 2


def _gradient(theta: np.ndarray, z: np.ndarray) -> np.ndarray:
    return (2 * theta - z).mean(0)


def _unit(rng: np.random.Generator) -> np.ndarray:
    draw = rng.normal(size=D)
    return draw / np.linalg.norm(draw)


def _sa(kind: str, sample: Sampler, rng: np.random.Generator, steps: int) -> np.ndarray:
    theta, other, mean = np.zeros((3, D))
    for k in range(1, steps + 1):
        if kind == "dfo":
            u = _unit(rng)
            gradient = D / RADIUS * _loss(theta + RADIUS * u, sample(theta + RADIUS * u)).mean() * u
        else:
            z = sample(other if kind == "decoupled" else theta)
            gradient = _gradient(theta, z) + (EPS * (z - theta).mean(0) if kind == "pathwise" else 0)
            if kind == "decoupled":
                other = other - _gamma(k) * EPS * (z - theta).mean(0)
        special = {"rgd": 0.1, "greedy": 1 / (1.5 * (k + 8 * 4 / 1.5**2)), "averaged": k**-0.75}
        theta = theta - special.get(kind, _gamma(k)) * gradient
        if kind == "averaged":
            mean += (theta - mean) / k
    return mean if kind == "averaged" else theta


def _rrm(kind: str, sample: Sampler, rng: np.random.Generator, steps: int) -> np.ndarray:
    theta, pull = np.zeros(D), 2.0 * (kind == "regularized_rrm")
    for k in range(1, steps + 1):
        z = sample(theta)
        if kind != "delayed_rrm" or k % 7 == 0:
            theta = (z.mean(0) + pull * theta) / (2 + pull)
    return theta


def _lazy(kind: str, sample: Sampler, rng: np.random.Generator, steps: int) -> np.ndarray:
    deployed, working, n, j = np.zeros(D), np.zeros(D), 1, 0
    for _ in range(steps):
        j += 1
        working = working - _gradient(working, sample(deployed)) / (2 * (j + 8))
        if j == n:
            deployed, n, j = working, n + 1, 0
    return deployed


def _long_run_slope(moments: np.ndarray) -> np.ndarray:
    """From the products of 1, the last θ, the f before last, θ, the last f, and f. The 2nd to 4th are instruments."""
    spread = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:]) / moments[0, 0]
    across = spread[: 3 * D, 2 * D :]
    explained = across.T @ np.linalg.lstsq(spread[: 3 * D, : 3 * D], across)[0]
    slope = np.linalg.lstsq(explained[: 2 * D, : 2 * D], explained[: 2 * D, 2 * D :])[0].T
    return np.linalg.solve(np.eye(D) - slope[:, D:], slope[:, :D])


def _fitted(kind: str, sample: Sampler, rng: np.random.Generator, steps: int) -> np.ndarray:
    theta, deployments, effects, moments = np.zeros(D), [], [], np.zeros((1 + 5 * D, 1 + 5 * D))
    for k in range(1, steps + 1):
        deployments.append(theta + RADIUS * rng.normal(size=D))
        z = sample(deployments[-1])
        effects.append(last := z.mean(0))
        gradient = _gradient(theta, z)
        if kind == "stateful_perfgd" and k > 2:
            row = np.hstack([1, deployments[-2], effects[-3], deployments[-1], effects[-2], last])
            moments = (1 - 1 / max(HISTORY, (k - 1) / 2)) * moments + np.outer(row, row)
        if k > WARMUP:
            if kind == "stateful_perfgd":
                slope = _long_run_slope(moments)
            else:
                causes, seen = np.array(deployments[-HISTORY:]), np.array(effects[-HISTORY:])
                slope = (seen - seen.mean(0)).T @ np.linalg.pinv((causes - causes.mean(0)).T)
            pull = last - theta if kind == "fitted_pathwise" else _loss(theta, z) @ (z - last) / max(len(z) - 1, 1)
            gradient = gradient + pull @ slope
        theta = theta - _gamma(k) * gradient
    return theta


def _dfo_lambda(kind: str, sample: Sampler, rng: np.random.Generator, steps: int) -> np.ndarray:
    theta, n = np.zeros(D), 0
    while steps > 0:
        n += 1
        u, length, radius = _unit(rng), math.ceil(2 * math.log2(n + 1) - 1e-9), n ** (-1 / 6)
        for m in range(1, min(length, steps) + 1):
            value = _loss(theta + radius * u, sample(theta + radius * u)).mean()
            theta = theta - 0.1 * (n + 50) ** (-2 / 3) * 0.5 ** (length - m) * D / radius * value * u
        steps -= length
    return theta


def _two_stage(kind: str, sample: Sampler, rng: np.random.Generator, steps: int) -> np.ndarray:
    thetas = rng.normal(size=(EXPLORE, D))
    means = np.array([sample(theta).mean(0) for theta in thetas])
    rest = np.eye(D) - np.linalg.lstsq(thetas - thetas.mean(0), means)[0].T
    base = np.concatenate([sample(np.zeros(D)) for _ in range(EXPLORE)])
    theta = np.linalg.solve(rest.T @ rest + np.eye(D), rest.T @ base.mean(0))
    for _ in range(steps - 2 * EXPLORE):
        sample(theta)
    return theta


_WINDOW: dict[str, Any] = {"history": HISTORY, "warmup": WARMUP}
RULES: dict[str, tuple[pp.Learner, Callable[..., np.ndarray]]] = {
    "sa": (pp.SA(SCHEDULE), _sa),
    "rgd": (pp.SA(0.1), _sa),
    "greedy": (pp.greedy_deploy(1.5, 2.0), _sa),
    "lazy": (pp.LazyDeploy(2.0, 2.0), _lazy),
    "averaged": (pp.AveragedSA(), _sa),
    "rrm": (pp.RRM(), _rrm),
    "regularized_rrm": (pp.RRM(1.0), _rrm),
    "delayed_rrm": (pp.RRM(period=7), _rrm),
    "perfgd": (pp.PerfGD(SCHEDULE, RADIUS, **_WINDOW), _fitted),
    "stateful_perfgd": (pp.StatefulPerfGD(SCHEDULE, RADIUS, **_WINDOW), _fitted),
    "pathwise": (pp.PathwisePerfGD(SCHEDULE), _sa),
    "fitted_pathwise": (pp.FittedPathwisePerfGD(SCHEDULE, RADIUS, **_WINDOW), _fitted),
    "decoupled": (pp.DecoupledPerfGD(SCHEDULE), _sa),
    "dfo": (pp.DFO(SCHEDULE, RADIUS), _sa),
    "dfo_lambda": (pp.DFOLambda(0.1, 1.0, offset=50), _dfo_lambda),
    "two_stage": (pp.TwoStage(EXPLORE), _two_stage),
}


def by_hand(name: str, batch: int, steps: int, replicates: int) -> np.ndarray:
    rng = np.random.default_rng(0)

    def sample(theta: np.ndarray) -> np.ndarray:
        return rng.normal(MEAN + EPS * theta, size=(batch, D))

    return np.array([RULES[name][1](name, sample, rng, steps) for _ in range(replicates)])


def with_ppjax(name: str, batch: int, steps: int) -> np.ndarray:
    experiment = pp.Experiment(PROBLEM, RULES[name][0].replace(batch=batch))
    return pp.run(experiment, steps=steps, replicates=1000, save_at=(), progress=False).values["theta"][-1]


def measure(name: str, batch: int, duration: float, rounds: int) -> dict[str, Any]:
    gap = timing.require_agreement(name, {"pp.run": with_ppjax(name, batch, 80), "NumPy": by_hand(name, batch, 80, 60)})
    ours = max(timing.steps_for(lambda steps: with_ppjax(name, batch, steps), duration / 5), 4 * EXPLORE)
    theirs = 3000
    calls = {"pp.run": lambda: with_ppjax(name, batch, ours), "NumPy": lambda: by_hand(name, batch, theirs, 1)}
    times = timing.interleaved(calls, rounds)
    nanoseconds = {"pp.run": 1e9 * times["pp.run"] / ours / 1000, "NumPy": 1e9 * times["NumPy"] / theirs}
    return {"name": name, "batch": batch, "agreement_in_standard_errors": gap, "ns": nanoseconds}
