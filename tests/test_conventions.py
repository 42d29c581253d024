"""The estimators work in scikit-learn's tools, and do not import it themselves."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import estimator_html_repr

from emstep import FactorAnalysis, Gaussian, GaussianMixture, Mixture

FAITHFUL = Path(__file__).parents[1] / "examples/faithful.csv"


@pytest.fixture
def scores():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(60, 1)) + rng.normal(size=(60, 4))
    return pd.DataFrame(cells, range(100, 160), list("abcd"))


def test_a_prediction_imports_no_library_that_it_can_do_without(tmp_path):
    GaussianMixture(2).fit(pd.read_csv(FAITHFUL)).save(saved := tmp_path / "model.json")
    script = f"""
import sys, emstep
emstep.load({str(saved)!r}).predict({str(FAITHFUL)!r})
[getattr(emstep, name)() for name in ("Mixture", "HiddenMarkov", "FactorAnalysis")]
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    unwanted = {"sklearn", "matplotlib", "scipy.sparse", "scipy.special", "scipy.stats"}
    assert unwanted & set(loaded.stdout.decode().split()) == set()


def test_options_are_read_changed_and_shown():
    model = Mixture(2, [Gaussian(["a"])]).set_params(tol=0.5)
    assert repr(model) == f"Mixture(families={model.families!r}, n_components=2, tol=0.5)"
    assert repr(clone(model)) == repr(model)
    assert "tol=0.5" in estimator_html_repr(make_pipeline(StandardScaler(), model))
    with pytest.raises(ValueError, match="Invalid parameter 'toll'"):
        model.set_params(tol=1, toll=1)
    assert model.tol == 0.5


def test_weights_are_routed_to_fit_on_request(scores):
    weights, model = np.arange(60.0), GaussianMixture()
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), model)
        with pytest.raises(UnsetMetadataPassedError):
            pipeline.fit(scores, sample_weight=weights)
        with pytest.raises(TypeError, match="no argument 'weight'"):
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
