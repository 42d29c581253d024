"""Default fits of awkward data: the best optimum, in any units, and sound where L is unbounded."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.metrics import adjusted_rand_score

import emstep
from emstep import FitWarning, Gamma, GaussianMixture, Mixture, Poisson, Regression
from emstep.families.normal.structures import CODES, estimate
from emstep.kernels.bfgs import newton_step
from emstep.kernels.kmeans import lloyd, seeds
from emstep.models.mixture.abreast import Abreast
from emstep.models.rows import Rows
from emstep.models.strays import Strays

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def draw(sizes, means, spreads=1.0, seed=0):
    rng, means = np.random.default_rng(seed), np.array(means, float).reshape(len(sizes), -1)
    z = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return means[z] + np.broadcast_to(spreads, means.shape)[z] * rng.normal(size=means[z].shape)


def solved(sizes, means, spreads=1.0, seed=0):
    """Return rows, and the likelihood that scikit-learn's EM reaches from their true means."""
    data, means = draw(sizes, means, spreads, seed), np.reshape(means, (len(sizes), -1))
    precisions = [np.diag(s**-2.0) for s in np.broadcast_to(spreads, means.shape)]
    start = {"means_init": means, "precisions_init": precisions}
    start |= {"weights_init": np.array(sizes) / len(data), "init_params": "random_from_data"}
    oracle = mixture.GaussianMixture(len(sizes), tol=1e-11, reg_covar=0, max_iter=9999, **start)
    return data, oracle.fit(data).score(data) * len(data)


GRID = [(9 * a, 9 * b) for a in range(5) for b in range(4)]
HARD = {
    "overlapping": ([700, 300], [0, 2], [[1], [1.2]]),
    "twenty clusters": (range(30, 230, 10), GRID),
    "rare cluster": ([2400, 1600, 20], [[0, 0], [8, 0], [4, 7]]),
    "stripes": ([300] * 4, [[0, 0], [0, 4], [0, 8], [0, 12]], [20, 0.5]),
    "nested": ([600, 600, 400], np.zeros((3, 2)), [[1], [3], [9]]),
    "tight and far apart": ([300, 200, 100], [[0, 0], [8, 0], [3e8, 4e8]]),
    "several rare": ([30_000, 20_000, 20, 25, 30], [[0, 0], [9, 0], [30, 9], [22, 14], [30, 20]]),
    "rare in large data": ([70_000, 50_000, 15], [[0, 0], [8, 0], [4, 12]]),
}


@pytest.mark.parametrize("name", HARD)
def test_the_default_fit_reaches_the_optimum(name):
    data, optimum = solved(*HARD[name])
    for seed in range(3):
        model = GaussianMixture(len(HARD[name][0]), random_state=seed).fit(data)
        assert model.log_likelihood_ > optimum - 0.01
        assert (model.status_, len(model.set_aside_)) == ("converged", 0)


@pytest.mark.parametrize("seed", [9, 12])
def test_half_of_a_large_cluster_is_given_up_for_a_rare_one(seed):
    data, optimum = solved(*HARD["several rare"], seed=seed)
    assert GaussianMixture(5, random_state=seed).fit(data).log_likelihood_ > optimum - 0.01


@pytest.mark.parametrize("seed", range(6))
def test_a_cluster_of_hardly_more_rows_than_columns_is_found(seed):
    rng, z = np.random.default_rng(seed), np.repeat([0, 1], [45, 14])
    model = GaussianMixture(2).fit(data := rng.normal(3.0 * z[:, None], size=(59, 10)))
    np.testing.assert_array_equal(model.predict(data), z)
    assert model.status_ == "converged"


@pytest.mark.parametrize(("d", "k", "kind"), [(100, 3, "full"), (12, 120, "diag")])
def test_clear_clusters_take_few_passes_however_wide_or_many(d, k, kind):
    rng, z = np.random.default_rng(0), np.arange(3600) % k
    data = rng.normal(rng.normal(0, 8, (k, d))[z])
    model = GaussianMixture(k, covariance_type=kind).fit(data)
    assert adjusted_rand_score(z, model.predict(data)) == 1
    assert model.n_passes_ < 10


def test_clusters_that_share_a_few_rows_need_one_run():
    data, optimum = solved([4000, 2500, 1500], [[0, 0, 0], [4, 0, 1], [0, 9, 0]])
    model = GaussianMixture(3).fit(data)
    assert model.log_likelihood_ > optimum - 0.01
    assert model.n_passes_ < 30


def test_large_clusters_that_share_a_fifth_of_their_rows_need_one_run():
    data, optimum = solved([4000, 2500, 1500], [[0, 0, 0], [2.5, 0, 1], [0, 9, 0]])
    model = GaussianMixture(3).fit(data)
    assert model.log_likelihood_ > optimum - 0.01
    assert model.n_passes_ < 40


@pytest.mark.parametrize("seed", range(10))
def test_a_thin_sheet_inside_a_cluster_is_found(seed):
    means, spreads = [[0, 0, 0], [8, 0, 0], [0, 8, 0], [0, 0, 0.3]], np.ones((4, 3))
    spreads[3, 2] = 0.05
    data, optimum = solved([250, 150, 120, 50], means, spreads, seed)
    assert GaussianMixture(4).fit(data).log_likelihood_ > optimum - 0.01


def test_mixtures_abreast_keep_their_own_likelihoods_as_others_drop_out():
    data, rng = draw([40, 30], [[0, 0], [3, 1]]), np.random.default_rng(0)
    fitted, rows = GaussianMixture(2).fit(data), Rows((data,))
    field = Abreast(fitted._model, np.ones((5, len(data))))
    shares = rng.dirichlet([0.2, 0.2], (5, len(data))).transpose(2, 0, 1)
    params = field.from_responsibilities(shares, rows, fitted._outcome.params)
    fewer, kept = field.only([3, 1], params)
    for i, value in zip([3, 1], fewer.e_step(kept, rows)[1][-1], strict=True):
        normals, mixing = field.one(params, i)
        np.testing.assert_allclose(
            normals["mean"], (shares[:, i] @ data) / shares[:, i].sum(1)[:, None]
        )
        laws = map(multivariate_normal, normals["mean"], normals["covariance"])
        assert value == pytest.approx(
            np.log(mixing["weights"] @ [law.pdf(data) for law in laws]).sum()
        )


def test_far_clusters_with_heavy_tails_get_the_fit_of_many_starts():
    rng = np.random.default_rng(11)
    data = rng.standard_t(3, (450, 5)) + rng.normal(0, 5, (3, 5))[np.arange(450) % 3]
    default, patient = (GaussianMixture(3, n_init=n).fit(data) for n in ("auto", 30))
    assert default.log_likelihood_ > patient.log_likelihood_ - 0.01


def test_many_clusters_are_rearranged_a_few_at_a_time():
    """k-means halves a wide cluster, and joins each pair of narrow ones."""
    wide = [(14 * a, 14 * b) for a in range(5) for b in range(4)]
    narrow = [(14 * a + side, -14) for a in range(5) for side in (0, 1.5)]
    data, optimum = solved([400] * 30, wide + narrow, [[1.5]] * 20 + [[0.2]] * 10)
    assert GaussianMixture(30).fit(data).log_likelihood_ > optimum - 0.01


def test_a_tight_cluster_inside_another_is_found():
    means = [[0, 0, 0], [8, 0, 0], [0.5, 0.5, 0]]
    data, optimum = solved([18_000, 12_000, 36], means, [[1], [1], [0.02]])
    assert GaussianMixture(3).fit(data).log_likelihood_ > optimum - 0.01


@pytest.mark.parametrize(("n_flat", "status"), [(0, "degenerate"), (60, "converged")])
def test_a_flat_component_is_sound_only_if_it_gains_more_than_chance(n_flat, status):
    data = draw([2000, n_flat], [[0, 0], [0, 1]], [[1, 1], [0.5, 0.002]])
    start = {"weights": [0.985, 0.015], "gaussian.mean": [[0, 0], [0, 1]]}
    start["gaussian.covariance"] = [np.eye(2), np.diag([0.25, 0.002**2 if n_flat else 0.05**2])]
    assert GaussianMixture(2, start=start, max_iter=3 * n_flat).fit(data).status_ == status


def test_a_round_of_k_means_is_that_of_numpy():
    rng = np.random.default_rng(0)
    points, weights, labels = rng.normal(size=(3, 700)), rng.random(700), np.zeros(700, np.intp)
    centres = seeds(points, weights, points.T[:2].copy(), rng.random((3, 3)))
    distances = cdist(centres, points.T)
    assert len(set(distances.argmin(1))) == 5
    assert not distances.min(1).any()
    masses = lloyd(points, weights, centres, labels)
    np.testing.assert_array_equal(labels, distances.argmin(0))
    np.testing.assert_allclose(masses, np.bincount(labels, weights))
    means = [np.average(points, 1, weights * (labels == j)) for j in range(5)]
    np.testing.assert_allclose(centres, means)


def test_bfgs_gives_newtons_step_after_conjugate_steps_on_a_quadratic():
    rng = np.random.default_rng(0)
    hessian, em, gradient = np.cov(rng.normal(size=(5, 9))), rng.random(5), rng.normal(size=5)
    steps = np.linalg.eigh(hessian)[1].T
    history = np.stack([steps, steps @ hessian, steps @ hessian * em], 1)
    way = newton_step(history, gradient, em * gradient, 3.0)
    np.testing.assert_allclose(way, np.linalg.solve(hessian, gradient))


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_quasi_newton_jumps_end_where_andersons_do_but_sooner(kind, monkeypatch):
    means = [[0, 0], [1.5, 0.5], [0.5, 1.8], [2.5, 2]]
    data = draw([1500, 1200, 900, 600], means, [[1, 1.2], [0.8, 1], [1, 0.8], [1.2, 0.9]])
    near = GaussianMixture(4, covariance_type=kind, means_init=means, max_iter=10).fit(data)
    quick = GaussianMixture(4, covariance_type=kind, start=near.params_).fit(data)
    monkeypatch.setattr("emstep.engine.run._CRAWL", 10**9)
    slow = GaussianMixture(4, covariance_type=kind, start=near.params_).fit(data)
    assert quick.n_passes_ < 0.8 * slow.n_passes_
    assert quick.log_likelihood_ == pytest.approx(slow.log_likelihood_, abs=2e-3)


def test_losing_candidates_take_few_passes_over_large_data():
    data = draw([50_000, 30_000, 20_000], [[0, 0], [9, 0], [0, 9]])
    model = GaussianMixture(range(1, 8)).fit(data)
    assert (model.n_components_, model.status_) == (3, "converged")
    assert "outrun" in set(model.selection_.status)
    assert model.n_passes_ < 400


def test_losing_candidates_take_few_passes_over_small_data():
    model = GaussianMixture(range(1, 10)).fit(draw([500, 300, 200], [[0, 0], [9, 0], [0, 9]]))
    assert (model.n_components_, model.status_) == (3, "converged")
    assert model.selection_.log_likelihood.is_monotonic_increasing
    assert model.n_passes_ < 900


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_units_offsets_and_row_order_change_nothing(kind):
    data = draw([200, 150, 100], [[0, 0, 0], [3, 1, 0], [0, 4, 2]])
    scale, offset = np.array([1e-9, 1, 1e12]), np.array([0, 1.7e9, -1e15])
    plain = GaussianMixture(3, covariance_type=kind).fit(data)
    moved = GaussianMixture(3, covariance_type=kind).fit(data[::-1] * scale + offset)
    shift = len(data) * np.log(scale).sum()
    assert moved.log_likelihood_ + shift == pytest.approx(plain.log_likelihood_, abs=2e-3)
    np.testing.assert_allclose((moved.means_ - offset) / scale, plain.means_, atol=2e-3)


def test_float32_input_is_fitted_in_float64():
    data = (draw([300, 200], [[0, 0], [3, 3]]) + 1e4).astype(np.float32)
    single, double = GaussianMixture(2).fit(data), GaussianMixture(2).fit(data.astype(float))
    assert single.log_likelihood_ == pytest.approx(double.log_likelihood_, abs=1e-6)


def test_the_summary_counts_the_runs_and_a_seed_repeats_them():
    data = draw([60, 50, 40, 30], [0, 5, 10, 15])  # Any two neighbours can share a component.
    first, again = (GaussianMixture(3, random_state=7).fit(data) for _ in range(2))
    assert "runs reached the best value" in first.summary()
    assert "Other optima" in first.summary()
    assert first.summary() == again.summary()


@pytest.mark.parametrize(("extra", "cause"), [([0, 0], "constant"), ([2, -1], "linear function")])
def test_a_redundant_column_is_named_and_leaves_the_clusters_alone(extra, cause):
    data = draw([300, 200], [[0, 0], [3, 2]])
    with pytest.warns(FitWarning, match=f"Column 2 is .*{cause}"):
        model = GaussianMixture(2).fit(np.column_stack([data, data @ extra + 7]))
    assert model.status_ == "converged"
    np.testing.assert_allclose(model.means_[:, :2], GaussianMixture(2).fit(data).means_, atol=1e-3)


@pytest.mark.parametrize("code", CODES)
def test_tied_values_and_few_rows_never_break_the_proof(code):
    rng = np.random.default_rng(CODES.index(code))
    for data in rng.integers(3, size=(40, 3)), rng.normal(size=(7, 4)), np.ones((9, 2)):
        model = GaussianMixture(3, covariance_type=code, n_init=4, max_iter=60, verify=True).fit(
            data
        )
        assert np.isfinite(model.log_likelihood_)
        assert (np.linalg.eigvalsh(model.params_["gaussian.covariance"]) > 0).all()


def test_rounding_does_not_buy_components():
    data = draw([600, 400], [20.3, 31.6], [[1.5], [2]]).round()
    model = GaussianMixture(range(1, 7)).fit(data)
    assert model.n_components_ == 2
    np.testing.assert_allclose(model.means_.ravel(), [20.3, 31.6], atol=0.3)


@pytest.mark.parametrize(("spread", "rounded"), [(0.6, [0, 1]), (0.8, [0])])
def test_slices_of_coarsely_rounded_values_do_not_win(spread, rounded):
    for seed in range(2):
        data = draw([900, 600], [[0.5, 0.4], [8.4, 5]], spread, seed)
        data[:, rounded] = data[:, rounded].round()
        model = GaussianMixture(range(1, 10)).fit(data)
        assert model.n_components_ == 2
        assert set(model.selection_.status[model.selection_.bic < model.bic_]) == {"degenerate"}


STRAYS = {
    "outlier": [[9999, 0.3]],
    "outlier at fifty deviations": [[50, 0.3]],
    "scattered outliers": np.random.default_rng(0).uniform(1e3, 1e4, (9, 2)) * [1, -1],
    "repeated point": [[0.0, -20.0]] * 50,
    "two codes side by side": [[-8.0, -8.0]] * 50 + [[-9.0, -9.0]] * 30,
    "code in one column": [[-999, y] for y in np.linspace(0, 1, 25)],
    "near code in one column": [[x, -9] for x in np.linspace(0, 1, 50)],
}


@pytest.mark.parametrize("strays", STRAYS.values(), ids=STRAYS)
def test_stray_rows_get_an_extra_component(strays):
    data = draw([300, 200], [[0, 0], [7, 2]])
    whole, clean = np.vstack([data, strays]), GaussianMixture(2).fit(data)
    with pytest.warns(FitWarning, match="set aside"):
        model = GaussianMixture(2).fit(whole)
    np.testing.assert_array_equal(model.set_aside_, np.arange(500, len(whole)))
    np.testing.assert_array_equal(np.flatnonzero(model.predict(whole) < 0), model.set_aside_)
    np.testing.assert_allclose(model.covariances_, clean.covariances_, atol=1e-4)
    assert model.weights_.sum() == pytest.approx(500 / len(whole))
    assert model.n_parameters_ - clean.n_parameters_ == 1 + (strays[0][0] == -8)
    assert model.log_likelihood_ == pytest.approx(model.score_samples(whole).sum())
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    density = sum(weight * multivariate_normal(*own).pdf(data) for weight, *own in parts)
    np.testing.assert_allclose(model.score_samples(data), np.log(density))
    assert not len(GaussianMixture(2, set_aside=False).fit(whole).set_aside_)


@pytest.mark.parametrize("value", [1000, 5000, 9000, -2000])
def test_an_outlier_between_or_beside_far_clusters_is_set_aside(value, tmp_path):
    data = draw([300, 200], [[0, 0], [1e4, 2]])
    whole, clean = np.vstack([data, [value, 1]]), GaussianMixture(2).fit(data)
    model = GaussianMixture(2).fit(whole)
    assert model.set_aside_.tolist() == [500]
    np.testing.assert_allclose(model.covariances_, clean.covariances_, atol=1e-4)
    model.save(tmp_path / "model.json")
    loaded = emstep.load(tmp_path / "model.json")
    assert loaded.score_samples(whole).sum() == pytest.approx(model.log_likelihood_)
    assert np.flatnonzero(loaded.predict(whole) < 0).tolist() == [500]


def test_the_extra_component_of_a_hole_is_a_density():
    data = np.append(draw([300, 200], [0, 1000]), [[400]], 0)
    grid = np.linspace(-20, 1020, 208_001)[:, None]
    density = np.exp(GaussianMixture(2).fit(data).score_samples(grid))
    assert np.trapezoid(density, grid[:, 0]) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("family", [Regression("y ~ x"), Poisson("count"), Gamma("size")])
def test_a_gross_response_or_count_is_set_aside(family):
    rng, z = np.random.default_rng(0), np.arange(400) % 2
    x, counts, sizes = rng.normal(size=400), rng.poisson(2 + 9 * z), rng.gamma(6, 1 + 4 * z)
    y = (4 * z - 2) * x + rng.normal(size=400)
    frame = pd.DataFrame({"x": x, "y": y, "count": counts, "size": sizes})
    frame.loc[7, ["y", "count", "size"]] = 99999
    model, clean = (Mixture(2, family).fit(rows) for rows in (frame, frame.drop(7)))
    assert (model.set_aside_.tolist(), len(clean.set_aside_)) == ([7], 0)
    for key in model.params_.keys() - {"weights"}:
        np.testing.assert_allclose(model.params_[key], clean.params_[key], rtol=1e-6)
    assert model.log_likelihood_ == pytest.approx(model.score_samples(frame).sum())


@pytest.mark.filterwarnings("ignore::emstep.FitWarning")
@pytest.mark.parametrize(("times", "is_stray"), [(1, True), (3000, False)])
def test_a_far_count_in_a_table_of_frequencies_is_stray_only_if_rare(times, is_stray):
    values = np.append(np.arange(60), 3000)
    repeats = np.append(600 * np.exp(-values[:-1] / 14), times).astype(int)
    tallied = Mixture(2, Poisson()).fit(values, sample_weight=repeats)
    repeated = Mixture(2, Poisson()).fit(np.repeat(values, repeats))
    assert len(tallied.set_aside_) == is_stray
    for key, expected in repeated.params_.items():
        np.testing.assert_allclose(tallied.params_[key], expected, rtol=1e-4)


ORDINARY = {
    "far clusters": lambda rng, shape: rng.normal(1e4 * rng.integers(3, size=shape)),
    "far tails": lambda rng, shape: rng.standard_t(2, shape) + 1e4 * (rng.random(shape) < 0.5),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "student": lambda rng, shape: rng.standard_t(2, shape),
    "pareto": lambda rng, shape: rng.pareto(1.1, shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 2.5, shape),
    "rounded lognormal": lambda rng, shape: rng.lognormal(0, 2, shape).round(),
    "rounded gamma": lambda rng, shape: rng.gamma(0.3, 10, shape).round(),
    "counts": lambda rng, shape: rng.negative_binomial(0.5, 0.1, shape) * 1.0,
    "rounded clusters": lambda rng, shape: rng.normal(11 * (rng.random(shape) < 0.4), 0.7).round(),
    "rare ones": lambda rng, shape: (rng.random(shape) < 0.03) * 1.0,
    "far cluster": lambda rng, shape: (
        rng.normal(size=shape) + 1e4 * (np.arange(shape[0]) % 7 == 0)[:, None]
    ),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_skewed_and_heavy_tailed_data_has_no_strays(name):
    rng = np.random.default_rng(0)
    shapes = [(n, d) for n in (30, 100, 1000, 20_000) for d in (1, 3)] * 15
    assert [shape for shape in shapes if Strays.find(ORDINARY[name](rng, shape), None, True)] == []


def test_the_table_of_k_follows_the_formulas():
    data = draw([150, 100, 80], [[0, 0], [6, 0], [0, 6]])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = GaussianMixture(range(1, 6)).fit(data)
    table, n = model.selection_, len(data)
    deviance, p = -2 * table.log_likelihood, table.n_parameters
    assert table.n_components[table.chosen].item() == model.n_components_ == 3
    assert p.tolist() == [5, 11, 17, 23, 29]
    assert table.log_likelihood.is_monotonic_increasing
    for name, penalty in {
        "bic": np.log(n),
        "aic": 2,
        "caic": np.log(n) + 1,
        "sabic": np.log((n + 2) / 24),
    }.items():
        np.testing.assert_allclose(table[name], deviance + p * penalty)
    resp = model.predict_proba(data)
    assert table.icl[2] == pytest.approx(model.bic(data) - 2 * (resp * np.log(resp)).sum())


def test_icl_merges_what_bic_keeps_apart():
    data = draw([1500, 1500], [0, 2.6])
    chosen = [GaussianMixture([1, 2], criterion=c).fit(data).n_components_ for c in ("bic", "icl")]
    assert chosen == [2, 1]


@pytest.mark.parametrize("code", ["EEV", "VEV", "EVE", "VVE"])
def test_axes_in_wildly_different_units_never_break_the_proof(code):
    rng = np.random.default_rng(1)
    data = draw([80, 70], [[0] * 5, [3] * 5]) * [1e-9, 1e-4, 1, 1e5, 1e10]
    holed = np.where(rng.random(data.shape) < 0.1, np.nan, data)
    for rows in data, np.column_stack([holed, holed.sum(1)]):
        model = GaussianMixture(3, covariance_type=code, n_init=3, max_iter=100).fit(rows)
        assert model.log_likelihood_ == pytest.approx(model.score_samples(rows).sum(), rel=1e-6)


@pytest.mark.parametrize("k", [3, range(1, 6)])
def test_a_real_cluster_that_is_constant_in_a_column_is_found_and_reported(k):
    rng, z = np.random.default_rng(0), np.repeat([0, 1, 2], [300, 200, 150])
    data = rng.normal(np.array([[0, 0, 5], [8, 0, 5], [0, 8, 0]])[z])
    data[z == 2, 2] = 0
    with pytest.warns(FitWarning, match="collapsed"):
        model = GaussianMixture(k, set_aside=False).fit(data)
    np.testing.assert_array_equal(model.predict(data), z)
    assert model.status_ == "degenerate"


def test_a_covariance_that_is_singular_to_rounding_error_has_a_volume():
    data = np.random.default_rng(0).normal(size=(40, 2))
    scatter, flat = np.array([data.T @ data, 4 * data.T @ data]), np.ones((2, 2, 2))
    np.testing.assert_allclose(estimate("VEV", scatter, np.ones(2), flat), scatter)


@pytest.mark.parametrize("seed", range(3))
def test_old_faithful_gets_the_published_choice_of_mclust(seed):
    data = pd.read_csv(Path(__file__).parents[1] / "examples/faithful.csv")
    model = GaussianMixture(range(1, 6), covariance_type="auto", random_state=seed).fit(data)
    assert (model.covariance_type_, model.n_components_) == ("EEE", 3)
    assert model.bic_ == pytest.approx(2314.3, abs=0.02)


@pytest.mark.parametrize("case", ["heaped at zero", "far along the line", "a rare level"])
def test_responses_that_the_model_can_explain_stay_in_a_regression(case):
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    x[:2] = (80, 95) if case == "far along the line" else x[:2]
    is_rare = (np.arange(500) < 2) * 1.0
    y = x + rng.normal(size=500) + 999 * is_rare * (case == "a rare level")
    y = np.maximum(y, 0) if case == "heaped at zero" else y
    terms = {"x": x, "rare": is_rare} if case == "a rare level" else {"x": x}
    model = Mixture(1, Regression(f"y ~ {' + '.join(terms)}")).fit(pd.DataFrame(terms | {"y": y}))
    expected = np.linalg.lstsq(np.column_stack([np.ones(500), *terms.values()]), y)[0]
    np.testing.assert_allclose(model.params_["regression.coefficient"].ravel(), expected, 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_far_clusters_in_wide_noise_are_found_by_the_first_start(seed):
    rng = np.random.default_rng(seed)
    z = rng.choice(8, 4000, p=rng.dirichlet(np.full(8, 8)))
    x = rng.normal(0, 0.5, (8, 300))[z] + rng.normal(size=(4000, 300))
    model = GaussianMixture(8, covariance_type="diag").fit(x)
    assert pd.crosstab(z, model.predict(x)).max().sum() == len(x)
    assert model.n_passes_ < 15
