"""`GaussianMixture` beside scikit-learn's, and the properties of the tiled pass."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import emstep
from emstep import DataError, GaussianMixture
from emstep.families.normal.structures import estimate
from emstep.models.mixture.model import MixtureModel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FAITHFUL = pd.read_csv(Path(__file__).parents[1] / "examples/faithful.csv")
PLAIN = {"accelerate": False, "tol": 0}


def blobs(n, d=3, k=3, seed=0):
    rng = np.random.default_rng(seed)
    means = 3 * rng.normal(size=(k, d))
    return means[rng.integers(k, size=n)] + rng.normal(size=(n, d)), means


@parametrize_with_checks([GaussianMixture()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_every_name_of_scikit_learns_class_is_there():
    theirs, ours = (kind(2).fit(FAITHFUL) for kind in (mixture.GaussianMixture, GaussianMixture))
    assert [name for name in dir(theirs) if name[0] != "_" and not hasattr(ours, name)] == []


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_plain_steps_equal_scikit_learns(kind):
    data, means = blobs(3000, d=3, k=4)
    shapes = {"full": [np.eye(3)] * 4, "tied": np.eye(3), "diag": np.ones((4, 3))}
    options = {"weights_init": [0.25] * 4, "means_init": means + 1, "covariance_type": kind}
    options |= {"precisions_init": np.array(shapes.get(kind, np.ones(4))), "max_iter": 5, "tol": 0}
    theirs = mixture.GaussianMixture(4, reg_covar=0, **options).fit(data)
    ours = GaussianMixture(4, accelerate=False, **options).fit(data)
    for name in "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_":
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), atol=1e-9, strict=True
        )
    for name in "predict", "predict_proba", "score_samples", "score", "bic", "aic":
        np.testing.assert_allclose(
            getattr(ours, name)(data), getattr(theirs, name)(data), atol=1e-7
        )
    assert (ours.n_iter_, ours.converged_, ours.status_) == (5, False, "max_iter")
    assert ours.log_likelihood_ == pytest.approx(theirs.score(data) * len(data), abs=1e-7)


def test_old_faithful_reaches_its_published_maximum():
    model = GaussianMixture(2).fit(FAITHFUL)
    assert model.log_likelihood_ == pytest.approx(-1130.26396, abs=1e-4)
    np.testing.assert_allclose(model.weights_, [0.644127, 0.355873], atol=1e-5)
    np.testing.assert_array_equal(
        model.predict(FAITHFUL.iloc[:, ::-1]), model.predict(FAITHFUL.values)
    )


def test_it_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture())
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}, cv=3).fit(FAITHFUL)
    assert search.best_params_ == {"gaussianmixture__n_components": 2}


def test_max_iter_raises_scikit_learns_warning():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        GaussianMixture(2, max_iter=1).fit(FAITHFUL)


def test_warm_start_goes_on_from_the_last_fit():
    data, means = blobs(500)
    whole = GaussianMixture(3, means_init=means, max_iter=4, **PLAIN).fit(data)
    halves = GaussianMixture(3, means_init=means, max_iter=2, warm_start=True, **PLAIN)
    np.testing.assert_allclose(halves.fit(data).fit(data).means_, whole.means_, atol=1e-12)


def test_reg_covar_is_a_floor_and_not_a_ridge():
    data = np.random.default_rng(0).normal(size=(500, 2)) * [0.1, 5] @ [[0.6, 0.8], [-0.8, 0.6]]
    spreads = np.linalg.eigvalsh(GaussianMixture(reg_covar=1.0).fit(data).covariances_[0])
    np.testing.assert_allclose(spreads, [1, np.linalg.eigvalsh(np.cov(data.T, bias=True))[1]])


def test_the_result_does_not_depend_on_threads_or_memory_order():
    data = blobs(150_000)[0]
    data.setflags(write=False)
    first, *others = (
        GaussianMixture(3, n_jobs=n_jobs).fit(rows)
        for n_jobs, rows in [(1, data), (2, data), (5, np.asfortranarray(data))]
    )
    for other in others:
        assert other.log_likelihood_ == first.log_likelihood_
        np.testing.assert_array_equal(other.covariances_, first.covariances_)


def test_an_array_of_either_byte_order_is_imputed():
    data = blobs(300)[0]
    data[3, 0] = np.nan
    model, swapped = GaussianMixture(3).fit(data), data.astype(data.dtype.newbyteorder())
    np.testing.assert_array_equal(model.impute(swapped), model.impute(data))


def test_a_million_rows_at_rest_raise_no_false_alarm():
    data, means = blobs(1_000_000, d=2, k=2, seed=3)
    model = GaussianMixture(2, means_init=means + 1e3, max_iter=25, verify=True, **PLAIN)
    last = model.fit(data + 1e3).trace_.iloc[-1]
    assert abs(last.delta_l) < 1e-7
    assert abs(last.delta_h) < 1e-7


def test_memory_does_not_grow_with_rows_times_components():
    data, means = blobs(200_000, d=2, k=60)
    model = GaussianMixture(60, means_init=means, max_iter=2, **PLAIN)
    tracemalloc.start()
    model.fit(data).predict(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 * 60 * 8 / 4


@pytest.mark.parametrize("k", [3, range(1, 5)])
@pytest.mark.parametrize("after", [2, 40])
def test_ctrl_c_keeps_the_best_fit_so_far(monkeypatch, k, after):
    data, e_step, calls = blobs(40_000, seed=5)[0], MixtureModel.e_step, iter(range(10**6))

    def interrupted(*arguments):
        if next(calls) == after:
            if after == 2:
                raise KeyboardInterrupt
            raise SystemError from KeyboardInterrupt()  # As it comes out of a compiled leaf.
        return e_step(*arguments)

    monkeypatch.setattr(MixtureModel, "e_step", interrupted)
    model = GaussianMixture(k, n_jobs=1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(data)
    assert model.status_ == "interrupted"
    assert model.log_likelihood_ == pytest.approx(model.score_samples(data).sum())


def test_a_pickle_holds_no_rows():
    data = blobs(5000)[0]
    saved = pickle.dumps(model := GaussianMixture(3).fit(data))
    assert len(saved) < data.nbytes / 10
    np.testing.assert_array_equal(
        pickle.loads(saved).predict_proba(data), model.predict_proba(data)
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.array([[1.0, 2], [3, np.inf], [4, 5]]), "Column 1, row 1 holds inf"),
        (pd.DataFrame({"x": [1, 2, "two"]}), "Column 'x', row 2 holds 'two'"),
        (pd.DataFrame({"x": [1.0, 2, 3], "y": np.nan}), "'y' is empty in every row"),
        (pd.DataFrame({"x": []}), "no rows"),
        (np.ones((1, 2)), r"more components \(2\) than rows"),
        ("no-such-file.csv", "no-such-file.csv"),
    ],
)
def test_bad_data_gets_one_clear_error(data, message):
    with pytest.raises(DataError, match=message):
        GaussianMixture(2).fit(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"means_init": np.zeros((3, 2))}, r"has shape \(3, 2\), but needs shape \(2, 2\)"),
        ({"weights_init": [0.5, 0.6]}, "sum to 1"),
        ({"precisions_init": [[[1, 2], [2, 1]]] * 2}, "positive definite"),
        ({"start": {"means": 0}}, "the keys are"),
        ({"covariance_type": "round"}, "must be one of"),
        ({"tol": -1}, "tol"),
        ({"n_init": 0}, "n_init"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_options_name_their_fault(options, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(2, **options).fit(FAITHFUL)


def test_three_coins_end_where_li_hang_says():
    tosses = np.array([1, 1, 0, 1, 0, 0, 1, 0, 1, 1])
    ends = {(0.4, 0.6, 0.7): (0.4064, 0.5368, 0.6432), (0.5, 0.5, 0.5): (0.5, 0.6, 0.6)}
    for (a, b, c), end in ends.items():
        start = {"weights": [a, 1 - a], "bernoulli.p": [[b], [c]]}
        model = emstep.Mixture(2, [emstep.Bernoulli()], start=start).fit(tosses)
        found = model.params_["weights"][0], *model.params_["bernoulli.p"].ravel()
        assert found == pytest.approx(end, abs=5e-5)
        assert (model.log_likelihood_, model.status_) == (pytest.approx(-6.730117), "converged")


@pytest.mark.parametrize("share_empty", [0, 0.1])
@pytest.mark.parametrize("distance", [1, 1e6])
def test_wide_tied_steps_equal_the_pooled_steps_of_free_components(share_empty, distance):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(5, 20)) + np.array([0, 0, 0, distance, distance])[:, None]
    data = means[rng.integers(5, size=901)] + rng.normal(size=(901, 20))
    data[rng.random(data.shape) < share_empty] = np.nan
    start = {"weights": np.full(5, 0.2), "gaussian.mean": means, "gaussian.covariance": np.eye(20)}
    options = {"start": start, "max_iter": 1, "accelerate": False, "verify": True}
    with pytest.warns(emstep.FitWarning, match="max_iter"):
        tied, free = [
            emstep.GaussianMixture(5, covariance_type=kind, **options).fit(data)
            for kind in ("tied", "full")
        ]
    pooled = np.tensordot(free.weights_, free.covariances_, 1)
    np.testing.assert_allclose(tied.covariances_, pooled, atol=1e-8)
    free.set_params(start=tied.params_, max_iter=0).fit(data)
    np.testing.assert_allclose(tied.score_samples(data), free.score_samples(data), atol=1e-7)


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_samples_follow_the_model_whatever_the_threads(covariance):
    data = np.random.default_rng(0).gamma(2, size=(300, 3)).cumsum(1)
    model = emstep.GaussianMixture(3, covariance_type=covariance, n_init=1).fit(data)
    rows, components = model.sample(200_000)
    np.testing.assert_allclose(np.bincount(components) / 200_000, model.weights_, atol=0.005)
    for j, expected in enumerate(model.params_["gaussian.covariance"]):
        white = np.linalg.solve(
            np.linalg.cholesky(expected), (rows[components == j] - model.means_[j]).T
        )
        np.testing.assert_allclose(white @ white.T / white.shape[1], np.eye(3), atol=0.04)
    assert len(np.unique(rows[:, 0])) == len(rows)
    np.testing.assert_array_equal(model.set_params(n_jobs=1).sample(200_000)[0], rows)
    assert (model.sample(5, random_state=1)[0] != model.sample(5, random_state=2)[0]).all()


def test_writing_to_an_attribute_leaves_the_model_alone():
    data = np.random.default_rng(0).normal(size=(50, 2))
    model = emstep.GaussianMixture(1).fit(data)
    for name in "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_":
        getattr(model, name)[...] = 9
    assert model.score(data) * 50 == pytest.approx(model.log_likelihood_)


def test_a_column_too_small_to_square_is_refused():
    data = np.random.default_rng(0).normal(size=(50, 2))
    plain = emstep.GaussianMixture(1).fit(data).log_likelihood_
    small = emstep.GaussianMixture(1).fit(data * [1, 1e-100]).log_likelihood_
    assert small == pytest.approx(plain + 50 * np.log(1e100))
    with pytest.raises(emstep.DataError, match=r"Column 1, row 0 holds .*e-161.* too small"):
        emstep.GaussianMixture(1).fit(data * [1, 1e-160])


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(emstep.FitWarning) as caught:
        emstep.GaussianMixture(1).fit([[1.0, 2.0], [1.0, 3.0], [1.0, 5.0]])
    assert {warning.filename for warning in caught} == {__file__}


def test_only_a_full_start_keeps_a_stray_row_in_the_fit():
    data = pd.read_csv(Path(__file__).parents[1] / "examples/faithful.csv").to_numpy(copy=True)
    clean = GaussianMixture(2).fit(np.delete(data, 7, 0))
    data[7, 1] = 99999
    with pytest.warns(emstep.FitWarning):
        model = GaussianMixture(2, means_init=[[4, 80], [2, 55]]).fit(data)
    assert model.set_aside_.tolist() == [7]
    np.testing.assert_allclose(model.means_, clean.means_, rtol=1e-3)
    assert not len(GaussianMixture(2, start=clean.params_, max_iter=0).fit(data).set_aside_)


@pytest.mark.parametrize("code", ["VEE", "EVE", "VVE", "EEV", "VEV", "EVV"])
@pytest.mark.parametrize("seed", range(4))
def test_a_structure_keeps_its_digits_in_columns_of_very_different_units(code, seed):
    """Equal covariances have every one of these structures, so they are their own best fit."""
    rng = np.random.default_rng(seed)
    correlation = np.corrcoef(rng.normal(size=(5, 9)))
    sizes = np.outer(*[10.0 ** rng.uniform(-20, 20, 5)] * 2)
    stack, counts = np.array([correlation * sizes] * 2), np.array([30.0, 70.0])
    best = estimate(code, stack * counts[:, None, None], counts, stack)
    np.testing.assert_allclose(best / sizes, [correlation] * 2, atol=1e-9)


def test_a_start_that_is_slightly_skew_is_refused():
    start = {"gaussian.covariance": [[[1, 5e-6], [0, 1]]]}
    with pytest.raises(ValueError, match=r"gaussian\.covariance"):
        GaussianMixture(1, start=start).fit(np.random.default_rng(0).normal(size=(20, 2)))
