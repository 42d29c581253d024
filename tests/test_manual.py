"""The built manual is complete, and stands alone."""

import html
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import emstep

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-qd", folder], cwd=ROOT, check=True)
    return {page.relative_to(folder): page.read_text("utf-8") for page in folder.rglob("*.html")}


def public_members(cls):
    """The methods and properties that emstep gives a class, inherited ones included."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("emstep.")]
    return {
        name
        for base in ours
        for name, member in vars(base).items()
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property))
    }


def test_reference_describes_every_export_and_its_methods(site):
    expected = set(emstep.__all__)
    for name in emstep.__all__:
        export = getattr(emstep, name)
        assert export.__doc__, name
        # The other families only implement the methods of `Family`.
        if inspect.isclass(export) and emstep.Family not in export.__mro__[1:]:
            expected |= {f"{name}.{member}" for member in public_members(export)}
    # A member with no docstring gets no heading.
    described = set(re.findall(r'<h\d id="emstep\.([\w.]+)"', "".join(site.values())))
    assert "Mixture.predict" in expected
    assert sorted(expected - described) == []


def test_every_example_is_shown_whole(site):
    for script in ROOT.glob("examples/*.py"):
        page = site[Path("examples", f"{script.stem}.html")]
        assert script.read_text("utf-8") in html.unescape(re.sub(r"<[^>]*>", "", page))


def test_the_page_on_the_search_and_the_page_of_hits_both_survive(site):
    assert 'id="mkdocs-search-results"' in site[Path("search.html")]
    assert 'id="stray-rows"' in site[Path("maximum.html")]


def test_pages_fetch_nothing_from_other_hosts(site):
    fetched = r'(?:\bsrc|<link[^>]*href)="((?:https?:)?//[^"]*)'
    assert re.findall(fetched, "".join(site.values())) == []
