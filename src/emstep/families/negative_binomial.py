"""Counts whose variance exceeds their mean."""

from numbers import Integral
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import Columns, Family
from emstep.families.cells import laid_out, read_counts
from emstep.families.centring import standardise
from emstep.families.part import Entry, Params
from emstep.families.spaces import Domain, Space, ratio
from emstep.kernels.cells import sum_log_factorials
from emstep.kernels.negative_binomial import list_counts, log_densities, sum_terms

_MOST_SIZE = 1e12  # As good as Poisson, and the slope there is still above rounding error.
_LEAST = 1e-100
_GROWTH = 4.0  # The most by which a step multiplies or divides variance / mean, or about.


class NegativeBinomial(Family):
    """Independent counts that vary more than Poisson counts do.

    The parameters are `mean` and `size`, both of shape (k, d). The variance is
    mean + mean² / size, so a component that is no more spread than a Poisson has a huge `size`.

    Args:
        columns: The columns. By default, all that no other family takes.
        least: The lowest possible count, such as 1 for days in hospital. The excess over it is
            negative binomial, and `mean` includes it.
        name: The prefix of its keys in `params_`.
    """

    is_continuous, holds_counts = False, True
    is_skewed = may_overshoot = True

    def __init__(self, columns: Columns = None, *, least: int = 0, name: str | None = None) -> None:
        super().__init__(columns, name=name)
        if not (isinstance(least, Integral) and 0 <= least < 2**52):
            raise ValueError(f"least must be a whole number, 0 or more, not {least!r:.60}.")
        self.least: int = least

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

    def temper(self, stats: Array) -> Array:
        return np.asarray(stats + 1e-3 * stats.mean(1, keepdims=True))

    def m_step(self, stats: Array, params: Params) -> Params:
        """Take the weighted mean, and a Newton step in 1 / size, which is smooth down to 0."""
        (seen, total, slope, bend), mean, size = stats, params["mean"], params["size"]
        excess = mean / size  # Of the variance over a Poisson's, as a share.
        share = excess / (1 + excess)
        # Near the limit the observed curvature cancels, and the expected one is exact.
        curvature = np.where(share < 1e-3, seen * share**2 / 2, bend - slope)
        reach = np.where(slope < 0, _GROWTH - 1, 1 - 1 / _GROWTH) / np.where(excess > 1, 1, share)
        factor = 1 - slope / np.maximum(curvature, abs(slope) / reach + 1e-300)
        size = size / np.maximum(factor, size / _MOST_SIZE)
        return {"mean": ratio(total, seen, mean).clip(_LEAST), "size": size.clip(_LEAST)}

    def project(self, params: Params, anchor: Params, fixed: Params) -> Params | None:
        return super().project(
            params | {"size": params["size"].clip(max=_MOST_SIZE)}, anchor, fixed
        )

    def scales(self, params: Params) -> Params:
        mean, size = params["mean"], params["size"]
        return {"mean": np.sqrt(mean + mean**2 / size), "size": size * (1 + size / mean)}

    def gradient(self, params: Params, stats: Array) -> Params:
        (seen, total, slope, _), mean, size = stats, params["mean"], params["size"]
        return {"mean": (total / mean - seen) * size / (size + mean), "size": slope / size}

    def information(self, params: Params, stats: Array) -> Array:
        """Return minus the Hessian of Q over the flattened `params`."""
        seen, total, slope, bend = stats.reshape(4, -1)
        mean, size = params["mean"].ravel(), params["size"].ravel()
        by_mean = np.diag(total / mean**2 - (total + seen * size) / (size + mean) ** 2)
        by_both = np.diag((seen * mean - total) / (size + mean) ** 2)
        return np.block([[by_mean, by_both], [by_both, np.diag((bend + slope) / size**2)]])

    def export(self, params: Params) -> Params:
        return params | {"mean": self.least + params["mean"]}

    def accept(self, key: str, value: Array, k: int) -> Array:
        if key == "mean" and self.least:
            if (value < self.least).any():
                raise ValueError(f"must be {self.least} or more")
            value = np.maximum(value - self.least, _LEAST)  # A tiny excess rounds away in `export`.
        return super().accept(key, value, k)

    def entries(self) -> list[Entry]:
        return [own._replace(origin=self.least * (own.key == "mean")) for own in super().entries()]

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        mean, size = params["mean"][components], params["size"][components]
        return np.asarray(self.least + rng.poisson(rng.gamma(size, mean / size)))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        return np.asarray(resp.T @ self.export(params)["mean"])
