"""The HTML report, as a file and as a browser shows it."""

import base64
import html
import os
import pickle
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import emstep
from emstep import DataError, Mixture
from emstep.data.files import read_table

pytestmark = pytest.mark.filterwarnings("ignore::emstep.FitWarning")
FAITHFUL = Path(__file__).parents[1] / "examples" / "faithful.csv"
NAME = "</td><script>document.title='ran'</script>"
ANSWER = '"><b id=made>$\\x{$'


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """A simulated survey with gaps, weights, and names that look like markup, and its report."""
    rng = np.random.default_rng(0)
    is_keen = rng.random(300) < 0.4
    data = pd.DataFrame(
        {
            NAME: np.where(np.arange(300) < 30, np.nan, rng.normal(5 * is_keen)),
            "answer": np.where(rng.random(300) < 0.2 + 0.6 * is_keen, ANSWER, "no"),
            "weight": rng.uniform(0.5, 2, 300),
        }
    )
    data.attrs["notes"] = ["The header is in line 3."]
    data.loc[299, ["answer", "weight"]] = "only in a row with no weight", 0
    model = Mixture(range(1, 4)).fit(data, survey_weight="weight")
    model.report(path := tmp_path_factory.mktemp("report") / "survey.html", title=NAME)
    return model, data, path


def pictures(path):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', path.read_text())
    return [ElementTree.fromstring(base64.b64decode(svg)) for svg in found]


def words(markup):
    body = re.sub(r"<style>.*?</style>", "", markup, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def test_it_is_one_file_that_says_all_that_the_summary_does(survey):
    model, _, path = survey
    markup = path.read_text()
    assert os.listdir(path.parent) == [path.name]
    assert not re.search(r'<script|<link|<b |href=|src="(?!data:)|url\(|@import|https?:', markup)
    assert {word for word in model.summary().split() if word.strip("-")} <= {*words(markup).split()}
    assert f"column empty share {NAME} 30 10%" in words(markup)
    assert "The header is in line 3." in markup
    assert len(drawn := pictures(path)) == 4
    assert f"answer={ANSWER}" in {text for svg in drawn for text in svg.itertext()}
    assert not [tag for svg in drawn for tag in svg.iter() if tag.tag.endswith("script")]


def test_an_unpickled_model_reports_what_it_can_and_all_with_its_data(survey, tmp_path):
    model, data, path = survey
    bare = pickle.loads(pickle.dumps(model))
    bare.report(again := tmp_path / "again.html")
    assert "are empty" not in again.read_text()
    assert len(pictures(again)) == 4
    bare.report(again, data, title=NAME)
    assert again.read_bytes() == path.read_bytes()
    with pytest.raises(DataError, match="not that of the fit"):
        bare.report(again, data[:100])
    with pytest.raises(ValueError, match="Pass the data"):
        bare.estimates(method="bootstrap")  # It kept no rows.


def test_it_tells_how_a_file_was_read_and_never_replaces_it(tmp_path):
    (source := tmp_path / "data.csv").write_text(text := "A title\n\n" + FAITHFUL.read_text())
    model = emstep.GaussianMixture(1).fit(source)
    with pytest.raises(DataError, match="will not be written over"):
        model.report(source)
    assert source.read_text() == text
    model.report(path := tmp_path / "report.html")
    assert read_table(source).attrs["notes"][0] in words(path.read_text())


def test_every_other_model_has_its_picture(tmp_path):
    rng = np.random.default_rng(0)
    ratings = {
        "item": np.arange(90) // 3,
        "rater": [*"abc"] * 30,
        "label": rng.integers(2, size=90),
    }
    for model, data, title in [
        (emstep.HiddenMarkov(2, emstep.Poisson()), rng.poisson([2] * 30 + [9] * 30), "The states"),
        (emstep.DawidSkene(), ratings, "How each rater"),
        (
            emstep.FactorAnalysis(),
            rng.normal(size=(50, 1)) + rng.normal(size=(50, 4)),
            "The loadings",
        ),
    ]:
        model.fit(data).report(path := tmp_path / "report.html")
        assert title in "".join(pictures(path)[0].itertext())


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_shows_and_prints_it(survey, tmp_path):
    shot, printed = tmp_path / "shot.png", tmp_path / "printed.pdf"
    command = [
        "chromium",
        *["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"],
        *["--disable-background-networking", "--disable-component-update"],
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--window-size=1000,3000", f"--screenshot={shot}", f"--print-to-pdf={printed}"],
        *["--dump-dom", survey[2].as_uri()],
    ]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert html.unescape(re.search("<title>(.*)</title>", page)[1]) == NAME
    assert not re.search("<script|<b ", re.sub('alt="[^"]*"', "", page))
    is_blue = (abs(imread(shot)[..., :3] - np.array([0x00, 0x72, 0xB2]) / 255) < 0.02).all(-1)
    assert is_blue.sum() > 2000  # Component 0, which only the pictures hold.
    assert 2 <= len(re.findall(rb"/Type\s*/Page\b", printed.read_bytes())) <= 4
