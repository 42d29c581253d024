"""Counts whose variance exceeds their mean."""

from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import counts_in, standardise
from emstep.families.cells import laid_out
from emstep.families.linear.newton import Derivatives, NewtonFamily
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space, ratio
from emstep.kernels.cells import sum_log_factorials
from emstep.kernels.negative_binomial import list_counts, log_densities, sum_terms


class NegativeBinomial(NewtonFamily):
    """Independent counts that vary more than Poisson counts do.

    The parameters are `mean` and `size`, both of shape (k, d). The variance is
    mean + mean² / size, so a component that is no more spread than a Poisson has a huge `size`.

    Args:
        columns: The columns. By default, all that no other family takes.
        name: The prefix of its keys in `params_`.
    """

    is_continuous = False
    is_skewed = True

    def declare(self) -> dict[str, Space]:
        space = Space(Domain.POSITIVE, (len(self.columns),))
        return {"mean": space, "size": space}

    def read(self, table: Table) -> Array:
        """Return the counts, which cells are there, and the sum of the log factorials."""
        features, counts, _ = laid_out(counts_in(table, self.columns), 1)
        features[-1] = sum_log_factorials(counts)
        return features.T

    def width(self, k: int) -> int:
        return (3 + k) * len(self.columns)

    def effort(self, k: int) -> int:
        return 4 * k * len(self.columns)

    def initial(self, rows: Array, weights: Array) -> Params:
        """Match the moments, but begin well away from the Poisson limit."""
        counts, seen = np.split(rows[:, :-1], 2, axis=1)
        mean = ratio(weights @ counts, weights @ seen, 1)
        variance = ratio(weights @ (seen * (counts - mean) ** 2), weights @ seen, 1)
        mean = np.where(mean > 0, mean, 1e-3)
        size = mean**2 / np.maximum(variance - mean, mean / 10)
        return {"mean": mean[None], "size": size[None]}

    def coordinates(self, rows: Array) -> Array:
        counts, seen = np.split(rows[:, :-1], 2, axis=1)
        return standardise(np.where(seen, np.log1p(counts), np.nan))

    def evaluate(self, rows: Array, prepared: Params) -> tuple[Array, Any]:
        features, d = np.ascontiguousarray(rows.T), len(self.columns)
        places, listed, bounds = list_counts(features[:d], features[d:-1])
        mean, size = (np.ascontiguousarray(prepared[key]) for key in ("mean", "size"))
        table, terms = log_densities(places, listed, bounds, mean, size)
        table -= features[-1]
        return table, (places, listed, terms)

    def statistics(self, work: Any, resp: Array) -> Array:
        places, listed, terms = work
        return sum_terms(places, listed, terms, np.ascontiguousarray(resp))

    def summarize(self, sums: Array, prepared: Params) -> Derivatives:
        """The mean takes its expected curvature, with which one step reaches the weighted mean."""
        (seen, total, slope, bend), (mean, size) = sums.reshape(4, -1), self.blocks(prepared).T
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

    def cautions(self, params: Params, stats: Any, fixed: Params) -> list[str]:
        """The limits are ordinary distributions: the Poisson, and a count that is always 0."""
        return []

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        mean, size = params["mean"][components], params["size"][components]
        return np.asarray(rng.poisson(rng.gamma(size, mean / size)))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        return np.asarray(resp.T @ params["mean"])
