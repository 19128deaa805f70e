import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ppjax as pp
from ppjax.tracing import jumps
from ppjax.tracing.simplify import simplified

pytestmark = pytest.mark.usefixtures("x64")


@jax.custom_jvp
def passed_straight(x):
    return jnp.tanh(x)


passed_straight.defjvps(lambda change, _, x: change)


def slope(function):
    return lambda x, label: jax.grad(simplified(function))(x, label)


KINDS = {
    "smooth": {
        "a kink written with where": lambda x, label: jnp.where(x > label, x, label),
        "a Huber loss's gradient": slope(lambda x, label: optax.huber_loss(x.sum(), label)),
        "a squared hinge's gradient": slope(lambda x, label: jax.nn.relu(1 - label * x.sum()) ** 2),
        "softmax": lambda x, label: jax.nn.log_softmax(x),
        "clipping by norm": lambda x, label: optax.clip_by_global_norm(label).update(x, ())[0],
    },
    "jumps": {
        "a hinge's gradient": slope(lambda x, label: jnp.maximum(0, 1 - x.sum())),
        "a norm's gradient": slope(lambda x, label: jnp.linalg.norm(x)),
        "a match with a label": lambda x, label: 1.0 * ((x.sum() > 0) == label),
        "a small step on a steep slope": lambda x, label: 30 * x + 0.01 * jnp.floor(x),
        "the place of the largest": lambda x, label: x.argmax(),
    },
    "hides a slope": {
        "stop_gradient": lambda x, label: x + jax.lax.stop_gradient(x[::-1]) / 10,
        "a wrong rule": lambda x, label: passed_straight(x),
    },
}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, each in KINDS.items() for name in each])
@pytest.mark.sampled
def test_real_jumps_and_hidden_slopes_are_told_from_harmless_steps(kind, name):
    def look(label):
        def function(chance, x):
            return KINDS[kind][name](x, label)

        assert jumps.misleads(function, np.zeros(3)) == (kind != "smooth")
        assert jumps.has_jump(function, np.zeros(3)) == (kind == "jumps")

    jax.eval_shape(look, 1.0)


def test_a_coin_counts_however_rarely_it_falls():
    def coin(chance, x):
        with jax.named_scope(jumps.dataflow.SAMPLING):
            return x + jax.random.bernoulli(pp.random.as_key(chance), 1e-9 * jax.nn.sigmoid(x))

    assert jumps.has_jump(coin, 0.0)
