"""The site's pages that are made from something else: the top-level files, the notebooks and the docstrings."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import nbformat
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from nbclient import execute
from nbconvert import MarkdownExporter

from ppjax.cli.overview import everything

ROOT = Path(__file__).parent.parent.parent
_TOP_LEVEL = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}
_AS_TEXT = "LICENSE", "CITATION.cff"
_AGENTS = "init draw step sample distribution stationary forgetting_rate"
# The methods that users call or define. The others are the engine's.
_MEMBERS = {
    "Result": "steps mse stderr ci_low ci_high diverged replicates samples rounds deployments sweep points "
    "estimate median quantile rate difference select names to_frame",
    "Solution": "status converged",
    "Snapshot": "models",
    "Problem": "batch_loss project",
    "Graph": "named from_edges from_matrix mean",
    "Node": "replace check",
    "Chain": _AGENTS,
    "Population": f"{_AGENTS} statistic presence",
    "Distribution": "draw sample quadrature support carry statistic log_density on_rows",
    "Learner": "init draw deploy step iterate deployment capabilities validate deployments",
    "random": "normal index stock_key",
}
_PARTIAL = """## Partial {#ppjax.Partial}

`pp.Partial(function, *numbers)` is `jax.tree_util.Partial`. The numbers that it binds are leaves, so they can be swept
and differentiated, and changing them never recompiles."""


def on_files(files: Files, config: MkDocsConfig) -> None:
    made: dict[str, str | bytes] = {page: _read(name).replace("](docs/", "](") for name, page in _TOP_LEVEL.items()}
    made |= {f"{name}.txt": _read(name) for name in _AS_TEXT}
    made |= dict(_api_pages())
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        made |= _executed(path.stem, path.read_text(encoding="utf-8"))
    for name, content in made.items():
        files.append(File.generated(config, name, content=content))
    reference = next(
        section["Reference"] for section in config.nav if isinstance(section, dict) and "Reference" in section
    )
    for title, folder in ("API", "api/"), ("Notebooks", "notebooks/"):
        section = next(it[title] for it in reference if isinstance(it, dict) and title in it)
        section += [name for name in made if name.startswith(folder) and name.endswith(".md")]


def on_page_markdown(markdown: str, **_: object) -> str:
    """Links that work in the repository lead to those pages. The API's table leads to each name."""
    for name, page in {**_TOP_LEVEL, **{name: f"{name}.txt" for name in _AS_TEXT}}.items():
        markdown = re.sub(rf"\]\((\.\./)?{name}", f"]({page}", markdown)
    markdown = re.sub(r"\]\((?:\.\./)?(notebooks/.*?)\.ipynb", r"](\1.md", markdown)
    for title, names in _api_rows(markdown if markdown.startswith("# The API") else ""):
        linked = ", ".join(f"[`{name}`]({_api_page(title)}#ppjax.{name})" for name in names)
        markdown = re.sub(rf"(?m)^\| {title} \|.*", f"| [{title}]({_api_page(title)}) | {linked} |", markdown)
    return markdown


def _read(name: str) -> str:
    return (ROOT / name).read_text(encoding="utf-8")


def _api_rows(page: str) -> Iterator[tuple[str, list[str]]]:
    for title, names in re.findall(r"(?m)^\| ([\w ]+) \| (`.*`) \|$", page):
        yield title, re.findall(r"`(\w+)`", names)


def _api_page(title: str) -> str:
    return f"api/{title.lower().replace(' ', '-')}.md"


def _api_pages() -> Iterator[tuple[str, str]]:
    for title, names in _api_rows(_read("docs/api.md")):
        yield _api_page(title), f"# {title}\n\n" + "\n\n".join(map(_entry, names))


def _entry(name: str) -> str:
    if name == "presets":
        return _preset_keys()
    if name == "Partial":
        return _PARTIAL
    options = dict.fromkeys(("members", "inherited_members"), _MEMBERS.get(name, "").split() or False)
    return f"::: ppjax.{name}\n    options: {json.dumps(options)}"


def _preset_keys() -> str:
    """What `ppjax list` prints, as tables."""
    blocks = ["[](){#ppjax.presets}`pp.presets.NAME(**keys)` builds an `Experiment` from these keys."]
    for block in everything().split("\n\n"):
        heading, *lines = block.splitlines()
        if rows := re.findall(r"(?m)^  (\S+)  +(.*)", "\n".join(lines)):
            title, _, about = heading.partition(":")
            table = "".join(f"| `{key}` | {meaning} |\n" for key, meaning in rows)
            blocks += [f"## {title.partition(',')[0]}", about.strip(), f"| Name | Meaning |\n|---|---|\n{table}"]
    return "\n\n".join(blocks)


@functools.cache  # so that `mkdocs serve` runs a notebook again only once it has changed
def _executed(name: str, source: str) -> dict[str, str | bytes]:
    notebook = execute(nbformat.reads(source, 4))
    text, resources = MarkdownExporter().from_notebook_node(notebook, {"unique_key": name})
    text = re.sub(r"(?m)^    \S+ (PPJaxWarning: .*)\n      .*", r"    \1", text)  # with no local path
    text = text.replace('<table border="1" class="dataframe">', "<table>")  # which the theme then styles
    return {f"notebooks/{name}.md": text} | {f"notebooks/{file}": it for file, it in resources["outputs"].items()}
