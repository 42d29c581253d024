"""Stray rows: gross outliers, and one point repeated far beyond what rounding explains.

They get extra components whose support the ordinary rows never touch: a point mass for each
repeated point, and a uniform law beyond fences. The likelihood then splits into their part and
that of the other rows, which are fitted as if the strays were not there.
"""

from dataclasses import dataclass, replace

import numpy as np

from emstep.arrays import Array
from emstep.models.rows import Rows
from emstep.models.strays.fences import Fences
from emstep.models.strays.points import repeated_points


@dataclass(frozen=True)
class Strays:
    points: Array  # (m, d)
    fences: Fences
    log_ranges: Array  # (d,): the uniform law's width in each column.
    log_beyond: float  # The share of that box which lies beyond the fences.
    shares: Array  # Of all rows, for each point and then for the uniform law.

    @staticmethod
    def find(
        block: Array,
        weights: Array | None,
        weights_repeat: bool,
        n_skewed: int = 0,
        ties_are_usual: bool = False,
    ) -> "Strays | None":
        """The last `n_skewed` columns hold counts or the like. Usual ties get no point mass."""
        rows, points = Rows((block,), weights), block[:0].astype(np.float64)
        if not ties_are_usual:
            points = repeated_points(rows if weights_repeat else Rows((block,)))
        others = _match(block, points) < 0 if len(points) else slice(None)
        repeats = weights[others] if weights_repeat and weights is not None else None
        fences = Fences.around(rest := block[others], n_skewed, repeats)
        if not len(points) and fences.are_open:
            return None
        low, high = np.fmin.reduce(rest).astype(float), np.fmax.reduce(rest).astype(float)
        ranges = np.where(high > low, high - low, 1)
        beyond = max(1 - np.prod(1 - np.nan_to_num(fences.widths(low, high) / ranges)), 1e-300)
        found = Strays(points, fences, np.log(ranges), np.log(beyond), np.empty(0))
        counts = np.bincount(found.mark(block) + 1, weights, len(points) + 2)[1:]
        return replace(found, shares=counts / rows.total)

    @property
    def share(self) -> float:
        return float(self.shares.sum())

    @property
    def n_parameters(self) -> int:
        """One weight for each extra component."""
        return int(np.count_nonzero(self.shares))

    def mark(self, block: Array) -> Array:
        """Number each row by its extra component, or -1."""
        marks = _match(block, self.points)
        beyond = self.fences.beyond(block).any(1)
        return np.where((marks < 0) & beyond, len(self.points), marks)

    def log_likelihoods(self, block: Array) -> Array:
        """Return what each row adds to the log-likelihood that the ordinary components give it."""
        marks = self.mark(block)
        values = np.log(np.append(np.maximum(self.shares, 1e-300), 1 - self.share))[marks]
        far = marks == len(self.points)
        values[far] -= ~np.isnan(block[far]) @ self.log_ranges + self.log_beyond
        return np.asarray(values)


def _match(block: Array, points: Array) -> Array:
    marks = np.full(len(block), -1)
    for number, point in enumerate(points):
        marks[(block == point).all(1)] = number
    return marks
