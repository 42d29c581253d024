"""The families' compiled leaves, at the sizes and values where their short cuts end."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from emstep import Bernoulli, Categorical, DataError, Mixture, NegativeBinomial, Poisson
from emstep.data.table import Table
from emstep.kernels import laws


@pytest.mark.parametrize(
    ("n", "d", "k", "most"),
    [(1, 1, 1, 1), (131, 23, 3, 2), (259, 40, 9, 7), (30, 700, 5, 3), (700, 4, 17, 400)],
)
def test_packed_codes_give_what_each_cell_would(n, d, k, most):
    rng = np.random.default_rng(n)
    sizes = rng.integers(1, most + 1, d)
    places = rng.integers(-1, sizes, (n, d))
    table = Table(np.where(places < 0, np.nan, places + 3))
    levels = {a: range(3, 3 + size) for a, size in enumerate(sizes)}
    family = Categorical(range(d), levels=levels).bind(table)
    p, resp = rng.random((k, d, sizes.max())), rng.random((k, n))
    marks = places[:, :, None] == np.arange(sizes.max())

    block, prepared = family.read(table), family.prepare({"p": p})
    densities, work = family.evaluate(block, prepared)
    counts = family.summarize(family.statistics(work, resp), prepared)
    np.testing.assert_array_equal(family.places(block), places)
    np.testing.assert_allclose(densities, np.einsum("nac,kac->kn", marks, np.log(p)))
    np.testing.assert_allclose(counts, np.einsum("nac,kn->kac", marks, resp))


@pytest.mark.parametrize("value", [-1, 2, 0.5, 1e-20, -1e-20, 1 + 1e-15, 1e100])
@pytest.mark.parametrize("family", [Bernoulli(), Categorical()], ids=str)
def test_a_number_between_or_beyond_the_codes_is_refused(family, value):
    rows = (np.arange(900.0) % 2).reshape(300, 3)
    model = Mixture(1, family).fit(rows)
    rows[200, 1] = value
    with pytest.raises(DataError, match="Column 1, row 200"):
        model.predict(rows)


def test_categories_of_no_chance_are_never_drawn():
    p = np.array([0, 0.5, 0, 0.2, 0.3, 0, 0])
    family = Categorical(levels=list("abcdefg"))
    model = Mixture(1, family, fixed={"categorical.p": p}).fit(pd.DataFrame({"x": ["b", "d"]}))
    counts = model.sample(10_000)[0]["x"].value_counts().sort_index()
    assert counts.index.tolist() == ["b", "d", "e"]
    assert stats.chisquare(counts, 10_000 * p[p > 0]).pvalue > 1e-4


def test_the_censored_normal_law_is_scipys_far_into_both_tails():
    z = np.concatenate([np.linspace(-30, 30, 601), np.geomspace(30, 1e100, 50)])
    cells, terms = np.zeros((2, 3, len(z)))
    cells[1] = 1
    laws.apply_law(laws.CENSORED_NORMAL, z, cells, terms, len(z))
    np.testing.assert_allclose(terms[0], special.log_ndtr(-z), rtol=1e-13, atol=1e-14)
    hazard = np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))
    np.testing.assert_allclose(terms[1], hazard, rtol=1e-12)


COUNTS = np.array([*range(40), 2047, 2048, 2049, 10**6])


@pytest.mark.parametrize("size", [1e-8, 0.3, 7.5, 14.999, 15, 4000])
@pytest.mark.parametrize("mean", [1e-6, 3, 1e5])
def test_negative_binomial_on_both_sides_of_its_series(mean, size):
    fixed = {"negativebinomial.mean": mean, "negativebinomial.size": size}
    scores = Mixture(1, NegativeBinomial(), fixed=fixed).fit(COUNTS).score_samples(COUNTS)
    ways = special.gammaln(COUNTS + size) - special.gammaln(size) - special.gammaln(COUNTS + 1)
    wanted = ways - size * np.log1p(mean / size) - COUNTS * np.log1p(size / mean)
    np.testing.assert_allclose(scores, wanted, rtol=1e-9, atol=1e-10)


def test_log_factorials_on_both_sides_of_their_table():
    scores = Mixture(1, Poisson(), fixed={"poisson.rate": 2000}).fit(COUNTS).score_samples(COUNTS)
    np.testing.assert_allclose(scores, stats.poisson.logpmf(COUNTS, 2000), rtol=1e-11)
