"""Counts whose variance exceeds their mean."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import counts_in, standardise
from emstep.families.linear.newton import Derivatives, NewtonFamily
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space, ratio
from emstep.kernels.negative_binomial import log_densities


class NegativeBinomial(NewtonFamily):
    """Independent counts with variance `mean` + `mean`² / `size`. Both parameters are (k, d)."""

    is_continuous = False
    unbounded = "its counts vary no more than Poisson counts do"

    def declare(self) -> dict[str, Space]:
        space = Space(Domain.POSITIVE, (len(self.columns),))
        return {"mean": space, "size": space}

    def read(self, table: Table) -> Array:
        """Return the counts, and the sum of their log factorials."""
        counts = counts_in(table, self.columns).T.astype(np.float64)
        return np.vstack([counts, np.nansum(gammaln(counts + 1), 0)]).T

    def width(self, k: int) -> int:
        return 3 * k * len(self.columns)

    def effort(self, k: int) -> int:
        return 100 * k * len(self.columns)

    def initial(self, rows: Array, weights: Array) -> Params:
        """Match the moments, but begin well away from the Poisson limit."""
        counts = rows[:, :-1]
        total = weights @ ~np.isnan(counts)
        mean = ratio(weights @ np.nan_to_num(counts), total, 1)
        variance = ratio(weights @ np.nan_to_num(counts - mean) ** 2, total, 1)
        mean = np.where(mean > 0, mean, 1e-3)
        size = mean**2 / np.maximum(variance - mean, mean / 10)
        return {"mean": mean[None], "size": size[None]}

    def coordinates(self, rows: Array) -> Array:
        return standardise(np.log1p(rows[:, :-1]))

    def evaluate(self, rows: Array, prepared: Params) -> tuple[Array, Any]:
        counts, mean, size = np.ascontiguousarray(rows.T[:-1]), prepared["mean"], prepared["size"]
        terms = np.empty((*mean.shape, 3, len(rows)))
        for j, a in np.ndindex(mean.shape):
            log_densities(counts[a], mean.item(j, a), size.item(j, a), terms[j, a])
        return terms[:, :, 0].sum(1) - rows[:, -1], (prepared, counts, terms[:, :, 1:])

    def statistics(self, work: Any, resp: Array) -> Derivatives:
        """The mean takes its expected curvature, with which one step reaches the weighted mean."""
        params, counts, terms = work
        mean, size = self.blocks(params).T
        seen, total = (resp @ ~np.isnan(counts.T)).ravel(), (resp @ np.nan_to_num(counts.T)).ravel()
        slope, bend = np.vecdot(terms, resp[:, None, None]).reshape(-1, 2).T
        share = size / (size + mean)
        gradient = np.column_stack([share * (total - seen * mean), slope])
        curvature = np.column_stack([share * seen * mean, bend])[:, None] * np.eye(2)
        return Derivatives(gradient, curvature, seen)

    def jacobian(self, params: Params) -> Array:
        return np.asarray(np.eye(2) / self.blocks(params)[:, None])

    def remainder(self, params: Params, stats: Derivatives) -> Array:
        mean, size = self.blocks(params).T
        pull = stats.gradient[:, 0] * mean / (size + mean)
        return np.asarray(pull[:, None, None] * [[1, -1], [-1, 0]])

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        mean, size = params["mean"][components], params["size"][components]
        return np.asarray(rng.poisson(rng.gamma(size, mean / size)))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        return np.asarray(resp.T @ params["mean"])
