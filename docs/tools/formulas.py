"""Formulas between $$ as MathML, which browsers draw with no script; and θ_PS with a real subscript."""

import logging
import re
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert
from markdown import Extension, Markdown
from markdown.inlinepatterns import InlineProcessor
from markdown.preprocessors import Preprocessor
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority

_FORMULA = re.compile(r"^\$\$(.+?)\$\$$", re.MULTILINE | re.DOTALL)
_SUBSCRIPT = r"(?<=(?<![a-zA-Z_])[^\W\d_]|(?<=.)∇)_(?:\{([^}]*)\}|(PS|PO|Nash|lg|min|\w)(?![a-zA-Z_]))"


class _Formulas(Preprocessor):
    def run(self, lines: list[str]) -> list[str]:
        def drawn(formula: re.Match[str]) -> str:
            if "\\" in (mathml := convert(formula[1], display="block")):  # an unknown command is passed through
                logging.getLogger("mkdocs").warning("cannot draw all of the formula %s", formula[1])
            mathml = mathml.replace("<mi>&#x0007E;</mi>", "<mo>∼</mo>")  # \sim is a relation, and not a letter
            return self.md.htmlStash.store(f'<div class="formula">{mathml}</div>')

        return _FORMULA.sub(drawn, "\n".join(lines)).split("\n")


class _Subscripts(InlineProcessor):
    def handleMatch(self, match: re.Match[str], data: str) -> tuple[Element, int, int]:
        subscript = Element("sub")
        subscript.text = match[1] or match[2]
        return subscript, *match.span()


class _Mathematics(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        # Both come just after code has been set aside.
        md.preprocessors.register(_Formulas(md), "formulas", 24)
        md.inlinePatterns.register(_Subscripts(_SUBSCRIPT), "subscripts", 100)


@event_priority(100)  # before mkdocstrings copies the extensions
def on_config(config: MkDocsConfig) -> None:
    config.markdown_extensions.append(_Mathematics())
