"""State that stays in the kernel's own order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ppjax.core import rows
from ppjax.kernel.mapping import update_each
from ppjax.kernel.packing import is_packed, pack, unpack

pytestmark = pytest.mark.usefixtures("on_the_cpu_in_x64")


def move(who, state):
    few, whole, small = state
    old = rows.take(few, who)
    return rows.scatter(few, who, old[..., ::-1] + small.sum()), whole / 2 + whole[who[0]], small + old.sum()


@pytest.mark.parametrize("scattered", [False, True])
@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("shape", [(50,), (50, 3), (50, 2, 5), (20_000, 4)], ids=str)
@pytest.mark.sampled
def test_any_packing_gives_what_plain_arrays_do(shape, lanes, scattered):
    rng = np.random.default_rng(0)
    who = np.stack([rng.permutation(50)[:3] for _ in range(16)])
    state = rng.normal(size=(16, *shape)), rng.normal(size=(16, *shape)), rng.normal(size=(16, 2))

    @jax.jit
    def twice(state):
        packed = update_each(move, lanes, jnp.asarray(who), pack(state, lanes, scattered))
        return update_each(move, lanes, jnp.asarray(who), packed)

    packed, expected = twice(state), jax.vmap(move)(who, jax.vmap(move)(who, state))
    assert is_packed(packed[0]) or (lanes, scattered, len(shape)) == (1, False, 1)
    for found in unpack(packed), unpack(jax.tree.map(np.asarray, packed)):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-12, atol=1e-13), found, expected)
