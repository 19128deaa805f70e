"""Each lowering rule against JAX itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

import ppjax as pp
from ppjax.core import rows
from ppjax.kernel.ir import Unsupported
from tests.kernel.against_jax import assert_as_jax, in_kernel

pytestmark = pytest.mark.usefixtures("on_the_cpu_in_x64")

FLOATS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.5,
    1e-30,
    300.7,
    -(2.0**31),
    2.0**31,
    2.0**63,
    -1e30,
    np.inf,
    -np.inf,
    np.nan,
]
DTYPES = "bool int8 uint8 int16 int32 uint32 int64 uint64 float32 float64".split()


def awkward(dtype):
    if dtype.startswith("float"):
        return np.array(FLOATS, dtype)
    limits = np.iinfo("uint8" if dtype == "bool" else dtype)
    numbers = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, -1, -2, -7, limits.min, limits.max, limits.max - 1]
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype)


def normals(*shape):
    return np.random.default_rng(0).normal(size=(8, *shape))


def integers(low, high, *shape):
    return np.random.default_rng(1).integers(low, high, (8, *shape))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled
def test_arithmetic_on_every_pair_of_awkward_values(dtype):
    binary = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min]
    unary = [lambda x, to=to: x.astype(to) for to in DTYPES]
    if dtype != "bool":
        binary += [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lambda a, b: lax.clamp(a, b, a + a)]
        binary += [lambda a, b: lax.select_n(jnp.int32(a > 0) + jnp.int32(b > 0), a, b, a + b)]
        unary += [jnp.negative, jnp.abs, lax.sign, lax.square, lambda x: x**3, lambda x: x**0]
        unary += [lambda x: lax.bitcast_convert_type(x, jnp.uint8)]
    if dtype.startswith("float"):
        unary += [lax.floor, lax.ceil, lax.round, jnp.round, lax.sqrt, lax.is_finite, lambda x: x**-2]
    else:
        binary += [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
        unary += [lax.bitwise_not]
    if "int" in dtype:
        binary += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
        unary += [lax.population_count]
    a, b = map(np.ravel, np.meshgrid(awkward(dtype), awkward(dtype)))
    assert_as_jax(lambda a, b: [f(a, b) for f in binary] + [f(a) for f in unary], a, b, rtol=0)


@pytest.mark.parametrize("shape", [(2, 3), (8, 9), (3, 70), (70, 3)], ids=str)
@pytest.mark.sampled
def test_shapes_and_reductions_spelt_out_and_looped(shape):
    def function(x):
        y = jnp.sin(x) * x[0]
        return [
            *(y.T, y[::-1, ::2], y.reshape(-1), y.T.reshape(shape), y[None, :, None], jnp.tile(y, (2, 1))),
            *(jnp.concatenate([y, x[:, :1], y[:, :0]], 1), jnp.stack([x, y], 1), jnp.split(y, [1], 1)),
            lax.pad(y, 7.0, [(1, -1, 0), (-1, 2, 2)]),
            *(f(y, axis) for f in (jnp.sum, jnp.max, jnp.argmin, jnp.cumsum, jnp.sort) for axis in (0, 1)),
            *(y.sum(), jnp.prod(1 + y / 9), (y > 1).any(0), (y < 2).all(), (y > 0).sum(1), y[:, :0].sum(1)),
            *(y @ x.T, x.T @ y, jnp.einsum("ij,ij->j", x, y), lax.cummax(y, 1, reverse=True), lax.top_k(y, 2)),
            y - y.mean(0) - y.mean(1, keepdims=True),
        ]

    assert_as_jax(function, normals(*shape), atol=1e-13)


def test_sorting_and_choosing_among_ties_and_nans():
    x = np.random.default_rng(0).choice([np.nan, 0.0, -0.0, 1.0, -np.inf, 1.0, 2.0], (16, 6))
    assert_as_jax(
        lambda x: [jnp.sort(x), jnp.argsort(x), jnp.argmax(x), jnp.argmin(x), jnp.lexsort((x[::-1], x))], x, rtol=0
    )
    assert_as_jax(lambda x: jnp.searchsorted(jnp.array([-1.0, 0.0, 1.0, 5.0]), x), x)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16", "bool"])
@pytest.mark.parametrize("shape", [(5, 3), (30, 1), (30, 3), (30, 7), (6, 65)], ids=str)
@pytest.mark.sampled
def test_an_index_out_of_range_does_what_jax_does(shape, dtype):
    def function(x, i, huge):
        new = x[::-1][: len(i)]
        ends = [x.at[i].get(mode=mode) for mode in ("clip", "fill")] + [x[huge], x[i, i % 2], x[:, i[0]]]
        ends += [lax.dynamic_slice(x, (i[0], i[1]), (2, 1)), lax.dynamic_update_slice(x, new[:2], (huge, huge * 0))]
        ends += [
            x.at[i].min(new) if dtype == "bool" else x.at[i].add(new),
            x.at[i].max(new, mode="clip"),
            x.at[i[0]].set(new[0]),
            x.at[huge, 0].set(x[0, 1 % shape[1]]),
        ]
        return [*ends, x.at[1, -1].set(x[0, 0]), jnp.take_along_axis(x, i[:, None], 0), x]

    huge = np.array([0, 1, -1, 4, 2**31 - 1, -(2**31), 100, -100], np.int32)
    assert_as_jax(
        function,
        (4 * normals(*shape)).round().astype(dtype),
        integers(-40, 40, 4).astype(np.int32),
        huge,
        lanes=(1, 4, 8, "threads"),
    )


@pytest.mark.parametrize("size", [3, 70])
def test_loops_and_branches_in_which_lanes_disagree(size):
    def function(x, n):
        def turn(carry):
            a, b, count = carry
            return b[::-1] + a.mean(), (a / 2).at[count].add(b[0]), count + 1

        def swap(carry, row):
            return (carry[1] * row, jnp.roll(carry[0], 1)), carry[0].sum() + row

        branches = [jnp.cos, lambda x: x - x.max(), lambda x: lax.fori_loop(0, n, lambda i, x: x.at[i].mul(2), x)]
        return [
            lax.while_loop(lambda carry: carry[2] < n, turn, (x, x, 0)),
            lax.fori_loop(0, 3, lambda _, carry: turn(carry), (x, jnp.ones(size), 0)),
            lax.scan(swap, (x, x + 1), x[:3], reverse=True),
            jax.vmap(lambda start: lax.while_loop(lambda y: y < n, lambda y: y + 0.7, start))(x),
            lax.switch(n - 1, branches, x),
            lax.cond(x[0] > 0, lambda: x, lambda: jnp.zeros(size)),
            x,
        ]

    assert_as_jax(function, normals(size), integers(0, 6), atol=1e-13)


def test_functions_that_each_version_of_jax_builds_from_other_primitives():
    def function(x):
        tails = jax.scipy.special.log_ndtr(jnp.stack([x, -25 - x * x])), jax.scipy.special.ndtri(jax.nn.sigmoid(x))
        return (
            *tails,
            jnp.polyval(jnp.array([1.0, -2, 5]), x),
            jnp.log2(x * x),
            jax.grad(jnp.tanh)(x),
            2.0**x,
            jax.nn.gelu(x),
        )

    assert_as_jax(function, normals(), rtol=1e-11)


def test_small_linear_algebra():
    def function(a, b):
        positive, solve = a @ a.T + jnp.eye(4), jax.scipy.linalg.solve_triangular
        triangular = [solve(positive, b, lower=lower, trans=trans) for lower in (0, 1) for trans in (0, 1)]
        from_right = lax.linalg.triangular_solve(positive, b.T, unit_diagonal=True)
        return jnp.linalg.solve(a, b), jnp.linalg.slogdet(a), jnp.linalg.cholesky(positive), triangular, from_right

    assert_as_jax(function, normals(4, 4), normals(4, 2), rtol=1e-10)
    assert_as_jax(jnp.linalg.cholesky, normals(2, 2))


@pytest.mark.parametrize("kind", ["threefry", "splitmix"])
@pytest.mark.slow
def test_the_samplers_draw_what_they_do_in_jax(kind):
    def function(seed):
        key = jax.random.key(seed) if kind == "threefry" else pp.random.as_key(seed.astype(jnp.uint64))
        a, b = jax.random.split(jax.random.fold_in(key, seed))
        return [
            *(jax.random.normal(a, (70,)), jax.random.uniform(b, (), jnp.float32), jax.random.randint(a, (2,), -3, 9)),
            *(jax.random.permutation(a, 5), jax.random.categorical(b, jnp.arange(3.0)), jax.random.gamma(a, 0.7)),
            jax.random.poisson(pp.random.stock_key(b), 3.0 * seed),
        ]

    assert_as_jax(function, np.arange(8), lanes=[8, "threads"], rtol=1e-11)


MOVES = {
    "own row": lambda old, table, who: old * 2 + jnp.tanh(old.sum(1, keepdims=True)),
    "other columns": lambda old, table, who: old[:, ::-1] + old[:, :1],
    "other rows": lambda old, table, who: old + old[::-1],
    "rows of others": lambda old, table, who: old + rows.take(table, jnp.roll(who, 1)),
    "all the table": lambda old, table, who: old + table[: len(who)] - table.mean(0),
    "a view": lambda old, table, who: table[: len(who)],
}


@pytest.mark.parametrize("shape", [(14, 3), (70, 3), (70, 65), (5, 65)], ids=str)
@pytest.mark.parametrize("move", MOVES)
@pytest.mark.sampled
def test_rows_that_are_rewritten_in_place_read_only_old_values(move, shape):
    def function(x, orders):
        def turn(table, who):
            old = rows.take(table, who)
            wide = jnp.tanh(old[:, :, None] * old[:, None, :3]).sum(2)
            new = MOVES[move](old, table, who)
            return rows.scatter(table, who, new if move == "a view" else new + wide), None

        def remembering(table, who):
            return turn(table, who)[0], rows.take(table, who)

        return lax.scan(turn, x, orders), lax.scan(remembering, x, orders)

    orders = np.argsort(normals(2, shape[0]))[..., 1:]
    assert_as_jax(function, normals(*shape), orders, atol=1e-12)


OPERATIONS = [
    lambda a, b, i: a * b + 1,
    lambda a, b, i: jnp.tanh(a - b[::-1]),
    lambda a, b, i: a - b.sum(0) / 50,
    lambda a, b, i: a * jnp.cos(b.sum(1, keepdims=True)),
    lambda a, b, i: a.at[i].set(b[i + 1] + a[i - 1]),
    lambda a, b, i: b.at[jnp.stack([i, 2 * i])].add(a[:2]),
    lambda a, b, i: a.T.reshape(a.shape) + b[i],
    lambda a, b, i: jnp.where(a > b, a, jnp.roll(b, 1, 0)),
    lambda a, b, i: lax.dynamic_update_slice(a, b[1:3], (i, i * 0)),
    lambda a, b, i: lax.cond(a[0, 0] > 0, lambda: a, lambda: b / 2),
    lambda a, b, i: lax.fori_loop(0, 2, lambda _, c: c / 2 + b, a),
    lambda a, b, i: a,
    lambda a, b, i: a * jnp.exp(jnp.broadcast_to(b[i] / 9, a.shape)) + jnp.full(a.shape, i / 2) ** 2,
    lambda a, b, i: jnp.ones(a.shape).at[i].set(b[0]),
]
LINE = st.tuples(st.integers(0, len(OPERATIONS) - 1), *[st.integers(0, 2)] * 3)


@settings(max_examples=20)
@given(st.lists(LINE, min_size=2, max_size=8), st.sampled_from([(4, 2), (21, 3), (4, 44)]), st.sampled_from([1, 8]))
@pytest.mark.slow
def test_random_programs_that_reuse_memory_in_a_loop(lines, shape, lanes):
    def turn(arrays, i):
        arrays = list(arrays)
        for operation, a, b, result in lines:
            arrays[result] = OPERATIONS[operation](arrays[a], arrays[b], i)
        return arrays, arrays[0][0]

    def function(x, indices):
        return lax.scan(turn, [x[0], x[1], x[0]], indices)

    assert_as_jax(function, normals(2, *shape) / 2, integers(0, 4, 2), lanes=[lanes], rtol=1e-9, atol=1e-11)


def test_a_replicates_bits_depend_on_neither_its_lane_nor_a_neighbour_that_diverges():
    def function(x):
        return lax.while_loop(lambda x: jnp.sum(x * x) < 50, lambda x: x * 1.1 + jnp.tanh(x.sum()) / 3, x)

    x = np.concatenate([normals(5), normals(5) / 3])
    alone, order = in_kernel(function, 16, x), np.random.default_rng(0).permutation(16)
    x[::3] = np.array([np.nan, np.inf, 1e308, -np.inf, np.nan, 1e200])[:, None]
    healthy = order % 3 > 0
    assert np.array_equal(in_kernel(function, 16, x[order])[healthy], alone[order][healthy])


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (jnp.linalg.eigvalsh, "eigh"),
        (lambda x: jax.debug.print("{}", x) or x, "debug"),
        (lambda x: (x * 1j).real, "complex"),
    ],
)
def test_what_it_cannot_do_is_named(function, named):
    with pytest.raises(Unsupported, match=named):
        in_kernel(function, 8, normals(2, 2))
