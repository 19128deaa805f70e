import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ppjax.tracing import counters

pytestmark = pytest.mark.usefixtures("x64")


def test_only_single_numbers_that_follow_from_the_counter_are_worked_out_ahead():
    weights = jnp.arange(5.0)

    def body(k, state):
        rate, wave = weights.sum() / (3 + k), jnp.sin(k * weights)
        return {"x": state["x"] * rate + wave, "late": k > 4, "k": k}

    state = {"x": jnp.ones(5)}
    ahead, rest = counters.split(body, jnp.int64(0), state)
    found = ahead(k := jnp.int64(7))
    assert sorted(map(float, found)) == [1, 1, 7]  # the rate, k > 4, and k as a float
    jax.tree.map(np.testing.assert_array_equal, rest(found, k, state), body(k, state))


def test_a_loop_that_might_not_end_waits_for_its_own_turn():
    def body(k, x):
        return x + jax.jit(lambda k: jax.lax.while_loop(lambda n: n < 10, lambda n: n + (k < 5), 0))(k)

    ahead, rest = counters.split(body, jnp.int64(0), 1.0)
    assert ahead(jnp.int64(2)) == []
    assert rest([], jnp.int64(2), 1.0) == 11
