"""The options of `Mixture`, against closed forms and direct maxima."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from scipy import optimize, stats

from emstep import (
    Bernoulli,
    Categorical,
    DataError,
    Exponential,
    FitWarning,
    Gamma,
    Gaussian,
    Mixture,
    Multinomial,
    PointMass,
    Poisson,
    StudentT,
    Uniform,
    load,
)

N = 300
RNG = np.random.default_rng(0)
Z = (RNG.random(N) < 0.35).astype(int)
WHOLE = pd.DataFrame(
    {
        "x": RNG.normal(4 * Z, 1),
        "y": RNG.normal(-2 * Z, 1),
        "word": np.where(RNG.random(N) < 0.2 + 0.6 * Z, "u", "v"),
        "flag": RNG.random(N) < 0.2 + 0.6 * Z,
        "count": RNG.poisson(1 + 5 * Z),
        "time": RNG.gamma(3, 1 + 3 * Z),
    }
)
GAPS = WHOLE.mask(RNG.random(WHOLE.shape) < 0.1)
XY = ["x", "y"]
FAMILIES = [Gaussian(XY), Categorical("word"), Bernoulli("flag"), Poisson("count"), Gamma("time")]


@pytest.fixture(scope="module")
def fitted():
    return Mixture(2, FAMILIES).fit(GAPS)


@pytest.mark.parametrize(
    "convert",
    [
        polars.from_pandas,
        pyarrow.Table.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"word": "category", "count": "category"}),
    ],
)
def test_every_kind_of_table_gives_one_fit_and_comes_back_filled(fitted, convert):
    table = convert(GAPS)
    model = Mixture(2, FAMILIES).fit(table)
    assert model.log_likelihood_ == pytest.approx(fitted.log_likelihood_)
    filled = model.impute(table)
    assert type(filled) is type(table)
    filled = filled if isinstance(filled, pd.DataFrame) else filled.to_pandas()
    np.testing.assert_allclose(filled[XY].to_numpy(float), fitted.impute(GAPS)[XY])
    assert filled["flag"].dtype.kind == "b"


def test_columns_are_matched_by_name_and_an_arrays_by_position(fitted):
    wanted = fitted.predict_proba(GAPS)
    np.testing.assert_allclose(fitted.predict_proba(GAPS.iloc[:, ::-1].assign(more=1)), wanted)
    np.testing.assert_allclose(fitted.predict_proba(GAPS.to_numpy()), wanted)
    with pytest.raises(DataError, match="no column 'count'"):
        fitted.predict(GAPS.drop(columns="count"))


def test_an_empty_row_keeps_the_weights_and_is_filled_with_the_means(fitted):
    row, params = pd.DataFrame({name: [None] for name in GAPS}), fitted.params_
    assert fitted.predict_proba(row)[0] == pytest.approx(params["weights"])
    assert fitted.impute(row)["count"][0] == pytest.approx(
        params["weights"] @ params["poisson.rate"][:, 0]
    )


@pytest.mark.parametrize(
    ("missing", "cells"),
    [
        ([-9, "none"], {"x": -9, "count": -9, "word": "none"}),
        ({"x": 99, "count": [-1, -2]}, {"x": 99, "count": -2}),
        (-9, {"word": "-9"}),
        ("-9", {"x": -9}),
    ],
)
def test_missing_codes_are_empty_cells(fitted, missing, cells):
    model = Mixture(2, FAMILIES, missing=missing).fit(coded := GAPS.fillna(cells))
    assert model.log_likelihood_ == pytest.approx(fitted.log_likelihood_)
    np.testing.assert_allclose(model.impute(coded)["x"], fitted.impute(GAPS)["x"])


def test_a_missing_code_matches_float32_and_spares_groups_and_weights():
    frame = GAPS[XY].astype(np.float32).assign(id=np.arange(N), n=9)
    wanted = Mixture(1).fit(frame, group="id", sample_weight="n").log_likelihood_
    model = Mixture(1, missing=[-9.9, 9]).fit(frame.fillna(-9.9), group="id", sample_weight="n")
    assert model.log_likelihood_ == pytest.approx(wanted)


def test_with_every_label_known_each_component_fits_its_own_rows():
    model = Mixture(2, FAMILIES).fit(WHOLE, labels=np.where(Z, "high", "low"))
    assert model.labels_ == ["high", "low"]
    assert model.params_["weights"] == pytest.approx([Z.mean(), 1 - Z.mean()])
    assert model.params_["gaussian.mean"][0] == pytest.approx(WHOLE[XY][Z == 1].mean().to_numpy())
    assert model.params_["poisson.rate"][1] == pytest.approx(WHOLE["count"][Z == 0].mean())


def test_a_peaked_frequency_table_equals_its_rows():
    model = Mixture(1).fit([1.5, 2.5], sample_weight=[1000, 1])
    assert model.params_["gaussian.covariance"].item() == pytest.approx(
        np.var([1.5] * 1000 + [2.5])
    )
    assert model.status_ == "converged"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": np.where(np.arange(N) == 7, -2, 1)}, "row 7 holds -2"),
        ({"sample_weight": "x"}, "Column 'x', row"),
        ({"sample_weight": "size"}, "no column 'size'"),
        ({"labels": Z + 1}, "holds component 2"),
        ({"labels": Z / 2}, "holds 0.5"),
        ({"labels": Z, "group": np.arange(N) // 10}, "differs from another row of its group"),
        ({"group": "word"}, "Column 'word', row .* is empty"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(DataError, match=message):
        Mixture(2, FAMILIES).fit(GAPS, **arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"weights": [0.7, 0.7]}}, "sum to 1"),
        ({"fixed": {"rate": 1}}, "the keys are"),
        ({"fixed": {"gaussian.covariance": [[1, 2], [2, 1]]}}, "positive definite"),
        ({"prior": -1}, "number of rows"),
        ({"missing": {"size": -9}}, "size"),
        ({"families": [Uniform("x"), Gaussian("y")]}, "component of its own"),
        ({"families": [Gaussian("x"), Gamma("x")]}, "more than once"),
        ({"families": None, "components": [Gaussian("x"), Gaussian("y")]}, "same columns"),
        ({"families": None, "components": [Poisson("count"), Gaussian("count")]}, "discrete"),
    ],
)
def test_options_that_make_no_sense_are_refused_with_the_reason(options, message):
    with pytest.raises(ValueError, match=message):
        Mixture(2, **{"families": FAMILIES} | options).fit(GAPS)


def test_a_covariance_fixed_at_zero_is_the_diagonal_model():
    fixed = {"gaussian.covariance": [[np.nan, 0], [np.nan, np.nan]]}
    held = Mixture(2, Gaussian(XY), fixed=fixed).fit(GAPS)
    diagonal = Mixture(2, Gaussian(XY, "diag")).fit(GAPS)
    assert held.log_likelihood_ == pytest.approx(diagonal.log_likelihood_, abs=1e-4)
    assert held.n_parameters_ == diagonal.n_parameters_


def test_fixed_weights_give_the_components_their_order():
    model = Mixture(2, FAMILIES, fixed={"weights": [0.35, 0.65]}).fit(GAPS)
    assert (model.predict(GAPS) == 1 - Z).mean() > 0.95


@pytest.mark.parametrize(
    ("family", "key", "centre", "mode"),
    [
        (Poisson("count"), "rate", 2, (WHOLE["count"].sum() + 100) / (N + 50)),
        (Bernoulli("flag"), "p", 0.1, (WHOLE["flag"].sum() + 5) / (N + 50)),
        (Exponential("time"), "rate", 2, (N + 50) / (WHOLE["time"].sum() + 25)),
        (Gamma("time"), "mean", 2, (WHOLE["time"].sum() + 100) / (N + 50)),
        (Categorical("word"), "p", [0.9, 0.1], ((WHOLE["word"] == "u").sum() + 45) / (N + 50)),
        (
            Multinomial(["flag", "count"]),
            "p",
            [0.9, 0.1],
            (WHOLE["flag"].sum() + 45) / (WHOLE["flag"].sum() + WHOLE["count"].sum() + 50),
        ),
    ],
)
def test_a_prior_gives_the_conjugate_mode(family, key, centre, mode):
    model = Mixture(1, family, prior={family.name: {"rows": 50, key: centre}}).fit(WHOLE)
    assert model.params_[f"{family.name}.{key}"].flat[0] == pytest.approx(mode)


def test_normal_and_dirichlet_priors_give_their_modes():
    prior = {"gaussian": {"rows": 50, "mean": [1, 1], "covariance": np.eye(2)}, "weights": 10}
    params = Mixture(2, Gaussian(XY), prior=prior).fit(WHOLE, labels=Z).params_
    rows = WHOLE[XY][Z == 1].to_numpy()
    mean = (rows.sum(0) + 50) / (len(rows) + 50)
    scatter = (rows - mean).T @ (rows - mean) + 50 * (np.eye(2) + np.outer(1 - mean, 1 - mean))
    np.testing.assert_allclose(params["gaussian.mean"][1], mean)
    np.testing.assert_allclose(params["gaussian.covariance"][1], scatter / (len(rows) + 50))
    assert params["weights"][1] == pytest.approx((len(rows) + 10) / (N + 20))


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_the_default_normal_prior_leaves_the_means_free(covariance, tmp_path):
    model = Mixture(2, Gaussian(XY, covariance), prior={"gaussian": 7}).fit(WHOLE, labels=Z)
    rows, params = WHOLE[XY][Z == 1].to_numpy(), model.params_
    imagined = 7 * np.diag(WHOLE[XY].var(ddof=0)) / 2 ** (2 / 2)
    mode = (len(rows) * np.cov(rows.T, ddof=0) + imagined) / (len(rows) + 7)
    np.testing.assert_allclose(params["gaussian.mean"][1], rows.mean(0))
    expected = mode if covariance == "full" else np.diag(mode.diagonal())
    np.testing.assert_allclose(params["gaussian.covariance"][1], expected)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json").estimates(WHOLE, labels=Z)
    np.testing.assert_allclose(loaded["std_error"], model.estimates()["std_error"], rtol=1e-5)


def test_scores_use_the_fits_column_of_groups_again():
    data = WHOLE[XY].assign(pair=np.arange(N) // 2)
    model = Mixture(2, Gaussian(XY), n_init=1).fit(data, group="pair")
    assert model.bic(data) == pytest.approx(model.bic_)
    assert len(model.score_samples(data, group=None)) == len(model.score_samples(data[XY])) == N


def test_imputing_many_tiles_under_a_repeated_index_equals_imputing_each():
    model = Mixture(2, FAMILIES, n_init=1).fit(GAPS)
    many = pd.concat([GAPS] * 100)
    pd.testing.assert_frame_equal(model.impute(many), pd.concat([model.impute(GAPS)] * 100))


def test_a_wild_value_in_a_group_counts_as_an_empty_cell():
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(size=600), "id": np.arange(600) // 3})
    data["y"] += 3 * (data["id"] < 70)
    wild, gap = (data.assign(y=data["y"].mask(data.index == 7, y)) for y in (99999, np.nan))
    with pytest.warns(FitWarning, match="row 7"):
        model = Mixture(2).fit(wild, group="id")
    expected = Mixture(2).fit(gap, group="id").params_["gaussian.mean"]
    np.testing.assert_allclose(model.params_["gaussian.mean"], expected, atol=1e-3)
    assert model.predict(wild)[6:9].tolist() == [1, -1, 1]
    assert model.bic(wild) == pytest.approx(model.bic_)
    assert model.estimates()["std_error"].notna().all()


def test_labels_give_the_number_of_components():
    assert Mixture(families=Gaussian(XY)).fit(WHOLE, labels=Z).n_components_ == 2


def test_a_list_of_structures_is_chosen_from():
    model = Mixture(2, Gaussian(XY, ["diag", "EII", "V"])).fit(WHOLE)
    assert sorted(model.selection_["covariance"]) == ["EII", "VVI", "VVV"]


def test_unlike_components_cannot_be_tied():
    with pytest.raises(ValueError, match="cannot share"):
        Mixture(components=[Gaussian(XY, "tied"), Gaussian(XY, "tied"), Uniform(XY)]).fit(WHOLE)


def test_auto_chooses_the_structure_with_the_best_bic():
    model = Mixture([1, 2], [Gaussian(XY, "auto"), Poisson("count")]).fit(GAPS)
    assert (model.n_components_, model.families_[0].code) == (2, "EII")
    assert model.selection_["covariance"].nunique() == 14


def test_zero_inflated_counts_reach_the_direct_maximum():
    counts = np.where(Z, 0, np.random.default_rng(1).poisson(2, N))
    model = Mixture(components=[PointMass(value=0), Poisson()], verify=True).fit(counts)
    rate = optimize.brentq(lambda r: r / -np.expm1(-r) - counts[counts > 0].mean(), 0.1, 10)
    assert model.params_["poisson.rate"].item() == pytest.approx(rate, rel=1e-4)
    assert model.params_["weights"][1] == pytest.approx(counts.mean() / rate, rel=1e-4)
    assert model.n_parameters_ == 2


@pytest.mark.parametrize("family", [Gamma(), Exponential(), Gaussian(), StudentT()], ids=str)
def test_zeros_beside_a_continuous_family_all_belong_to_the_point_mass(family):
    amounts = GAPS["time"].mask(Z == 1, 0).to_numpy()
    model = Mixture(components=[PointMass(value=0), family], verify=True).fit(amounts)
    alone = Mixture(1, family, set_aside=False).fit(amounts[amounts > 0])
    counts = np.array([(amounts == 0).sum(), (amounts > 0).sum()])
    shares = counts / counts.sum()
    assert model.log_likelihood_ == pytest.approx(alone.log_likelihood_ + counts @ np.log(shares))
    assert model.impute([np.nan]) == pytest.approx(shares[1] * alone.impute([np.nan]), rel=1e-3)
    drawn, components = model.sample(200)
    assert ((drawn[:, 0] == 0) == (components == 0)).all()


def test_no_excess_zeros_is_a_sound_answer():
    model = Mixture(components=[PointMass("time", 0), Gamma("time")]).fit(WHOLE)
    assert model.status_ == "converged"
    assert model.params_["weights"] == pytest.approx([0, 1])


def test_a_point_mass_may_be_a_category():
    components = [[PointMass("word", "u"), Gaussian("x")], [Categorical("word"), Gaussian("x")]]
    frame = GAPS.assign(word=GAPS["word"].mask((Z == 1) & GAPS["word"].notna(), "u"))
    model = Mixture(components=components).fit(frame)
    assert model.params_["weights"][0] == pytest.approx(Z.mean(), abs=0.03)
    new = pd.DataFrame({"word": [None, None], "x": [4.0, 0.0]})
    assert model.impute(new)["word"].tolist() == ["u", "v"]


def test_a_noise_component_has_the_density_of_the_datas_range():
    rng = np.random.default_rng(2)
    rows = np.vstack([rng.normal(size=(300, 2)), rng.uniform(-20, 20, (60, 2))])
    model = Mixture(components=[Gaussian(), Uniform()], verify=True).fit(rows)
    weights, mean, covariance = model.params_.values()
    normal = stats.multivariate_normal.pdf(rows, mean[0], covariance[0])
    noise = 1 / np.ptp(rows, axis=0).prod()
    assert model.log_likelihood_ == pytest.approx(
        np.log(weights[0] * normal + weights[1] * noise).sum()
    )
    assert weights[1] == pytest.approx(1 / 6, abs=0.02)
    assert model.predict([[0, np.nan], [15, np.nan], [100, 100]]).tolist() == [0, 1, 1]


@pytest.mark.parametrize("start", [{"gaussian.covariance": 1.0}, {"weights": [0.6, 0.4]}])
def test_a_start_that_leaves_the_components_alike_still_reaches_the_maximum(start):
    best = Mixture(2, Gaussian("x")).fit(WHOLE).log_likelihood_
    model = Mixture(2, Gaussian("x"), start=start).fit(WHOLE)
    assert model.log_likelihood_ == pytest.approx(best, abs=1e-3)


def test_blank_text_is_an_empty_label():
    known = np.where(np.arange(N) < 60, np.array(["a", "b"])[Z], "")
    blank, empty = (
        Mixture(2, Gaussian("x")).fit(WHOLE, labels=labels)
        for labels in (known, [label or None for label in known])
    )
    assert (blank.labels_, blank.log_likelihood_) == (["a", "b"], empty.log_likelihood_)


@pytest.mark.filterwarnings("ignore::emstep.FitWarning")
def test_params_serve_as_a_start_with_membership_and_with_stray_rows():
    table = pd.DataFrame({"x": WHOLE["x"], "age": np.arange(N) % 7 + 2.0 * Z})
    for membership, rows in ("age", table), (None, pd.concat([table, table[:1] + 9999])):
        first = Mixture(2, Gaussian("x"), membership).fit(rows)
        again = Mixture(2, Gaussian("x"), membership, start=first.params_).fit(table)
        np.testing.assert_allclose(
            again.params_["gaussian.mean"], first.params_["gaussian.mean"], atol=1e-3
        )


def test_mean_weights_under_an_intercept_have_the_errors_of_plain_weights():
    plain, logit = (
        Mixture(2, Gaussian("x"), formula).fit(WHOLE).estimates() for formula in (None, "1")
    )
    plain, logit = (
        own.query("parameter == 'weights'")[["estimate", "std_error"]] for own in (plain, logit)
    )
    assert len(logit) == 2
    np.testing.assert_allclose(logit, plain, rtol=1e-3)


def test_a_group_of_no_weight_is_left_out_of_a_score():
    groups = np.arange(300) // 5
    x = np.random.default_rng(0).normal(size=300) + 4 * (groups % 2)
    weights, kept = groups % 3, groups % 3 > 0
    model = Mixture(2).fit(x, group=groups, sample_weight=weights)
    assert model.bic(x, group=groups, sample_weight=weights) == pytest.approx(model.bic_)
    without = model.score(x[kept], group=groups[kept], sample_weight=weights[kept])
    assert model.score(x, group=groups, sample_weight=weights) == pytest.approx(without)


def test_a_row_that_no_component_allows_is_named():
    model = Mixture(components=[[PointMass("y", 0)], [PointMass("y", 1)]])
    frame = pd.DataFrame({"y": [0, 1, 1, 2, 0]})
    with pytest.raises(DataError, match="row 3 holds 2, and that row is impossible"):
        model.fit(frame)
    with pytest.raises(DataError, match="row 3 holds 2, and that row is impossible"):
        model.fit(frame[:3]).predict(frame)
