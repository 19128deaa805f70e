import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from ppjax.solvers.ascent import maximize, minimize_tree

pytestmark = pytest.mark.usefixtures("x64")


def test_maximize_agrees_with_scipy_inside_a_box_and_fails_as_nan():
    scales = np.array([1.0, 30.0, 0.1])

    def objective(x):
        return -jnp.sum(scales * (x - 1) ** 2) - jnp.logaddexp(0, 3 * x.sum())

    for project, bounds in (None, None), (lambda x: jnp.clip(x, -0.5, 0.9), [(-0.5, 0.9)] * 3):
        negated = jax.jit(jax.value_and_grad(lambda x: -objective(x)))
        expected = optimize.minimize(negated, np.zeros(3), jac=True, bounds=bounds, tol=1e-15).x
        np.testing.assert_allclose(maximize(objective, jnp.zeros(3), project), expected, atol=1e-6)
    assert not np.isfinite(maximize(jnp.sum, jnp.zeros(2))).any()


def test_a_refit_goes_on_for_as_long_as_a_narrow_valley_takes():
    curvatures = jnp.geomspace(1e-5, 1, 30)

    def loss(x):
        return jnp.sum(curvatures * (x - 1) ** 2)

    assert jnp.isnan(maximize(lambda x: -loss(x), jnp.zeros(30))).all()  # more than an agent is given
    np.testing.assert_allclose(minimize_tree(loss, jnp.zeros(30), None), 1, atol=1e-5)
