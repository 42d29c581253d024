import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV

from emstep import DataError, FactorAnalysis, FitWarning, check_model, load
from emstep.data.sources import Source, base

quiet = pytest.mark.filterwarnings("ignore::emstep.FitWarning")


def simulate(n=300, d=8, q=2, seed=0, empty=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, q)) @ rng.normal(size=(q, d)) + rng.normal(size=d)
    X += rng.normal(size=(n, d)) * rng.uniform(0.7, 1.3, d)
    return np.where(rng.random((n, d)) < empty, np.nan, X)


def with_covariance(covariance, n):
    white = np.random.default_rng(0).normal(size=(n, len(covariance)))
    white = np.linalg.qr(white - white.mean(0))[0] * np.sqrt(n)
    return white @ np.linalg.cholesky(covariance).T


def row_scores(X, mean, loadings, uniqueness):
    covariance = loadings @ loadings.T + np.eye(len(mean)) * uniqueness
    patterns, which = np.unique(~np.isnan(X), axis=0, return_inverse=True)
    scores = np.zeros(len(X))
    for at, seen in enumerate(patterns):
        if seen.any():
            law = multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
            scores[which == at] = law.logpdf(X[which == at][:, seen])
    return scores


def further_gain(model, X, fixed=None):
    """What a general optimiser adds to the fit, on SciPy's likelihood."""
    params = model.params_
    start = np.concatenate([value.ravel() for value in params.values()])
    cuts = np.cumsum([value.size for value in params.values()])[:2]

    def loss(vector):
        mean, loadings, uniqueness = np.split(vector, cuts)
        there = {"mean": mean, "loadings": loadings.reshape(len(mean), -1)}
        there["uniqueness"] = uniqueness
        for key, held in (fixed or {}).items():
            there[key] = np.where(np.isnan(held), there[key], held)
        return -row_scores(X, **there).sum()

    assert model.log_likelihood_ == pytest.approx(-loss(start), abs=1e-5)
    bounds = [(None, None)] * cuts[1] + [(0, None)] * (len(start) - cuts[1])
    return loss(start) - minimize(loss, start, bounds=bounds, options={"maxiter": 15}).fun


@pytest.mark.parametrize("noise", ["diagonal", "isotropic"])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_the_fit_is_a_maximum(noise, has_gaps):
    X = simulate(d=6)
    if has_gaps:
        X[X[:, 0] > 1, 1], X[:40, 2:4], X[-1] = np.nan, np.nan, np.nan
    model = FactorAnalysis(2, noise=noise, verify=True).fit(X)
    assert model.status_ == "converged"
    assert further_gain(model, X) < 1e-3
    assert model.n_parameters_ == 6 + 11 + (6 if noise == "diagonal" else 1)
    assert (model.n_passes_ == 1) != has_gaps
    assert model.score_samples(X) == pytest.approx(row_scores(X, **model.params_))
    assert model.bic(X) == pytest.approx(model.bic_)


def test_one_factor_of_three_columns_has_its_closed_form():
    loadings = np.array([0.9, 0.6, 0.5])
    X = with_covariance(np.outer(loadings, loadings) + np.diag(1 - loadings**2), 100)
    params = FactorAnalysis(tol=1e-10).fit(X).params_
    assert params["loadings"][:, 0] == pytest.approx(loadings, abs=1e-5)
    assert params["uniqueness"] == pytest.approx(1 - loadings**2, abs=1e-5)


def test_a_heywood_case_reaches_the_boundary_and_says_so():
    # One factor would need a first loading of sqrt(0.8 * 0.7 / 0.5), which is above 1.
    correlation = np.array([[1, 0.8, 0.7], [0.8, 1, 0.5], [0.7, 0.5, 1]])
    frame = pd.DataFrame(with_covariance(correlation, 100_000), columns=list("abc"))
    with pytest.warns(FitWarning, match="uniqueness of column 'a' is zero"):
        model = FactorAnalysis().fit(frame)
    assert model.status_ == "converged"
    assert len(model.trace_) < 20
    assert model.params_["uniqueness"][0] == 0
    assert model.params_["loadings"][:, 0] == pytest.approx(correlation[0], abs=1e-6)
    assert "Heywood" in model.summary()


def test_a_prior_adds_independent_rows_to_the_covariance():
    X = simulate(50)
    S = np.cov(X.T, bias=True)
    shrunk = with_covariance((50 * S + 10 * np.diag(S.diagonal())) / 60, 60)
    expected = FactorAnalysis(2).fit(shrunk).covariance_
    assert FactorAnalysis(2, prior=10).fit(X).covariance_ == pytest.approx(expected, abs=1e-3)


@quiet
@pytest.mark.parametrize("seed", range(4))
def test_a_spare_factor_is_followed_to_the_end_of_its_ridge(seed):
    X = simulate(1000, 6, 1, seed)
    model = FactorAnalysis(2, verify=True).fit(X, sample_weight=np.full(1000, 1000))
    longer = FactorAnalysis(2, start=model.params_, tol=0, max_iter=100).fit(X)
    assert model.status_ == "converged"
    assert 1000 * longer.log_likelihood_ - model.log_likelihood_ < 1e-3


def test_the_search_finds_the_better_of_two_blocks():
    sizes, within = (3, 8), (0.93, 0.6)
    block = np.repeat([0, 1], sizes)
    correlation = np.where(block == block[:, None], np.repeat(within, sizes), 0.0)
    np.fill_diagonal(correlation, 1)
    gains = [
        -np.log((1 - r) ** (m - 1) * (1 + (m - 1) * r)) for m, r in zip(sizes, within, strict=True)
    ]
    X = with_covariance(correlation, 200)
    best = 100 * (max(gains) - 11 * np.log(2 * np.pi * np.e))
    assert FactorAnalysis().fit(X).log_likelihood_ == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("shape", [(200, 6), (200, 60), (30, 80)])
def test_isotropic_noise_gives_the_principal_components(shape):
    (n, d), X = shape, simulate(*shape) * np.linspace(1, 5, shape[1])
    model, pca = FactorAnalysis(2, noise="isotropic").fit(X), PCA(2, svd_solver="full").fit(X)
    sizes = pca.explained_variance_ * (n - 1) / n
    noise = (X.var(0).sum() - sizes.sum()) / (d - 2)
    assert model.params_["uniqueness"] == pytest.approx([noise], rel=1e-6)
    expected = abs(pca.components_.T) * np.sqrt(sizes - noise)
    assert abs(model.params_["loadings"]) == pytest.approx(expected, abs=1e-3)


def test_a_wide_table_ends_where_the_gradient_is_zero():
    X = simulate(40, 120, 3)
    model = FactorAnalysis(3, tol=1e-8).fit(X)
    precision = np.linalg.inv(model.covariance_)
    slope = precision @ np.cov(X.T, bias=True) @ precision - precision
    assert abs(slope.diagonal()).max() < 1e-4
    assert abs(slope @ model.params_["loadings"]).max() < 1e-4


@quiet
def test_without_acceleration_the_steps_are_the_textbook_ones():
    X = simulate()
    loadings, uniqueness = np.random.default_rng(1).normal(size=(8, 2)), np.ones(8)
    start = {"mean": X.mean(0), "loadings": loadings, "uniqueness": uniqueness}
    model = FactorAnalysis(2, start=start, accelerate=False, tol=0, max_iter=3, verify=True).fit(X)
    S = np.cov(X.T, bias=True)
    for _ in range(3):
        B = loadings.T @ np.linalg.inv(loadings @ loadings.T + np.diag(uniqueness))
        loadings = S @ B.T @ np.linalg.inv(np.eye(2) - B @ loadings + B @ S @ B.T)
        uniqueness = np.diag(S - loadings @ B @ S)
    assert model.params_["loadings"] == pytest.approx(loadings)
    assert model.params_["uniqueness"] == pytest.approx(uniqueness)


@pytest.mark.parametrize("empty", [0, 0.1])
@pytest.mark.parametrize("rotation", [None, "varimax"])
def test_units_and_row_order_change_nothing(empty, rotation):
    X, units = simulate(empty=empty), 10.0 ** np.arange(-8, 8, 2)
    model = FactorAnalysis(2, rotation=rotation, tol=1e-8)
    plain, moved = clone(model).fit(X), model.fit((X[::-1] + 1e5) * units)
    shift = (~np.isnan(X)).sum(0) @ np.log(units)
    assert moved.log_likelihood_ + shift == pytest.approx(plain.log_likelihood_, abs=1e-5)
    assert moved.transform((X + 1e5) * units) == pytest.approx(plain.transform(X), abs=1e-3)


@pytest.mark.parametrize("empty", [0, 0.1])
def test_weights_equal_repeats(empty):
    X, weights = simulate(empty=empty), np.random.default_rng(0).integers(4, size=300)
    frame = pd.DataFrame(X).assign(count=weights)
    weighted = FactorAnalysis(2).fit(frame, sample_weight="count")
    repeated = FactorAnalysis(2).fit(np.repeat(X, weights, 0))
    assert weighted.bic_ == pytest.approx(repeated.bic_, abs=1e-3)
    assert weighted.bic(frame, sample_weight="count") == pytest.approx(weighted.bic_)


def test_threads_change_nothing():
    X = simulate(30_000, empty=0.05)
    one, two = (FactorAnalysis(2, n_jobs=n).fit(X) for n in (1, 2))
    assert np.array_equal(one.params_["loadings"], two.params_["loadings"])
    assert one.score_samples(X).sum() == pytest.approx(one.log_likelihood_)


def test_transform_and_impute_are_conditional_means():
    X = simulate(empty=0.15)
    model = FactorAnalysis(2, rotation="varimax", missing=-99)
    factors = model.fit_transform(coded := np.nan_to_num(X, nan=-99))
    filled, params, covariance = model.impute(coded), model.params_, model.covariance_
    for row, own, whole in zip(X[:30], factors, filled, strict=False):
        seen = ~np.isnan(row)
        pull = np.linalg.solve(covariance[np.ix_(seen, seen)], (row - params["mean"])[seen])
        assert own == pytest.approx(pull @ params["loadings"][seen])
        assert whole == pytest.approx(params["mean"] + pull @ covariance[seen])


def test_a_long_table_is_transformed_in_runs(monkeypatch):
    monkeypatch.setattr("emstep.data.table._RUN_CELLS", 1)
    X = simulate(140_001, 32)
    model = FactorAnalysis(2).fit(X[:500])
    params = model.params_
    expected = (X - params["mean"]) @ np.linalg.solve(model.covariance_, params["loadings"])
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-10)
    for value in np.inf, 1e200:
        X[100_000, 3] = value
        for method in model.transform, model.score_samples, model.impute:
            with pytest.raises(DataError, match="Column 3, row 100000 holds"):
                method(X)


def test_the_orientations():
    X = simulate(d=10, q=3)
    plain, turned = (FactorAnalysis(3, rotation=r).fit(X) for r in (None, "varimax"))
    assert turned.covariance_ == pytest.approx(plain.covariance_)
    loadings = plain.params_["loadings"]
    information = loadings.T / plain.params_["uniqueness"] @ loadings
    assert information == pytest.approx(np.diag(np.sort(information.diagonal())[::-1]), abs=1e-8)

    def simplicity(loadings):
        return (loadings**2 / (loadings**2).sum(1, keepdims=True)).var(0).sum()

    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(3000, 3, 3)))[0]
    assert simplicity(turned.params_["loadings"]) >= max(map(simplicity, loadings @ turns))


def test_samples_follow_the_model():
    model = FactorAnalysis(2).fit(simulate())
    rows, factors = model.sample(100_000)
    assert np.cov(rows.T) == pytest.approx(model.covariance_, abs=0.1)
    assert np.cov(rows.T, factors.T)[:8, 8:] == pytest.approx(model.params_["loadings"], abs=0.05)


@quiet
@pytest.mark.parametrize(
    ("fixed", "n_parameters"),
    [
        ({"loadings": np.where(np.repeat(np.eye(2), 3, 0), np.nan, 0)}, 18),
        ({"loadings": np.where(np.arange(12).reshape(6, 2) == 1, 0, np.nan)}, 23),
        ({"uniqueness": np.array([0.5, *[np.nan] * 5])}, 22),
        ({"mean": np.array([0, 0, *[np.nan] * 4])}, 21),
    ],
)
def test_fixed_values_hold_and_the_rest_is_at_its_best(fixed, n_parameters):
    X = simulate(d=6, seed=3)
    model = FactorAnalysis(2, fixed=fixed, verify=True).fit(X)
    for key, held in fixed.items():
        assert np.array_equal(model.params_[key][~np.isnan(held)], held[~np.isnan(held)])
    assert further_gain(model, X, fixed) < 1e-3
    assert model.n_parameters_ == n_parameters


@pytest.mark.parametrize("options", [{}, {"noise": "isotropic"}, {"accelerate": False, "prior": 2}])
def test_the_steps_pass_the_model_check(options):
    check_model(FactorAnalysis(2, **options), simulate(100, 6, empty=0.1))


def test_a_constant_column_has_no_say():
    X = simulate()
    with pytest.warns(FitWarning, match="Column 8 is constant"):
        model = FactorAnalysis(2).fit(np.column_stack([X, np.full(300, 0.1)]))
    assert model.status_ == "converged"
    assert model.covariance_[:8, :8] == pytest.approx(
        FactorAnalysis(2).fit(X).covariance_, abs=1e-3
    )
    with pytest.raises(DataError, match="Column 8, row 0 holds 1e"):
        model.transform(np.append(X[0], 1e200)[None])


@pytest.mark.parametrize("empty", [0, 0.05])
def test_a_copied_column_is_degenerate(empty):
    X = simulate(d=4, q=1, empty=empty)
    with pytest.warns(FitWarning, match="columns 0, 4 are linear functions"):
        model = FactorAnalysis(2, n_init=1).fit(np.column_stack([X, 2 * X[:, 0]]))
    assert model.status_ == "degenerate"


@quiet
def test_too_many_factors():
    assert (
        "more than 4 columns can identify, which is 1"
        in FactorAnalysis(2).fit(simulate(d=4)).notes_[-1]
    )
    with pytest.raises(DataError, match="needs at least 5 columns that vary"):
        FactorAnalysis(4).fit(simulate(d=4))


@pytest.mark.parametrize("empty", [0, 0.1])
def test_the_number_of_factors_is_chosen(empty, tmp_path):
    X = simulate(500, 9, 3, empty=empty)
    model, alone = FactorAnalysis(range(1, 5)).fit(X), FactorAnalysis(3).fit(X)
    assert model.selection_["n_factors"].tolist() == [1, 2, 3, 4]
    assert (model.n_factors_, model.bic_) == (3, pytest.approx(alone.bic_, abs=2e-3))
    assert "Number of factors" in model.summary()
    model.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").selection_.equals(model.selection_)


@pytest.mark.parametrize("empty", [0, 0.05])
def test_a_large_file_is_read_in_batches(empty, tmp_path, monkeypatch):
    frame = pd.DataFrame(simulate(30_000, 6), columns=list("abcdef"))
    frame[10_000:] = simulate(20_000, 6, empty=empty)
    frame["count"] = np.arange(len(frame)) % 3
    frame.to_parquet(path := tmp_path / "rows.parquet", row_group_size=5000)
    whole = FactorAnalysis(2, tol=1e-7).fit(frame, sample_weight="count")
    monkeypatch.setattr(base, "WHOLE_CELLS", 1000)
    monkeypatch.setattr(base, "BATCH_CELLS", 40_000)
    monkeypatch.setattr(Source, "gather", None)
    model = FactorAnalysis(2, tol=1e-7).fit(path, sample_weight="count")
    assert model.bic_ == pytest.approx(whole.bic_, abs=1e-5)
    assert model.bic(path, sample_weight="count") == pytest.approx(whole.bic_, abs=1e-5)
    assert model.transform(path) == pytest.approx(whole.transform(frame), abs=1e-4)


def test_bad_input():
    frame = pd.DataFrame(simulate(d=4), columns=list("abcd"))
    with pytest.raises(DataError, match="Column 'e', row 0 holds 'x'"):
        FactorAnalysis().fit(frame.assign(e="x"))
    with pytest.raises(DataError, match="Column 'e' is empty in every row"):
        FactorAnalysis().fit(frame.assign(e=np.nan))
    for options in {"n_factors": 0}, {"noise": "full"}, {"rotation": "promax"}:
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
            FactorAnalysis(**options).fit(frame)


@quiet
def test_scikit_learn_conventions():
    X = simulate(2000)
    search = GridSearchCV(FactorAnalysis(), {"n_factors": [1, 2]}, cv=2).fit(X)
    assert search.best_params_ == {"n_factors": 2}
    saved = pickle.dumps(search.best_estimator_)
    assert len(saved) < X.nbytes / 10
    assert np.array_equal(pickle.loads(saved).transform(X), search.transform(X))
