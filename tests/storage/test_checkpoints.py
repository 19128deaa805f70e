"""Each replicate's state is stored by name, and goes on in any tiling."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppjax as pp
from ppjax.runner.job import Job, Pace
from ppjax.storage.checkpoints import Checkpoints
from ppjax.storage.records import Record
from tests.helpers import run


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(1, 8), st.booleans()), min_size=1, max_size=12))
def test_the_files_hold_each_replicates_latest_record_and_no_more(tmp_path_factory, puts):
    folder, latest = tmp_path_factory.mktemp("checkpoints"), {}
    checkpoints = Checkpoints(folder, "run", lambda: None)
    for done, (first, count, flush) in enumerate(puts):
        numbers = np.arange(first, first + count)
        checkpoints.put(
            [Record(0, range(first, first + count), done, (0,), {"a": numbers[None]}, {"b": numbers + done})]
        )
        latest |= dict.fromkeys(numbers.tolist(), done)
        if flush:
            checkpoints.flush()
    checkpoints.flush()

    loaded = Checkpoints(folder, "run", lambda: None)
    loaded.load(shapes=None)
    found = [row for it in loaded.records for row in zip(it.replicates, it.saved["a"][0], it.state["b"], strict=True)]
    assert found == [(number, number, number + done) for number, done in sorted(latest.items())]
    assert all(loaded.live.values())


class Walkers(pp.Population):
    """Their state has a key of its own, and a dtype that NumPy lacks."""

    start: pp.PerAgent

    def init(self, key, theta):
        return {"key": pp.random.stock_key(key), "a/b": self.start.astype(jnp.bfloat16)}

    def step(self, state, theta, noise, context):
        key, used = jax.random.split(state["key"])
        return {"key": key, "a/b": (state["a/b"] / 2 + jax.random.uniform(used, (2,))).astype(jnp.bfloat16)}

    def sample(self, state):
        return state["a/b"].astype(float)


def walkers():
    problem = pp.Problem(
        pp.SquaredLoss(), Walkers(pp.PerAgent(np.ones((5, 2))), active=2), np.zeros(2), target=np.ones(2)
    )
    return pp.Experiment(problem, pp.SA(0.1))


@pytest.mark.parametrize("experiment", [pp.presets.gaussian(batch=2), walkers()], ids=["chain", "population"])
def test_tiles_that_stopped_at_different_steps_go_on_as_one(experiment, tmp_path, monkeypatch, work):
    advance = Job.advance

    def until_its_turn_is_up(job):
        if job.first and job.done >= 100 * job.first:  # the first tile finishes
            last = job.records(with_state=True)
            job.written, job.records = len(job.stops), lambda with_state: last
            return 0
        return advance(job)

    def failing(batch, number):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Pace, "learn", lambda *_: None)
        patch.setattr(Job, "advance", until_its_turn_is_up)
        patch.setattr("ppjax.runner.batch.Batch._collect", failing)
        with pytest.raises(KeyboardInterrupt):
            run(experiment, replicates=12, workers=4, out=tmp_path, engine="scan")
    records = [
        it for path in tmp_path.glob("*/*.npz") for it in json.loads(np.load(path)["index"].tobytes())["records"]
    ]
    assert sorted(it["done"] for it in records)[-4:] == [304, 608, 912, 1000]
    assert set(records[0]) == {"point", "first", "count", "done", "steps", "saved", "state", "ends"}
    assert "learner/theta" in [name for name, _, _ in records[0]["state"]]

    work.clear()
    resumed = run(experiment, replicates=12, workers=1, out=tmp_path)
    assert sum(work) <= 16 * (1000 - 304)  # one after another, they would take 8 or 16 times 696 + 392 + 88
    np.testing.assert_allclose(
        resumed.values["mse"], run(experiment, replicates=12, workers=1).values["mse"], rtol=1e-4, atol=1e-6
    )
