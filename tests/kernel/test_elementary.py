import math

import jax
import numpy as np
import pytest
from jax import lax
from scipy import special

from tests.gpu import IS_REAL
from tests.kernel.against_jax import in_kernel

pytestmark = pytest.mark.usefixtures("on_the_cpu_in_x64")

LANES = "threads" if IS_REAL else 8
REFERENCES = {
    lax.exp: np.exp,
    lax.expm1: np.expm1,
    lax.log: np.log,
    lax.log1p: np.log1p,
    lax.tanh: np.tanh,
    lax.logistic: lambda x: np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x))),
    lax.rsqrt: lambda x: 1 / np.sqrt(x),
    lax.sin: np.sin,
    lax.atan: np.arctan,
    lax.erf: np.vectorize(math.erf),
    lax.erfc: np.vectorize(math.erfc),
    lax.erf_inv: lambda x: np.copysign(special.erfinv(x), x),
}


def everywhere(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.concatenate(
        [np.exp(rng.uniform(np.log(4 * limits.tiny), np.log(limits.max), 4000)), 1 - 0.5 ** rng.uniform(0, 53, 1000)]
    )
    sizes = np.concatenate([sizes, *(rng.uniform(0, top, 3000) for top in (1, 6, 30, 750)), [0, 1, np.inf, np.nan]])
    return np.concatenate([sizes, -sizes]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("function", "lanes"),
    [(it, LANES) for it in REFERENCES] + [(it, "threads") for it in (lax.log, lax.tanh, lax.logistic, lax.rsqrt)],
    ids=lambda it: getattr(it, "__name__", it),
)
@np.errstate(all="ignore")
def test_within_a_few_ulp_over_the_whole_range(function, lanes, dtype):
    x, tiny = everywhere(dtype), np.finfo(dtype).tiny
    ours, truth = np.asarray(in_kernel(function, lanes, x)), REFERENCES[function](x.astype(float)).astype(dtype)
    plain = np.isfinite(truth) & (np.abs(truth) > 2 * tiny)
    assert (np.abs(ours - truth) / np.spacing(np.abs(truth)))[plain].max() <= 6
    np.testing.assert_allclose(ours[~plain], truth[~plain], rtol=0, atol=2 * tiny)
    assert np.array_equal(np.signbit(ours[truth == 0]), np.signbit(truth[truth == 0]))


def test_the_gamma_functions():
    x = np.concatenate([np.geomspace(1e-300, 1e300, 1000), np.linspace(-30.01, 30, 2000), [-1, -2, -7, np.inf] * 2])
    value, slope = in_kernel(jax.value_and_grad(lax.lgamma), LANES, x)
    np.testing.assert_allclose(value, special.gammaln(x), rtol=1e-14, atol=1e-14)
    np.testing.assert_allclose(slope, special.digamma(x), rtol=1e-11, atol=2e-14)  # SciPy's own error near a pole
