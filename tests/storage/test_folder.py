"""A folder belongs to one request, and to code that computes one thing."""

import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import ppjax as pp
from tests.helpers import cell, contents, run

STUDY = """
import typing

PENALTY = 0.125
TABLE = pd.DataFrame({"weight": [1.0, 2.0]})

class Memory(typing.NamedTuple):
    fast: float
    slow: float

class Base(pp.Chain):
    DRAG = 0.5
    def pull(self, theta): return 0.25 * theta

class Agents(Base):
    level: float
    def init(self, key, theta): return Memory(fast=jnp.zeros(2), slow=jnp.ones(2))
    def draw(self, key): return pp.random.normal(key, (2,))
    def step(self, state, theta, noise, context):
        goal = self.level + self.pull(theta) + jax.lax.cond(context.step > 900, late, lambda: 0.0)
        return Memory(fast=self.DRAG * state.fast + noise, slow=0.875 * state.slow + goal / 8)
    def sample(self, state): return state.fast + state.slow

def late(): return 3.5

def loss(theta, z):
    error = TABLE.weight.to_numpy() @ (theta - z) ** 2
    return error + sum(PENALTY * theta[i] ** 2 for i in range(2))

def build():
    problem = pp.Problem(loss, Agents(level=1.5), np.zeros(2), target=np.ones(2))
    return pp.Experiment(problem, pp.SA(optimizer=optax.MultiSteps(optax.sgd(0.01), 4)))
"""


def study(*edits, **options):
    source = STUDY
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return run(cell(source, pd=pd)["build"], **{"replicates": 8, "metrics": "theta"} | options)


@pytest.fixture(scope="module")
def stored_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    study(out=folder)
    return folder


@pytest.fixture
def folder(stored_study, tmp_path):
    return shutil.copytree(stored_study, tmp_path / "study")


def as_if_upgraded(folder):
    """Another JAX writes every program differently."""
    manifest = json.loads((folder / "run.json").read_text())
    manifest["toolchain"]["jax"] = "0.0.1"
    for program in manifest["programs"].values():
        program |= {"parts": dict.fromkeys(program["parts"], "0"), "nameless": "0"}
    (folder / "run.json").write_text(json.dumps(manifest))


def require_refusal(folder, message, *edit):
    before = contents(folder)
    with pytest.raises(pp.PPJaxError, match=message):
        study(*edit, out=folder, steps=1200)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("0.125", "0.126"), "problem.loss has changed"),
        (("[1.0, 2.0]", "[1.0, 2.5]"), "problem.loss has changed"),
        (("range(2)", "range(1)"), "problem.loss has changed"),
        (("0.25 *", "0.26 *"), "problem.agents.step has changed"),
        (("DRAG = 0.5", "DRAG = 0.6"), "problem.agents.step has changed"),
        (("3.5", "3.6"), "problem.agents.step has changed"),
        (("> 900", "> 901"), "problem.agents.step has changed"),
        (("0.875 * state.slow", "0.875 * state.fast"), "problem.agents.step has changed"),
        (("slow=jnp.ones", "slow=jnp.zeros"), "problem.agents.init has changed"),
        (("pp.random.normal", "jax.random.normal"), "problem.agents.draw has changed"),
        (("state.fast + state.slow", "state.fast - state.slow"), "problem.agents.sample has changed"),
        (("0.01), 4", "0.01), 5"), "learner.step has changed"),
        (("target=", "projection=pp.Partial(jnp.minimum, 1e9), target="), "problem.projection has changed"),
        (("level=1.5", "level=2"), "problem.agents.level was 1.5, and is now 2"),
        (("level=1.5", "level=2", "level", "height"), "has changed"),
        (("np.zeros(2), t", "np.ones(2), t"), "the data in problem.theta0 have changed"),
    ],
)
def test_an_edit_is_refused_and_its_part_is_named(edit, message, folder):
    require_refusal(folder, message, *edit)


@pytest.mark.parametrize(
    "edit",
    [
        ("def loss(theta, z):", "def loss(theta, z):\n    # a comment\n    unused = jnp.sin(theta)"),
        ("loss", "cost", "error", "gap", "Agents", "People", "Memory", "Trace", "PENALTY", "L2"),
        ("def loss", "@jax.jit\ndef loss"),
        ("    fast: float\n    slow: float", "    slow: float\n    fast: float"),
        ("level", "height"),
        ("fast", "z_new", "slow", "a_new", "    z_new: float\n    a_new: float", "    a_new: float\n    z_new: float"),
    ],
    ids=["comment", "names", "jit", "field order", "a field's name", "the state's names and order"],
)
@pytest.mark.sampled
def test_an_edit_that_computes_the_same_is_no_obstacle(edit, folder):
    longer = study(*edit, out=folder, steps=1200)
    np.testing.assert_allclose(longer.values["theta"], study(steps=1200).values["theta"], rtol=1e-12)
    assert pp.load(folder).steps[-1] == 1200


def test_after_an_upgrade_the_same_code_is_replayed_once_and_goes_on(folder, work):
    as_if_upgraded(folder)
    study(out=folder)
    assert 0 < sum(work) <= 8 * 1000
    work.clear()
    longer = study(out=folder, steps=1200)
    assert sum(work) == 8 * 200
    assert np.array_equal(longer.values["theta"], study(steps=1200).values["theta"])


@pytest.mark.parametrize("checkpoints", [True, False], ids=["checkpoints", "results alone"])
def test_an_upgrade_does_not_hide_an_edit_to_a_late_branch(checkpoints, folder):
    as_if_upgraded(folder)
    if not checkpoints:
        shutil.rmtree(folder / "checkpoints")
    require_refusal(folder, "gives another (mse|theta) at step 1,000", "3.5", "3.6")


def test_an_upgrade_that_rounds_differently_does_not_orphan_a_chaotic_run(tmp_path):
    source = """
class Logistic(pp.Chain):
    def init(self, key, theta): return jax.random.uniform(key)
    def step(self, state, theta, noise, context): return RATE * state * (1 - state)
experiment = pp.Experiment(pp.Problem(pp.SquaredLoss(), Logistic(), 0.0, target=None), pp.SA(0.1))
"""
    before = run(cell(source, RATE=3.9)["experiment"], replicates=6, out=tmp_path)
    as_if_upgraded(tmp_path)
    with pytest.raises(pp.PPJaxError, match="gives another theta"):
        run(cell(source, RATE=3.901)["experiment"], replicates=6, out=tmp_path)
    rounded = cell(source, RATE=3.9 + 1e-13)["experiment"]
    assert not np.allclose(run(rounded, replicates=6).values["theta"], before.values["theta"], rtol=0.01)
    assert np.array_equal(run(rounded, replicates=6, out=tmp_path).values["theta"], before.values["theta"])


def test_what_a_callback_does_is_checked_by_replay(tmp_path):
    def build(level):
        def sampler(key, theta):
            shape = jax.ShapeDtypeStruct((), np.float32)
            return jax.pure_callback(
                lambda x: np.full(np.shape(x), level, np.float32), shape, theta, vmap_method="expand_dims"
            )

        return pp.Experiment(
            pp.Problem(pp.SquaredLoss(), pp.Immediate(pp.Sampled(sampler)), 0.0, target=0.0), pp.SA(1.0)
        )

    for _ in range(2):
        assert run(build(2.0), steps=5, replicates=2, out=tmp_path).mse[-1] == 4
    assert run(build(3.0), steps=5, replicates=2).mse[-1] == 9
    with pytest.raises(pp.PPJaxError, match="gives another mse at step 1 "):
        run(build(3.0), steps=5, replicates=2, out=tmp_path)


def test_with_no_folder_named_an_edited_study_gets_a_new_one_and_the_old_is_found_again(cli, tmp_path):
    def folder_for(source):
        (tmp_path / "mine.py").write_text(
            "import jax, jax.numpy as jnp, numpy as np, optax, pandas as pd, ppjax as pp" + source
        )
        return cli("run", "mine.py:build", "--steps=1000", "--replicates=6").split()[-1]

    first, edited = folder_for(STUDY), folder_for(STUDY.replace("0.125", "0.5"))
    assert edited == first + "-2"
    assert not np.allclose(pp.load(first).mse, pp.load(edited).mse)
    assert folder_for(STUDY + "# a comment") == first
    shutil.rmtree(first)
    assert folder_for(STUDY.replace("0.125", "0.5")) == edited


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0, and is now 1"),
        ({"settings": {"rho": 0.2}}, "rho was the default, and is now 0.2"),
        ({"sweep": {"rho": [0.1]}}, "sweep was"),
        ({"steps": 500}, "can grow but not shrink"),
        ({"replicates": 8}, "can grow but not shrink"),
        ({"save_at": [5]}, "saved at other steps"),
        ({"metrics": "theta"}, "metrics was"),
        ({"experiment": pp.presets.svm}, "experiment was gaussian, and is now svm"),
    ],
)
def test_another_configuration_is_refused_and_nothing_is_touched(change, message, finished):
    before = contents(finished)
    with pytest.raises(pp.PPJaxError, match=message):
        run(out=finished, **change)
    assert before == contents(finished)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    run(out=folder)
    return folder


@pytest.mark.parametrize("damage", ["flipped bit", "cut short", "pickle"])
def test_a_damaged_checkpoint_is_named_and_set_aside(damage, tmp_path):
    expected = run(out=tmp_path)
    victim = next((tmp_path / "checkpoints").glob("*.npz"))
    content = bytearray(victim.read_bytes())
    content[len(content) // 2] ^= 1
    victim.write_bytes(content[:100] if damage == "cut short" else content)
    if damage == "pickle":
        np.savez(victim, index=np.array([print], object))
    damaged = victim.read_bytes()
    with pytest.warns(pp.PPJaxWarning, match=f"{victim.name} is damaged .* set aside"):
        assert np.array_equal(run(out=tmp_path).values["mse"], expected.values["mse"])
    run(out=tmp_path, steps=1200)
    assert (tmp_path / "checkpoints/damaged" / victim.name).read_bytes() == damaged


def test_a_folder_with_someone_elses_results_is_left_alone(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(pp.PPJaxError, match=r"summary\.csv exists"):
        run(out=tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"


def test_a_run_that_cannot_start_does_not_claim_its_folder(tmp_path):
    with pytest.raises(pp.PPJaxError, match="could not be solved"):
        run(settings={"eps": 1}, out=tmp_path)
    assert np.isfinite(run(out=tmp_path).mse).all()
