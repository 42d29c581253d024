"""Counts whose variance equals their mean."""

from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import ExponentialFamily
from emstep.families.cells import laid_out, read_counts
from emstep.families.centring import standardise
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space, ratio, safe_log
from emstep.kernels.cells import sum_log_factorials


class Poisson(ExponentialFamily):
    """Independent counts whose variance equals their mean.

    The parameter is `rate`, the mean count, of shape (k, d).

    Args:
        columns: The columns. By default, all that no other family takes.
        name: The prefix of its keys in `params_`.
    """

    is_continuous, holds_counts = False, True
    is_skewed = True

    def declare(self) -> dict[str, Space]:
        return {"rate": Space(Domain.NON_NEGATIVE, (len(self.columns),))}

    def read(self, table: Table) -> Array:
        """Return the features: the counts, which cells are there, and the log factorials."""
        features, counts, _ = laid_out(read_counts(table, self.columns), 1)
        features[-1] = sum_log_factorials(counts)
        return features.T

    def coefficients(self, params: Params) -> Array:
        rate = params["rate"]
        return np.concatenate([safe_log(rate), -rate, -np.ones((len(rate), 1))], 1)

    def expected_features(self, params: Params) -> Array:
        rate = params["rate"]
        return np.concatenate([rate, np.ones(rate.shape), np.zeros((len(rate), 1))], 1)

    def m_step(self, stats: Array, params: Params) -> Params:
        d = len(self.columns)
        return {"rate": ratio(stats[:, :d], stats[:, d:-1], params["rate"])}

    def gradient(self, params: Params, stats: Array) -> Params:
        d = len(self.columns)
        return {"rate": ratio(stats[:, :d], params["rate"], 0.0) - stats[:, d:-1]}

    def coordinates(self, rows: Array) -> Array:
        counts, seen = np.split(rows[:, :-1], 2, axis=1)
        return standardise(np.where(seen, np.sqrt(counts), np.nan))

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        return np.asarray(rng.poisson(params["rate"][components]))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        return np.asarray(resp.T @ params["rate"])
