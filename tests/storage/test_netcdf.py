"""Whatever can be computed is stored, and loads back."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppjax as pp
from tests.helpers import run

NAMES = [
    "mlp/~/linear",
    "mlp_~_linear",
    "w",
    "w_stderr",
    "w_replicates",
    "w_dim_0",
    "",
    " padded ",
    "θ\n\x00",
    "x" * 400,
]
DTYPES = "bfloat16 float16 float32 float8_e4m3fn complex64 complex128 bool int8 uint8 uint64".split()


def test_any_name_of_theta_or_of_a_swept_key(tmp_path):
    def loss(theta, z):
        return sum(jnp.sum((theta[name] - number * z) ** 2) for number, name in enumerate(NAMES))

    def build(**keys):
        theta0 = {name: np.zeros(2, jnp.bfloat16) for name in NAMES}
        agents = pp.Immediate(pp.Gaussian(1 / keys["a/b"], lambda theta: 0.0))
        return pp.Experiment(pp.Problem(loss, agents, theta0, target=None), pp.SA(0.1))

    metrics = {"theta": "theta", "odd": lambda now: {"a.b": 1, "a": {"b": 2}, "none": jnp.zeros((0, 2))}}
    result = run(build, steps=20, replicates=3, sweep={"a/b": [2**70, 1]}, metrics=metrics, out=tmp_path)
    loaded = pp.load(tmp_path)
    assert loaded.sweep == result.sweep
    for name in NAMES:
        assert np.array_equal(loaded.values[f"theta.{name}"], result.values["theta"][name])
    assert [loaded.values[name].mean() for name in ("odd.a.b", "odd.a.b_")] == [2, 1]
    assert loaded.values["odd.none"].shape == (*result.finite.shape, 0, 2)


@pytest.mark.slow
def test_any_dtype_of_a_metric_is_kept_and_summed_in_64_bits(tmp_path):
    def as_type(dtype):
        return lambda now: (jnp.abs(now.theta) * (1 + 1j if "complex" in dtype else 1)).astype(dtype)

    metrics = {f"as_{dtype}": as_type(dtype) for dtype in DTYPES}
    metrics |= {
        f"sum_{dtype}": pp.Running(lambda now, it=dtype: jnp.ones((), it)) for dtype in ("bool", "bfloat16", "int8")
    }
    metrics["key"] = lambda now: jax.random.key(now.step)
    options = {"settings": {"sigma": 1}, "replicates": 1000, "metrics": metrics, "out": tmp_path}
    run(steps=500, **options)
    result, loaded = run(**options), pp.load(tmp_path)
    for name, values in result.values.items():
        assert loaded.values[name].dtype == values.dtype
        assert np.array_equal(loaded.values[name], values)
    assert [loaded.values[f"as_{dtype}"].dtype.name for dtype in DTYPES] == DTYPES
    assert loaded.estimate("as_bfloat16").mean[-1] == pytest.approx(loaded.estimate("as_float32").mean[-1], rel=1e-3)
    assert [loaded.estimate(name).mean[-1] for name in metrics if "sum" in name] == [1000] * 3


class Network(pp.Node):
    weight: float

    def __call__(self, x):
        return self.weight * x


def test_theta_may_be_a_module_that_can_be_called(tmp_path):
    agents = pp.Immediate(pp.Gaussian(3.0, lambda model: model(0.5), 0.0))
    problem = pp.Problem(lambda model, z: (model(1.0) - z) ** 2, agents, Network(0.0))
    result = run(pp.Experiment(problem, pp.SA(0.2)), replicates=2, metrics="theta", out=tmp_path)
    assert result.mse[[0, -1]] == pytest.approx([36, 0])
    assert pp.load(tmp_path).values["theta.weight"][-1] == pytest.approx([6, 6])
