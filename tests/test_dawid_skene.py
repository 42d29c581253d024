import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

from emstep import DataError, DawidSkene, check_model

quiet = pytest.mark.filterwarnings("ignore::emstep.FitWarning")


def simulate(n_items=300, n_raters=5, k=3, each=5, seed=0):
    """Raters are drawn with replacement, so some rate an item twice."""
    rng = np.random.default_rng(seed)
    skill = rng.beta(3, 2, (n_raters, 1, 1))
    confusion = skill * np.eye(k) + (1 - skill) * rng.dirichlet(np.full(k, 2.0), (n_raters, k))
    truth, item = rng.integers(k, size=n_items), rng.permutation(n_items * each) % n_items
    rater = rng.integers(n_raters, size=len(item))
    label = (confusion[rater, truth[item]].cumsum(1)[:, :-1] < rng.random((len(item), 1))).sum(1)
    return pd.DataFrame({"item": item, "rater": rater, "label": label}), truth


def joint(ratings, confusion, weights):
    chances = np.tile(weights, (ratings["item"].max() + 1, 1))
    np.multiply.at(chances, ratings["item"], confusion[:, ratings["rater"], ratings["label"]].T)
    return chances


def textbook_step(ratings, confusion, weights):
    resp = joint(ratings, confusion, weights)
    resp /= resp.sum(1, keepdims=True)
    counts = np.zeros(confusion.shape)
    np.add.at(
        counts.transpose(1, 2, 0), (ratings["rater"], ratings["label"]), resp[ratings["item"]]
    )
    return {"confusion": counts / counts.sum(2, keepdims=True), "weights": resp.mean(0)}


def flat_start(k, n_raters):
    confusion = np.repeat((0.5 * np.eye(k) + 0.5 / k)[:, None], n_raters, 1)
    return {"confusion": confusion, "weights": np.full(k, 1 / k)}


@quiet
@pytest.mark.parametrize("k", [2, 5, 11])
def test_steps_likelihood_and_posteriors_are_the_textbook_ones(k):
    ratings, params = simulate(k=k)[0][:-100], flat_start(k, 5)
    model = DawidSkene(start=params, accelerate=False, tol=0, max_iter=3, verify=True).fit(ratings)
    for _ in range(3):
        params = textbook_step(ratings, **params)
    chances = joint(ratings, **params)
    assert model.params_["confusion"] == pytest.approx(params["confusion"])
    assert model.log_likelihood_ == pytest.approx(np.log(chances.sum(1)).sum())
    assert model.predict_proba(ratings) == pytest.approx(chances / chances.sum(1)[:, None])
    assert model.n_parameters_ == (k - 1) * (1 + 5 * k)
    assert model.bic(ratings) == pytest.approx(model.bic_)
    assert model.bic_ == pytest.approx(
        model.n_parameters_ * np.log(300) - 2 * model.log_likelihood_
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_default_fit_ends_where_a_long_plain_run_does(seed):
    ratings, params = simulate(seed=seed)[0], flat_start(3, 5)
    for _ in range(500):
        params = textbook_step(ratings, **params)
    model = DawidSkene(verify=True).fit(ratings)
    assert model.status_ == "converged"
    assert model.prior_ is None
    limit = np.log(joint(ratings, **params).sum(1)).sum()
    assert model.log_likelihood_ == pytest.approx(limit, abs=1e-3)


def test_it_sees_through_a_liar_and_guessers():
    rng = np.random.default_rng(0)
    truth, rights = rng.integers(2, size=2000), np.array([0.9, 0.85, 0.8, 0.5, 0.5, 0.1])
    labels = np.where(rng.random((2000, 6)) < rights, truth[:, None], 1 - truth[:, None])
    ratings = pd.DataFrame(labels).stack().rename_axis(["item", "rater"]).reset_index(name="label")
    model = DawidSkene().fit(ratings)
    assert (model.predict(ratings) == truth).mean() > 0.95
    assert model.rater_table()["accuracy"].to_numpy() == pytest.approx(rights, abs=0.03)
    assert model.confusion_matrix(5).loc[0, 1] == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_classes_stay_their_labels_after_many_starts(seed):
    ratings, truth = simulate(60, 4, 4, 8, seed)
    model = DawidSkene(n_init=20, random_state=seed).fit(ratings)
    assert (model.predict(ratings) == truth).mean() > 0.8


def test_sparse_raters_get_a_prior_and_beat_the_vote():
    ratings, truth = simulate(3000, 900, 4, 3)
    vote = (pd.crosstab(ratings["item"], ratings["label"]).idxmax(axis=1) == truth).mean()
    default, plain = DawidSkene().fit(ratings), DawidSkene(prior=None).fit(ratings)
    assert (
        (plain.predict(ratings) == truth).mean() < vote < (default.predict(ratings) == truth).mean()
    )
    assert plain.log_likelihood_ > default.log_likelihood_
    assert "prior=None" in default.summary()


def test_cost_follows_the_ratings():
    ratings = simulate(100_000, 50_000, 2, 2)[0]  # A dense table would have 5e9 cells.
    one, two = (DawidSkene(n_jobs=n).fit(ratings) for n in (1, 2))
    assert one.status_ == "converged"
    assert one.log_likelihood_ == two.log_likelihood_


@quiet
@pytest.mark.parametrize(("k", "n_raters"), [(3, 12_000), (11, 1600)])
def test_a_table_too_large_to_pad_gives_the_textbook_step(k, n_raters):
    ratings = simulate(n_raters, n_raters, k)[0]
    ratings["rater"], params = ratings.index % n_raters, flat_start(k, n_raters)
    model = DawidSkene(start=params, accelerate=False, max_iter=1).fit(ratings)
    expected = textbook_step(ratings, **params)["confusion"]
    np.testing.assert_allclose(model.params_["confusion"], expected, atol=1e-12)


def test_chunks_add_up():
    ratings = simulate(60_000, 20)[0]
    one, two = (DawidSkene(n_jobs=n).fit(ratings) for n in (1, 2))
    assert np.array_equal(one.params_["confusion"], two.params_["confusion"])
    assert one.log_likelihood_ == pytest.approx(np.log(joint(ratings, **one.params_).sum(1)).sum())


@pytest.mark.parametrize("names", [["no", "yes"], [False, True], [0.5, 2.5], [7, "?"]])
def test_names_and_row_order_change_nothing(names):
    ratings = simulate(k=2)[0]
    plain = DawidSkene().fit(ratings)
    renamed = ratings[::-1].assign(
        label=lambda f: [names[at] for at in f["label"]],
        rater=lambda f: "r" + (9 - f["rater"]).astype(str),
    )
    model = DawidSkene().fit(renamed)
    assert model.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-3)
    assert model.predict(renamed).tolist() == [names[at] for at in plain.predict(ratings)]


def test_arrays_and_polars():
    ratings = simulate()[0]
    expected = DawidSkene().fit_predict(ratings).tolist()
    assert DawidSkene(0, 1, 2).fit_predict(ratings.to_numpy()).tolist() == expected
    assert DawidSkene().fit_predict(pl.from_pandas(ratings)).tolist() == expected


@pytest.mark.parametrize(("blank", "missing"), [(np.nan, None), (4, 4)])
def test_empty_labels_say_nothing(blank, missing):
    ratings = simulate()[0]
    more = pd.DataFrame({"item": [0, 300], "rater": [99, 0], "label": blank})
    model = DawidSkene(missing=missing).fit(both := pd.concat([ratings, more]))
    plain = DawidSkene().fit(ratings)
    assert model.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-3)
    assert model.n_parameters_ == plain.n_parameters_
    assert model.predict(both).dtype == np.int64
    assert model.predict_proba(both)[-1] == pytest.approx(model.params_["weights"])
    assert model.item_table(both).loc[[0, 300], "n_ratings"].tolist() == [5, 0]


def test_the_tables_count_ratings():
    ratings = simulate()[0]
    model = DawidSkene().fit(ratings)
    items = model.item_table(ratings)
    agrees = ratings["label"] == ratings["item"].map(items["label"])
    assert items["n_agreeing"].tolist() == agrees.groupby(ratings["item"]).sum().tolist()
    assert model.rater_table()["n_ratings"].tolist() == ratings.groupby("rater").size().tolist()


def test_a_new_rater_is_the_mean_one_and_a_new_label_is_refused():
    model = DawidSkene().fit(simulate()[0])
    new = pd.DataFrame({"item": ["x"], "rater": ["stranger"], "label": [2]})
    chances = model.params_["weights"] * model.params_["confusion"][:, :, 2].mean(1)
    assert model.predict_proba(new)[0] == pytest.approx(chances / chances.sum())
    with pytest.raises(DataError, match="Column 'label', row 0 holds 7, a label that"):
        model.predict(new.assign(label=7))


def test_a_fixed_perfect_rater_gives_known_labels():
    ratings, truth = simulate()
    gold = pd.DataFrame({"item": range(50), "rater": 5, "label": truth[:50]})
    confusion = np.full((3, 6, 3), np.nan)
    confusion[:, 5] = np.eye(3)
    model = DawidSkene(fixed={"confusion": confusion}, verify=True)
    assert model.fit_predict(pd.concat([ratings, gold]))[:50].tolist() == truth[:50].tolist()
    assert model.n_parameters_ == 2 + 5 * 6


def test_one_label_or_one_rating():
    ratings = simulate()[0]
    assert DawidSkene().fit(ratings.assign(label="a")).log_likelihood_ == pytest.approx(0)
    assert DawidSkene().fit_predict(ratings[:1]).tolist() == ratings["label"][:1].tolist()


@pytest.mark.parametrize("prior", [None, 1])
def test_the_steps_pass_the_model_check(prior):
    check_model(DawidSkene(prior=prior), simulate(100, 3)[0])


def test_bad_input():
    ratings = simulate()[0]
    for name in "item", "rater":
        with pytest.raises(DataError, match=f"Column '{name}', row 3 is empty"):
            DawidSkene().fit(ratings.assign(**{name: ratings[name].mask(ratings.index == 3)}))
    with pytest.raises(DataError, match="There is no column 'worker'"):
        DawidSkene(rater="worker").fit(ratings)
    with pytest.raises(DataError, match="empty in every row"):
        DawidSkene().fit(ratings.assign(label=None))
    with pytest.raises(DataError, match="1,500 labels"):
        DawidSkene().fit(ratings.assign(label=range(1500), rater=ratings["item"]))


def test_a_pickle_holds_no_ratings():
    ratings = simulate(5000)[0]
    model = clone(DawidSkene()).fit(ratings)
    saved = pickle.dumps(model)
    assert len(saved) < 5000
    np.testing.assert_array_equal(pickle.loads(saved).predict(ratings), model.predict(ratings))
