"""Every transformation that optax exports does in SA what it does in a plain loop, or is refused by name."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ppjax as pp
from tests.helpers import thetas

pytestmark = pytest.mark.usefixtures("x64")

MEAN, START, STEPS = np.array([[3.0, -1.0], [0.5, 2.0]]), np.array([[1.0, 0.5], [-0.3, 1.0]]), 7
PROBLEM = pp.Problem(
    pp.SquaredLoss(), pp.Immediate(pp.Gaussian(MEAN, lambda theta: theta / 2, 0.0)), START, target=None
)
INNER = optax.adam(0.1)
ARGUMENTS = {
    **dict.fromkeys(["opt", "inner", "fast_optimizer", "optimizer", "adv_optimizer", "tx", "base_optimizer"], INNER),
    **dict.fromkeys(["every_k_schedule", "max_consecutive_errors", "sync_period"], 2),
    **dict.fromkeys(["max_backtracking_steps", "max_linesearch_steps"], 2),
    **{"mask": True, "freeze_mask": False, "transforms": {"all": INNER}, "param_labels": "all", "measure_name": "size"},
    "should_transform_fn": lambda step, **_: step % 2 == 0,
    "step_size_fn": lambda count: -0.5 / (count + 1),
    "measure": lambda updates: optax.tree.norm(updates),
    "f": lambda updates, params: -updates / 4,
}
SPECIAL = {
    "chain": lambda: optax.chain(optax.clip(0.5), INNER),
    "named_chain": lambda: optax.named_chain(("first", optax.clip(0.5)), ("second", INNER)),
    "inject_hyperparams": lambda: optax.inject_hyperparams(optax.rmsprop)(optax.exponential_decay(0.1, 3, 0.5)),
    "inject_stateful_hyperparams": lambda: optax.inject_hyperparams(optax.adam)(0.1),
    "reduce_on_plateau": lambda: optax.chain(optax.sgd(5.0), optax.contrib.reduce_on_plateau(patience=1)),
}
REFUSED = "lbfgs", "linesearch", "lookahead", "nois", "dpsgd", "private", "sophia", "schedule_free", "sam"
EXPORTED = {
    name: function
    for module in (optax, optax.contrib)
    for name, function in vars(module).items()
    if name == "MultiSteps" or "GradientTransformation" in str(getattr(function, "__annotations__", {}).get("return"))
}


def required(name):
    parameters = inspect.signature(EXPORTED[name]).parameters.values()
    given = {it.name: ARGUMENTS.get(it.name, 0.1) for it in parameters if it.default is it.empty}
    return given | {it.name: 0 for it in parameters if it.name == "key"}


def loop(step, state):
    """Compiled as a whole, as SA's is, so that the state must keep its types."""
    return jax.jit(lambda state: jax.lax.fori_loop(1, STEPS + 1, step, state))(state)


def in_sa(learner):
    learner.validate(PROBLEM)

    def step(k, state):
        return learner.step(PROBLEM, state, (MEAN + state.theta / 2)[None], None, k)

    return loop(step, learner.init(PROBLEM, jnp.asarray(START), jnp.int64(1))).theta


def in_optax(optimizer, steps=STEPS):
    optimizer = optimizer.gradient_transformation() if isinstance(optimizer, optax.MultiSteps) else optimizer
    theta, update = jnp.asarray(START), jax.jit(optax.with_extra_args_support(optimizer).update)
    state = optimizer.init(theta)
    for _ in range(steps):
        gradient = np.asarray(theta) / 2 - MEAN
        updates, state = update(gradient, state, theta, value=np.sum(gradient**2) / 2)
        theta = theta + updates
    return theta


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", EXPORTED)
def test_ready_made_and_as_a_factory(name):
    make = SPECIAL.get(name) or (lambda: EXPORTED[name](**required(name)))
    if any(word in name for word in REFUSED) and name != "scale_by_lbfgs":
        with pytest.raises(pp.PPJaxError, match="SA cannot use optax's"):
            in_sa(pp.SA(optimizer=make()))
        return
    takes_a_step_size = name not in SPECIAL and [*inspect.signature(EXPORTED[name]).parameters][:1] == ["learning_rate"]
    expected = in_optax(EXPORTED[name](0.1) if takes_a_step_size else make())
    learner = pp.SA(0.1, optimizer=EXPORTED[name]) if takes_a_step_size else pp.SA(optimizer=make())
    np.testing.assert_allclose(in_sa(learner), expected, rtol=2e-5, atol=1e-6)  # optax keeps some numbers in float32


@pytest.mark.parametrize(
    ("factory", "flags"),
    [
        (optax.inject_hyperparams(optax.adam), {"b1": 0.5}),
        (optax.sgd, {"momentum": 0.9, "nesterov": True}),
        (optax.adafactor, {"min_dim_size_to_factor": 2, "dtype_momentum": jnp.float32, "momentum": 0.5}),
        (optax.adamw, {"mask": False, "mu_dtype": "float64"}),
    ],
    ids=["injected", "a flag", "a size and a type", "a mask and a name"],
)
def test_a_factory_with_a_schedule_and_any_hyperparameters(factory, flags):
    schedule = pp.InverseTime(1, 4)
    found = thetas(pp.Experiment(PROBLEM, pp.SA(schedule, optimizer=factory, hyperparameters=flags)), steps=STEPS)
    np.testing.assert_allclose(found[-1, 0], in_optax(factory(schedule, **flags)), rtol=2e-5)


def test_a_late_start_moves_the_schedule_on_but_not_adams_bias_correction():
    found = thetas(pp.Experiment(PROBLEM, pp.SA(optimizer=optax.adam(lambda count: 9 / count))), start=50, steps=53)
    np.testing.assert_allclose(found[-1, 0], in_optax(optax.adam(lambda count: 9 / (count + 50)), 3), rtol=1e-5)


def test_a_schedule_that_would_be_read_only_once_is_refused():
    with pytest.raises(pp.PPJaxError, match="rprop reads its step size only at the start"):
        in_sa(pp.SA(pp.InverseTime(1, 4), optimizer=optax.rprop))
