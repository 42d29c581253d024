"""Design-based errors, against the textbook variance of a weighted mean."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from emstep import DataError, Gaussian, Mixture

DESIGN = {"survey_weight": "w", "cluster": "village", "strata": "region"}


@pytest.fixture(scope="module")
def data():
    """Simulated: 4 regions of 12 villages, which are numbered within their region."""
    rng = np.random.default_rng(0)
    village = np.arange(48).repeat(10)
    x = rng.normal(size=48)[village] + village // 12 / 2 + rng.normal(size=480)
    y = x + 9 * (rng.random(480) < rng.uniform(0.1, 0.6, 48)[village])
    columns = {"x": x, "y": y, "w": rng.uniform(1, 9, 480), "village": village % 12}
    return pd.DataFrame(columns).assign(region=village // 12)


def error_of_mean(data, clusters):
    shares = data["w"] / data["w"].sum()
    residuals = shares * (data["x"] - shares @ data["x"])
    totals = residuals.groupby([data["region"], clusters]).sum().groupby(level=0)
    return (totals.size() * totals.var()).sum() ** 0.5


def mean_row(data, method=None, **design):
    model = Mixture(1, Gaussian("x")).fit(data, **design)
    return model.estimates(method=method, n_boot=500).iloc[1]


def test_clusters_in_strata(data):
    row, wanted = mean_row(data, **DESIGN), error_of_mean(data, data["village"])
    assert row["std_error"] == pytest.approx(wanted, rel=1e-6)
    assert row["upper"] - row["estimate"] == pytest.approx(stats.t.ppf(0.975, 44) * wanted)
    assert mean_row(data, "bootstrap", **DESIGN)["std_error"] == pytest.approx(wanted, rel=0.1)


def test_weights_alone_and_strata_alone(data):
    wanted = error_of_mean(data.assign(region=0), data.index)
    assert mean_row(data, survey_weight="w")["std_error"] == pytest.approx(wanted, rel=1e-6)
    wanted = error_of_mean(data.assign(w=1), data.index)
    assert mean_row(data, strata="region")["std_error"] == pytest.approx(wanted, rel=1e-6)


def test_clusters_outside_a_subpopulation_still_count(data):
    part = data.assign(w=data["w"] * (data["village"] > 3))
    wanted = error_of_mean(part, part["village"])
    assert mean_row(part, **DESIGN)["std_error"] == pytest.approx(wanted, rel=1e-6)


def test_groups_are_the_units(data):
    mixed = data.assign(w=data["village"] + 1.0, person=data.index // 2).sample(
        frac=1, random_state=0
    )
    error = mean_row(mixed, group="person", **DESIGN)["std_error"]
    assert error == pytest.approx(error_of_mean(mixed, mixed["village"]), rel=1e-6)


def test_the_scale_of_the_weights_changes_neither_k_nor_the_errors(data):
    scaled = data.assign(w=1e4 * data["w"])
    one, other = (Mixture(range(1, 6), Gaussian("y")).fit(d, **DESIGN) for d in (data, scaled))
    assert one.n_components_ == other.n_components_ == 2
    pd.testing.assert_frame_equal(one.estimates(), other.estimates(), rtol=1e-4)


def test_copies_within_a_cluster_add_no_information(data):
    once, thrice = (Mixture(2, Gaussian("y")).fit(pd.concat([data] * n), **DESIGN) for n in (1, 3))
    errors = [model.estimates()["std_error"] for model in (once, thrice)]
    np.testing.assert_allclose(*errors, rtol=1e-4)


def test_what_does_not_hold_is_refused(data):
    with pytest.raises(ValueError, match="survey weights"):
        mean_row(data, "observed", survey_weight="w")
    lonely = data.assign(village=data["village"].where(data["region"] != 2, 0))
    with pytest.raises(DataError, match="row 240 has a single cluster"):
        mean_row(lonely, **DESIGN)


def test_an_unpickled_model_asks_for_its_design(data):
    clusters = data["village"].to_numpy()
    model = Mixture(1, Gaussian("x")).fit(data, survey_weight="w", cluster=clusters)
    bare = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="cluster"):
        bare.estimates(data)
    pd.testing.assert_frame_equal(bare.estimates(data, cluster=clusters), model.estimates())


@pytest.mark.parametrize("copies", [1, 4])
def test_the_criterion_allows_for_the_design_effect(data, copies):
    """Copies within a cluster multiply the log-likelihood, but are no further evidence."""
    model = Mixture(range(1, 5), Gaussian("y")).fit(pd.concat([data] * copies), **DESIGN)
    assert model.n_components_ == 2
    table = model.selection_
    effect, n = table["design_effect"], 480 * copies
    penalty = table["n_parameters"] * effect * np.log(n / effect)
    np.testing.assert_allclose(table["bic"], penalty - 2 * table["log_likelihood"])


def test_the_design_effect_of_a_mean_is_the_ratio_of_its_variances(data):
    fixed = {"gaussian.covariance": 1.0}
    model = Mixture(1, Gaussian("x"), fixed=fixed).fit(data, **DESIGN)
    variance = np.cov(data["x"], aweights=data["w"], ddof=0) / (len(data) - 1)
    wanted = error_of_mean(data, data["village"]) ** 2 / variance
    assert model._design_effect(model._model, model._outcome) == pytest.approx(wanted, rel=1e-4)
