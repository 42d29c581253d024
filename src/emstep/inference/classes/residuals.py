"""Bivariate residuals: the association that the classes leave in each pair of answers."""

from itertools import combinations

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.families.spaces import ratio
from emstep.inference.classes.questions import Questions
from emstep.models.composite import AllParams
from emstep.models.mixture.model import normalised
from emstep.models.rows import Rows

_MOST_CATEGORIES = 2000
_TILE = 2048


def pairs(questions: Questions) -> pd.DataFrame:
    """List the pairs of columns in the order of `pair_statistics`."""
    if len(questions.names) < 2 or sum(questions.sizes) > _MOST_CATEGORIES:
        raise ValueError(
            "Bivariate residuals need two or more Categorical or Bernoulli columns, with at "
            f"most {_MOST_CATEGORIES:,} categories in all."
        )
    both = combinations(zip(questions.names, questions.sizes, strict=True), 2)
    listed = [(first, second, (a - 1) * (b - 1)) for (first, a), (second, b) in both]
    return pd.DataFrame(listed, columns=["first", "second", "df"])


def pair_statistics(questions: Questions, params: AllParams, rows: Rows) -> Array:
    """Return Pearson's statistic for each pair's table, over the rows that answer both.

    Observed less expected is taken as the covariance within the classes. For complete data
    that is the same at the maximum, and it stays centred where cells are missing at random.
    """
    chances, sizes = questions.chances(params), questions.sizes
    owners, firsts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
    categories = np.arange(len(owners)) - firsts[owners]
    excess, expected = np.zeros((2, len(owners), len(owners)))
    for tile in rows.pieces(_TILE):
        resp = normalised(questions.model.log_joint(params, tile))[0] * tile.unit_weights()
        codes = questions.answers(tile)[:, owners]
        marks, seen = codes == categories, codes >= 0
        for own, p in zip(np.sqrt(tile.to_rows(resp))[:, :, None], chances, strict=True):
            fitted = own * seen * p
            residuals = own * marks - fitted
            excess += residuals.T @ residuals
            expected += fitted.T @ fitted
    terms = np.add.reduceat(ratio(excess**2, expected, 0.0), firsts, 0)
    return np.asarray(np.add.reduceat(terms, firsts, 1)[np.triu_indices(len(firsts), 1)])
