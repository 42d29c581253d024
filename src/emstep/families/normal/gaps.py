"""Empty cells in a tile, as hidden variables with a normal law given the cells that are there.

Each class corrects, in place, log densities that were made with those cells at the origin.
"""

from typing import Self

import numpy as np

from emstep.arrays import Array
from emstep.kernels import gaps
from emstep.kernels.quadratic import LOG_2PI


class CorrelatedGaps:
    def __init__(
        self, rows: Array, mean: Array, precision: Array, origins: Array, table: Array
    ) -> None:
        k, n = table.shape
        self.empty = np.isnan(rows)
        self._precision, self._origins = precision, origins
        self._starts, self._columns = np.zeros(n + 1, np.int64), np.empty(rows.size, np.int64)
        n_pairs = gaps.list_gaps(rows, self._starts, self._columns)
        self._columns = self._columns[: self._starts[-1]]
        self._fill, self._spread = np.empty((k, len(self._columns))), np.empty((k, n_pairs))
        self.peak_change = np.zeros((k, n))  # In the log density at the mean.
        self._centred: list[Array] = []
        for j in range(k):
            if j == 0 or (origins[j] != origins[j - 1]).any():
                centred = np.empty(rows.shape)
                gaps.centre(rows, origins[j], centred)
            self._centred.append(centred)
            law = self._fill[j], self._spread[j], self.peak_change[j]
            offset = mean[j] - origins[j]
            gaps.condition(
                centred, self._starts, self._columns, offset, precision[j], *law, table[j]
            )

    def add_sums(self, sums: Array, weights: Array, spread_weights: Array) -> None:
        for j, centred in enumerate(self._centred):
            law = self._fill[j], self._spread[j]
            gaps.add_gap_moments(
                centred, self._starts, self._columns, *law, weights[j], spread_weights[j], sums[j]
            )

    def means(self) -> Array:
        """Return the conditional means of the empty cells, in row order: (k, cells)."""
        return np.asarray(self._fill + self._origins[:, self._columns])

    def divergence(self, new: Self) -> Array:
        """Return the (k, n) Kullback-Leibler divergences from this law to the `new` one."""
        moved = (self._origins - new._origins)[:, self._columns] + self._fill - new._fill
        distance = [
            gaps.expected_distance(self._starts, self._columns, *law)
            for law in zip(moved, self._spread, new._precision, strict=True)
        ]
        n_empty = np.diff(self._starts)
        return np.asarray((np.array(distance) - n_empty) / 2 + new.peak_change - self.peak_change)


class IndependentGaps:
    def __init__(
        self, rows: Array, mean: Array, precision: Array, origins: Array, table: Array
    ) -> None:
        self.empty = np.isnan(rows)
        self._mask = self.empty.astype(np.float64)
        self._mean, self._precision, self._offset = mean, precision, mean - origins
        table += 0.5 * (self._offset**2 * precision + LOG_2PI - np.log(precision)) @ self._mask.T

    def add_sums(self, sums: Array, weights: Array, spread_weights: Array) -> None:
        d = self._mask.shape[1]
        counts = weights @ self._mask
        spread = counts if spread_weights is weights else spread_weights @ self._mask
        sums[:, 1 : 1 + d] += counts * self._offset
        sums[:, 1 + d :] += counts * self._offset**2 + spread / self._precision

    def means(self) -> Array:
        return self._mean[:, np.nonzero(self.empty)[1]]

    def divergence(self, new: Self) -> Array:
        ratio = new._precision / self._precision
        cells = ratio - 1 - np.log(ratio) + new._precision * (new._mean - self._mean) ** 2
        return np.asarray(0.5 * cells @ self._mask.T)
