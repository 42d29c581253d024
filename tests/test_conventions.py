"""The estimators work in scikit-learn's tools, and commands do without it."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from emstep import FactorAnalysis, GaussianMixture, HiddenMarkov, load

FAITHFUL = Path(__file__).parents[1] / "examples/faithful.csv"


@pytest.fixture
def scores():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(60, 1)) + rng.normal(size=(60, 4))
    return pd.DataFrame(cells, range(100, 160), list("abcd"))


def test_commands_import_no_library_that_they_can_do_without(tmp_path):
    GaussianMixture(2).fit(pd.read_csv(FAITHFUL)).save(tmp_path / "model.json")
    script = f"""
import sys
from emstep import process
from emstep.cli.main import app
process.is_command = True
def run(line):
    app([word.replace("DATA", {str(FAITHFUL)!r}) for word in line.split()], standalone_mode=False)
run("predict model.json DATA -o out.csv")
assert not {{"matplotlib", "scipy.sparse", "scipy.special"}} & set(sys.modules)
for model in "mixture -k 2", "markov -k 2", "factors -k 1":
    run(f"fit DATA --model {{model}} --save model.json")
    run("impute model.json DATA -o out.csv")
    run("sample model.json -n 3 -o out.csv")
run("fit DATA -k 1 --report out.html")
assert not {{"sklearn", "scipy.stats"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr.decode()
    assert isinstance(load(tmp_path / "model.json"), BaseEstimator)


def test_sequences_are_routed_to_scores_and_predictions():
    rng, who = np.random.default_rng(0), np.arange(200) // 4
    x = rng.normal(5 * (rng.random(50) < 0.4)[who])[:, None]
    model = HiddenMarkov(2, n_init=1)
    expected = clone(model).fit(x[100:], sequence=who[100:]).score(x[:100], sequence=who[:100])
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sequence=True)
        with pytest.raises(UnsetMetadataPassedError):
            cross_val_score(model, x, params={"sequence": who}, cv=2)
        model.set_score_request(sequence=True).set_predict_request(sequence=True)
        assert cross_val_score(model, x, params={"sequence": who}, cv=2)[0] == expected
        states = make_pipeline(model).fit(x, sequence=who).predict(x, sequence=who)
    assert (states == model.predict(x, sequence=who)).all()


def test_weights_are_routed_to_fit_on_request(scores):
    weights, model = np.arange(60.0), GaussianMixture()
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), model)
        with pytest.raises(UnsetMetadataPassedError):
            pipeline.fit(scores, sample_weight=weights)
        with pytest.raises(TypeError, match="weight"):
            model.set_fit_request(weight=True)
        model.set_fit_request(sample_weight="counts")
        fitted = pickle.loads(pickle.dumps(clone(pipeline))).fit(scores, counts=weights)
    np.testing.assert_allclose(fitted[-1].means_[0], np.average(scores, 0, weights))


def test_factors_come_as_the_table_that_is_asked_for(scores):
    pipeline = make_pipeline(StandardScaler(), FactorAnalysis())
    values = pipeline.fit_transform(scores)
    expected = pd.DataFrame(values, scores.index, ["factoranalysis0"])
    assert isinstance(values, np.ndarray)
    with sklearn.config_context(transform_output="pandas"):
        pd.testing.assert_frame_equal(pipeline.fit_transform(scores), expected)
    table = clone(pipeline.set_output(transform="polars")).fit_transform(scores)
    assert isinstance(table, polars.DataFrame)
    np.testing.assert_allclose(table["factoranalysis0"], values[:, 0])
