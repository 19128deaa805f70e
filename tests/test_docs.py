"""The examples in the README and the docs run as they stand."""

import re
import shlex
from pathlib import Path

import pytest

import ppjax as pp
from ppjax.cli import config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run_and_show_something_finite(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})
    printed = capsys.readouterr().out
    assert printed or any(tmp_path.iterdir())
    assert not re.search(r"\b(nan|inf)\b", printed)


@pytest.mark.parametrize("name", ["data.md", "learners.md", "theory.md"])
def test_the_commands_run(name, cli):
    Path("loans.csv").write_text("income,debts,age,default\n1,2,30,0\n3,1,41,1\n2,2,25,1\n5,0,60,0\n")
    for line in re.split(r"\n| && ", "".join(blocks(ROOT / "docs" / name, "sh")).strip()):
        assert cli(*shlex.split(line)[1:])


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
