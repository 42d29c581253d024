"""Counts whose variance exceeds their mean."""

from numbers import Integral
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import Columns, counts_in, standardise
from emstep.families.cells import laid_out, read_counts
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
        least: The lowest possible count, such as 1 for days in hospital. The excess over it is
            negative binomial, and `mean` includes it.
        name: The prefix of its keys in `params_`.
    """

    is_continuous = False
    is_skewed = True

    def __init__(self, columns: Columns = None, *, least: int = 0, name: str | None = None) -> None:
        super().__init__(columns, name=name)
        if not (isinstance(least, Integral) and 0 <= least < 2**52):
            raise ValueError(f"least must be a whole number, 0 or more, not {least!r:.60}.")
        self.least: int = least

    def learn(self, table: Table) -> None:
        counts_in(table, self.columns)

    def declare(self) -> dict[str, Space]:
        space = Space(Domain.POSITIVE, (len(self.columns),))
        return {"mean": space, "size": space}

    def read(self, table: Table) -> Array:
        """Return the counts, which cells are there, and the sum of the log factorials."""
        features, counts, seen = laid_out(read_counts(table, self.columns), 1)
        if self.least:
            counts -= self.least * seen
            table.refuse(counts.T < 0, self.columns, f"but its counts begin at {self.least}")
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

    def export(self, params: Params) -> Params:
        return params | {"mean": self.least + params["mean"]}

    def accept(self, key: str, value: Array, k: int) -> Array:
        return super().accept(key, value - self.least * (key == "mean"), k)

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        mean, size = params["mean"][components], params["size"][components]
        return np.asarray(self.least + rng.poisson(rng.gamma(size, mean / size)))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        return np.asarray(resp.T @ self.export(params)["mean"])
