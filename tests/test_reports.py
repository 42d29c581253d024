"""Kinds of fault that users of other mixture tools report, each with its right answer."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import norm

from emstep import Bernoulli, Categorical, DataError, FitWarning, Gaussian, GaussianMixture, Mixture


def normal(n, mean, spread):
    return norm.ppf((np.arange(n) + 0.5) / n, mean, spread)


def flat(model, key):
    return model.params_[key].ravel()


@pytest.mark.parametrize("estimator", [Mixture, GaussianMixture])
def test_overlapping_components_do_not_stop_early(estimator):
    model = estimator(2).fit(np.append(normal(750, 0, 1), normal(250, 2, 1))[:, None])
    assert model.log_likelihood_ == pytest.approx(-1683.667626, abs=1e-4)
    assert flat(model, "weights") == pytest.approx([0.754978, 0.245022], abs=1e-3)
    assert flat(model, "gaussian.mean") == pytest.approx([0.005871, 2.022541], abs=3e-3)
    assert flat(model, "gaussian.covariance") == pytest.approx([1.001383, 0.975681], abs=3e-3)


@pytest.mark.parametrize("covariance", ["full", "diag", "spherical"])
def test_float32_far_from_zero_keeps_its_digits(covariance):
    x = np.float32([-1, 0, 1, 9999, 10000, 10001])
    model = Mixture(2, Gaussian(covariance=covariance)).fit(x)
    assert model.log_likelihood_ == pytest.approx(-11.456119, abs=1e-6)
    assert sorted(flat(model, "gaussian.mean")) == pytest.approx([0, 10000], abs=1e-6)
    assert flat(model, "gaussian.covariance") == pytest.approx([2 / 3, 2 / 3])


def test_equal_starting_components_are_not_reported_as_a_maximum():
    x = np.append(normal(200, -2, 1), normal(200, 2, 1))
    start = {"weights": [0.5, 0.5], "gaussian.mean": 0, "gaussian.covariance": x.var()}
    with pytest.warns(FitWarning, match="equal.*no maximum"):
        assert Mixture(2, start=start).fit(x).status_ == "degenerate"
    assert Mixture(2).fit(x).log_likelihood_ == pytest.approx(-820.166989, abs=1e-5)


def test_a_spike_on_tied_values_is_reported_and_wins_no_choice():
    x = np.append(normal(100, 0, 1), [3] * 5)
    start = {"weights": [0.9, 0.1], "gaussian.mean": [0, 3], "gaussian.covariance": 1}
    with pytest.warns(FitWarning, match="collapsed"):
        assert Mixture(2, start=start).fit(x).status_ == "degenerate"
    tied = Mixture(2, Gaussian(covariance="tied"), start=start).fit(x)
    assert tied.log_likelihood_ == pytest.approx(-161.794536, abs=1e-5)
    chosen = Mixture([1, 2], set_aside=False).fit(x)
    assert (chosen.n_components_, chosen.log_likelihood_) == (1, pytest.approx(-164.684042))


@pytest.mark.parametrize("families", [None, Bernoulli()])
def test_weights_equal_repeats(families):
    rows = np.array(list(product((0, 1), repeat=4)))
    counts = [243, 62, 108, 32, 63, 18, 35, 20, 36, 20, 46, 55, 27, 32, 84, 122]
    for data, weights in (rows, counts), (rows.repeat(counts, 0), None):
        model = Mixture(2, families).fit(data, sample_weight=weights)
        assert model.log_likelihood_ == pytest.approx(-2483.214745, abs=1e-5)
        assert model.bic(data, sample_weight=weights) == pytest.approx(5028.626247, abs=1e-4)
        assert flat(model, "weights") == pytest.approx([0.600226, 0.399774], abs=1e-4)


def test_gaps_that_depend_on_another_column_do_not_bias_the_mean():
    rows = np.column_stack([np.arange(1, 13), [2, 1, 2, 5, 6, 5, 6, 9, *[np.nan] * 4]])
    model = Mixture(1).fit(rows)
    assert model.log_likelihood_ == pytest.approx(-43.246399, abs=1e-5)
    assert flat(model, "gaussian.mean") == pytest.approx([6.5, 6.5], abs=1e-3)
    assert flat(model, "gaussian.covariance") == pytest.approx(
        [11.916667] * 3 + [12.916667], abs=1e-2
    )
    assert model.impute(rows)[8:, 1] == pytest.approx([9, 10, 11, 12], abs=1e-2)


@pytest.mark.parametrize("family", [Bernoulli(), Categorical()], ids=str)
def test_thousands_of_binary_columns_do_not_underflow(family):
    i, j = np.ogrid[:100, :3000]
    rows = ((i * (1 + j // 101) + j) % 101 < np.where(i < 60, 30, 70)).astype(int)
    model = Mixture(2, family).fit(rows)
    scores = model.score_samples(rows)
    assert model.log_likelihood_ == pytest.approx(-181306.270082, abs=1e-5)
    assert [scores.min(), scores.max()] == pytest.approx([-1843.223424, -1784.635967])
    assert flat(model, "weights") == pytest.approx([0.6, 0.4])


def test_an_unseen_category_is_an_error_or_on_request_an_empty_cell():
    rows = np.array(list(product((0, 1), repeat=3))).repeat([26, *[8] * 6, 26], 0)
    model = Mixture(2, Categorical()).fit(rows)
    assert model.log_likelihood_ == pytest.approx(-191.282805, abs=1e-5)
    for column, row in (0, [2, 1, 1]), (2, [0, 0, 2]):
        with pytest.raises(DataError, match=f"Column {column}, row 0 holds 2"):
            model.predict([row])
    lenient = Mixture(2, Categorical(unseen="missing")).fit(rows)
    shares = lenient.predict_proba([[2, 1, 1], [0, 0, 2]])[:, lenient.predict([[1, 1, 1]])[0]]
    assert shares == pytest.approx([0.941176, 0.058824], abs=1e-4)
