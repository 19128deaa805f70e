import jax
import pytest


@pytest.fixture
def on_the_cpu_in_x64(x64):
    with jax.default_device(jax.devices("cpu")[0]):
        yield
