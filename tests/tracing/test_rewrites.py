import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from ppjax.tracing import links
from ppjax.tracing.simplify import simplified

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(
    "softplus",
    [
        jax.nn.softplus,
        lambda s: jnp.logaddexp(0, s),
        lambda s: jnp.log1p(jnp.exp(s)),
        lambda s: jnp.log(1 + jnp.exp(s)),
    ],
)
def test_any_spelling_of_softplus_has_the_sigmoid_as_its_slope(softplus):
    x = np.array([-800.0, -3, 0, 0.5, 800])
    value, slope = jax.vmap(jax.value_and_grad(simplified(softplus)))(x)
    np.testing.assert_allclose(value, np.logaddexp(0, x), rtol=1e-14)
    np.testing.assert_allclose(slope, special.expit(x), rtol=1e-14, atol=1e-300)


def test_the_probit_has_its_mills_ratio_as_its_slope():
    x, slope = (
        np.array([-1e4, -50, -25.1, -24.9, -20, -3, 0, 0.5, 9, 30]),
        jax.grad(simplified(jax.scipy.special.log_ndtr)),
    )
    ratio = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
    np.testing.assert_allclose(jax.vmap(slope)(x), ratio, rtol=1e-12)
    np.testing.assert_allclose(jax.vmap(jax.grad(slope))(x[1:]), (-ratio * (x + ratio))[1:], rtol=1e-8)


def test_rewrites_leave_look_alikes_alone():
    def function(a, b):
        return (
            (a + b) - b[::-1],
            (a + b[0]) - a,
            jnp.log(2 + jnp.exp(a)),
            jnp.log1p(a * a),
            a - (b + a),
            jnp.outer(a, b) @ b,
        )

    a, b = np.random.default_rng(0).normal(size=(2, 4))
    for got, expected in zip(simplified(function)(a, b), function(a, b), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-13)


def test_a_tiny_shift_survives_a_large_base():
    assert simplified(lambda base, shift: (base + shift) - base)(1e8, 1e-12) == 1e-12


@pytest.mark.parametrize("function", [jax.nn.softplus, jax.scipy.special.log_ndtr])
def test_jaxs_own_links_are_recognised(function):
    """They go by private names, and a miss would only be slower."""
    equations = jax.make_jaxpr(simplified(function))(jnp.zeros(())).eqns
    (call,) = (it for it in equations if it.primitive.name == "custom_jvp_call")
    assert call.params["call_jaxpr"].jaxpr.debug_info.func_filename == links.__file__
