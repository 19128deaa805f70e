import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from ppjax.tracing import columns
from ppjax.tracing.ballast import copied_with_ballast, with_ballast
from ppjax.tracing.lanes import map_lanes
from ppjax.tracing.logistic import sigmoid
from ppjax.tracing.native import natively
from ppjax.tracing.simplify import simplified

pytestmark = pytest.mark.usefixtures("x64")


def test_sigmoid_is_exact_to_rounding():
    x = np.concatenate([np.linspace(-700, 700, 20_001), np.random.default_rng(0).normal(size=10_000)])
    np.testing.assert_allclose(jax.jit(sigmoid)(x), special.expit(x), rtol=1e-15)
    few = np.array([-np.inf, np.inf, np.nan, 0.3, -2])
    np.testing.assert_allclose(jax.vmap(sigmoid)(few), special.expit(few), atol=1e-300)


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


def test_ballast_changes_no_bit():
    # Every value of the low byte, which the ballast is made from, and the values that are not numbers.
    low_bytes = (np.float64(1).view(np.int64) + np.arange(264)).view(np.float64)
    rows = np.concatenate([low_bytes, [np.nan, np.inf, -np.inf, -0.0] * 66])
    for width in 8, 11, 33:
        table = rows.reshape(-1, width)
        for weighed in jax.vmap(with_ballast(lambda row: row)), copied_with_ballast:
            assert np.array(jax.jit(weighed)(table)).tobytes() == table.tobytes()


def test_a_tiny_shift_survives_a_large_base():
    assert simplified(lambda base, shift: (base + shift) - base)(1e8, 1e-12) == 1e-12


def test_map_lanes_is_vmap():
    def function(x, weights, scale):
        matrix = jnp.outer(x, weights)
        loop = jax.lax.fori_loop(0, 3, lambda i, v: v * 0.5 + i, x)
        return (
            jnp.concatenate([scale * x[1:], jnp.ones(2)]),
            matrix.sum(0),
            matrix.T @ loop,
            jnp.sort(x)[0],
            2.0,
            (x > 0).sum(),
        )

    rng = np.random.default_rng(0)
    x, weights, scale = rng.normal(size=(4, 2, 5)), rng.normal(size=(3, 1, 5)), rng.normal(size=(2, 1))
    got = map_lanes(function, 2, *map(jnp.asarray, (x, weights, scale)))
    for i, j in np.ndindex(2, 5):
        for whole, one in zip(got, function(x[:, i, j], weights[:, 0, j], scale[i, 0]), strict=True):
            np.testing.assert_allclose(whole[..., i, j], one, rtol=1e-13)


@pytest.mark.parametrize("length", [15, 16, 33, 64, 100, 1100])
def test_folded_sums_leave_out_no_entry(length):
    x = np.random.default_rng(0).integers(1000, size=(length, 3)).astype(float)
    assert np.array_equal(map_lanes(jnp.sum, 1, jnp.asarray(x)), x.sum(0))
    assert with_ballast(jnp.sum)(x.T) == x.sum()


@given(st.sets(st.integers(0, 15), min_size=1).map(sorted), st.booleans())
def test_work_on_some_columns_is_indexing(some, inverted):
    def function(wide, xp):
        return xp.where(wide > 3, xp.tanh(wide) * wide.sum(), wide[::-1] + np.arange(16.0)) - wide[:1]

    chosen = [column for column in range(16) if column not in some[1:]] if inverted else some
    x = np.arange(1.0, 17)
    wide = x * np.isin(np.arange(16), chosen)
    assert np.array_equal(columns.widen(columns.narrow(x, chosen), chosen, 16), wide)
    within = columns.within(lambda wide: function(wide, jnp), jnp.asarray(x[chosen]), chosen, 16)
    np.testing.assert_allclose(within, function(wide, np)[chosen], rtol=1e-13)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, table: x + jnp.tanh(table[:8, :8] @ x),
        lambda x, table: x + 0 * jnp.floor(table[0, 0]).astype(int),  # an argument that XLA drops
        lambda x, table: jnp.sort(x) + table.sum(0)[:8],
        lambda x, table: x.at[jnp.argmax(x)].add(-1) + jnp.linalg.solve(table[:8, :8], x) / 100,
        lambda x, table: x + (table[:60, :60] @ table[:60, :60])[0, :8] / 100,
        lambda x, table: x + (table[:63, :65] * x[0]).sum(0)[:8] / 100 + (table[:63, :65] + x[1]).max() / 100,
        lambda x, table: x / 2 + jnp.sin(table * x[0])[jnp.argmax(x), :8],
    ],
)
def test_asking_for_native_code_never_changes_a_result(body):
    def loop(x, table):
        return jax.lax.fori_loop(0, 5, lambda _, x: body(x, table), x)

    rng = np.random.default_rng(0)
    x, table = rng.normal(size=8), rng.normal(size=(300, 300))
    np.testing.assert_allclose(
        jax.jit(lambda *args: natively(loop, *args))(x, table), jax.jit(loop)(x, table), rtol=1e-9
    )
