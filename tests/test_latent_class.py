"""Entropy, G², bivariate residuals, the bootstrap test and three-step estimates."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import chi2, chi2_contingency, entropy

from emstep import (
    Bernoulli,
    Categorical,
    DataError,
    Exponential,
    FitWarning,
    Gaussian,
    GaussianMixture,
    LogNormal,
    Mixture,
    Multinomial,
    Poisson,
    Regression,
)
from emstep.estimators.mixtures import replicates
from emstep.inference.classes import likelihood_ratio

ITEMS = list("abcde")


def survey(n=600, seed=0, sharpness=0.8):
    """Two classes that depend on `age`, five items, and the outcomes `score` and `vote`."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=n)
    kind = rng.random(n) < 1 / (1 + np.exp(0.8 - age))
    answers = rng.random((n, 5)) < np.where(kind, sharpness, 1 - sharpness)[:, None]
    return pd.DataFrame(answers.astype(float), columns=ITEMS).assign(
        age=age,
        score=rng.normal(2.0 * kind),
        vote=np.where(rng.random(n) < 0.2 + 0.5 * kind, "yes", "no"),
    )


def fit(data, k=2, family=Bernoulli, options=None, **arguments):
    return Mixture(k, family(ITEMS), tol=1e-9, **options or {}).fit(data, **arguments)


def simulator(model):
    drawn = model._replicates(None, {}, "A test")
    return drawn.simulator(model._outcome.params)


@pytest.fixture(scope="module")
def data():
    return survey()


@pytest.fixture(scope="module")
def model(data):
    return fit(data)


def test_entropy_and_tables_follow_from_the_posteriors(model, data):
    resp, assigned = model.predict_proba(data), model.predict(data)
    assert model.relative_entropy() == pytest.approx(1 - entropy(resp, base=2, axis=1).mean())
    table = model.classification_table()
    assert_allclose(table[[0, 1]], pd.DataFrame(resp).groupby(assigned).mean())
    assert_allclose(table["count"], np.bincount(assigned))
    errors = model.classification_table(by="true")
    assert errors.loc[0, 1] == pytest.approx(resp[assigned == 1, 0].sum() / resp[:, 0].sum())
    assert np.isnan(fit(data, 1).relative_entropy())


def test_a_stray_row_is_in_no_class():
    x = np.random.default_rng(0).normal(np.repeat([0, 12], 100))
    with pytest.warns(FitWarning, match="set aside"):
        model = GaussianMixture(2, n_init=2).fit(np.append(x, 1e6)[:, None])
    assert_allclose(model.classification_table()["count"], 100)
    assert model.relative_entropy() > 0.9999
    test = model.likelihood_ratio_test(n_boot=2)
    assert test.log_likelihoods[0] == pytest.approx(model.log_likelihood_)


def test_g_squared_of_stouffer_and_tobys_table():
    """Goodman's (1974) two classes leave G² = 2.72 on 6 degrees of freedom."""
    counts = [42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20]
    table = pd.DataFrame(product([1, 0], repeat=4), columns=list("abcd")).assign(n=counts)
    result = Mixture(2, Bernoulli()).fit(table, sample_weight="n").goodness_of_fit()
    assert (round(result.g_squared, 2), round(result.chi_squared, 2), result.df) == (2.72, 2.72, 6)
    assert result.p_value == pytest.approx(chi2.sf(result.g_squared, 6))


def test_one_class_gives_the_tests_of_independence():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.choice(list("pqr"), 400), "y": rng.integers(4, size=400)})
    model, counts = Mixture(1, Categorical()).fit(frame), pd.crosstab(frame["x"], frame["y"])
    result, ratio = model.goodness_of_fit(), chi2_contingency(counts, lambda_="log-likelihood")
    assert_allclose([result.g_squared, result.p_value, result.df], ratio[:3])
    pearson = chi2_contingency(counts).statistic
    assert result.chi_squared == pytest.approx(pearson)
    assert model.bivariate_residuals()["residual"][0] == pytest.approx(pearson / 6)
    assert model.goodness_of_fit(n_boot=150).p_value == pytest.approx(ratio.pvalue, abs=0.12)


def test_g_squared_with_empty_cells_uses_the_saturated_maximum(data):
    """Where only the last item is ever empty, that maximum has a closed form."""
    gaps = data.assign(e=data["e"].mask((data["a"] == 1) & (data.index % 2 == 0)))
    first, whole = gaps.value_counts(ITEMS[:4]), gaps.value_counts(ITEMS)
    given = whole / whole.groupby(ITEMS[:4]).transform("sum")
    saturated = first @ np.log(first / len(gaps)) + whole @ np.log(given)
    for family in Bernoulli, Categorical:
        result = (model := fit(gaps, family=family)).goodness_of_fit()
        assert result.g_squared == pytest.approx(2 * (saturated - model.log_likelihood_), abs=3e-3)
        assert result.df == 20
        assert np.isnan(result.chi_squared)


def test_a_sparse_table_gets_no_chi_squared_p_value():
    assert np.isnan(fit(survey(100)).goodness_of_fit().p_value)


def test_bivariate_residuals_are_pearsons_and_find_a_dependent_pair():
    data = survey(3000)  # A much stronger tie would itself define the classes.
    tied = data.assign(e=data["e"].where(data.index % 7 > 0, data["d"]))
    model = fit(tied)
    weights, p = model.params_["weights"], model.params_["bernoulli.p"]
    residuals = model.bivariate_residuals(n_boot=19)
    for first, second, _, residual, _ in residuals.itertuples(index=False):
        a, b = (np.array([1 - p, p])[:, :, ITEMS.index(name)] for name in (first, second))
        expected = len(tied) * (a * weights) @ b.T
        excess = pd.crosstab(tied[first], tied[second]).to_numpy() - expected
        assert residual == pytest.approx((excess**2 / expected).sum(), abs=1e-4)
    assert residuals.iloc[0][["first", "second", "p_value"]].tolist() == ["d", "e", 0.05]


def test_cells_missing_at_random_raise_no_residual():
    data = survey(20_000)
    data["b"] = data["b"].mask((data["a"] == 1) & (data.index % 4 > 0))
    assert fit(data).bivariate_residuals()["residual"].max() < 6


def test_replicates_keep_the_design_of_the_data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.tile(np.arange(30), 2), "x": rng.normal(size=60)})
    frame["w"], frame["z"] = 1 + frame["id"] % 3, frame["id"] / 30
    frame["y"] = (frame["x"] + rng.normal(5 * (frame["id"] % 2))).mask(frame.index % 7 == 0)
    frame["u"], frame["v"] = rng.poisson(5, (2, 60))
    frame["known"] = (frame["id"] % 2).where(frame["id"] < 6)
    model = Mixture(2, [Regression("y ~ x"), Multinomial(["u", "v"])], membership="z", n_init=1)
    drawn = simulator(model.fit(frame, group="id", sample_weight="w", labels="known")).draw(rng)
    rows = model._observations(frame, group="id", sample_weight="w", labels="known")
    rows = rows.take(np.repeat(np.arange(30), rows.weights.astype(int)))
    assert drawn.weights is None
    assert_array_equal(drawn.bounds, rows.bounds)
    assert_array_equal(drawn.labels < 0, rows.labels < 0)
    assert_array_equal(drawn.blocks[0][:, 0] == 0, rows.blocks[0][:, 0] == 0)  # The empty cells.
    assert (drawn.blocks[0][:, 0] != rows.blocks[0][:, 0]).any()
    assert_allclose(drawn.blocks[0][:, 1:], rows.blocks[0][:, 1:])
    assert_array_equal(drawn.blocks[1][:, :2].sum(1), rows.blocks[1][:, :2].sum(1))
    assert_allclose(drawn.blocks[2], rows.blocks[2])


def test_replicates_follow_membership():
    model = fit(survey(20_000), options={"membership": "age", "n_init": 1})
    rows = simulator(model).draw(np.random.default_rng(0))
    real = model._observations(model._training[0])
    places = model.families_[0].places
    products = (places(own.blocks[0]).T @ own.blocks[1] / 20_000 for own in (rows, real))
    assert_allclose(*products, atol=0.015)


def test_the_bootstrap_test_rejects_too_few_classes_only(data, model):
    one, two = fit(data, 1).likelihood_ratio_test(n_boot=19), model.likelihood_ratio_test(n_boot=19)
    assert one.log_likelihoods[1] == pytest.approx(model.log_likelihood_)
    assert one.p_value == 0.05 < two.p_value
    assert (two.replicates >= 0).all()
    larger = Mixture(3, Bernoulli(ITEMS)).fit(data).log_likelihood_
    assert two.statistic == pytest.approx(2 * (larger - model.log_likelihood_), abs=0.01)


def test_the_short_search_gives_the_p_value_of_the_full_one(monkeypatch):
    model = Mixture(1, Bernoulli(ITEMS), n_jobs=1).fit(survey(sharpness=0.56))
    short = model.likelihood_ratio_test(n_boot=30)

    def in_full(self, observed):
        self.explore()
        return self.statistic()

    monkeypatch.setattr(likelihood_ratio.Nested, "against", in_full)
    assert 0.05 < short.p_value == model.likelihood_ratio_test(n_boot=30).p_value < 1


def test_a_further_class_that_gains_nothing_has_p_one():
    counts = np.random.default_rng(0).binomial(6, 0.5, 200)  # Less spread than any Poisson mixture.
    test = Mixture(1, Poisson()).fit(counts).likelihood_ratio_test(n_boot=9)
    assert test.statistic == pytest.approx(0, abs=1e-3)
    assert test.p_value == 1


def test_a_fit_short_of_its_maximum_is_not_what_is_tested(data, model):
    start = {"weights": [0.5, 0.5], "bernoulli.p": np.full((2, 5), 0.5)}
    with pytest.warns(FitWarning):
        stuck = fit(data, options={"start": start})
    with pytest.warns(FitWarning, match="better than this one"):
        test = stuck.likelihood_ratio_test(n_boot=1)
    assert test.log_likelihoods[0] == pytest.approx(model.log_likelihood_)


def test_processes_give_the_same_replicates_and_show_progress(data, monkeypatch, capsys):
    monkeypatch.setattr(replicates, "_WORTH_PROCESSES", 0.0)
    alone = fit(data, options={"n_jobs": 1}).likelihood_ratio_test(n_boot=5)
    assert not capsys.readouterr().err
    shared = fit(data, options={"n_jobs": 2, "verbose": 1}).likelihood_ratio_test(n_boot=5)
    assert_array_equal(alone.replicates, shared.replicates)
    assert "5 replicates" in capsys.readouterr().err


@pytest.mark.parametrize("assignment", ["modal", "proportional"])
@pytest.mark.parametrize("method", ["ml", "bch"])
def test_covariate_effects_maximise_the_published_objectives(model, data, method, assignment):
    resp = model.predict_proba(data)
    shares = np.eye(2)[resp.argmax(1)] if assignment == "modal" else resp
    errors = resp.T @ shares / resp.sum(0)[:, None]

    def loss(beta):
        weights = softmax(np.outer(beta[0] + beta[1] * data["age"], [0, 1]), 1)
        if method == "ml":
            return -(shares * np.log(weights @ errors)).sum()
        return -(shares @ np.linalg.inv(errors) * np.log(weights)).sum()

    result = model.three_step(covariates="age", method=method, assignment=assignment)
    found = result.estimates.query("component == 1")
    assert_allclose(found["estimate"], minimize(loss, [0, 0]).x, atol=1e-4)
    slope = found.iloc[1]
    assert result.tests["wald"].tolist() == pytest.approx([(slope.estimate / slope.std_error) ** 2])


@pytest.mark.parametrize("method", ["ml", "bch"])
def test_the_corrections_remove_the_bias(method):
    data = survey(30_000, sharpness=0.72)
    model = Mixture(2, Bernoulli(ITEMS)).fit(data)
    assert np.diff(data["score"].groupby(model.predict(data)).mean()) < 1.6
    slopes = model.three_step(covariates="age", method=method).estimates.query("component == 1")
    outcomes = model.three_step(outcomes=["score", "vote"], method=method)
    means = outcomes.estimates.query("parameter == 'mean' or column == 'vote=yes'")
    for found, truth in (slopes, [-0.8, 1]), (means, [0, 2, 0.2, 0.7]):
        assert (abs(found["estimate"] - truth) < 3 * found["std_error"]).all()
        assert (found["std_error"] < 0.07).all()
    assert outcomes.tests[["column", "df"]].to_numpy().tolist() == [["score", 1], ["vote", 1]]


@pytest.mark.parametrize("assignment", ["modal", "proportional"])
@pytest.mark.parametrize("method", ["ml", "bch"])
@pytest.mark.parametrize("what", [{"covariates": "old"}, {"outcomes": "vote"}])
def test_errors_are_the_jackknifes_over_all_three_steps(what, method, assignment, monkeypatch):
    """Each distinct row is weighted up in turn, and everything but the assignment is refitted."""
    data = survey(3000, sharpness=0.85).assign(old=lambda frame: frame["age"] > 0)
    data = data.value_counts([*"abc", *what.values()]).reset_index()
    counts = data["count"].to_numpy(float)
    model = Mixture(2, Bernoulli(list("abc")), tol=1e-12).fit(data, sample_weight=counts)
    options = {**what, "method": method, "assignment": assignment}
    found = model.three_step(**options).estimates.dropna()
    if assignment == "proportional":
        resp = model.predict_proba(data)
        monkeypatch.setattr(
            "emstep.inference.classes.classification.Classification.assignments", lambda *_: resp
        )

    def influence(row):
        moved = Mixture(2, Bernoulli(list("abc")), tol=1e-12, start=model.params_)
        moved.fit(data, sample_weight=counts + 0.01 * (data.index == row))
        return (moved.three_step(**options).estimates["estimate"] - found["estimate"]) / 0.01

    spread = sum(count * influence(row) ** 2 for row, count in enumerate(counts))
    assert_allclose(found["std_error"], np.sqrt(spread.dropna()), rtol=5e-3)


def statistics(model, *data, **arguments):
    tables = [
        model.classification_table(*data, **arguments),
        model.bivariate_residuals(*data, **arguments)["residual"],
        model.three_step(*data, covariates="age", **arguments).estimates.iloc[2:, 3:7],
        model.three_step(*data, outcomes="score", **arguments).estimates.iloc[:, 3:7],
        model.relative_entropy(*data, **arguments),
        model.goodness_of_fit(*data, **arguments).g_squared,
        model.likelihood_ratio_test(*data, n_boot=1, **arguments).statistic,
    ]
    return np.concatenate([np.ravel(table) for table in tables])


def test_weights_equal_repeats_and_a_pickle_takes_the_data(data):
    repeats = np.arange(len(data)) % 3
    weighted = pickle.loads(pickle.dumps(fit(data, sample_weight=repeats)))
    expanded = statistics(fit(data.loc[data.index.repeat(repeats)]))
    assert_allclose(statistics(weighted, data, sample_weight=repeats), expanded, 1e-3, 1e-5)
    with pytest.raises(ValueError, match="Pass the data"):
        weighted.relative_entropy()
    with pytest.raises(DataError, match="not the data"):
        weighted.goodness_of_fit(survey(seed=1), sample_weight=repeats)


@pytest.mark.parametrize("method", ["ml", "bch"])
def test_three_step_follows_units_and_takes_a_table_beside_an_array(model, data, method):
    plain = Mixture(2, Bernoulli(), tol=1e-9).fit(data[ITEMS].to_numpy())
    extra = data[["age", "score"]] * 1e4 + 1e7
    for what in {"covariates": "age"}, {"outcomes": "score"}:
        ours, theirs = (
            model.three_step(**what, method=method),
            plain.three_step(**what, method=method, extra=extra),
        )
        assert_allclose(ours.tests["wald"], theirs.tests["wald"], rtol=1e-3)


def test_bch_means_of_codes_with_gaps(model, data):
    codes = pd.DataFrame({"grade": data["score"].round().clip(0, 3).mask(data.index % 5 == 0)})
    shares = model.three_step(outcomes="grade", extra=codes).estimates["estimate"].to_numpy()
    means = model.three_step(outcomes=Gaussian("grade"), extra=codes).estimates["estimate"]
    assert_allclose(shares.reshape(2, 4).sum(1), 1)
    assert_allclose(shares.reshape(2, 4) @ np.arange(4), means)


def test_a_group_is_one_unit(data):
    long = data.reset_index().melt(["index", "age", "score"], ITEMS).sample(frac=1, random_state=0)
    grouped = Mixture(2, Bernoulli("value"), tol=1e-9).fit(long, group="index")
    totals = data.assign(no=5 - data[ITEMS].sum(axis=1), yes=data[ITEMS].sum(axis=1))
    wide = Mixture(2, Multinomial(["no", "yes"]), tol=1e-9).fit(totals)
    assert grouped.relative_entropy() == pytest.approx(wide.relative_entropy(), abs=1e-5)
    for what in {"covariates": "age"}, {"outcomes": Gaussian("score"), "method": "ml"}:
        both = (own.three_step(**what).estimates.iloc[:, 3:7] for own in (grouped, wide))
        assert_allclose(*both, atol=1e-4)
    with pytest.raises(DataError, match="differs from another row of its group"):
        grouped.three_step(outcomes="variable")


def test_a_survey_gets_design_based_errors_and_no_tests(model, data):
    twice = pd.concat([data, data]).reset_index().assign(w=7.0)
    clustered = fit(twice, survey_weight="w", cluster="index")
    both = (own.three_step(outcomes="score").estimates["std_error"] for own in (clustered, model))
    assert_allclose(*both, rtol=1e-4)
    assert clustered.relative_entropy() == pytest.approx(model.relative_entropy(), abs=1e-5)
    for name in "likelihood_ratio_test", "goodness_of_fit", "bivariate_residuals":
        with pytest.raises(ValueError, match="does not hold under survey weights"):
            getattr(clustered, name)()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either covariates or outcomes"),
        ({"covariates": "age", "outcomes": "score"}, "either covariates or outcomes"),
        ({"covariates": "age + a"}, "'a' helped to define"),
        ({"outcomes": "nothing"}, "no column 'nothing'"),
        ({"outcomes": "score", "method": "naive"}, "method must be"),
        ({"outcomes": LogNormal("score")}, "method='ml'"),
        ({"outcomes": "y", "extra": {"y": [1, 2]}}, "extra has 2 rows"),
        ({"covariates": "y", "extra": {"y": [np.nan, *range(599)]}}, "'y', row 0 is empty"),
    ],
)
def test_three_step_refuses(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.three_step(**options)


def test_bch_refuses_a_negative_class_size(model, data):
    sure = pd.DataFrame({"sure": model.predict(data) * (data.index % 2)})
    with pytest.raises(DataError, match="method='ml'"):
        model.three_step(covariates="sure", method="bch", extra=sure)
    assert "boundary" in model.three_step(covariates="sure", extra=sure).estimates["note"].tolist()


def test_what_cannot_be_tested_is_refused(data):
    with pytest.raises(ValueError, match="only Categorical or Bernoulli"):
        Mixture(2, [Bernoulli(ITEMS), Gaussian("score")], n_init=1).fit(data).goodness_of_fit()
    with pytest.raises(DataError, match="No row answers every item"):
        fit(data.mask(np.eye(8, dtype=bool)[data.index % 5])).goodness_of_fit()
    with pytest.raises(ValueError, match="further component"):
        fit(data, options={"fixed": {"weights": [0.5, 0.5]}}).likelihood_ratio_test()
    with pytest.raises(DataError, match="whole numbers"):
        fit(data, 1, sample_weight=np.full(600, 0.5)).likelihood_ratio_test()
    with pytest.raises(DataError, match="not identified"):
        Mixture(2, Bernoulli(["a", "b"])).fit(data).three_step(outcomes="score")
    times = data.assign(t=np.exp(data["score"]))
    with pytest.raises(ValueError, match="censored"):
        Mixture(1, Exponential("t", "a")).fit(times).likelihood_ratio_test()
