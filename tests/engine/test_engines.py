"""The kernel takes what users write and agrees with the scan, or says why not."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ppjax as pp
from ppjax.kernel import cpu
from tests.helpers import population, run

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the kernel is for the CPU")


def probit(x, base, y, theta):
    return jax.scipy.special.log_ndtr((2 * y - 1) * x @ theta) - jnp.sum(jnp.cumsum(x - base) ** 2)


def robust(x, base, y, theta):
    weights = jnp.linalg.solve(jnp.eye(3) + jnp.outer(theta, theta), jnp.sort(x))
    return jnp.arctan(weights @ theta) + jax.lax.lgamma(2 + jax.nn.softplus(x[0])) / 9 - jnp.sum((x - base) ** 2)


class Queue(pp.Chain):
    def init(self, key, theta):
        return jnp.zeros((), jnp.int32), jnp.array(False)

    def draw(self, key):
        return jax.random.key_data(pp.random.stock_key(key))

    def step(self, state, theta, noise, context):
        arrivals = jax.random.poisson(jax.random.wrap_key_data(noise), 2 + jnp.tanh(theta), dtype=jnp.int32)
        length = jax.lax.while_loop(lambda n: n > 4, lambda n: n // 2, state[0] + arrivals)
        return jax.lax.cond(state[1], lambda: length, lambda: length - 1), ~state[1]

    def sample(self, state):
        return 1.0 * state[0]


OWN = {
    "probit": population(probit, 0.1, active=5, constraint=lambda x, base: x.at[1].max(base[1]).at[2].set(base[2])),
    "solve and sort": population(robust, 0.1, active=4, learner=pp.SA(0.02, optimizer=optax.adam, batch=3)),
    "integers": pp.Experiment(pp.Problem(pp.SquaredLoss(), Queue(), 0.0, target=None), pp.SA(0.05)),
    "network": pp.presets.mlp(m=30),
}


@pytest.mark.parametrize("name", OWN)
@pytest.mark.sampled
def test_the_engines_agree_on_a_users_own_functions(name):
    metrics = {"theta": "theta", "steps_taken": pp.Running(lambda now: now.step > 0)}
    kernel, scan = (run(OWN[name], steps=150, replicates=11, metrics=metrics, engine=it) for it in ("auto", "scan"))
    assert (kernel.engine, scan.engine) == ("kernel", "scan")
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-13), kernel.values, scan.values)
    assert kernel.estimate("steps_taken").mean[-1] == 150


def test_an_operation_that_the_kernel_lacks_is_named_and_the_scan_runs(tmp_path, cli):
    def loss(theta, z):
        return (theta - jnp.fft.fft(jnp.stack([z, z])).real[0] / 2) ** 2 / 2

    experiment = pp.presets.gaussian()
    experiment = experiment.replace(problem=experiment.problem.replace(loss=loss, target=None))
    with pytest.raises(pp.PPJaxError, match=r"kernel engine cannot take .*(fft|complex)"):
        run(experiment, engine="kernel")
    assert run(experiment, out=tmp_path / "short").engine == pp.load(tmp_path / "short").engine == "scan"
    with pytest.warns(pp.PPJaxWarning, match=r"cannot take .*(fft|complex).*slower scan engine"):
        run(experiment, steps=10_000, replicates=1000)
    with pytest.raises(SystemExit, match="unknown engine 'kernal'; did you mean 'kernel'"):
        cli("run", "gaussian", "--engine=kernal")


def test_a_run_goes_on_in_the_other_engine(tmp_path):
    experiment = pp.presets.svm(m=30)
    run(experiment, steps=300, engine="scan", out=tmp_path)
    result = run(experiment, out=tmp_path)
    assert result.engine == "kernel and scan"
    np.testing.assert_allclose(result.values["mse"], run(experiment).values["mse"], rtol=1e-9)


def test_where_generated_code_may_not_run_the_scan_does(monkeypatch):
    def forbidden():
        raise PermissionError

    monkeypatch.setattr(cpu.llvm, "check_jit_execution", forbidden)
    monkeypatch.setattr(cpu, "_register", cpu._register.__wrapped__)
    assert run(pp.presets.gaussian(batch=13), steps=5).engine == "scan"


@pytest.mark.parametrize("order", [jax.grad, jax.jacfwd, jax.hessian], ids=["grad", "jacfwd", "hessian"])
@pytest.mark.sampled
def test_a_derivative_in_a_few_numbers_goes_through_the_kernel_and_is_the_scans(order, x64):
    def error(point, engine):
        experiment = pp.presets.gaussian(sigma=point[0], rho=point[1], zbar=10 * point[1])
        return pp.simulate(experiment, 0, steps=100, replicates=8, save_at=(), engine=engine).mse[-1]

    point, derivative = jnp.array([2.0, 0.3]), jax.jit(order(error), static_argnums=1)
    np.testing.assert_allclose(derivative(point, "kernel"), derivative(point, "scan"), rtol=1e-5)
    assert order is jax.hessian or "ppjax_kernel" in derivative.lower(point, "kernel").as_text()
