import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import ppjax as pp
from ppjax.solvers import kinks

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(("size", "box"), [(1, None), (12, None), (5, 0.3)])
def test_least_absolute_deviations_agree_with_a_linear_programme(size, box):
    rng = np.random.default_rng(size)
    x = rng.normal(size=(81, size)) * np.geomspace(1, 30, size)
    y = x @ rng.normal(size=size) + rng.standard_t(2, 81)
    bounds = [(box and -box, box)] * size + [(0, None)] * 162
    exact = optimize.linprog(
        np.r_[np.zeros(size), np.ones(162)], A_eq=np.c_[x, np.eye(81), -np.eye(81)], b_eq=y, bounds=bounds
    )
    project = box and (lambda theta: jnp.clip(theta, -box, box))
    found = jax.jit(lambda start: kinks.maximize(lambda theta: -jnp.abs(x @ theta - y).sum(), start, project))
    np.testing.assert_allclose(found(np.zeros(size)), exact.x[:size], atol=1e-8)


def test_an_unbounded_function_gives_nan():
    assert np.isnan(kinks.maximize(lambda x: 2 * x[0] - jnp.abs(x).sum(), jnp.zeros(2), None)).all()


@pytest.mark.parametrize("ball", [False, True])
@pytest.mark.slow
def test_a_constrained_solve_from_any_start_agrees_with_projected_steps(ball):
    def project(theta):
        return theta * 2 / jnp.maximum(jnp.linalg.norm(theta), 2) if ball else jnp.clip(theta, -2, 2)

    rng = np.random.default_rng(0)
    for _ in range(20):
        mean, shift, theta = 2 * rng.normal(size=3), 0.15 * rng.normal(size=(3, 3)), 20 * rng.normal(size=3)
        problem = pp.Problem(pp.SquaredLoss(), pp.Immediate(pp.Gaussian(mean, shift)), theta, projection=project)
        for _ in range(200):
            theta = mean + shift @ theta
            theta = theta * 2 / max(np.linalg.norm(theta), 2) if ball else np.clip(theta, -2, 2)
        np.testing.assert_allclose(pp.stable_point(problem).theta, theta, atol=1e-9)
