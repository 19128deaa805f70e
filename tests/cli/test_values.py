"""A value means the same wherever it is given, and no input gives a traceback."""

import functools
import json
import os
import sys
import types

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ppjax as pp
from ppjax.cli import config
from ppjax.runner.sweeps import Grid
from tests.helpers import clusters, ppjax, run

NUMBERS = "0 1 2 3 -1 0.5 2.0 1e-320 1e30 inf nan 1_0 99999999999999999999999".split()
WORDS = [
    "",
    " ",
    "true",
    "False",
    "no",
    "0.5",
    "1,2,3",
    "rrm",
    "dfo",
    "geometric",
    "logistic",
    "~x",
    "a\0b",
    "θ",
    "a:b",
]
SCALARS = st.sampled_from([*NUMBERS, "true", "false", "1979-05-27", *map(json.dumps, WORDS)])
VALUES = st.one_of(SCALARS, SCALARS, st.lists(SCALARS, max_size=3).map(lambda items: f"[{', '.join(items)}]"))
VALUES |= VALUES.map("[{}]".format) | SCALARS.map("{{a = {}}}".format)
SETTINGS = st.sampled_from(list(pp.presets.PRESETS)).flatmap(
    lambda name: st.tuples(st.just(name), st.sampled_from(list(pp.presets.PRESETS[name].__signature__.parameters)))
)
OPTIONS = "steps replicates seed save_at metrics precision per against out preset factory set sweep".split()
MANY = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


class Started(Exception):
    pass


@pytest.fixture
def status(cli, monkeypatch):
    """Runs a command as far as its first step, and gives its one line of error, if any."""

    def stop(*arguments):
        raise Started

    monkeypatch.setattr(sys.modules[pp.run.__module__], "carry_out", stop)

    def call(*arguments):
        try:
            cli("run", *arguments)
        except Started:
            return None
        except SystemExit as ending:
            assert ending.code == 2 or (
                ending.code.startswith("error: ") and ("\n" not in ending.code or " key " in ending.code)
            )
            return ending.code

    return call


@pytest.mark.filterwarnings("ignore")
@MANY
@given(SETTINGS, VALUES, st.sampled_from(["set", "sweep", "option", "--set", "--sweep"]), st.sampled_from(OPTIONS))
def test_no_input_gives_a_traceback(status, tmp_path, setting, value, place, option):
    (name, key), file = setting, tmp_path / "study.toml"
    lines = {"preset": json.dumps(name)} | ({option: value} if place == "option" else {})
    table = f"[{place}]\n{key} = {value}" if place in ("set", "sweep") else ""
    file.write_text("".join(f"{name} = {text}\n" for name, text in lines.items()) + table, encoding="utf-8")
    status(str(file), *[f"{place}={key}={value.strip('[]')}"] * place.startswith("--"))


@pytest.mark.filterwarnings("ignore")
@MANY
@given(
    st.sampled_from("steps replicates seed save-at metric precision per against engine".split()),
    st.sampled_from(NUMBERS + WORDS),
)
def test_no_option_gives_a_traceback(status, option, text):
    status("gaussian", f"--{option}={text}")


@pytest.mark.parametrize(
    ("key", "toml", "meant"),
    [
        ("exact", '"false"', False),
        ("exact", '"Yes"', True),
        ("exact", "0", False),
        ("batch", "1e1", 10),
        ("eps", '"0.5"', 0.5),
        ("sigma", "100000000000000000000000", 1e23),
    ],
)
def test_a_value_means_the_same_everywhere(key, toml, meant, tmp_path):
    (tmp_path / "set.toml").write_text(f'preset = "gaussian"\n[set]\n{key} = {toml}')
    (tmp_path / "sweep.toml").write_text(f'preset = "gaussian"\n[sweep]\n{key} = [{toml}]')
    text, value = f"{key}={toml.strip(chr(34))}", json.loads(toml)
    asked = [config.read("gaussian", [text]), config.read("gaussian", [], [text])]
    asked += [config.read(str(tmp_path / name)) for name in ("set.toml", "sweep.toml")]
    asked += [
        types.SimpleNamespace(settings={key: value}, sweep={}),
        types.SimpleNamespace(settings={}, sweep={key: [value]}),
    ]
    for grid in (Grid(pp.presets.gaussian, it.settings, it.sweep) for it in asked):
        found = (grid.settings | grid.points[0])[key]
        assert (found, type(found)) == (meant, type(meant))
    assert pp.presets.gaussian(**{key: value}).recipe[1] == {key: meant}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pp.presets.gaussian(eps=True), "eps must be a number, but got True"),
        (lambda: pp.presets.gaussian(exact=0.5), "exact must be true or false"),
        (lambda: run(steps=True), "steps must be a whole number"),
        (lambda: run(sweep={"rate": [0.01, 0.9]}), "rate changes nothing"),
        (lambda: run(pp.presets.svm(m=20, agents="immediate"), sweep={"active": [1, 2]}), "active changes nothing"),
        (lambda: pp.presets.cosine(theta0={"a": 0}), "theta0 must be shaped as θ is"),
        (lambda: pp.presets.gradual(A=[[1, 2]]), "A must be a square matrix"),
        (lambda: pp.presets.gradual(b={"a": 0}), "b must be a number or a list"),
        (lambda: pp.presets.regression(variances=[1, 2]), "variances must be one number or 20"),
        (lambda: pp.presets.credit(data=[[1], [1, 2]]), "rows of data differ in length"),
        (lambda: pp.presets.svm(m=2, d=1e8), "d must be at most"),
        (lambda: pp.cost_by_group([1, 2, 3], 2), r"3 groups \(1, 2, 3\)"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(pp.PPJaxError, match=message):
        call()


def test_a_key_that_nothing_uses_is_named_unless_some_point_does():
    with pytest.warns(pp.PPJaxWarning, match="radius is set, but nothing"):
        assert len(run(settings={"radius": 2.0, "c0": 3.0}, steps=2).notes) == 1
    with pytest.warns(pp.PPJaxWarning, match="spare is set, but nothing"):
        run(lambda eps, spare: pp.presets.gaussian(eps=eps), settings={"eps": 0.2, "spare": 1}, steps=2)
    assert not Grid(pp.presets.gaussian, {"radius": 2.0}, {"learner": ["sa", "dfo"]}).idle_settings()


def test_signed_labels_are_refused_however_the_agents_are_wrapped():
    x, y = clusters()
    crowd = pp.GradientAscent(x, 2 * y - 1, pp.QuadraticUtility(1.0), 0.1)
    signs = pp.Sampled(lambda key, theta: (jax.random.normal(key, (3,)), 1.0 * jax.random.rademacher(key, ())))
    for agents in pp.GeometricDecay(crowd, 0.5), pp.Immediate(crowd.distribution()), pp.Immediate(signs):
        with pytest.raises(pp.PPJaxError, match="labels must be 0 or 1, but got -1"):
            run(pp.Experiment(pp.Problem(pp.LogisticLoss(), agents, np.zeros(3), target=None), pp.SA(0.1)))


def test_a_partial_is_a_factory(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import functools, ppjax\nbuild = functools.partial(ppjax.presets.gaussian, eps=0.5)"
    )
    cli("run", "mine.py:build", "--steps=20", "--set=rho=1")
    (folder,) = (tmp_path / "results").glob("gaussian-*")
    expected = run(functools.partial(pp.presets.gaussian, eps=0.5), settings={"rho": 1}, steps=20, replicates=20)
    np.testing.assert_allclose(pp.load(folder).mse, expected.mse, rtol=1e-6)


def test_a_code_page_without_greek_letters():
    done = ppjax("list", env=os.environ | {"PYTHONIOENCODING": "cp1252"}, encoding="cp1252")
    assert (done.returncode, "rho=0.1" in done.stdout) == (0, True)


def test_annotations_may_name_what_only_a_type_checker_imports():
    class Scaled(pp.Node):
        """A law.

        Args:
            scale: Of θ.
        """

        scale: Array  # noqa: F821

    def build(label: str | Path = "", count: int | Array = 1) -> Experiment:  # noqa: F821
        received.append((label, count))
        return pp.presets.gaussian(eps=Scaled(0.1).scale)

    received = []
    run(build, settings={"label": "7"}, sweep={"count": ["2"]}, steps=3)
    assert set(received) == {("7", 2)}
