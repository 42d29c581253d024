import pickle
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp
from sklearn.base import clone

from emstep import (
    Bernoulli,
    Categorical,
    DataError,
    FitWarning,
    Gaussian,
    HiddenMarkov,
    PointMass,
    Poisson,
    Regression,
    StudentT,
)
from emstep.models.markov.model import MarkovModel

NAN = np.nan
ONWARD = {"initial": [1, 0, 0], "transition": [[NAN, NAN, 0], [0, NAN, NAN], [0, 0, 1]]}
pytestmark = pytest.mark.filterwarnings("ignore:The fit stopped at max_iter")


def normal_chain(transition, means, variances=1.0, initial=None):
    k = len(means)
    return {
        "initial": np.full(k, 1 / k) if initial is None else np.array(initial, float),
        "transition": np.array(transition, float),
        "gaussian.mean": np.array(means, float)[:, None],
        "gaussian.covariance": np.broadcast_to(variances, k).astype(float)[:, None, None],
    }


def sticky(k, stay=0.9):
    return stay * np.eye(k) + (1 - stay) / k


def ring(k):
    return np.roll(np.eye(k), 1, 1)


def held_at(params, x, families=None, seed=0, **arguments):
    """Return a model whose parameters are exactly `params`."""
    k, families = len(params["initial"]), families or Gaussian()
    model = HiddenMarkov(k, families, start=params, fixed=params, random_state=seed)
    return model.fit(x, **arguments)


def simulate(params, lengths, seed=0):
    return held_at(params, np.arange(9.0), seed=seed).sample(lengths=lengths)


def enumerate_paths(params, x):
    """Return every path, and the logarithm of its joint density with x."""
    k, spreads = len(params["initial"]), np.sqrt(params["gaussian.covariance"].ravel())
    paths = np.array(list(product(range(k), repeat=len(x))))
    with np.errstate(divide="ignore"):
        joint = np.log(params["initial"])[paths[:, 0]]
        joint += np.log(params["transition"])[paths[:, :-1], paths[:, 1:]].sum(1)
    densities = stats.norm.logpdf(x, params["gaussian.mean"].ravel()[paths], spreads[paths])
    return paths, joint + np.nansum(densities, 1)


def posterior(params, x):
    paths, joint = enumerate_paths(params, x)
    marks = paths[:, :, None] == np.arange(len(params["initial"]))
    return np.exp(joint - logsumexp(joint)), marks.astype(float)


def scores(n, mean, spread, stride):
    quantiles = mean + spread * stats.norm.ppf((np.arange(n) + 0.5) / n)
    return quantiles[stride * np.arange(n) % n]


@pytest.fixture(params=[None, 1, 3], ids="tile {}".format)
def tiles(request, monkeypatch):
    if size := request.param:
        monkeypatch.setattr(MarkovModel, "_tile_size", size)


ONE_WAY = [[0.6, 0.4, 0], [0, 0.7, 0.3], [0, 0, 1]]
MIXED = [[0.5, 0.3, 0.2], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]]
SMALL = {
    "ordinary": (normal_chain(MIXED, [0, 1, 3], [1, 2, 0.5]), [0.3, 2, NAN, 3.1, -1, 0.5, 2.2]),
    "far apart": (normal_chain(MIXED, [0, 100, 200]), [0, 200, 50.001, 1e3, 100, 149.99, 0]),
    # The first state falls 20,000 behind in log density, and then explains the rest.
    "revived": (normal_chain(ONE_WAY, [0, 100, 200], 1, [1, 0, 0]), [0, 100, 200, 0, 0, 0, 50]),
    "ruled out": (normal_chain(ONE_WAY, [0, 100, 200], 1, [1, 0, 0]), [200, 0, 200, 150, 100]),
    "periodic": (normal_chain([[0, 1], [1, 0]], [0, 60]), [0, 60, 60, 0, 0, 60, 60, 0.01]),
    "faint": (normal_chain([[1, 1e-250], [1e-90, 1]], [0, 34]), [0, 0, 34, 0, 34, 34, 0]),
    "nine states": (normal_chain(sticky(9, 0.5), np.arange(9)), [7.5, 8, 0.2, 3]),
}


@pytest.mark.parametrize("case", SMALL)
def test_inference_matches_enumeration(case, tiles):
    params, x = SMALL[case]
    parts = [np.array(x, float), np.array(x[:1], float), np.array(x[::-1], float)[:4]]
    X, lengths = np.concatenate(parts), list(map(len, parts))
    model = held_at(params, X, lengths=lengths)
    prefixes = [part[: t + 1] for part in parts for t in range(len(part))]
    totals = [logsumexp(enumerate_paths(params, prefix)[1]) for prefix in prefixes]
    steps = np.where([len(prefix) == 1 for prefix in prefixes], totals, np.diff(totals, prepend=0))
    smoothed = np.vstack([np.tensordot(*posterior(params, part), 1) for part in parts])
    filtered = [np.tensordot(*posterior(params, prefix), 1)[-1] for prefix in prefixes]

    assert model.log_likelihood_ == pytest.approx(steps.sum(), rel=1e-11)
    np.testing.assert_allclose(model.score_samples(X, lengths=lengths), steps, 1e-9, 1e-9)
    np.testing.assert_allclose(model.predict_proba(X, lengths=lengths), smoothed, atol=1e-9)
    np.testing.assert_allclose(model.filter_proba(X, lengths=lengths), filtered, atol=1e-9)
    found = np.split(model.predict(X, lengths=lengths), np.cumsum(lengths)[:-1])
    for part, path in zip(parts, found, strict=True):
        paths, joint = enumerate_paths(params, part)
        assert joint[(paths == path).all(1)][0] == pytest.approx(joint.max(), rel=1e-12)


@pytest.mark.filterwarnings("ignore:State 2 is never visited")
@pytest.mark.parametrize("case", ["ordinary", "revived", "faint"])
def test_a_step_and_its_delta_h_match_enumeration(case, tiles):
    params, x = SMALL[case]
    parts = [np.array(x, float), np.array(x, float)[[0, 1, 3, 4]]]
    fixed = {key: value for key, value in params.items() if key.startswith("gaussian")}
    options = {"start": params, "fixed": fixed, "accelerate": False, "max_iter": 1, "verify": True}
    model = HiddenMarkov(len(params["initial"]), Gaussian(), **options)
    after = model.fit(np.concatenate(parts), lengths=[len(x), 4]).params_
    initial = pairs = delta_h = 0
    for part in parts:
        odds, marks = posterior(params, part)
        initial += odds @ marks[:, 0] / 2
        pairs += np.einsum("p,pti,ptj->ij", odds, marks[:, :-1], marks[:, 1:])
        old, new = (enumerate_paths(own, part)[1] for own in (params, after))
        seen = odds > 1e-40
        delta_h += odds[seen] @ ((new[seen] - logsumexp(new)) - (old[seen] - logsumexp(old)))
    left = pairs.sum(1) > 1e-9
    np.testing.assert_allclose(after["initial"], initial, atol=1e-9)
    expected = pairs[left] / pairs[left].sum(1, keepdims=True)
    np.testing.assert_allclose(after["transition"][left], expected, atol=1e-9)
    assert model.trace_["delta_h"].iloc[0] == pytest.approx(delta_h, abs=1e-8)


@pytest.mark.parametrize("gap", [0.02, 4])
def test_tiles_do_not_matter_whether_the_chain_forgets_slowly_or_quickly(gap):
    params = normal_chain(sticky(2, 0.999), [0, gap])
    x = simulate(params, [30_000])[0]
    odds, expected = params["initial"], []
    for densities in stats.norm.pdf(x, [0, gap]):
        expected.append(odds @ densities)
        odds = (odds * densities / expected[-1]) @ params["transition"]
    np.testing.assert_allclose(held_at(params, x).score_samples(x), np.log(expected), atol=1e-12)


def test_likelihood_never_falls_in_small_units():
    x = np.tile(np.append(scores(50, 0, 0.001, 19), scores(50, 0.004, 0.001, 19)), 2)
    start = normal_chain(sticky(2, 0.8), [0, 0.004], 1e-6)
    model = HiddenMarkov(2, Gaussian(), start=start, accelerate=False, verify=True).fit(x)
    first = model.trace_["log_likelihood"][:2]
    np.testing.assert_allclose(first, [1088.314203, 1088.333225], atol=1e-6)
    assert model.log_likelihood_ == pytest.approx(1088.333244, abs=1e-6)
    np.testing.assert_allclose(model.params_["transition"][:, 0], [0.980312, 0.010299], atol=1e-6)
    variances = model.params_["gaussian.covariance"].ravel()
    np.testing.assert_allclose(variances, [1.004766e-06, 8.9695e-07], rtol=1e-5)


def test_a_state_that_is_never_left_keeps_a_valid_row():
    body = np.concatenate([scores(10, mean, 1, 3) for mean in (0, 10, 0)])
    x, lengths = np.concatenate([np.append(body, end) for end in (99, 100, 101)]), [31] * 3
    model = HiddenMarkov(3, Gaussian(), start=normal_chain(sticky(3, 0), [0, 10, 100]))
    with pytest.warns(FitWarning, match="State 2 is never left"):
        model.fit(x, lengths=lengths)
    assert model.status_ == "converged"
    assert "State 2 is never left" in model.notes_[0]
    expected = [[0.9, 0.05, 0.05], [0.1, 0.9, 0], [1 / 3] * 3]
    np.testing.assert_allclose(model.params_["transition"], expected, atol=1e-6)
    assert 93 * model.score(x, lengths=lengths) == pytest.approx(-159.006059, abs=1e-6)
    assert model.predict(x).tolist() == ([0] * 10 + [1] * 10 + [0] * 10 + [2]) * 3


def test_a_state_that_is_never_visited_leaves_a_valid_model():
    x = simulate(normal_chain(sticky(2), [0, 5]), [200])[0]
    with pytest.warns(FitWarning, match="never visited"):
        model = HiddenMarkov(3, Gaussian(), start=normal_chain(sticky(3), [0, 5, 1e3])).fit(x)
    two = HiddenMarkov(2, Gaussian()).fit(x)
    assert model.log_likelihood_ == pytest.approx(two.log_likelihood_, abs=2e-3)
    np.testing.assert_allclose(model.params_["transition"].sum(1), 1)
    assert model.predict(x).max() == 1


def test_a_million_steps_lose_no_digits():
    x = np.tile([0, 0, 0, 0, 0, 0, 1, 1, 1, 1], 100_000)
    params = {
        "initial": [0.5, 0.5],
        "transition": [[0.9, 0.1], [0.2, 0.8]],
        "categorical.p": [[0.8, 0.2], [0.3, 0.7]],
    }
    model = held_at(params, x, Categorical())
    assert model.log_likelihood_ == pytest.approx(-637700.735903318, abs=1e-7)
    assert model.score_samples(x).sum() == pytest.approx(-637700.735903318, abs=1e-7)
    smoothed = model.predict_proba(x)[[500_000, 500_007], 0]
    np.testing.assert_allclose(smoothed, [0.759169743548, 0.167549300912], atol=2e-12)
    with pytest.raises(DataError, match="row 1 holds 2, a category"):
        model.score([0, 2, 1])


@pytest.mark.parametrize("seed", range(20))
def test_well_separated_states_are_recovered(seed):
    rng, k = np.random.default_rng(seed), 3 + seed % 4
    transition = 0.7 * np.eye(k) + 0.3 * rng.dirichlet(np.full(k, 3), k)
    x, states = simulate(normal_chain(transition, 7 * np.arange(k)), [600], seed)
    model = HiddenMarkov(k, Gaussian(), random_state=seed).fit(x)
    ranks = model.params_["gaussian.mean"].ravel().argsort().argsort()
    assert (ranks[model.predict(x)] == states).mean() > 0.99
    assert (np.diff(model.occupancy_) <= 0).all()


HARD = {
    "two states differ only in dynamics": (
        normal_chain([[0.95, 0, 0.05], [0, 0.05, 0.95], [0.05, 0.9, 0.05]], [0, 0, 4]),
        [1500],
        None,
    ),
    "eight states share three levels, and each has two ways out": (
        normal_chain((ring(8) + np.eye(8)[[7, 4, 2, 7, 4, 7, 0, 3]]) / 2, [0, 0, 4, 4, 0, 8, 4, 8]),
        [1500],
        None,
    ),
    "a faint cycle": (
        normal_chain(0.98 * ring(8) + 0.02 / 8, [0, 1, 1, 0, 1, 0, 1, 1]),
        [1500],
        None,
    ),
    "bursts of one length": (
        normal_chain([[0.97, 0.03, 0, 0, 0, 0, 0], *ring(7)[1:]], [0, 3, 3, 3, 3, 3, 3]),
        [1500],
        None,
    ),
    "persistent and overlapping": (normal_chain(sticky(3, 0.99), [0, 0.7, 1.4]), [3000], None),
    "left to right, many": (normal_chain(ONE_WAY, [3, 0, 3], 1, [1, 0, 0]), [12] * 60, ONWARD),
    "left to right, long": (
        normal_chain([[0.9999, 1e-4, 0], [0, 0.9999, 1e-4], [0, 0, 1]], [1, 0, 1], 1, [1, 0, 0]),
        [60_000],
        ONWARD,
    ),
    "long": (normal_chain(sticky(4), [0, 2, 4, 6]), [100_000, 3], None),
}


@pytest.mark.parametrize("case", HARD)
def test_the_search_does_as_well_as_a_start_at_the_truth(case):
    truth, lengths, fixed = HARD[case]
    x = simulate(truth, lengths)[0]
    model = HiddenMarkov(len(truth["initial"]), Gaussian(), fixed=fixed)
    oracle = clone(model).set_params(start=truth).fit(x, lengths=lengths)
    assert model.fit(x, lengths=lengths).log_likelihood_ > oracle.log_likelihood_ - 2e-3
    if fixed:
        assert model.params_["transition"][np.tril_indices(3, -1)].tolist() == [0, 0, 0]
        assert model.n_parameters_ == 8


def test_clear_states_end_the_search():
    truth = normal_chain(sticky(3), [0, 3, 6])
    x = simulate(truth, [4000])[0]
    model, oracle = (HiddenMarkov(3, Gaussian(), start=start).fit(x) for start in (None, truth))
    assert model.log_likelihood_ == pytest.approx(oracle.log_likelihood_, abs=2e-3)
    assert model.n_passes_ < 40


@pytest.mark.parametrize(("period", "n", "gap", "seed"), [(3, 6000, 4, 0), (4, 1200, 5, 3)])
def test_states_that_count_a_cycle_beat_those_on_clear_levels(period, n, gap, seed):
    """Three levels are plain to see, but states are better spent on counting the steps at one."""
    rng, is_high = np.random.default_rng(seed), np.arange(n) % period == 0
    x = rng.normal(is_high * (20 + rng.choice([0, gap], n)))
    onward = 0.96 * ring(period) + 0.04 / period
    cycle = normal_chain(onward, [22] + [0] * (period - 1))
    model = HiddenMarkov(period, Gaussian(), random_state=seed)
    oracle = clone(model).set_params(start=cycle).fit(x)
    assert model.fit(x).log_likelihood_ > oracle.log_likelihood_ - 2e-3


def test_a_rare_state_that_the_windows_miss_is_found():
    x = simulate(normal_chain(sticky(2), [0, 5]), [200_000])[0]
    x[123_400:123_440] = scores(40, 14, 1, 7)[:, None]
    assert (HiddenMarkov(3, Gaussian()).fit(x).predict(x) == 2).sum() == 40


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    x, states = simulate(normal_chain(sticky(2, 0.8), [0, 3]), [40] * 10)
    columns = {
        "x": x[:, 0],
        "count": rng.poisson(2 + 4 * states),
        "flag": rng.random(400) < 0.2 + 0.6 * states,
        "kind": np.array(["a", "b", "c"])[states + rng.integers(2, size=400)],
    }
    table = pd.DataFrame(columns).astype({"flag": float}).mask(rng.random((400, 4)) < 0.1)
    return table.assign(who=np.repeat(list("jihgfedcba"), 40))


def families(first=Gaussian):
    return [first("x"), Poisson("count"), Bernoulli("flag"), Categorical("kind")]


@pytest.fixture(scope="module")
def fitted(frame):
    return HiddenMarkov(2, families()).fit(frame, sequence="who")


@pytest.mark.parametrize("options", [{}, {"prior": 2.0}, {"families": families(StudentT)}])
def test_every_step_obeys_the_proof(frame, options):
    model = HiddenMarkov(3, families(), verify=True, accelerate=False, n_init=1, max_iter=15)
    trace = model.set_params(**options).fit(frame, sequence="who").trace_
    assert (trace["delta_h"] < 0).all()
    np.testing.assert_allclose(trace["delta_l"], trace["delta_q"] - trace["delta_h"], atol=1e-8)


def test_a_weighted_sequence_equals_its_repeats(frame, fitted, tiles):
    rows, counts = fitted._observations(frame, sequence="who"), np.arange(10) % 3
    weighted, repeated = (
        fitted._model.e_step(fitted._outcome.params, own)
        for own in (replace(rows, weights=1.0 * counts), rows.take(np.repeat(range(10), counts)))
    )
    assert weighted[0] == pytest.approx(repeated[0])
    for left, right in zip(weighted[1][1:], repeated[1][1:], strict=True):
        np.testing.assert_allclose(left, right)


def test_rows_of_a_sequence_need_not_be_adjacent(frame, fitted):
    order = np.argsort(np.arange(400) % 40, kind="stable")
    mixed = frame.iloc[order]
    again = clone(fitted).fit(mixed, sequence="who")
    assert again.log_likelihood_ == pytest.approx(fitted.log_likelihood_, abs=1e-9)
    for method in "predict", "predict_proba", "filter_proba", "score_samples":
        expected = getattr(fitted, method)(frame, lengths=[40] * 10)[order]
        np.testing.assert_allclose(getattr(fitted, method)(mixed, sequence="who"), expected)
    pd.testing.assert_frame_equal(*(fitted.forecast(X, sequence="who") for X in (mixed, frame)))


def test_units_and_threads_do_not_matter():
    lengths = [50] * 1200
    x = simulate(normal_chain(sticky(2), [0, 2]), lengths)[0]
    one, two = (HiddenMarkov(2, n_jobs=n).fit(x, lengths=lengths) for n in (1, 2))
    assert one.log_likelihood_ == two.log_likelihood_
    moved = HiddenMarkov(2).fit(1e-6 * x + 1, lengths=lengths)
    shifted = moved.log_likelihood_ + len(x) * np.log(1e-6)
    assert shifted == pytest.approx(one.log_likelihood_, abs=2e-3)


def test_the_number_of_states_and_the_families_are_chosen(frame):
    model = HiddenMarkov(range(1, 4)).fit(frame[["x", "kind", "who"]], sequence="who")
    assert model.n_states_ == 2
    assert model.selection_["n_states"].tolist() == [1, 2, 3]
    assert [family.columns for family in model.families_] == [["x"], ["kind"]]
    assert model.bic(frame, sequence="who") == pytest.approx(model.bic_)
    assert model.bic_ == pytest.approx(11 * np.log(400) - 2 * model.log_likelihood_)
    assert "to state 1" in model.summary()


def test_a_prior_adds_imagined_transitions():
    x = np.concatenate([scores(10, 0, 1, 3), scores(5, 100, 1, 3)])
    model = HiddenMarkov(2, Gaussian(), prior={"transition": 1}, set_aside=False).fit(x)
    np.testing.assert_allclose(model.params_["transition"], [[10 / 12, 2 / 12], [1 / 6, 5 / 6]])


@pytest.mark.parametrize("means", [[0, 3], [3, 0]])
def test_a_partial_start_orders_the_states(frame, fitted, means):
    model = HiddenMarkov(2, families(), start={"gaussian.mean": means}).fit(frame, sequence="who")
    np.testing.assert_allclose(model.params_["gaussian.mean"].ravel(), means, atol=0.3)
    assert model.log_likelihood_ == pytest.approx(fitted.log_likelihood_, abs=2e-3)


def test_a_start_of_transitions_alone_keeps_its_zeros():
    x = simulate(normal_chain(ONE_WAY, [8, 0, 4], 1, [1, 0, 0]), [12] * 30)[0]
    model = HiddenMarkov(3, start={"transition": ONE_WAY}).fit(x, lengths=[12] * 30)
    np.testing.assert_allclose(model.params_["gaussian.mean"].ravel(), [8, 0, 4], atol=0.4)
    assert ((model.params_["transition"] == 0) == (np.array(ONE_WAY) == 0)).all()


def test_equal_starting_states_are_reported(frame):
    model = HiddenMarkov(2, Gaussian("x"), start=normal_chain(sticky(2), [1, 1]))
    with pytest.warns(FitWarning, match="0 and 1 are equal.*no maximum"):
        assert model.fit(frame, sequence="who").status_ == "degenerate"


def test_a_stray_cell_is_set_aside(frame):
    x = frame["x"].to_numpy().copy()
    x[7] = NAN
    clean, x[7] = HiddenMarkov(2).fit(x), 9999
    with pytest.warns(FitWarning, match="1 row was set aside"):
        model = HiddenMarkov(2).fit(x)
    assert model.set_aside_.tolist() == np.flatnonzero(model.predict(x) == -1).tolist() == [7]
    np.testing.assert_allclose(model.params_["transition"], clean.params_["transition"])
    assert model.score_samples(x).sum() == pytest.approx(model.log_likelihood_)


def test_forecasts_and_imputations_match_enumeration():
    params, x = SMALL["ordinary"]
    longer, model = np.array([*x, NAN, NAN]), held_at(params, x)
    smoothed = np.tensordot(*posterior(params, longer), 1)
    means = smoothed @ params["gaussian.mean"].ravel()
    np.testing.assert_allclose(model.forecast(x, 2), np.column_stack([smoothed, means])[-2:])
    np.testing.assert_allclose(model.impute(longer), np.where(np.isnan(longer), means, longer))


def test_every_family_is_forecast_imputed_and_sampled(frame, fitted):
    forecast = fitted.forecast(frame, 3, sequence="who")
    assert forecast.index[:4].tolist() == [("j", 1), ("j", 2), ("j", 3), ("i", 1)]
    for table in forecast, fitted.impute(frame, sequence="who"), fitted.sample(50)[0]:
        assert table.notna().all(axis=None)
        assert set(table["kind"]) <= {"a", "b", "c"}


def test_samples_follow_the_chain():
    x, states = simulate(normal_chain(MIXED, [0, 1, 3], 1, [0, 0.25, 0.75]), [10] * 5000)
    paths = states.reshape(-1, 10)
    moves = pd.crosstab(paths[:, :-1].ravel(), paths[:, 1:].ravel(), normalize="index")
    np.testing.assert_allclose(moves, MIXED, atol=0.02)
    np.testing.assert_allclose(np.bincount(paths[:, 0]) / 5000, [0, 0.25, 0.75], atol=0.02)
    np.testing.assert_allclose([x[states == j].mean() for j in range(3)], [0, 1, 3], atol=0.04)


@pytest.mark.parametrize("relapse", [0, 4, 10, 12, 16, 60])
def test_the_zeros_hold_however_much_the_data_would_gain_by_going_back(relapse):
    params = normal_chain([[0.99, 0.01], [0, 1]], [0, 5], 1, [1, 0])
    x = np.repeat([0.0, 5, 0, 5], [40, 70, relapse, 40])[:, None]
    steps, smoothed, moves, _ = plain_recursions(params, x)
    model = held_at(params, x)
    total, (*_, found, _) = model._model.e_step(model._outcome.params, model._observations(x))
    assert total == pytest.approx(steps.sum(), rel=1e-13)
    np.testing.assert_allclose(found, moves, 1e-10)
    np.testing.assert_allclose(model.predict_proba(x), smoothed, atol=1e-10)
    assert (np.diff(model.predict(x)) >= 0).all()


def test_a_state_that_is_out_of_reach_has_no_chance_at_all():
    x = np.repeat([0.0, 1, 2], 4)
    assert held_at(normal_chain(ONE_WAY, [0, 1, 2], 1, [1, 0, 0]), x).predict_proba(x)[1, 2] == 0


def test_the_parts_of_a_shared_sequence_are_decoded_as_one(monkeypatch):
    monkeypatch.setattr(MarkovModel, "_tile_size", 10)
    x = np.append(np.full(399, 0.49), 9)  # Only the last step shows that all are in state 1.
    assert held_at(normal_chain(sticky(2, 1 - 1e-9), [0, 1]), x).predict(x).all()


def test_an_impossible_row_is_named():
    model = HiddenMarkov(1, PointMass(value=1)).fit([1.0, 1.0, 1.0])
    assert model.score_samples([1.0, 5.0, 1.0])[1] == -np.inf
    for method in model.predict, model.predict_proba:
        with pytest.raises(DataError, match=r"row 1 holds 5\.0, and no path"):
            method([1.0, 5.0, 1.0])


def test_a_pickle_holds_no_rows(frame, fitted):
    saved = pickle.dumps(fitted)
    assert frame["x"].dropna().iloc[5].tobytes() not in saved
    assert pickle.loads(saved).score(frame) == fitted.score(frame)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lengths": [3, 2]}, "lengths add up to 5, but there are 6 rows"),
        ({"lengths": [3, 0, 3]}, r"lengths\[1\] is 0, but a sequence cannot be empty"),
        ({"lengths": [7, -1]}, r"lengths\[1\] is -1"),
        ({"lengths": [2.5, 3.5]}, r"lengths\[0\] is 2.5"),
        ({"lengths": "who"}, "list of whole numbers"),
        ({"sequence": [1, 1, None, 2, 2, 2]}, "'sequence', row 2 is empty"),
        ({"sequence": [1, 2]}, "one entry for each of the 6 rows"),
    ],
)
def test_bad_sequences_are_refused(arguments, message):
    with pytest.raises(DataError, match=message):
        HiddenMarkov(2, Gaussian()).fit(np.arange(6.0), **arguments)


def test_lengths_in_place_of_y_are_refused(frame, fitted):
    for method in clone(fitted).fit, clone(fitted).fit_predict, fitted.score:
        with pytest.raises(ValueError, match="lengths="):
            method(frame, [40] * 10)


def plain_recursions(params, x):
    """Return the scores, smoothed states, expected moves and the best path's log density."""
    table = stats.norm.logpdf(x, params["gaussian.mean"].ravel())
    with np.errstate(divide="ignore"):
        moves, first = np.log(params["transition"]), np.log(params["initial"]) + table[0]
    forward, backward, best = [first], [0 * table[0]], first
    for early, late in zip(table[1:], table[:0:-1], strict=True):
        forward.append(np.logaddexp.reduce(forward[-1][:, None] + moves) + early)
        backward.append(np.logaddexp.reduce(moves + late + backward[-1], axis=1))
        best = (best[:, None] + moves).max(0) + early
    forward, backward = np.array(forward), np.array(backward[::-1])
    totals = logsumexp(forward, 1)
    pairs = forward[:-1, :, None] + moves + (table + backward)[1:, None] - totals[-1]
    smoothed = np.exp(forward + backward - totals[-1])
    return np.diff(totals, prepend=0), smoothed, np.exp(pairs).sum(0), best.max()


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_and_lengths_match_plain_recursions(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    k, lengths = rng.integers(1, 11), rng.choice([1, 2, 7, 62, 63, 190], 5)
    monkeypatch.setattr(MarkovModel, "_tile_size", rng.choice([8, 61, 126, 1000]))
    chances = rng.random((k + 1, k)) * (rng.random((k + 1, k)) > seed % 2 / 2) + np.eye(k + 1, k)
    chances[-1, 0] += 0.1
    chances /= chances.sum(1, keepdims=True)
    params = normal_chain(chances[:-1], rng.choice([0.3, 3, 30]) * np.arange(k), 1, chances[-1])
    x = rng.choice(params["gaussian.mean"], sum(lengths)) + rng.normal(size=(sum(lengths), 1))
    each = [plain_recursions(params, part) for part in np.split(x, lengths.cumsum()[:-1])]
    scores, smoothed, moves, _ = zip(*each, strict=True)
    model = held_at(params, x, lengths=lengths)
    found = model._model.e_step(model._outcome.params, model._observations(x, lengths=lengths))[1]
    np.testing.assert_allclose(model.score_samples(x, lengths=lengths), np.hstack(scores), 0, 1e-7)
    np.testing.assert_allclose(
        model.predict_proba(x, lengths=lengths), np.vstack(smoothed), 0, 1e-7
    )
    np.testing.assert_allclose(found[-2], sum(moves), 1e-7, 1e-7)


LONG = {
    "forgets": normal_chain(MIXED, [0, 2, 4]),
    "forgets slowly": normal_chain(sticky(2, 0.97), [0, 0.3]),
    "never forgets": normal_chain(sticky(2, 1 - 1e-7), [0, 0.002], 1, [0.3, 0.7]),
    "eleven states": normal_chain(sticky(11, 0.5), np.arange(11)),
    "a ring": normal_chain(0.7 * np.eye(5) + 0.3 * np.roll(np.eye(5), 1, 1), 2 * np.arange(5)),
    "one way": normal_chain([[0.999, 0.001], [0, 1]], [0, 1], 1, [1, 0]),
}


@pytest.mark.parametrize("case", LONG)
def test_lanes_tiles_and_shares_of_a_long_sequence_match_plain_recursions(case, monkeypatch):
    monkeypatch.setattr(MarkovModel, "_tile_size", 700)
    params = LONG[case]
    x = simulate(params, [3000])[0]
    scores, smoothed, moves, best = plain_recursions(params, x)
    start = HiddenMarkov(len(moves), Gaussian(), start=params, accelerate=False, max_iter=0)
    model = clone(start).fit(x)
    assert len(model._model.shares(model._observations(x))) == 2
    np.testing.assert_allclose(model.score_samples(x), scores, atol=1e-10)
    np.testing.assert_allclose(model.predict_proba(x), smoothed, atol=1e-9)
    after = start.set_params(max_iter=1).fit(x).params_["transition"]
    np.testing.assert_allclose(after, moves / moves.sum(1, keepdims=True), 1e-8)
    path = model.predict(x)
    joint = (
        np.log(params["initial"][path[0]]) + np.log(params["transition"][path[:-1], path[1:]]).sum()
    )
    joint += stats.norm.logpdf(x, params["gaussian.mean"][path]).sum()
    assert joint == pytest.approx(best, abs=1e-8)


@pytest.mark.filterwarnings("ignore::emstep.FitWarning")
def test_a_state_whose_chance_is_a_true_step_beats_poor_finite_optima():
    rng = np.random.default_rng(0)
    states, x = np.repeat(rng.random(30) < 0.5, 20), rng.normal(size=600)
    level = rng.normal(2 * states)
    y = np.where(states, x > 0, rng.random(600) < 1 / (1 + np.exp(x)))
    data = pd.DataFrame({"x": x, "level": level, "y": y})
    model = HiddenMarkov(2, [Gaussian("level"), Regression("y ~ x", "binomial")]).fit(data)
    assert abs(np.corrcoef(model.predict(data), states)[0, 1]) > 0.95
