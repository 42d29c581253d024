"""Empty cells in a tile, as hidden variables with a normal law given the cells that are there.

Each class corrects, in place, log densities that were made with those cells at the origin.
"""

from typing import NamedTuple, Self

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.moments import groups_of
from emstep.kernels import gaps
from emstep.kernels.lanes import NARROW
from emstep.kernels.quadratic import LOG_2PI


class _Bundle(NamedTuple):
    """Components with one origin, and the law of the empty cells under each, in its last axis."""

    members: Array
    centred: Array
    fill: Array
    spread: Array
    peak_change: Array


class CorrelatedGaps:
    def __init__(
        self, rows: Array, mean: Array, precision: Array, origins: Array, table: Array
    ) -> None:
        self._rows, self._precision, self._origins = rows, precision, origins
        self._bundles: list[_Bundle] = []
        pull = (precision @ (mean - origins)[:, :, None])[:, :, 0]
        for group in groups_of(origins):
            centred, self._columns, self._listed = gaps.list_gaps(rows, origins[group[0]])
            for first in range(0, len(group), NARROW):
                members = group[first : first + NARROW]
                own = _lanes(pull, members), _lanes(precision, members), members
                law = gaps.condition(centred, self._columns, self._listed, *own, table)
                self._bundles.append(_Bundle(members, centred, *law))

    @property
    def empty(self) -> Array:
        return np.asarray(np.isnan(self._rows))

    @property
    def peak_change(self) -> Array:
        """The (k, n) changes in the log density at the mean."""
        changes = np.zeros((len(self._origins), len(self._rows)))
        changes[:, self._listed[:, 0]] = self._by_component("peak_change")
        return changes

    def add_sums(self, sums: Array, weights: Array, spread_weights: Array) -> None:
        d = self._rows.shape[1]
        upper = np.triu(np.ones((d, d), bool))
        for members, centred, fill, spread, _ in self._bundles:
            own = for_spread = gaps.weights_of(weights, members, self._listed)
            if spread_weights is not weights:
                for_spread = gaps.weights_of(spread_weights, members, self._listed)
            linear, half = gaps.gap_sums(
                centred, self._columns, self._listed, fill, spread, own, for_spread
            )
            added = np.concatenate([linear, (half + half.swapaxes(0, 1))[upper]])
            sums[members, 1:] += added.T[: len(members)]

    def means(self) -> Array:
        """Return the conditional means of the empty cells, in row order: (k, cells)."""
        return np.asarray(self._by_component("fill") + self._origins[:, self._columns])

    def divergence(self, new: Self) -> Array:
        """Return the (k, n) Kullback-Leibler divergences from this law to the `new` one."""
        moved = (self._origins - new._origins)[:, self._columns]
        moved = np.ascontiguousarray(moved + self._by_component("fill") - new._by_component("fill"))
        excess = np.zeros((len(moved), len(self._rows)))
        for own in zip(moved, self._by_component("spread"), new._precision, excess, strict=True):
            gaps.expected_excess(self._columns, self._listed, *own)
        return np.asarray(excess / 2 + new.peak_change - self.peak_change)

    def _by_component(self, field: str) -> Array:
        values = np.empty((len(self._origins), len(getattr(self._bundles[0], field))))
        for bundle in self._bundles:
            values[bundle.members] = getattr(bundle, field).T[: len(bundle.members)]
        return values


def _lanes(values: Array, members: Array) -> Array:
    """Move the members from the first axis to the last, repeating one to fill the spare lanes."""
    own = values[members[np.minimum(np.arange(NARROW), len(members) - 1)]]
    return np.ascontiguousarray(own.transpose(*range(1, own.ndim), 0))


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
