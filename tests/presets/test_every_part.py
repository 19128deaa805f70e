"""Several learners and richer agents keep the contract, and can be swept and resumed."""

import functools

import jax
import numpy as np
import pytest

import ppjax as pp
from tests.helpers import census, clusters, run

pytestmark = pytest.mark.thorough


def improvers(effect):
    def outcome(effect, x, base, y):
        return y + effect * (x - base)[0]

    agents = pp.Improvers(*clusters(), pp.QuadraticUtility(0.5), 0.2, active=3, outcome=pp.Partial(outcome, effect))
    return pp.Experiment(pp.Problem(pp.SquaredLoss(0.1), agents, np.zeros(3)), pp.SA(0.05))


def split(form):
    return functools.partial(
        pp.presets.table, data=census().iloc[:, :5], label="pay", positive="high", split="job", form=form
    )


P = pp.presets
PARTS = {
    "game": (functools.partial(P.game, learner="dfo+adaptive"), "l2"),
    "consensus": (functools.partial(P.consensus, delay=3, agent_rounds=2), "eps"),
    "federated": (functools.partial(P.federated, participants=3, replacement=False), "eps"),
    "market": (P.market, "eta"),
    "threshold": (P.threshold, "noise"),
    "causal": (P.causal, "effort"),
    "lending": (functools.partial(P.lending, m=50, active=4), "interest"),
    "retention": (P.retention, "variance"),
    "opinions": (functools.partial(P.opinions, m=50, graph="star", active=4), "trust"),
    "history": (functools.partial(P.ridge, learner="window_rrm", window="all", batch=4), "eps"),
    "constraints": (functools.partial(P.pricing, budget=4), "eps"),
    "clipping": (functools.partial(P.ridge, learner="error_feedback"), "privacy"),
    "improvers": (improvers, "effect"),
    **{f"table, {form}": (split(form), "l2") for form in ("consensus", "federated", "game", "market")},
}


@pytest.mark.parametrize("part", PARTS)
def test_the_contract_and_a_resumed_sweep(part, tmp_path):
    factory, key = PARTS[part]
    pp.check_contract(factory(**{key: 0.3}), engine="kernel" if jax.default_backend() == "cpu" else "scan")
    options = {"sweep": {key: [0.3, 0.6]}, "replicates": 4, "metrics": "theta", "save_at": [3, 7]}
    run(factory, steps=7, out=tmp_path, **options)
    resumed, whole = (run(factory, steps=20, out=out, **options) for out in (tmp_path, None))
    jax.tree.map(np.testing.assert_array_equal, resumed.values, whole.values)
