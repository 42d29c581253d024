"""Finding gross outliers, column by column, without taking a heavy tail for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.models.strays.points import least_repeats

_SAMPLE = 1024
_TILE_CELLS = 2**16
_FEWEST = 15  # Rows that can show a value to be far from them.
_GAP = 3  # A far value is at least this many times as far from the median as the rest.
_FALSE_ALARM = 1e-5  # The chance that a Pareto tail, the worst case, shows such a gap.
_STRAIT = 30  # Islands lie this many times as far apart as their nearest rows are spread.
_LONE = 3  # Distinct values that cannot be a cluster.


class Hole(NamedTuple):
    """A stretch of one column in which a value is stray."""

    column: int
    low: float
    high: float


@dataclass(frozen=True)
class Fences:
    """Where a value is stray: outside its column's `bounds`, of shape (2, d), or in a hole."""

    bounds: Array
    holes: tuple[Hole, ...] = ()

    @staticmethod
    def around(block: Array, n_skewed: int = 0, repeats: Array | None = None) -> "Fences":
        """Of the last `n_skewed` columns, only lone and large values can be stray.

        A value is not lone if its row's `repeats` are many.
        """
        n, d = block.shape
        bounds = np.array([[-np.inf], [np.inf]]).repeat(d, 1)
        if n < _FEWEST:
            return Fences(bounds)
        repeats = np.broadcast_to(1.0, n) if repeats is None else repeats
        drawn = np.random.default_rng(0).choice(n, _SAMPLE, replace=False) if n > _SAMPLE else ...
        sample = np.sort(block[drawn], 0).astype(np.float64)
        centres, n_plain = sample[(sample == sample).sum(0) // 2, range(d)], d - n_skewed
        ends_tie = (sample[0] == sample[5]) | (sample[-1] == sample[-6]) | np.isnan(sample[-1])
        for a in np.flatnonzero(ends_tie[:n_plain]).tolist():
            bounds[:, a] = _beside_code(sample[:, a])
        for a in _suspects(block, sample, centres):
            if a >= n_plain:
                bounds[1, a] = centres[a] + _lone_radius(block[:, a], repeats, centres[a])
            else:
                radius = _radius(block, a, centres[a])
                bounds[0, a] = max(bounds[0, a], centres[a] - radius)
                bounds[1, a] = min(bounds[1, a], centres[a] + radius)
        holes = []
        for hole in _around_islands(block, repeats, sample[:, :n_plain]):
            if hole.low == -np.inf:
                bounds[0, hole.column] = max(bounds[0, hole.column], hole.high)
            elif hole.high == np.inf:
                bounds[1, hole.column] = min(bounds[1, hole.column], hole.low)
            else:
                holes.append(hole)
        return Fences(bounds, tuple(holes))

    @property
    def are_open(self) -> bool:
        return not self.holes and bool(np.isinf(self.bounds).all())

    def beyond(self, block: Array) -> Array:
        """Mark the stray cells."""
        marks = (block < self.bounds[0]) | (block > self.bounds[1])
        for a, low, high in self.holes:
            marks[:, a] |= (low <= block[:, a]) & (block[:, a] <= high)
        return np.asarray(marks)

    def widths(self, low: Array, high: Array) -> Array:
        """Return how much of each column's range is stray."""
        widths = np.maximum(self.bounds[0] - low, 0) + np.maximum(high - self.bounds[1], 0)
        for hole in self.holes:
            widths[hole.column] += hole.high - hole.low
        return np.asarray(widths)


def _suspects(block: Array, sample: Array, centres: Array) -> list[int]:
    """A first look: strays lie past a gap in the sample, or a gap beyond all of it."""
    ranked = np.sort(np.fmax(abs(sample - centres), 0), 0)[int(0.7 * len(sample)) :]
    suspects = set(np.flatnonzero((ranked[1:] > _GAP * ranked[:-1]).any(0)).tolist())
    (n, d), low, high = block.shape, centres - _GAP * ranked[-1], centres + _GAP * ranked[-1]
    for first in range(0, n, size := 1 + _TILE_CELLS // d):
        tile = block[first : first + size]
        suspects.update(np.flatnonzero((tile < low) | (tile > high)) % d)
    return sorted(suspects)


def _beside_code(ordered: Array) -> tuple[float, float]:
    """Fence off a code, such as 0, that lies well apart at one end of a column with few ties."""
    values, counts = np.unique(ordered[ordered == ordered], return_counts=True)
    fences, n = [-np.inf, np.inf], len(ordered)
    for end, inner in ((0, 1), (-1, -2)) if len(values) > n / 3 > 10 else ():
        is_apart = abs(values[inner] - values[end]) > (values[-2] - values[1]) / 2
        if is_apart and max(6, least_repeats(n)) <= counts[end] <= 0.15 * n:
            fences[end] = values[end] + (values[inner] - values[end]) / 100
    return fences[0], fences[1]


def _around_islands(block: Array, repeats: Array, sample: Array) -> Iterator[Hole]:
    """Where a column's values form far clusters, find the lone values that are far from each."""
    ordered = sample[_FEWEST - 1 :]
    spreads = ordered - sample[: len(ordered)]  # Of each run of `_FEWEST` values.
    step = _FEWEST + _LONE  # From one run to the next, past any strays in the sample.
    straits = sample[step : len(spreads)] - ordered[:-step]
    shores = spreads[:-step], spreads[step:]
    is_strait = (straits > _STRAIT * np.maximum(*shores)) & (np.minimum(*shores) > 0)
    for a in np.flatnonzero(is_strait.any(0)).tolist():
        at = np.flatnonzero(is_strait[:, a])
        at = at[np.diff(at, prepend=-step) > _LONE + 1]  # The first place that shows each strait.
        middles, column = ordered[at, a] + straits[at, a] / 2, block[:, a].astype(np.float64)
        for low, high in pairwise([-np.inf, *middles.tolist(), np.inf]):
            island = column[inside := (low <= column) & (column < high)]
            radius = _lone_radius(island, repeats[inside], centre := float(np.median(island)))
            if island.min() < centre - radius:
                yield Hole(a, low, centre - radius)
            if island.max() > centre + radius:
                yield Hole(a, centre + radius, high)


def _lone_radius(column: Array, repeats: Array, centre: float) -> float:
    """Return `_radius`, if it leaves out only a few rows."""
    radius = _radius(column[:, None], 0, centre)
    is_far = abs(column - centre) > radius
    are_few = repeats[is_far].sum() <= max(repeats.sum() / 20, repeats.min())
    return radius if are_few and len(set(column[is_far])) <= _LONE else np.inf


def _radius(block: Array, a: int, centre: float) -> float:
    """Return a distance from the centre beyond which column a's values are stray, or infinity."""
    by_row = abs(block[:, a].astype(np.float64) - centre)
    distances = np.sort(by_row[by_row == by_row])[::-1]
    n, radius = len(distances), np.inf
    window, top = min(max(n // 3, 5), 50), distances[: n // 4 + 1]
    for count in 1 + np.flatnonzero(top[:-1] > _GAP * top[1:])[:20]:
        tail, rest = distances[count : count + window + 1], distances[count :: 1 + n // 999]
        if len(tail) <= window or tail[-1] == 0 or len(np.unique(rest)) < 4:
            break
        gap = np.log(distances[count - 1] / tail[0])
        if _is_far(gap, tail, n) and _is_no_cluster(block[by_row > tail[0]], a, gap, tail[0], n):
            radius = tail[0] * np.exp(gap / 2)
    return float(radius)


def _is_far(gap: float, tail: Array, n: int) -> bool:
    """Say whether a gap, in logarithms, is too wide for the `tail` of the other distances."""
    heaviness, window = np.log(tail[:-1] / tail[-1]).mean(), len(tail) - 1  # Hill's estimate.
    if n < 60 and heaviness < 0.6 and gap > np.log(1000):  # Too few rows for the test below.
        return True
    return bool(gap > heaviness * window * (_FALSE_ALARM ** (-1 / window) - 1))


def _is_no_cluster(far: Array, a: int, gap: float, reach: float, n: int) -> bool:
    """Say whether far rows share a code in column a, or are too few or too scattered."""
    is_code = len(np.unique(far[:, a])) <= 2 and gap > np.log(10)
    are_few = len(far) <= max(n / 20, 1) and len(np.unique(far, axis=0)) <= 2 * far.shape[1]
    are_scattered = len(far) <= max(n / 20, 3) and np.ptp(far[:, a]) > 10 * reach
    return bool(is_code or are_few or are_scattered)
