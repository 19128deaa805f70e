"""A game, consensus and a network of agents, each beside a Numba loop that is written for it alone."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import ppjax as pp
from benchmarks import loops, timing
from ppjax.model.graphs import named_edges

AGENTS, PEERS, TRUST, C0, C1 = 10_000, 0.5, 0.5, 4.0, 40.0


@loops.compiled
def game(rng: Any, steps: int, means: Any, slope: Any, l2: float, c0: float, c1: float) -> np.ndarray:
    """Repeated SGD in [0, 10]."""
    theta, z = np.zeros(len(means)), np.empty(len(means))
    for k in range(1, steps + 1):
        for i in range(len(z)):
            z[i] = means[i] + rng.standard_normal()
            for j in range(len(z)):
                z[i] += slope[i, j] * theta[j]
        gamma = c0 / (c1 + k)
        for i in range(len(z)):
            theta[i] = min(max(theta[i] - gamma * (l2 * theta[i] - z[i]), 0.0), 10.0)
    return theta


@loops.compiled
def consensus(rng: Any, steps: int, means: Any, eps: Any, c0: float, c1: float) -> np.ndarray:
    """DSGD on a ring."""
    theta = np.zeros(len(means))
    for k in range(1, steps + 1):
        gamma, first, before = c0 / (c1 + k), theta[0], theta[-1]
        for i in range(len(theta)):
            own, after = theta[i], theta[i + 1] if i + 1 < len(theta) else first
            z = means[i] + eps[i] * own + rng.standard_normal()
            theta[i], before = (before + own + after) / 3 - gamma * (own - z), own
    return theta


@loops.compiled
def network(rng: Any, steps: int, views: Any, starts: Any, sources: Any, active: int) -> np.ndarray:
    """SA on one prediction of the opinions. Those who are active move at once."""
    m, theta, state = len(views), 0.0, np.uint64(rng.integers(0, 2**62))
    x, new, who, last_moved = views.copy(), np.empty(active), np.arange(active), np.zeros(m, np.int32)
    for k in range(1, steps + 1):
        for slot in range(active):
            i = slot
            while active < m:  # without replacement
                state, i = loops._pick(state, m)
                if last_moved[i] != k:
                    last_moved[i], who[slot] = k, i
                    break
            heard = 0.0
            for edge in range(starts[i], starts[i + 1]):
                heard += x[sources[edge]]
            own = (1 - TRUST) * views[i] + TRUST * theta
            new[slot] = (1 - PEERS) * own + PEERS * heard / (starts[i + 1] - starts[i])
        if active < m:
            for slot in range(active):
                x[who[slot]] = new[slot]
        else:
            x, new = new, x
        state, i = loops._pick(state, m)
        theta -= C0 / (C1 + k) * (theta - x[i])
    return np.full(1, theta)


class Case(NamedTuple):
    experiment: pp.Experiment
    loop: Callable[..., np.ndarray]
    arguments: tuple[Any, ...]
    replicates: int


def _game() -> Case:
    return Case(pp.presets.game(), game, (np.array([10.0, 8]), np.array([[-2, 1], [0.5, -1.5]]), 1.0, 1.0, 10.0), 1000)


def _consensus(nodes: int) -> Case:
    eps = np.resize([0.2, 0.6, 1.2, 1.2], nodes)
    return Case(
        pp.presets.consensus(eps=eps, c0=10, c1=100), consensus, (np.arange(1.0, nodes + 1), eps, 10.0, 100.0), 1000
    )


def _network(active: int) -> Case:
    experiment = pp.presets.opinions(
        m=AGENTS, graph="random", personal=False, active=active, learner="sa", c0=C0, c1=C1
    )
    edges = named_edges("random", AGENTS)
    links = sparse.csr_array((np.ones(2 * len(edges)), np.concatenate([edges, edges[:, ::-1]]).T))
    graph = links.indptr.astype(np.uint32), links.indices.astype(np.uint32)
    return Case(experiment, network, (experiment.problem.agents.views.rows, *graph, active), 100)


CASES = {
    "game": _game,
    "consensus": functools.partial(_consensus, 4),
    "network, all active": functools.partial(_network, AGENTS),
    "network, 5 active": functools.partial(_network, 5),
    "consensus, 100 nodes": functools.partial(_consensus, 100),
}


def measure(name: str, duration: float, rounds: int) -> dict[str, Any]:
    case = CASES[name]()

    def ours(steps: int, **options: Any) -> pp.Result:
        return pp.run(case.experiment, steps=steps, replicates=case.replicates, progress=False, **options)

    def theirs(steps: int) -> np.ndarray:
        return loops.replicate(case.loop, case.replicates, steps, *case.arguments)

    first, fixed = (timing.seconds(lambda: ours(1)) for _ in range(2))
    horizon = 20_000 if "5 active" in name else 100  # long enough for the agents to show in θ
    found = ours(horizon, metrics="theta").values["theta"][-1].reshape(case.replicates, -1)
    gap = timing.require_agreement(name, {"pp.run": found, "Numba": theirs(horizon)})
    steps = timing.stretched(timing.steps_for(theirs, duration), ours, fixed, duration)
    times = timing.interleaved({"pp.run": lambda: ours(steps), "Numba": lambda: theirs(steps)}, rounds)
    nanoseconds = {who: 1e9 * time / steps / case.replicates for who, time in times.items()}
    return {
        "name": name,
        "steps": steps,
        "agreement_in_standard_errors": gap,
        "ns": nanoseconds,
        "compile_seconds": first - fixed,
        "fixed_seconds": fixed,
    }
