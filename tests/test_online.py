"""Online EM, and checkpoints."""

import pickle

import numpy as np
import pandas as pd
import pytest

from emstep import DataError, FitWarning, GaussianMixture, Mixture, Poisson, Regression, StudentT
from emstep.models.mixture.model import MixtureModel

pytestmark = pytest.mark.filterwarnings("ignore::emstep.FitWarning")
RNG = np.random.default_rng(0)
Z = RNG.random(40_000) < 0.3
TABLE = pd.DataFrame(
    {"x": RNG.normal(2.5 * Z), "y": RNG.normal(Z), "c": RNG.random(len(Z)) < 0.2 + 0.5 * Z}
)


def test_a_stream_ends_near_the_maximum_of_the_whole():
    model, best = Mixture(2), Mixture(2).fit(TABLE).log_likelihood_
    shortfalls = []
    for first in range(0, len(TABLE), 200):
        model = pickle.loads(pickle.dumps(model.partial_fit(batch := TABLE[first : first + 200])))
        if first in (0, len(TABLE) - 200):
            shortfalls.append(best - model.score_samples(TABLE).sum())
    assert shortfalls[1] < 30 < 300 < shortfalls[0]
    assert model.log_likelihood_ == pytest.approx(model.score_samples(batch).sum())
    assert model.trace_.kind.tolist() == ["online"]
    assert "no guarantee of ascent" in " ".join(model.summary().split())


def test_the_running_mean_follows_the_step_sizes():
    model = GaussianMixture().partial_fit([[0.0], [2.0]]).partial_fit([[10.0], [12.0]])
    assert model.means_.item() == pytest.approx(1 + 10 * 0.5**0.7)


def test_a_running_regression_is_least_squares_weighted_by_the_step_sizes():
    model = Mixture(1, Regression("y ~ x")).partial_fit(TABLE[:50]).partial_fit(TABLE[50:100])
    weights = np.repeat([1 - 0.5**0.7, 0.5**0.7], 50)
    line = np.polyfit(TABLE.x[:100], TABLE.y[:100], 1, w=np.sqrt(weights))
    np.testing.assert_allclose(model.params_["regression.coefficient"][0], line[::-1], atol=1e-3)


def test_families_without_sufficient_statistics_are_refused():
    with pytest.raises(ValueError, match="sufficient statistics"):
        Mixture(1, StudentT("x")).partial_fit(TABLE[:100])


class KilledError(Exception):
    pass


def fit_counting(monkeypatch, model, table, most=None):
    """Fit, and return how many rows the E-step saw. Fail once it has seen `most`."""
    e_step, seen = MixtureModel.e_step, [0]

    def counted(self, params, rows):
        seen[0] += rows.n_rows
        if most and seen[0] > most:
            raise KilledError
        return e_step(self, params, rows)

    with monkeypatch.context() as patch:
        patch.setattr(MixtureModel, "e_step", counted)
        patch.setattr("emstep.estimators.common.checkpoint._PATIENCE", 0)
        model.set_params(n_jobs=1).fit(table)
    return seen[0]


@pytest.mark.parametrize(
    "options", [{"n_components": 2}, {"n_components": [1, 2], "families": StudentT("x")}]
)
def test_a_killed_fit_resumes_to_the_same_answer(monkeypatch, tmp_path, options):
    whole, path = Mixture(**options).fit(TABLE[:1000]), tmp_path / "fit.npz"
    work = fit_counting(monkeypatch, Mixture(**options, checkpoint=path), TABLE[:1000])
    with pytest.raises(KilledError):
        fit_counting(
            monkeypatch, Mixture(**options, checkpoint=path), TABLE[:1000], most=0.8 * work
        )
    with pytest.raises(DataError, match="other data"):
        Mixture(**options, checkpoint=path).fit(TABLE[1:1001])
    resumed = Mixture(**options, checkpoint=path)
    assert fit_counting(monkeypatch, resumed, TABLE[:1000]) < 0.3 * work
    np.testing.assert_equal(resumed.params_, whole.params_)
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path):
    (path := tmp_path / "data.csv").write_text("x\n1\n")
    with pytest.raises(DataError, match="no checkpoint"):
        Mixture(2, checkpoint=path).fit(TABLE[:100])
    assert path.read_text() == "x\n1\n"


def test_a_later_batch_may_hold_no_fractional_count():
    model = Mixture(1, Poisson()).partial_fit(np.arange(9.0))
    with pytest.raises(DataError, match=r"row 1 holds 2\.5, which is not a count"):
        model.partial_fit(np.array([1, 2.5]))


@pytest.mark.parametrize("size", [1, 400])
def test_a_gross_outlier_in_a_later_batch_does_not_move_the_model(size):
    rng = np.random.default_rng(0)
    first, later = (rng.normal(size=(n, 2)) + 5 * (rng.random((n, 1)) < 0.3) for n in (500, size))
    spoilt, emptied = later.copy(), later.copy()
    spoilt[0, 1], emptied[0] = 9999, np.nan
    with pytest.warns(FitWarning, match="Column 1, row 0 holds 9999"):
        model = GaussianMixture(2).partial_fit(first).partial_fit(spoilt)
    expected = GaussianMixture(2).partial_fit(first).partial_fit(emptied)
    np.testing.assert_allclose(model.covariances_, expected.covariances_)
    np.testing.assert_allclose(model.covariances_, [np.eye(2)] * 2, atol=0.3)


@pytest.mark.filterwarnings("error")
def test_a_heavy_tail_or_a_rare_far_cluster_is_no_outlier_of_a_stream():
    rng, model = np.random.default_rng(0), GaussianMixture(2)
    for size in 3000, *[1, 20, 2000] * 10:
        model.partial_fit(rng.standard_t(5, (size, 2)) + 300 * (rng.random((size, 1)) < 0.02))
    assert model.weights_ == pytest.approx([0.98, 0.02], abs=0.005)
