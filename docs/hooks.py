"""MkDocs hooks that take the examples and the list of families from the code."""

import ast
import inspect
import re
from pathlib import Path

from mkdocs.structure.files import File
from pygments.formatters import HtmlFormatter

import emstep

EXAMPLES = Path(__file__).parents[1] / "examples"


def on_files(files, config):
    """Give each example a page, and publish the data that they read and the colours of code."""
    moved = files.get_file_from_path("search.md")  # The theme shows its hits in search.html.
    moved.dest_uri = moved.url = "maximum.html"
    index = ["# Examples", "", "Run any of them in a clone, as `python examples/NAME.py`.", ""]
    index += ["| script | subject |", "|---|---|"]
    for script in sorted(EXAMPLES.glob("*.py")):
        source = script.read_text("utf-8")
        page = f"# {script.name}\n\n```python\n{source}```\n"
        files.append(File.generated(config, f"examples/{script.stem}.md", content=page))
        subject = ast.get_docstring(ast.parse(source)).splitlines()[0]
        index.append(f"| [{script.name}]({script.stem}.md) | {subject} |")
    index += ["", "The data, whose sources are in the README:", ""]
    for data in sorted(EXAMPLES.glob("*.csv")):
        files.append(File.generated(config, f"examples/{data.name}", abs_src_path=str(data)))
        index.append(f"- [{data.name}]({data.name})")
    files.append(File.generated(config, "examples/index.md", content="\n".join(index)))
    colours = HtmlFormatter().get_style_defs(".highlight")
    files.append(File.generated(config, "code.css", content=colours))
    return files


def on_page_markdown(markdown, **_):
    """Point links that work in a clone at the examples' pages, and list the families."""
    markdown = re.sub(r"\]\(\.\./(examples/\w+)\.py\)", r"](\1.md)", markdown)
    markdown = markdown.replace("](../examples/)", "](examples/index.md)")
    markdown = markdown.replace("](../examples/", "](examples/")
    return markdown.replace("<!-- every family -->", "\n".join(map(_entry, _families())))


def _families():
    exported = [getattr(emstep, name) for name in emstep.__all__]
    families = [own for own in exported if inspect.isclass(own) and issubclass(own, emstep.Family)]
    return [family for family in families if not family.__name__.endswith("Family")]


def _entry(family):
    # A family's methods are for the engine, and are described once, under `Family`.
    return f"::: emstep.{family.__name__}\n    options: {{members: [], inherited_members: false}}\n"
