import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ppjax as pp
from tests.helpers import thetas

# With no noise, a run can be followed step by step.
PROBLEM = pp.Problem(pp.SquaredLoss(), pp.Immediate(pp.Gaussian([3.0, -1.0], 0.5, 0.0)), [1.0, 1.0], target=[6.0, -2.0])


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adam(optax.cosine_decay_schedule(0.3, 30)),
        optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(0.2, momentum=0.8)),
        optax.MultiSteps(optax.sgd(optax.linear_schedule(0.5, 0.1, 5)), 3).gradient_transformation(),
        optax.inject_hyperparams(optax.rmsprop)(optax.exponential_decay(0.1, 10, 0.5)),
        optax.adafactor(0.1),
        optax.polyak_sgd(0.5),
    ],
    ids="adam chain multi_steps injected adafactor polyak".split(),
)
@pytest.mark.sampled
def test_a_ready_made_optimiser_steps_as_it_does_in_a_plain_loop(optimizer, x64):
    theta, optimizer = jnp.ones(2), optax.with_extra_args_support(optimizer)
    state = optimizer.init(theta)
    for _ in range(20):
        gradient = theta - (np.array([3.0, -1.0]) + 0.5 * theta)
        updates, state = optimizer.update(gradient, state, theta, value=gradient @ gradient / 2)
        theta = theta + updates
    np.testing.assert_allclose(
        thetas(pp.Experiment(PROBLEM, pp.SA(optimizer=optimizer)), steps=20)[-1, 0], theta, rtol=1e-5
    )


def test_a_factory_gives_what_the_ready_made_optimiser_does():
    factory = pp.SA(0.1, optimizer=optax.adam, hyperparameters={"b1": 0.5})
    paths = [
        thetas(pp.Experiment(PROBLEM, learner), steps=30)
        for learner in (factory, pp.SA(optimizer=optax.adam(0.1, b1=0.5)))
    ]
    np.testing.assert_allclose(*paths, rtol=1e-12)


def test_optax_counts_past_its_own_32_bits():
    start = 2**32 - 2
    learner = pp.SA(optimizer=optax.sgd(lambda count: 1 / (count - start + 2)))
    path = thetas(pp.Experiment(PROBLEM, learner), start=start, steps=start + 5)
    assert path[-1, 0, 0] - 6 == pytest.approx(-5 * np.prod(1 - 0.5 / np.arange(2, 7)), rel=1e-12)


@pytest.mark.parametrize(
    ("learner", "name"),
    [
        (pp.SA(optimizer=optax.lbfgs()), "lbfgs"),
        (pp.SA(0.1, optimizer=optax.lbfgs), "lbfgs"),
        (pp.SA(optimizer=optax.noisy_sgd(0.1, key=0)), "noisy_sgd"),
        (pp.SA(optimizer=optax.lookahead(optax.sgd(0.1), 5, 0.5)), "lookahead"),
        (pp.SA(lambda count: 0.1 if count < 5 else 0.01), "schedule <lambda> branches"),
    ],
)
def test_what_cannot_work_is_refused_by_name(learner, name):
    with pytest.raises(pp.PPJaxError, match=name):
        pp.simulate(pp.Experiment(PROBLEM, learner), 0, steps=5)


class Prober(pp.Learner):
    """Deploys a point beside its iterate, and keeps the loss that it sees there."""

    def deploy(self, problem, state, noise, k):
        return state + k

    def step(self, problem, state, samples, noise, k):
        return jnp.full(2, problem.batch_loss(self.deploy(problem, state, noise, k), samples))


def test_a_learner_may_deploy_another_point_and_see_loss_values():
    deployed = np.array([2.0, 2.0])
    expected = np.sum((np.array([3, -1]) - 0.5 * deployed) ** 2) / 2
    np.testing.assert_allclose(thetas(pp.Experiment(PROBLEM, Prober()), steps=1)[-1, 0], expected)
