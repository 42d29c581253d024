"""A loaded model is the saved one, and a bad file gets one DataError.

`python tests/test_saving.py` writes those files of tests/saved that are not there. A file that is
there stands for what users have saved: it is never written again.
"""

import datetime
import decimal
import json
import os
import re
import uuid
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import emstep
from emstep import (
    Bernoulli,
    Binomial,
    Categorical,
    DataError,
    DawidSkene,
    Exponential,
    FactorAnalysis,
    Gamma,
    Gaussian,
    GaussianMixture,
    HiddenMarkov,
    LogNormal,
    Mixture,
    Multinomial,
    NegativeBinomial,
    PointMass,
    Poisson,
    Regression,
    StudentT,
    Uniform,
    Weibull,
)
from emstep.estimators import saving

pytestmark = pytest.mark.filterwarnings("ignore::emstep.FitWarning")

SAVED = Path(__file__).parent / "saved"
NAN = float("nan")
QUICK = {"n_init": 1, "max_iter": 25}


def simulate(n=120):
    rng = np.random.default_rng(0)
    z, x, factor = rng.integers(2, size=n), rng.normal(size=n), rng.normal(size=n)
    frame = pd.DataFrame({f"g{a}": 3 * z + factor + rng.normal(size=n) for a in range(4)})
    frame = frame.assign(
        x=x,
        y=4 * z + (1 - 2 * z) * x + rng.normal(size=n) / 2,
        site=rng.choice(["north", "south", "Île"], n),
        colour=np.where(rng.random(n) < 0.2 + 0.6 * z, "red", "blue"),
        count=rng.poisson(2 + 6 * z),
        other=rng.poisson(rng.gamma(2, 1 + 3 * z)),
        flag=rng.binomial(1, 0.2 + 0.6 * z),
        tries=rng.integers(5, 9, n),
        wins=rng.binomial(5, 0.2 + 0.6 * z),
        time=rng.gamma(3, 1 + 4 * z),
        event=rng.binomial(1, 0.8, n),
        weight=rng.integers(1, 4, n),
        known=np.where(rng.random(n) < 0.2, np.array(["low", "high"], object)[z], None),
        person=np.arange(n) // 4,
        rater=np.tile(list("abcd"), n // 4),
        verdict=np.where(rng.random(n) < 0.85, z[np.arange(n) // 4], 2),
    )
    frame["stray"] = np.where(np.arange(n) == 7, 98765.4321, frame["g0"])
    frame.loc[::11, "g1"] = frame.loc[::13, "colour"] = NAN
    return frame.round(4)


@cache
def table():
    if not (SAVED / "simulated.csv").exists():
        simulate().to_csv(SAVED / "simulated.csv", index=False)
    return pd.read_csv(SAVED / "simulated.csv")


G = ["g0", "g1", "g2"]
CASES = {
    "mixture": (Mixture(range(1, 3), [Gaussian(G), Categorical(["site", "colour"])]), {}),
    "counts": (
        Mixture(
            2,
            [Poisson("count"), NegativeBinomial("other"), Bernoulli("flag")],
            prior={"poisson": 2, "weights": 1},
            fixed={"bernoulli.p": [[0.25], [NAN]]},
            **QUICK,
        ),
        {"sample_weight": "weight"},
    ),
    "tallies": (
        Mixture(2, [Multinomial(["count", "other"]), Binomial("wins", "tries")], **QUICK),
        {"group": "person"},
    ),
    "heavy-tails": (
        Mixture(2, [StudentT(G), Gamma("time")], prior={"studentt": 1}, **QUICK),
        {"labels": "known"},
    ),
    "lifetimes": (
        Mixture(
            components=[[kind("time", "event")] for kind in (Exponential, Weibull, LogNormal)],
            **QUICK,
        ),
        {},
    ),
    "noise": (
        Mixture(
            components=[[PointMass("count", 0)], [Gaussian("count")], [Uniform("count")]], **QUICK
        ),
        {},
    ),
    "regressions": (
        Mixture(
            2,
            [
                Regression("y ~ x * site + log(time)", shared="log(time)"),
                Regression("count ~ x**2", "poisson"),
                Regression("wins ~ 0 + C(event)", "binomial", "tries"),
            ],
            membership="g0 + site",
            **QUICK,
        ),
        {"survey_weight": "weight", "cluster": "person"},
    ),
    "set-aside": (Mixture(2, Gaussian(["stray", "g2"], "diag"), missing={"g2": [-9]}), {}),
    "gaussian-mixture": (GaussianMixture(2, covariance_type="auto", **QUICK), {}),
    "hidden-markov": (
        HiddenMarkov(
            2, [Gaussian("stray"), Poisson("count")], fixed={"initial": [0.5, 0.5]}, n_init=2
        ),
        {"sequence": "person"},
    ),
    "dawid-skene": (DawidSkene("person", "rater", "verdict", prior=0.5), {}),
    "factor-analysis": (FactorAnalysis(1, [*G, "g3"], prior=1), {"sample_weight": "weight"}),
}


def data_of(name):
    return table()[G] if name == "gaussian-mixture" else table()


@cache
def fitted(name):
    model, arguments = CASES[name]
    with warnings.catch_warnings(action="ignore", category=emstep.FitWarning):
        return clone(model).fit(data_of(name), **arguments)


def answers(model, data, arguments):
    """Return what every method that the model has makes of the data."""
    methods = ("predict", "predict_proba", "transform", "score_samples", "impute", "bic")
    found = {m: getattr(model, m)(data, **arguments) for m in methods if hasattr(model, m)}
    return {method: pd.DataFrame(np.atleast_1d(value)) for method, value in found.items()}


def assert_same_answers(one, other, data, **arguments):
    expected = answers(one, data, arguments)
    for method, found in answers(other, data, arguments).items():
        pd.testing.assert_frame_equal(found, expected[method], check_exact=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def reloaded(model, path):
    model.save(path)
    return emstep.load(path)


def document(name):
    content = json.loads((SAVED / f"{name}.json").read_text("utf-8"))
    del content["checksum"]
    return content


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_is_the_saved_one_to_the_bit(name, path):
    model, data = fitted(name), data_of(name)
    loaded = reloaded(model, path)
    assert_same_answers(model, loaded, data, **CASES[name][1])
    assert type(loaded) is type(model)
    assert repr(loaded.get_params()) == repr(model.get_params())
    assert set(vars(model)) - set(vars(loaded)) <= {"_has_order"}
    np.testing.assert_equal(loaded.params_, model.params_)
    pd.testing.assert_frame_equal(loaded.trace_, model.trace_, check_exact=True)
    if hasattr(model, "sample"):
        given = {"X": data} if name in ("tallies", "regressions") else {"n_samples": 9}
        drawn = [pd.DataFrame(own.sample(**given)[0]) for own in (model, loaded)]
        pd.testing.assert_frame_equal(*drawn, check_exact=True)
    first = json.loads(path.read_bytes())
    loaded.save(path)
    assert json.loads(path.read_bytes()) == first


def test_the_cases_reach_every_public_model_and_family():
    text = "".join((SAVED / f"{name}.json").read_text("utf-8") for name in CASES)
    classes = [getattr(emstep, name) for name in emstep.__all__]
    wanted = [c for c in classes if hasattr(c, "save") or hasattr(c, "learnt")]
    missing = {c.__name__ for c in wanted if f'"{c.__name__}"' not in text}
    assert missing == {"Family", "ExponentialFamily"}


def recorded(model, name):
    found = answers(model, data_of(name), CASES[name][1])
    kept = ("predict_proba", "transform", "score_samples", "bic")
    return {method: found[method][:10].to_numpy().tolist() for method in kept if method in found}


@pytest.mark.parametrize("name", CASES)
def test_files_of_earlier_releases_still_give_their_predictions(name):
    model = emstep.load(SAVED / f"{name}.json")
    expected = json.loads((SAVED / f"{name}.expected.json").read_text())
    found = recorded(model, name)
    assert list(found) == list(expected)
    for method in expected:  # Another processor rounds otherwise.
        np.testing.assert_allclose(found[method], expected[method], rtol=1e-9, atol=1e-12)
    assert f"{model.log_likelihood_:.3f}" in model.summary()


@pytest.mark.parametrize("name", ["mixture", "counts", "dawid-skene", "factor-analysis"])
def test_estimates_are_kept_or_worked_out_again(name, path):
    model = fitted.__wrapped__(name)
    bare = reloaded(model, path)
    expected = model.estimates()
    pd.testing.assert_frame_equal(bare.estimates(data_of(name)), expected, rtol=1e-6)
    loaded = reloaded(model, path)
    pd.testing.assert_frame_equal(loaded.estimates(), expected, check_exact=True)
    assert repr(loaded.identifiability()) == repr(model.identifiability())
    assert loaded.summary() == model.summary()


@pytest.mark.parametrize("names", [["a", np.nan], [("a", "x"), ("a", np.nan)]])
def test_a_name_may_hold_nan(names, path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=pd.Index(names))
    model = Mixture(1).fit(frame)
    assert reloaded(model, path).score(frame) == model.score(frame)


DAYS = pd.date_range("2020-03-28", periods=3)
PLAIN = [
    [1, 2, 2**70],
    [0.5, 1.5, -2.25],
    [True, False, True],
    ["$tuple", "", "\n😀"],
    [(1, "a"), (1, "b"), (2, "a")],
    [b"\x00", b"a", b"\xff"],
    list(DAYS.date),
    list(DAYS + pd.Timedelta(1, "ns")),
    list(DAYS.tz_localize("Europe/Paris")),
    list(DAYS - DAYS[1] + pd.Timedelta(1, "ns")),
    list(DAYS.to_period("D")),
    list(pd.IntervalIndex.from_breaks([-np.inf, 0, 1, 2])),
    [datetime.time(hour) for hour in range(3)],
    [decimal.Decimal(text) for text in ("0.10", "1", "2.5")],
    [uuid.UUID(int=n) for n in range(3)],
]


@pytest.mark.parametrize("values", PLAIN, ids=lambda values: type(values[0]).__name__)
def test_names_and_categories_of_any_plain_type(values, path):
    data = pd.DataFrame({"a": pd.Series(values * 4), "b": np.arange(12.0) ** 2})
    data.columns = pd.Index(values[:2], dtype=object, tupleize_cols=False)
    families = [Categorical(values[:1]), Gaussian(values[1:2])]
    model = Mixture(2, families, missing={values[1]: (-9,)}, **QUICK).fit(data)
    loaded = reloaded(model, path)
    assert_same_answers(model, loaded, data)
    for one, other in zip(
        *(own.families_[0].categories[0] for own in (model, loaded)), strict=True
    ):
        assert (type(one), one) == (type(other), other)


def test_an_array_with_start_values_and_a_generator(path):
    data = table()[["g0", "g2"]].to_numpy(np.float32)
    options = {"means_init": data[:2], "random_state": np.random.RandomState(0)}
    model = GaussianMixture(np.int64(2), covariance_type="tied", **options).fit(data)
    loaded = reloaded(model, path)
    assert_same_answers(model, loaded, data)
    np.testing.assert_array_equal(loaded.precisions_cholesky_, model.precisions_cholesky_)
    assert clone(loaded).fit(data).log_likelihood_ == pytest.approx(model.log_likelihood_)


def test_the_file_holds_none_of_the_rows(path):
    data = table().set_axis([f"patient {n}" for n in range(len(table()))])
    weights = np.linspace(1.0001, 2, len(data)).round(4)
    model = Mixture(2, Gaussian(["stray", "g2"])).fit(data, sample_weight=weights)
    assert "patient 7" in model.notes_[0]
    model.estimates()
    assert "set aside" in reloaded(model, path).summary()
    numbers = []
    json.loads(text := path.read_text(), parse_float=lambda number: numbers.append(float(number)))
    assert not {*data["stray"], *data["g2"], *weights[:-1]} & set(numbers)
    assert "patient" not in text
    assert "98765" not in text
    ratings = table().assign(person=lambda rows: "case " + rows["person"].astype(str))
    DawidSkene("person", "rater", "verdict").fit(ratings).save(path)
    assert "case " not in path.read_text()


def test_what_cannot_be_saved_is_refused_with_the_reason(path):
    own = type("Poisson", (Poisson,), {})
    path.write_text("an earlier model")
    with pytest.raises(DataError, match=r"Poisson is not one of emstep's own.*pickle"):
        Mixture(1, own("count")).fit(table()).save(path)
    with pytest.raises(DataError, match="complex, which is not a plain value"):
        Mixture(1, Poisson([1j])).fit(pd.DataFrame({1j: [1, 2]})).save(path)
    with pytest.raises(NotFittedError):
        Mixture().save(path)
    assert path.read_text() == "an earlier model"


def test_saving_is_atomic_and_spares_the_data(path, monkeypatch):
    table()[G].to_csv(path, index=False)
    before = path.read_bytes()
    with pytest.raises(DataError, match="will not be written over"):
        Mixture(1).fit(path).save(path)

    def fail(_):
        raise OSError("The disk is full.")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        fitted("counts").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def changed(content, place, value):
    *outer, last = place
    for step in outer:
        content = content[step]
    content[last] = value


FAMILY = ("fit", "families", 0)
CALL, PARAMETERS = (*FAMILY, "family", "$family"), (*FAMILY, "estimated", "parameters")


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("mixture", ["version"], 2, "newer.*Upgrade"),
        ("mixture", ["format"], "other", "not a model"),
        ("mixture", ["checksum"], "0", "checksum"),
        ("mixture", ["fit", "model"], "os.system", "os.system"),
        ("mixture", ["fit", "k"], 3, "needs shape"),
        ("mixture", ["fit", "k"], 10**9, "<= 10000"),
        ("mixture", ["fit", "weights", 0], 0.9, "sum to 1"),
        ("mixture", ["fit", "weights"], [0.5, 0.5], "differ from those in mixing"),
        ("mixture", [*CALL, "columns"], {"$range": [0, 10**12, 1]}, "ranges hold more than"),
        ("mixture", ["selection", "bic", 0], 10**30, "<= "),
        ("mixture", [*CALL, "type"], "load", "no family called 'load'"),
        ("mixture", [*CALL, "type"], "subprocess.run", "no family called"),
        ("mixture", [*CALL, "columns", 0], "absent", "'absent' is not among"),
        ("mixture", [*PARAMETERS, "mean", 0, 0], {"$float": "nan"}, "mean must be finite"),
        ("mixture", [*PARAMETERS, "mean"], [[0, 0], [0, 0]], r"needs shape \(2, 3\)"),
        ("mixture", [*PARAMETERS, "covariance", 0, 0, 0], -1, "positive definite"),
        ("mixture", ["fit", "families", 1, "learnt", "categories", 0], ["a"], "needs shape"),
        ("mixture", ["fit", "families", 1, "learnt", "categories", 1], ["a"], "sum to 1"),
        ("mixture", ["options", "missing"], {"$eval": "1"}, "no kind of value"),
        ("counts", [*PARAMETERS, "rate", 0, 0], -1, "0 or more"),
        ("regressions", [*CALL, "formula"], "y ~ open('ran', 'w')", "Cannot read the formula"),
        ("regressions", ["fit", "membership", "formula"], "{open('ran', 'w')}", "Cannot read"),
        ("hidden-markov", ["fit", "transition", "parameters", "transition"], [[1]], "shape"),
        ("dawid-skene", ["fit", "labels"], [0, 1], "a label for each class"),
        ("factor-analysis", ["fit", "k"], 2, "needs shape"),
    ],
)
def test_a_bad_file_gets_one_clear_error(name, place, value, message, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    changed(content := document(name), place, value)
    path.write_text(json.dumps(content))
    with pytest.raises(DataError, match=f"model.json cannot be loaded: .*{message}"):
        emstep.load(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n", b"[]", b"\xff\xfe", b"[" * 100_000])
def test_other_files_are_refused(content, path):
    path.write_bytes(content)
    with pytest.raises(DataError, match=r"not a (saved )?model"):
        emstep.load(path)


def test_the_limit_on_size(path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_BYTES", 1000)
    with pytest.raises(DataError, match="limit of 1,000 bytes"):
        emstep.load(SAVED / "counts.json")
    with pytest.raises(DataError, match="limit of 1,000 bytes"):
        fitted("counts").save(path)


def test_a_new_layout_does_no_harm(path):
    content = json.loads((SAVED / "counts.json").read_bytes())
    path.write_text(json.dumps(content, indent=4, sort_keys=True), "utf-8-sig")
    assert_same_answers(emstep.load(SAVED / "counts.json"), emstep.load(path), table())


def test_an_edited_file_loses_the_estimates_of_the_old_parameters(path):
    changed(content := document("mixture"), [*PARAMETERS, "mean", 0, 0], 7.5)
    path.write_text(json.dumps(content))
    assert len(emstep.load(SAVED / "mixture.json").estimates())
    with pytest.raises(ValueError, match="data"):
        emstep.load(path).estimates()


@pytest.mark.parametrize("name", CASES)
def test_a_file_names_no_module(name, path):
    fitted(name).save(path)
    assert re.findall(r"emstep[^\"]*", path.read_text("utf-8")) == ["emstep model"]


if __name__ == "__main__":
    for name in CASES:
        if not (SAVED / f"{name}.json").exists():
            if name in ("mixture", "factor-analysis"):
                fitted(name).estimates()
            fitted(name).save(SAVED / f"{name}.json")
            expected = json.dumps(recorded(fitted(name), name))
            (SAVED / f"{name}.expected.json").write_text(expected + "\n")
