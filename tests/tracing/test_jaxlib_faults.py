import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppjax as pp

SCRIPT = """
import jax.numpy as jnp, numpy as np, ppjax as pp

def solved(now):
    weights = jnp.tanh(jnp.full((300, 300), now.theta) @ jnp.ones((300, 300)))  # which moves the call to XLA's threads
    matrices = jnp.eye(12) * (2 + weights.mean() ** 2) + jnp.arange(3000.0)[:, None, None] * jnp.eye(12)
    return jnp.linalg.solve(matrices, jnp.ones((3000, 12, 1)))[0].sum() * (2 + weights.mean() ** 2)

result = pp.run(pp.presets.gaussian(), steps=60, save_at=range(60), replicates=2, metrics={"solved": solved}, workers=2)
np.testing.assert_allclose(result.values["solved"], 12)
"""


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the deadlock is in XLA's threads for the CPU")
@pytest.mark.slow
def test_workers_whose_calls_hold_large_batches_of_solves_do_not_deadlock():
    assert subprocess.run([sys.executable, "-c", SCRIPT], timeout=60).returncode == 0


def test_a_product_that_is_summed_over_many_agents_is_right():
    x = np.random.default_rng(0).normal(size=(18_357, 12))

    def loss(theta, z):
        return jnp.sum(z[0] @ jnp.full((12, 40), 0.1)) + jnp.sum((theta - z[0]) ** 2)

    agents = pp.GradientAscent(x, x[:, 0], lambda x, base, y, theta: -jnp.sum((x - base) ** 2), alpha=0.1, active=5)
    experiment = pp.Experiment(pp.Problem(loss, agents, np.ones(12)), pp.SA(1e-3))
    risk = pp.run(experiment, steps=1, replicates=2, metrics=["risk"]).values["risk"][0]
    np.testing.assert_allclose(risk, np.mean(np.sum(4 * x + (1 - x) ** 2, axis=1)))
