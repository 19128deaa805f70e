"""`ppjax list` and the error for an unknown key show the keys that matter, and only those."""

import re

import jax
import numpy as np
import pytest

import ppjax as pp
from ppjax.core.settings import from_text
from ppjax.presets.agents import AGENTS
from ppjax.presets.learners import LEARNERS

OTHER_VALUES = {
    **dict.fromkeys("c0 c1 step_size regularization n0 exponent radius forgetting clip feedback privacy".split(), 0.37),
    **dict.fromkeys("period history explore window local_steps participants".split(), 3),
    **{"exact": True, "replacement": False, "mixing": "star"},
}


def keys_in(text):
    """Each line's key, its default if any, and its explanation."""
    return {key: (value, meaning) for key, value, meaning in re.findall(r"(?m)^  (\w+)(?:=(\S+))?  +(\S.*)$", text)}


def differ(a, b):
    (ours, one), (theirs, other) = jax.tree.flatten(a), jax.tree.flatten(b)
    return str(one) != str(other) or not all(map(np.array_equal, ours, theirs, strict=True))


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_learner_is_shown_with_just_the_keys_that_change_it(learner, cli):
    usual = pp.presets.gaussian(learner=learner)
    changing = {
        key
        for key, value in OTHER_VALUES.items()
        if differ(usual, pp.presets.gaussian(learner=learner, **{key: value}))
    }
    assert keys_in(cli("list", "gaussian", f"--set=learner={learner}")).keys() & OTHER_VALUES.keys() == changing


@pytest.mark.parametrize("agents", AGENTS)
def test_agents_are_shown_with_just_the_keys_that_change_them(agents, cli):
    name = "gaussian" if agents in ("autoregressive", "variance_preserving", "gradual") else "svm"
    preset, others = pp.presets.find(name), {"rate": 0.37, "groups": 3, "blur": 0.37}
    changing = {
        key for key, value in others.items() if differ(preset(agents=agents), preset(agents=agents, **{key: value}))
    }
    assert keys_in(cli("list", name, f"--set=agents={agents}")).keys() & others.keys() == changing


@pytest.mark.parametrize("name", sorted(pp.presets.PRESETS.keys() - {"credit", "table"}))
def test_the_defaults_that_are_shown_build_the_default_experiment(name, cli):
    preset, shown = pp.presets.find(name), keys_in(cli("list", name))
    typed = {key: from_text(preset, key, value) for key, (value, _) in shown.items() if value}
    for ours, theirs in zip(*map(jax.tree.leaves, (preset(**typed), preset())), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3)  # of six digits
    assert type(preset(**typed).learner) is type(preset().learner)


def test_the_whole_list_explains_every_key_of_every_preset(cli):
    shown = keys_in(cli("list"))
    assert {key for preset in pp.presets.PRESETS.values() for key in preset.__signature__.parameters} <= shown.keys()


@pytest.mark.parametrize(
    ("name", "settings", "shown", "hidden"),
    [
        ("gaussian", {}, {"rho", "c0", "batch"}, {"radius", "mixing", "rate", "alpha"}),
        ("consensus", {}, {"nodes", "mixing"}, {"local_steps"}),
        ("pricing", {"learner": "dfo"}, {"budget", "radius"}, {"history"}),
        ("game", {"learner": "lazy+rrm"}, {"n0", "exact"}, {"c0"}),
        ("table", {"split": "town", "form": "federated"}, {"holdout", "local_steps"}, {"mixing"}),
    ],
)
def test_an_unknown_key_is_answered_with_those_that_matter(name, settings, shown, hidden):
    with pytest.raises(pp.PPJaxError, match=f"^unknown {name} key 'bach'; did you mean 'batch'") as refusal:
        pp.presets.find(name)(**settings, bach=2)
    assert shown <= keys_in(str(refusal.value)).keys()
    assert not hidden & keys_in(str(refusal.value)).keys()


def test_a_sweep_over_learners_shows_the_keys_of_each(cli):
    with pytest.raises(SystemExit, match=r"^error: unknown gaussian key 'rh'; did you mean 'rho'") as refusal:
        cli("run", "gaussian", "--sweep=learner=lazy,two_stage", "--set=rh=1")
    assert keys_in(refusal.value.code).keys() & OTHER_VALUES.keys() == {"n0", "exponent", "explore"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gausian", "did you mean 'gaussian'"),
        ("gaussian --set learner=dfoo", "did you mean 'dfo'"),
        ("--set learner=dfo", "needs a preset"),
    ],
)
def test_a_slip_in_what_to_list_is_named(arguments, message, cli):
    with pytest.raises(SystemExit, match=message):
        cli("list", *arguments.split())


def test_a_factorys_keys_are_listed_from_its_signature_and_docstring(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        'def build(size, kind="Ring"):\n    """Mine.\n\n    Args:\n        kind: Which.\n    """'
    )
    assert cli("list", "mine.py:build").split() == ["mine.py:build:", "Mine.", "size", "kind=Ring", "Which."]
