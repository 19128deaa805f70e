"""The examples in the README and the docs run as they stand."""

import re
import shlex
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import ppjax as pp
from docs.tools import gallery
from ppjax.cli import config
from ppjax.runner.sweeps import Grid
from tests.helpers import assert_within_error, census

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def write_adult():
    """A small table with the columns that the docs' study names."""
    frame = census().assign(Y=np.where(census().pay == "high", ">50K.", "<=50K.")).drop(columns=["pay", "band", "wage"])
    frame.replace("None", "Other").rename(columns={"school": "education-num", "hours": "hours-per-week"}).to_csv(
        "adult.csv", index=False
    )


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name != "tutorial.md"],
    ids=lambda page: page.name,
)
@pytest.mark.slow
def test_the_python_examples_run_and_show_something_finite(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_adult()
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})
    printed = capsys.readouterr().out
    assert printed or len(list(tmp_path.iterdir())) > 1
    assert not re.search(r"\b(nan|inf)\b", printed)


@pytest.mark.parametrize(
    "name",
    [
        "data.md",
        "learners.md",
        "theory.md",
        *(pytest.param(it, marks=pytest.mark.thorough) for it in ("tutorial.md", "several-learners.md", "agents.md")),
    ],
)
@pytest.mark.slow
def test_the_commands_run_and_store_finite_results(name, cli):
    write_adult()
    for line in re.split(r"\n| && ", "".join(blocks(ROOT / "docs" / name, "sh")).replace("\\\n", "").strip()):
        cli(*shlex.split(line)[1:])
    stored = [pp.load(path) for path in Path().rglob("results.nc")]
    assert len(stored) == "".join(blocks(ROOT / "docs" / name, "sh")).count("ppjax run")
    assert all(np.isfinite(result.estimate(result.metrics[0]).mean).all() for result in stored)


@pytest.mark.slow
def test_the_tutorial_gets_the_answers_that_it_states(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(ROOT / "docs/tutorial.md", "python")), {"__name__": "__main__"})
    stable, mse, stderr, rate, slow, *prices = map(float, capsys.readouterr().out.split())
    assert_within_error(mse, 4**2 * 5**2 / (2 * 4 * 0.5 - 1) / 100_000, stderr)  # c0²σ²/(2·c0·(1 − ε) − 1)/k
    assert (stable, rate, slow / mse) == pytest.approx((20, -1, 1), abs=0.2)
    assert prices == pytest.approx([10, 5, 10, 0, 5, -25], abs=0.2)


def test_the_gallery_has_a_command_for_each_preset_and_a_figure_that_it_writes():
    entries = gallery.ENTRY.findall((ROOT / "docs/gallery.md").read_text(encoding="utf-8"))
    assert sorted(preset for _, preset, _ in entries) == sorted(pp.presets.PRESETS)
    for command, preset, figure in entries:
        _, name, *words = shlex.split(command.replace("\\\n", ""))
        given = dict(pairwise(words))
        chosen = [[value for option, value in pairwise(words) if option == kind] for kind in ("--set", "--sweep")]
        asked = config.read(name, *chosen)
        Grid(asked.factory, asked.settings, asked.sweep)  # which refuses an unknown key, or a value of the wrong type
        assert name == preset == given["--out"]
        assert figure.removesuffix(".png") in ("mse", given.get("--metric"), *asked.options.get("metrics", ()))


def test_the_toml_example_builds(tmp_path):
    (tmp_path / "study.toml").write_text(blocks(ROOT / "docs/batch.md", "toml")[0])
    asked = config.read(str(tmp_path / "study.toml"))
    assert (asked.sweep["batch"], asked.options["precision"]) == ([1, 10], 0.05)
    assert isinstance(asked.experiment().problem.agents.utility, pp.LogisticUtility)


def test_links_lead_somewhere_and_every_public_name_is_listed():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    listed = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in pp.__all__ if not re.search(rf"`{name}[`(]", listed) or not getattr(pp, name)] == []
