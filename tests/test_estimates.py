"""`estimates()` against closed forms, and Hessians of likelihoods written out with SciPy."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import emstep
from emstep import Bernoulli, Categorical, DataError, FitWarning, Gaussian, Mixture, Poisson
from emstep.executors.threads import Workers
from emstep.inference.bootstrap import matched
from emstep.inference.sample import problem_of

FAITHFUL = pd.read_csv(Path(__file__).parents[1] / "examples/faithful.csv")[
    ["eruptions", "waiting"]
]
RNG = np.random.default_rng(0)
Z = RNG.random(500) < 0.35
X = RNG.normal(size=(500, 2)) @ [[1, 0.5], [0, 1]] * np.where(Z, 0.7, 1)[:, None] + 2.5 * Z[:, None]


def covariance_from(log_likelihood, at):
    """Invert minus the Hessian, by plain differences."""
    steps = np.diag(1e-4 * np.maximum(abs(np.asarray(at)), 0.1))
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(s * t * log_likelihood(at + s * a + t * b) for s, t in signs) for a in steps]
        for b in steps
    ]
    return np.linalg.inv(-np.array(hessian) / 4 / np.outer(steps.sum(0), steps.sum(0)))


def errors_from(log_likelihood, at):
    return covariance_from(log_likelihood, at).diagonal() ** 0.5


def rows(table, parameter):
    return table[table["parameter"] == parameter]


def test_raters_who_each_see_some_items():
    rng = np.random.default_rng(0)
    item, rater = np.arange(900) // 3, rng.integers(4, size=900)  # Some rate an item twice.
    label = (item % 3 == 0) ^ (rng.random(900) < 0.2)
    ratings = pd.DataFrame({"item": item, "rater": rater, "label": label * 1})
    table = emstep.DawidSkene("item", "rater", "label", prior=0, tol=1e-9).fit(ratings).estimates()
    free = pd.concat([rows(table, "weights")[:1], rows(table, "confusion")[1::2]])

    def log_likelihood(values):
        yes = values[1:].reshape(2, 4)[:, rater]
        each = np.where(label, yes, 1 - yes).reshape(2, -1, 3).prod(2)
        return np.log([values[0], 1 - values[0]] @ each).sum()

    expected = errors_from(log_likelihood, free["estimate"].to_numpy())
    np.testing.assert_allclose(free["std_error"], expected, rtol=1e-4)


def test_columns_and_rows():
    table = Mixture(2, Gaussian()).fit(FAITHFUL).estimates()
    names = ["component", "parameter", "column", "estimate", "std_error", "lower", "upper", "note"]
    assert list(table) == names
    assert table["parameter"].value_counts().to_dict() == {
        "weights": 2,
        "mean": 4,
        "variance": 4,
        "covariance": 2,
    }
    assert (table["note"] == "").all()


def test_a_normal_mixture_with_empty_cells():
    x = np.where(np.random.default_rng(1).random(X.shape) < [0, 0.2], np.nan, X)
    table = Mixture(2, Gaussian(), tol=1e-9).fit(x).estimates()[1:]

    def density(m0, m1, v0, v1, c):
        both = stats.multivariate_normal([m0, m1], [[v0, c], [c, v1]]).pdf(np.nan_to_num(x))
        return np.where(np.isnan(x[:, 1]), stats.norm(m0, v0**0.5).pdf(x[:, 0]), both)

    def log_likelihood(t):
        return np.log((1 - t[0]) * density(*t[1:6]) + t[0] * density(*t[6:])).sum()

    wanted = errors_from(log_likelihood, table["estimate"].to_numpy())
    np.testing.assert_allclose(table["std_error"], wanted, rtol=1e-3)


def test_a_curved_covariance_structure():
    """In EEV the components share their eigenvalues, and each has its own angle."""
    model = Mixture(2, Gaussian(covariance="EEV"), tol=1e-10).fit(X)

    def matrices(t):
        turns = [np.array([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]) for a in t[7:]]
        return np.array([turn * t[5:7] @ turn.T for turn in turns])

    def log_likelihood(t):
        first, second = map(stats.multivariate_normal, t[1:5].reshape(2, 2), matrices(t))
        return np.log(t[0] * first.pdf(X) + (1 - t[0]) * second.pdf(X)).sum()

    params = model.params_
    values, axes = np.linalg.eigh(params["gaussian.covariance"])
    angles = np.arctan2(axes[:, 1, 0], axes[:, 0, 0])
    at = np.hstack([params["weights"][0], params["gaussian.mean"].ravel(), values[0], angles])
    slopes = np.array([(matrices(at + h) - matrices(at))[:, 0, 1] / 1e-7 for h in 1e-7 * np.eye(9)])
    wanted = np.sqrt(np.diag(slopes.T @ covariance_from(log_likelihood, at) @ slopes))
    np.testing.assert_allclose(rows(model.estimates(), "covariance")["std_error"], wanted, 1e-3)


def test_a_hidden_markov_model():
    rng = np.random.default_rng(2)
    counts = rng.poisson(np.where(np.cumsum(rng.random(150) < 0.15) % 2, 8, 3))
    model = emstep.HiddenMarkov(2, Poisson(), tol=1e-9).fit(counts[:, None])
    table, params = model.estimates(), model.params_

    def log_likelihood(t):
        forward, total = params["initial"].round(), 0.0
        for chances in stats.poisson.pmf(counts[:, None], t[2:]):
            total += np.log(scale := forward @ chances)
            forward = forward * chances / scale @ [[t[0], 1 - t[0]], [t[1], 1 - t[1]]]
        return total

    wanted = errors_from(
        log_likelihood, np.append(params["transition"][:, 0], params["poisson.rate"])
    )
    np.testing.assert_allclose(rows(table, "transition")["std_error"], wanted[[0, 0, 1, 1]], 1e-3)
    np.testing.assert_allclose(rows(table, "rate")["std_error"], wanted[2:], 1e-3)
    assert list(rows(table, "initial")["note"]) == ["boundary"] * 2
    with pytest.raises(DataError, match="only one"):
        model.estimates(method="bootstrap")


def test_newton_parts_and_shared_terms():
    rng = np.random.default_rng(3)
    x = rng.normal(size=600)
    y = rng.poisson(np.exp(0.3 * x + 2 * (rng.random(600) < expit(x - 0.5))))
    family = emstep.Regression("y ~ x", "poisson", shared="x")
    model = Mixture(2, family, membership="x", tol=1e-9).fit(pd.DataFrame({"x": x, "y": y}))
    table = model.estimates()
    assert list(table["note"]) == [""] * 4 + ["fixed"] * 2 + [""] * 4

    def log_likelihood(t):
        first, second = (stats.poisson.pmf(y, np.exp(level + t[1] * x)) for level in t[[0, 2]])
        return np.log(first + expit(t[3] + t[4] * x) * (second - first)).sum()

    table = table.iloc[[0, 1, 2, 6, 7]]
    wanted = errors_from(log_likelihood, table["estimate"].to_numpy())
    np.testing.assert_allclose(table["std_error"], wanted, rtol=1e-3)


def test_errors_are_on_the_natural_scale_of_degrees_of_freedom():
    x = np.random.default_rng(4).standard_t(4, 800)
    table = Mixture(1, emstep.StudentT(), tol=1e-10).fit(x[:, None]).estimates()[1:]
    at = table["estimate"].to_numpy()
    wanted = errors_from(lambda t: stats.t.logpdf(x, t[2], t[0], t[1] ** 0.5).sum(), at)
    np.testing.assert_allclose(table["std_error"], wanted, rtol=1e-3)


def test_intervals_stay_in_range():
    data = pd.DataFrame({"a": [1] + [0] * 19, "b": [0] * 19 + [1], "c": np.arange(20.0) ** 4})
    model = Mixture(1, [Bernoulli("a"), Poisson("b"), Gaussian("c")]).fit(data)
    table = model.estimates(level=0.9999)[1:]
    assert table["std_error"][1] == pytest.approx((0.05 * 0.95 / 20) ** 0.5)
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
    assert (table["lower"][[1, 2, 4]] > 0).all()
    assert table["upper"][1] < 1
    mean = model.estimates().iloc[3]
    assert mean["upper"] - mean["estimate"] == pytest.approx(1.959964 * mean["std_error"])


def test_fixed_and_boundary_parameters_get_no_error():
    rng = np.random.default_rng(5)
    kinds = np.where(Z, rng.choice(["a", "b"], 500), rng.choice(["a", "b", "c"], 500))
    data = pd.DataFrame({"x": rng.normal(20 * Z), "kind": kinds})
    fixed = {"gaussian.mean": [0, np.nan]}
    table = Mixture(2, [Gaussian("x"), Categorical("kind")], fixed=fixed).fit(data).estimates()
    marked = table[table["note"] != ""]
    assert marked[["component", "column", "note"]].to_numpy().tolist() == [
        [0, "x", "fixed"],
        [1, "kind=c", "boundary"],
    ]
    assert marked[["std_error", "lower", "upper"]].isna().all(axis=None)
    share = np.mean(kinds[Z] == "a")
    assert table["std_error"].iloc[-3] == pytest.approx((share * (1 - share) / Z.sum()) ** 0.5)


@pytest.mark.filterwarnings("ignore::emstep.FitWarning")
@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        (emstep.Regression("high ~ x", "binomial", trials=1), {"coefficient"}),
        (emstep.NegativeBinomial("even"), {"size"}),
        (emstep.StudentT("x"), {"df"}),
        (Gaussian("x", min_variance=5), {"variance"}),
        (Gaussian(["x", "one"]), {"variance", "covariance"}),
    ],
    ids=repr,
)
def test_limits_and_floors_are_boundaries(family, parameters):
    x = np.linspace(-1, 1, 60)
    data = pd.DataFrame({"x": x, "high": x > 0.2, "even": [4, 5, 6] * 20, "one": 1.0})
    model = Mixture(1, family).fit(data)
    assert set(model.estimates().query("note == 'boundary'")["parameter"]) == parameters
    assert model.identifiability().identified


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "VEE"])
def test_units_and_offsets_do_not_matter(covariance):
    plain = Mixture(2, Gaussian(covariance=covariance), tol=1e-9).fit(X).estimates()
    other = Mixture(2, Gaussian(covariance=covariance), tol=1e-9).fit((X + 1e5) * [1e-8, 1e8])
    units = plain["column"].map({"": 1, "0": 1e-8, "1": 1e8, "0, 1": 1})
    units **= np.where(plain["parameter"] == "variance", 2, 1)
    np.testing.assert_allclose(other.estimates()["std_error"] / units, plain["std_error"], 1e-3)


def test_nearly_collinear_columns_are_still_identified():
    plain, sheared = (Mixture(2, Gaussian()).fit(x) for x in (X, X @ [[1, 1], [0, 2e-3]]))
    assert sheared.identifiability().identified
    errors = [model.estimates()["std_error"][0] for model in (plain, sheared)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)


def test_a_covariate_far_from_zero():
    data = pd.DataFrame({"x": X[:, 0] + 1e6, "y": X[:, 1]})
    table = Mixture(1, emstep.Regression("y ~ x")).fit(data).estimates()
    wanted = stats.linregress(*X.T).stderr * (498 / 500) ** 0.5
    assert table["std_error"][2] == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize("method", ["observed", "sandwich"])
def test_weights_are_repeats(method):
    repeats = np.random.default_rng(6).integers(0, 4, 500)
    weighted = Mixture(2, Gaussian()).fit(X, sample_weight=repeats).estimates(method=method)
    repeated = Mixture(2, Gaussian()).fit(X.repeat(repeats, 0)).estimates(method=method)
    np.testing.assert_allclose(weighted["std_error"], repeated["std_error"], rtol=1e-4)


def test_the_thread_count_changes_nothing():
    x = np.tile(X, (60, 1)) + np.random.default_rng(7).normal(0, 0.1, (30_000, 2))
    one, two = (Mixture(2, Gaussian(), n_init=1, n_jobs=n).fit(x) for n in (1, 2))
    pd.testing.assert_frame_equal(*(m.estimates(method="sandwich") for m in (one, two)), rtol=0)


def test_the_sandwich_holds_where_the_model_is_wrong():
    counts = np.random.default_rng(8).negative_binomial(1, 0.2, 400)
    model = Mixture(1, Poisson()).fit(counts[:, None])
    assert model.estimates()["std_error"][1] == pytest.approx((counts.mean() / 400) ** 0.5)
    assert model.estimates(method="sandwich")["std_error"][1] == pytest.approx(stats.sem(counts))
    resampled = model.estimates(method="bootstrap", n_boot=400)["std_error"][1]
    assert resampled == pytest.approx(stats.sem(counts), rel=0.12)


def test_the_sandwich_over_sequences_and_for_factors():
    counts = np.random.default_rng(9).poisson(np.arange(1, 21).repeat(10))
    markov = emstep.HiddenMarkov(1, Poisson()).fit(counts[:, None], lengths=[10] * 20)
    error = rows(markov.estimates(method="sandwich"), "rate")["std_error"].item()
    assert error == pytest.approx(stats.sem(counts.reshape(20, 10).mean(1)))
    x = X[:, :1] + np.random.default_rng(10).normal(size=(500, 4))
    table = emstep.FactorAnalysis(1).fit(x).estimates(method="sandwich")
    np.testing.assert_allclose(rows(table, "mean")["std_error"], stats.sem(x), rtol=1e-5)


def test_degenerate_refits_count_in_the_tails():
    """Two far groups of 12 and 4 rows: a refit's weight is the share of the draws from each."""
    x = np.append(np.linspace(-1, 1, 12), [98, 99, 101, 102])
    with pytest.warns(FitWarning, match="refits were degenerate"):
        table = Mixture(2, Gaussian()).fit(x).estimates(method="bootstrap", n_boot=600, level=0.9)
    small = rows(table, "weights").iloc[1]
    assert small["lower"] == pytest.approx(stats.binom.ppf(0.05, 16, 0.25) / 16)
    assert small["std_error"] == pytest.approx(stats.binom.std(16, 0.25) / 16, rel=0.1)


def test_the_interval_of_a_count_stays_above_its_least():
    excess = np.append(np.zeros(60), 3)
    plain = Mixture(1, emstep.NegativeBinomial()).fit(excess).estimates()
    table = Mixture(1, emstep.NegativeBinomial(least=1)).fit(excess + 1).estimates()
    limits = ["lower", "upper"]
    np.testing.assert_allclose(rows(table, "mean")[limits], rows(plain, "mean")[limits] + 1, 1e-5)


def test_refits_that_run_abreast_end_where_they_would_alone(monkeypatch):
    model = Mixture(2, Gaussian()).fit(X[:150])
    abreast = model.estimates(X[:150], method="bootstrap", n_boot=30)
    monkeypatch.setattr("emstep.inference.bootstrap._LIGHT", 0)
    alone = model.estimates(X[:150], method="bootstrap", n_boot=30)
    np.testing.assert_allclose(abreast["std_error"], alone["std_error"], rtol=1e-3)


def test_the_bootstrap_agrees_with_the_sandwich_and_is_seeded():
    model = Mixture(2, Gaussian()).fit(FAITHFUL)
    table = model.estimates(method="bootstrap")
    sandwich = model.estimates(method="sandwich")
    np.testing.assert_allclose(table["std_error"], sandwich["std_error"], rtol=0.2)
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
    pd.testing.assert_frame_equal(model.estimates(FAITHFUL, method="bootstrap"), table)


@pytest.mark.parametrize(
    ("fixed", "is_renumbered"), [(None, True), ({"weights": [0.7, 0.3]}, False)]
)
def test_a_refit_is_renumbered_only_if_that_is_the_same_fit(fixed, is_renumbered):
    fit = Mixture(2, Gaussian(), fixed=fixed).fit(X)
    model, params = fit._model, fit._outcome.params
    swapped = model.project(*[model.reorder(params, np.array([1, 0]))] * 2)
    problem = problem_of(model, fit._observations(X), Workers(1))
    means = matched(problem, problem.evaluate(swapped), params)[0]["mean"]
    np.testing.assert_array_equal(means, (params if is_renumbered else swapped)[0]["mean"])


def test_stray_rows_scale_the_weights():
    with pytest.warns(FitWarning, match="set aside"):
        model = Mixture(2, Gaussian()).fit(np.vstack([X, np.zeros((100, 2))]))
    table = model.estimates()
    np.testing.assert_allclose(table["estimate"][:2], model.params_["weights"])
    plain = Mixture(2, Gaussian()).fit(X).estimates()
    np.testing.assert_allclose(table["std_error"][2:], plain["std_error"][2:], rtol=1e-3)
    assert table["std_error"][0] > plain["std_error"][0] * 5 / 6


def test_a_pickle_keeps_estimates_and_a_refit_drops_them():
    data = FAITHFUL.assign(n=np.arange(272) % 3)
    model = Mixture(2, Gaussian()).fit(data, sample_weight="n")
    bare = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="Pass the data"):
        bare.estimates()
    table = model.estimates()
    pd.testing.assert_frame_equal(bare.estimates(data), table)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).estimates(), table)
    edited = model.estimates()
    edited.loc[0, "std_error"] = 99
    pd.testing.assert_frame_equal(model.estimates(), table)
    assert model.fit(FAITHFUL).estimates()["std_error"][0] != table["std_error"][0]


def test_other_data_is_noticed():
    x = X.copy()
    model = Mixture(2, Gaussian()).fit(x)
    x[0, 0] += 0.01
    with pytest.raises(DataError, match="has changed"):
        model.estimates()
    assert model._identifiability_if_cheap() is None
    with pytest.raises(DataError, match="not the data"):
        model.estimates(X[1:])
    assert model.estimates(X[::-1])["std_error"].notna().all()


def test_a_fit_that_stopped_early_is_reported():
    with pytest.warns(FitWarning, match="max_iter"):
        model = Mixture(2, Gaussian(), n_init=1, max_iter=1).fit(X)
    with pytest.warns(FitWarning, match="short of its maximum"):
        model.estimates()


@pytest.mark.parametrize("option", [{"method": "louis"}, {"level": 95}, {"n_boot": 1}])
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        Mixture(1, Gaussian()).fit(X).estimates(**option)


def test_a_seen_probability_gets_wilsons_interval():
    table = Mixture(1, Bernoulli()).fit(np.arange(40)[:, None] < 3).estimates()
    wanted = stats.binomtest(3, 40).proportion_ci(method="wilson")
    np.testing.assert_allclose(table.loc[1, ["lower", "upper"]].astype(float), wanted, rtol=1e-5)


@pytest.mark.parametrize(("family", "rank"), [(Bernoulli, 60), (Poisson, 150)])
def test_an_interval_near_a_bound_is_close_to_the_profile_likelihoods(family, rank):
    """The other component explains all but a trace of the events, which is hardly known."""
    z = np.arange(600) < 200
    x = np.column_stack([stats.norm.ppf(np.arange(0.5, 600) * 37 % 200 / 200) + 2.0 * z, z])
    x[:, 1] *= np.arange(600) % 2
    x[np.argsort(x[:, 0] + 9 * z)[rank], 1] = 1
    families = [Gaussian(0, "tied"), family(1)]
    model = Mixture(2, families, tol=1e-9).fit(x)
    row = model.estimates().query("component == 0 and column == '1'").iloc[0]
    assert row["estimate"] < row["std_error"]
    key = f"{family(1).name}.{row['parameter']}"
    held = Mixture(2, families, fixed={key: [row["upper"], np.nan]}, start=model.params_).fit(x)
    assert 1 < model.log_likelihood_ - held.log_likelihood_ < 4  # The exact limit loses 1.92.


def test_many_components_that_overlap_only_their_neighbours():
    rng = np.random.default_rng(11)
    means = 4.0 * np.arange(12)
    x = rng.normal(means.repeat(60))
    start, fixed = {"gaussian.mean": means}, {"gaussian.covariance": 1.0}
    model = Mixture(12, Gaussian(), start=start, fixed=fixed, tol=1e-9).fit(x)
    table = model.estimates().query("note == ''")[1:]

    def each(t):
        weights = np.append(1 - sum(t[:11]), t[:11])
        return np.log(np.exp(-((x[:, None] - t[11:]) ** 2) / 2) @ weights)

    at = table["estimate"].to_numpy()
    covariance = covariance_from(lambda t: each(t).sum(), at)
    np.testing.assert_allclose(table["std_error"], covariance.diagonal() ** 0.5, rtol=1e-4)
    scores = np.array([each(at + step) - each(at - step) for step in 1e-6 * np.eye(23)]) / 2e-6
    wanted = (covariance @ np.cov(scores) @ covariance).diagonal() * len(x)
    sandwich = model.estimates(method="sandwich").loc[table.index]
    np.testing.assert_allclose(sandwich["std_error"], wanted**0.5, rtol=1e-4)


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_components_far_apart_have_the_errors_of_separate_fits(gaps):
    """No row's component is in doubt, but its empty cells still hide information."""
    x = np.where(np.random.default_rng(12).random(X.shape) < [0, gaps], np.nan, X)
    both = Mixture(2, Gaussian(), tol=1e-9).fit(np.vstack([x, x[:200] + 1e3])).estimates()
    alone = Mixture(1, Gaussian(), tol=1e-9).fit(x).estimates()
    np.testing.assert_allclose(both["std_error"][2:7], alone["std_error"][1:], rtol=1e-4)


def test_a_tied_covariance_of_many_components_is_one_set_of_parameters():
    rng = np.random.default_rng(13)
    means = 100 * rng.normal(size=(40, 12))
    model = Mixture(40, Gaussian(covariance="tied"), start={"gaussian.mean": means})
    table = rows(model.fit(rng.normal(means.repeat(20, 0))).estimates(), "variance")
    np.testing.assert_allclose(table["std_error"], table["estimate"] * (2 / 800) ** 0.5, rtol=1e-4)


@pytest.mark.parametrize(
    ("covariance", "d", "limit"), [("full", 80, "5,000"), ("VEV", 20, "250"), ("EVE", 30, "250")]
)
def test_too_many_parameters_are_refused_before_any_pass(covariance, d, limit):
    x = np.random.default_rng(14).normal(size=(400, d)) + 9 * Z[:400, None]
    model = Mixture(2, Gaussian(covariance=covariance), n_init=1).fit(x)
    with pytest.raises(ValueError, match=f"at most {limit}"):
        model.estimates(x[:1])
    assert "no standard errors" in model.summary()


@pytest.mark.parametrize("group", [None, "pair"])
def test_refits_that_share_their_first_steps_end_as_separate_ones(group, monkeypatch):
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=40).repeat(2)
    frame = pd.DataFrame({"x": rng.normal(5.0 * z), "n": rng.poisson(2 + 4 * z), "pair": 0})
    frame = frame.assign(pair=np.arange(80) // 2, x=frame["x"].mask(rng.random(80) < 0.1))
    model = Mixture(2, [Gaussian("x"), Poisson("n")]).fit(frame, group=group)
    shared = model.estimates(method="bootstrap", n_boot=40)["std_error"]
    monkeypatch.setattr("emstep.inference.bootstrap._LIGHT", 0)
    separate = model.estimates(frame, method="bootstrap", n_boot=40)["std_error"]
    np.testing.assert_allclose(shared, separate, rtol=1e-3)
