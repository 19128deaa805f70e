"""An Equinox network of 3,025 parameters with Adam, against plain `jit(vmap(scan))`, both in float64."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import ppjax as pp
from benchmarks import timing
from benchmarks.by_hand import jax_subset
from benchmarks.cases import agents

M, D, WIDTH, ACTIVE, BATCH, ALPHA, RATE = 4000, 12, 48, 32, 32, 0.5, 1e-3
REPLICATES = 1, 8, 32


def network() -> eqx.nn.MLP:
    with jax.enable_x64(True):
        return eqx.nn.MLP(D, "scalar", WIDTH, 2, jnp.tanh, key=jax.random.key(0))


def loss(model: Any, z: Any) -> Any:
    return optax.sigmoid_binary_cross_entropy(model(z[0]), z[1])


def utility(x: Any, base: Any, y: Any, model: Any) -> Any:
    return model(x) / 10 - jnp.sum((x - base) ** 2) / 2


def build() -> pp.Experiment:
    problem = pp.Problem(loss, pp.GradientAscent(*agents(M, D), utility, ALPHA, active=ACTIVE), network(), target=None)
    return pp.Experiment(problem, pp.SA(RATE, optimizer=optax.adam, batch=BATCH))


def first_scores(model: Any) -> Any:
    return jax.vmap(model)(agents(M, D)[0][:4])


@eqx.filter_jit
def _plain_jax(model: Any, steps: jax.Array, keys: jax.Array, base: jax.Array, y: jax.Array) -> jax.Array:
    (start, rest), adam = eqx.partition(model, eqx.is_array), optax.adam(RATE)

    def batch_loss(weights: Any, z: Any) -> jax.Array:
        return jax.vmap(loss, (None, 0))(eqx.combine(weights, rest), z).mean()

    def step(k: jax.Array, carry: tuple) -> tuple:
        weights, moments, x, key = carry
        key, for_agents, for_learner = jax.random.split(key, 3)
        i = jax_subset(for_agents, M, ACTIVE)
        slopes = jax.vmap(jax.grad(utility), (0, 0, 0, None))(x[i], base[i], y[i], eqx.combine(weights, rest))
        x, i = x.at[i].add(ALPHA * slopes), jax.random.randint(for_learner, (BATCH,), 0, M)
        updates, moments = adam.update(jax.grad(batch_loss)(weights, (x[i], y[i])), moments)
        return optax.apply_updates(weights, updates), moments, x, key

    def replicate(key: jax.Array) -> jax.Array:
        return first_scores(
            eqx.combine(jax.lax.fori_loop(0, steps, step, (start, adam.init(start), base, key))[0], rest)
        )

    return jax.vmap(replicate)(keys)


def measure(replicates: int, duration: float, rounds: int) -> dict[str, Any]:
    experiment, model, metrics = build(), network(), {"scores": lambda now: first_scores(now.theta)}

    def ours(steps: int, count: int = replicates) -> np.ndarray:
        return pp.run(experiment, steps=steps, replicates=count, metrics=metrics, progress=False).values["scores"][-1]

    def theirs(steps: int, count: int = replicates) -> np.ndarray:
        with jax.enable_x64(True):
            keys = jax.random.split(jax.random.key(1), count)
            return np.asarray(_plain_jax(model, jnp.array(steps), keys, *agents(M, D)))

    timing.require_agreement("network", {"pp.run": ours(100, 32), "plain JAX": theirs(100, 32)})
    ours(1), theirs(1)
    steps = timing.steps_for(theirs, 2 * duration)
    times = timing.interleaved({"pp.run": lambda: ours(steps), "plain JAX": lambda: theirs(steps)}, rounds)
    return {"replicates": replicates, "ns": {name: 1e9 * time / steps / replicates for name, time in times.items()}}


def measure_metrics(rounds: int) -> dict[str, float]:
    """Seconds for one save of each metric, and for every agent's best response alone."""
    experiment, saves = build(), 10
    population = experiment.problem.agents
    run = functools.partial(pp.run, experiment, steps=saves, save_at=range(1, saves), replicates=1, progress=False)

    @jax.jit
    def responses(population: pp.GradientAscent, model: Any) -> jax.Array:
        return jax.vmap(lambda traits: population.agent(traits).best_shift(model))(population.traits())

    def respond() -> None:
        with jax.enable_x64(True):
            for _ in range(count):
                responses(population, experiment.problem.theta0).block_until_ready()

    count = len(run().steps)
    calls = {name: functools.partial(run, metrics=name) for name in ("theta", "mean_field", "risk")}
    calls["responses"] = respond
    timing.interleaved(calls, 1)  # to compile
    times = timing.interleaved(calls, rounds)
    loop = times.pop("theta")
    return {name: (time - loop * (name != "responses")) / count for name, time in times.items()}
