"""A description as HTML: a fragment for a notebook, or a whole page with its pictures."""

from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from emstep.report.document import Document
from emstep.words import printable


def fragment(document: Document) -> str:
    return _templates().get_template("fragment.html").render(document=document)


def page(document: Document, pictures: Sequence[tuple[str, str, str]], title: str | None) -> str:
    """Each picture is its topic, the words that stand for it, and its SVG in base 64."""
    template = _templates().get_template("page.html")
    return template.render(document=document, pictures=pictures, title=title)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("emstep.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    return environment
