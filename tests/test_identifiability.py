"""The rank of the information, on models whose rank is known."""

import itertools
import pickle

import numpy as np
import pytest

import emstep
from emstep import Bernoulli, Binomial, Gaussian, Mixture

TOSSES = np.array([1, 1, 0, 1, 0, 0, 1, 0, 1, 1])[:, None]


def coins(tosses, n, seed):
    rng = np.random.default_rng(seed)
    heads = rng.binomial(tosses, np.where(rng.random(n) < 0.4, 0.85, 0.25))
    return Mixture(2, Binomial(trials=tosses), random_state=seed).fit(heads[:, None])


@pytest.mark.parametrize("n", [200, 100_000])
@pytest.mark.parametrize("tosses", [1, 2, 3])
@pytest.mark.parametrize("seed", [0, 1])
def test_each_toss_of_the_chosen_coin_adds_one_to_the_rank(tosses, n, seed):
    model = coins(tosses, n, seed)
    verdict = model.identifiability()
    assert (verdict.rank, verdict.n_parameters, verdict.identified) == (tosses, 3, tosses == 3)
    assert set(model.estimates()["note"]) == {"" if tosses == 3 else "not identified"}
    assert model.estimates()["std_error"].isna().all() == (tosses < 3)


@pytest.mark.filterwarnings("ignore::emstep.FitWarning")
@pytest.mark.parametrize("p", [(0.7, 0.45), (0.6, 0.6), (1, 0), (1 - 1e-7, 0.2)])
def test_three_coins_anywhere_on_the_ridge_and_at_its_ends(p):
    model = Mixture(2, Bernoulli(), start={"weights": [0.6, 0.4], "bernoulli.p": p}).fit(TOSSES)
    assert model.identifiability().rank == 1


def test_the_free_combinations_keep_the_chance_of_heads():
    start = {"weights": [0.6, 0.4], "bernoulli.p": [0.7, 0.45]}
    verdict = Mixture(2, Bernoulli(), start=start).fit(TOSSES).identifiability()
    slopes = {"weights[0]": 0.7, "weights[1]": 0.45, "p[0; 0]": 0.6, "p[1; 0]": 0.4}
    assert len(verdict.free) == 2
    for line in verdict.free:
        assert sum(slopes[name] * by for name, by in line.items()) == pytest.approx(0, abs=1e-6)
    assert "not identified" in str(verdict)
    assert "rank 1 of 3" in str(verdict)
    assert "p[1; 0]" in str(verdict)


@pytest.mark.parametrize("seed", range(4))
def test_three_classes_of_four_items_lack_one(seed):
    """Goodman's model: 14 parameters and 15 degrees of freedom, and yet rank 13."""
    p = np.random.default_rng(seed).uniform(-0.1, 0.1, (3, 4)) + np.c_[[0.15, 0.5, 0.85]]
    p[1] += [0.3, 0.3, -0.3, -0.3]
    patterns = np.array(list(itertools.product([0, 1], repeat=4)))
    counts = 1e4 * np.where(patterns, p[:, None], 1 - p[:, None]).prod(2).mean(0)
    verdict = Mixture(3, Bernoulli()).fit(patterns, sample_weight=counts).identifiability()
    assert (verdict.rank, verdict.n_parameters) == (13, 14)


def test_what_is_identified_keeps_its_error():
    """A column that one component never shows leaves only that parameter free."""
    rng = np.random.default_rng(0)
    z = np.arange(200) < 120
    x = np.column_stack([rng.normal(100 * z), np.where(z, rng.random(200) < 0.5, np.nan)])
    model = Mixture(2, [Gaussian(0), Bernoulli(1)]).fit(x)
    assert list(model.estimates()["note"]) == [""] * 7 + ["not identified"]
    assert model.identifiability().free == [{"p[1; 1]": pytest.approx(1)}]


def test_the_missing_information_is_the_rate_of_plain_em():
    model = coins(5, 500, 0)
    heads = model._training[0]
    start = {"weights": [0.5, 0.5], "binomial.p": [0.3, 0.7]}
    plain = Mixture(2, Binomial(trials=5), start=start, accelerate=False, tol=1e-5).fit(heads)
    gains = plain.trace_["delta_l"].to_numpy()
    rate = (gains[-1] / gains[-2]) ** 0.5
    assert model.identifiability().missing_information == pytest.approx(rate, abs=2e-3)


def test_rotation_is_no_fault_but_too_many_factors_are():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(400, 6))
    model = emstep.FactorAnalysis(2).fit(x)
    assert model.identifiability().identified
    assert "rotation" in str(model.identifiability())
    notes = model.estimates().groupby("parameter")["note"].agg(set).to_dict()
    assert notes == {"mean": {""}, "loadings": {"not identified"}, "uniqueness": {""}}
    with pytest.warns(emstep.FitWarning):
        pair = emstep.FactorAnalysis(1).fit(x[:, :1] + rng.normal(size=(400, 2)))
    assert (pair.identifiability().rank, pair.identifiability().n_parameters) == (5, 6)


def test_it_is_offered_unasked_only_where_it_is_cheap():
    model = coins(1, 50, 0)
    assert pickle.loads(pickle.dumps(model))._identifiability_if_cheap() is None
    assert model._identifiability_if_cheap().rank == 1
    assert pickle.loads(pickle.dumps(model))._identifiability_if_cheap().rank == 1
    wide = Mixture(1, Gaussian()).fit(np.random.default_rng(0).normal(size=(100, 20)))
    assert wide._identifiability_if_cheap() is None
