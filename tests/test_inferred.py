"""Families chosen from the types of the columns."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln

from emstep import Categorical, DataError, FitWarning, Mixture, NegativeBinomial
from emstep.data.table import Table
from emstep.estimators.columns.inferred import infer_families

N = 60
ROW = np.arange(N)
MEASURED = np.random.default_rng(0).normal(size=N)
NAMES = pd.Series([f"bird {i}" for i in ROW])


def chosen(name, values, weights=None):
    table = Table(pd.DataFrame({name: values, "other": MEASURED[: len(values)]}))
    families, left_out = infer_families(table, table.names, weights)
    return next((type(f).__name__ for f in families if name in f.columns), None) or left_out[0]


@pytest.mark.parametrize(
    "values",
    [
        ROW % 5 + 1,
        ROW % 11,
        ROW % 7 - 3,
        np.where(ROW % 9, ROW % 5 + 1, np.nan),
        np.where(ROW % 9, ROW % 5 + 1, 99),
        np.where(ROW % 9, ROW % 5 + 1, -99),
        ROW % 3 + 2007,
        ROW % 3 / 2,
        ROW % 2 == 0,
        pd.array([True, False, None] * 20),
        ["a", "b", None] * 20,
        pd.Categorical(ROW % 20 / 2),
    ],
)
def test_codes_text_booleans_and_categories_are_categorical(values):
    assert chosen("x", values) == "Categorical"


@pytest.mark.parametrize(
    "values",
    [
        MEASURED,
        ROW % 5 / 2,
        ROW * 0 + 0.5,
        ROW % 12,
        ROW % 8 + 170,
        (4000 + 500 * MEASURED).round(),
        np.arange(1, 13),
        [1, 4, 2, 9, 5],
        pd.array(ROW % 30, "Int64"),
        MEASURED.astype(str),
    ],
)
def test_floats_and_rounded_measurements_are_gaussian(values):
    assert chosen("x", values) == "Gaussian"


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("size", [1.5, 1e6], ids=["spread", "poisson"])
@pytest.mark.filterwarnings("error")
def test_the_skew_of_counts_is_not_taken_for_more_components(k, size):
    rng = np.random.default_rng(0)
    means = np.array([[4.5, 4.5], [25, 1]])[rng.integers(k, size=1500)]
    model = Mixture(range(1, 4)).fit(rng.negative_binomial(size, size / (size + means)))
    assert repr(model.families_) == "[NegativeBinomial([0, 1])]"
    assert model.n_components_ == k


def test_counts_are_told_by_their_weights_too():
    assert chosen("x", ROW[:15], 0.7 ** ROW[:15] * 100) == "NegativeBinomial"
    assert chosen("x", ROW[:15], 0.7 ** -ROW[:15] * 100) == "Gaussian"


def whole_numbers(kind, rng, groups):
    """Return three columns of one kind, which differ between the groups."""
    means = np.array([[12, 13, 12], [27, 14, 25]])[groups]
    if kind == "scores":
        return rng.normal(means + 4 * rng.normal(size=(len(groups), 1)), 2).round().clip(0)
    means = {"large": means**2 / 3, "small": means / 10 - 0.5}.get(kind, means - 9)
    size = 1e6 if kind == "small" else 2
    return rng.negative_binomial(size, size / (size + means)) + (kind == "from 1")


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        ("scores", "Gaussian([0, 1, 2])"),
        ("large", "NegativeBinomial([0, 1, 2])"),
        ("small", "NegativeBinomial([0, 1, 2])"),
        ("from 1", "NegativeBinomial([0, 1, 2], least=1)"),
    ],
)
def test_whole_numbers_get_the_family_that_finds_their_clusters(kind, family):
    rng = np.random.default_rng(1)
    X = whole_numbers(kind, rng, rng.integers(2, size=2000))
    model = Mixture(range(1, 4), n_init=2).fit(X)
    assert (repr(model.families_), model.n_components_) == (f"[{family}]", 2)
    means = next(value for key, value in model.params_.items() if key.endswith(".mean"))
    assert model.params_["weights"] @ means == pytest.approx(X.mean(0), rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_told_from_counts_in_one_table_with_gaps_and_a_stray(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(2, size=800)
    X = np.hstack([whole_numbers(kind, rng, groups) for kind in ("scores", "counts")])
    X[rng.random(X.shape) < 0.1], X[5, 0] = np.nan, 9999
    families = infer_families(table := Table(X), table.names)[0]
    assert repr(families) == "[Gaussian([0, 1, 2]), NegativeBinomial([3, 4, 5])]"


@pytest.mark.parametrize("seed", range(4))
def test_close_calls_do_not_depend_on_order_or_on_how_rows_are_repeated(seed):
    def counts(frame, weights=None):
        families = infer_families(Table(frame), list(frame), weights)[0]
        return {c for own in families if isinstance(own, NegativeBinomial) for c in own.columns}

    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.negative_binomial(20, 0.65, (80, 8)), columns=list("abcdefgh"))
    frame.iloc[0], weights = 2, np.append(1, rng.choice([0, 1, 2], 79, p=[0.3, 0.6, 0.1]))
    assert counts(frame) == counts(frame[::-1]) == counts(frame.iloc[:, ::-1])
    assert counts(frame, weights) == counts(frame.loc[frame.index.repeat(weights)])


def test_counts_that_lack_a_zero_by_chance_still_take_one():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.repeat([3, 9], [60, 90]), (1000, 150)).T
    counts = counts[:, counts.min(0) == 1]
    families = infer_families(table := Table(counts), table.names)[0]
    assert [own.least for own in families if isinstance(own, NegativeBinomial)] == [0]


def test_a_mean_at_the_least_count_can_be_a_start():
    ones, family = np.ones(20), NegativeBinomial(least=1)
    again = Mixture(1, family, start=Mixture(1, family).fit(ones).params_).fit(ones)
    assert again.log_likelihood_ == pytest.approx(0, abs=1e-9)
    with pytest.raises(ValueError, match="must be 1 or more"):
        Mixture(1, family, start={"negativebinomial.mean": 0.5}).fit(ones)


def test_a_scale_with_a_rare_last_answer_is_no_count():
    answers = np.repeat(np.arange(8), [300, 20, 20, 300, 20, 20, 20, 1])
    assert repr(infer_families(Table(answers), [0])[0]) == "[Categorical([0])]"


@pytest.mark.parametrize("size", [0.3, 4.0, 500.0])
def test_imputed_counts_are_scored_by_the_gamma_function(size):
    start = {"weights": [1], "negativebinomial.mean": 3.25, "negativebinomial.size": size}
    model = Mixture(1, NegativeBinomial(least=1), start=start, max_iter=0).fit([[1, 2], [4, 40]])
    filled = model.impute(np.array([[np.nan, 3], [40, np.nan]]))
    assert filled.tolist() == [[3.25, 3], [40, 3.25]]
    y, share = filled - 1, size / (size + 2.25)
    ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    expected = ways + size * np.log(share) + y * np.log(1 - share)
    assert model.score_samples(filled) == pytest.approx(expected.sum(1), rel=1e-10)
    with pytest.raises(DataError, match="row 0 holds 0, but its counts begin at 1"):
        model.predict([[0, 1]])


@pytest.mark.parametrize("weights", [None, ROW % 4 + 1.0])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", ROW[::-1] + 1001),
        ("x", NAMES),
        ("x", NAMES.astype("category")),
        ("ticket_no", ROW**2),
        ("patientId", ROW // 3),
        ("subject id", NAMES[ROW // 3].to_numpy()),
    ],
)
def test_identifiers_are_left_out(name, values, weights):
    assert "identifier" in chosen(name, values, weights)


def test_a_name_alone_makes_no_identifier():
    assert chosen("site_id", ROW % 4) == "Categorical"
    assert chosen("acid", 5000 + ROW**2) == "Gaussian"
    assert chosen("price index", ROW // 2) == "Gaussian"


def test_the_values_of_a_frequency_table_are_no_identifier():
    counts = 1 + np.minimum(ROW, ROW[::-1])
    model = Mixture(1).fit(pd.DataFrame({"size": ROW, "n": counts}), sample_weight="n")
    assert model.params_["gaussian.mean"].item() == pytest.approx(ROW.mean())


def test_a_file_is_fitted_without_its_identifier_and_says_so(tmp_path):
    frame = pd.DataFrame({"name": NAMES, "x": MEASURED, "site": ["north", "south"] * 30})
    frame.to_csv(path := tmp_path / "birds.csv", index=False)
    with pytest.warns(FitWarning, match="'name' is left out"):
        model = Mixture(1).fit(path)
    assert repr(model.families_) == "[Gaussian(['x']), Categorical(['site'])]"
    assert "Categorical(['site'])" in model.summary()
    assert model.score(frame[["site", "x"]]) == pytest.approx(model.log_likelihood_ / N)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y %H:%M", "%Y-%m-%dT%H:%M:%SZ"])
def test_dates_that_are_written_as_text_are_left_out_too(form):
    days = pd.date_range("2020-01-01", periods=5).repeat(20).strftime(form)
    frame = pd.DataFrame({"day": days, "x": np.linspace(0, 1, 100), "size": ["1-2", "3-4"] * 50})
    with pytest.warns(FitWarning, match="'day' is left out, because it holds dates"):
        model = Mixture(1).fit(frame)
    assert [family.columns for family in model.families_] == [["x"], ["size"]]


def test_doses_are_the_same_categories_in_either_precision():
    frame = pd.DataFrame({"dose": [0.1, 0.2, 0.2, 0.2]})
    for fitted, scored in (frame, frame.astype("f4")), (frame.astype("f4"), frame):
        scores = Mixture(1, Categorical()).fit(fitted).score_samples(scored)
        np.testing.assert_allclose(np.exp(scores), [0.25, 0.75, 0.75, 0.75])


def test_dates_and_empty_columns_are_left_out_until_nothing_is_left():
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=N), "none": np.nan})
    with pytest.raises(DataError, match=r"No column is left.*dates.*empty"):
        Mixture(1).fit(frame)


def test_a_stray_word_among_numbers_is_pointed_at():
    with pytest.raises(DataError, match="Column 'x', row 60 holds 'tall'"):
        Mixture(1).fit(pd.DataFrame({"x": [*MEASURED, "tall"]}))


def test_counts_are_poisson_where_sufficient_statistics_are_needed():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"visits": rng.poisson(3, 2000), "days": rng.geometric(0.01, 2000)})
    for model in Mixture(1, prior=1).fit(frame), Mixture(1).partial_fit(frame):
        assert model.params_["poisson.rate"].item() == pytest.approx(frame["visits"].mean())
        assert model.families_[0].columns == ["days"]  # As a Poisson it would outweigh all else.
    assert type(model.fit(frame).families_[0]).__name__ == "NegativeBinomial"
