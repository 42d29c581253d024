"""Stray rows: gross outliers, and one point repeated far beyond what rounding explains.

They get extra components whose support the ordinary rows never touch: a point mass for each
repeated point, and a uniform law beyond fences. The likelihood then splits into their part and
that of the other rows, which are fitted as if the strays were not there.
"""

from dataclasses import dataclass

import numpy as np

from emstep.arrays import Array
from emstep.models.rows import Rows

_SAMPLE = 4096
_FALSE_ALARM = 1e-5  # The chance that a Pareto tail, the worst case, shows such a gap.


@dataclass(frozen=True)
class Strays:
    points: Array  # (m, d)
    fences: Array  # (2, d): below the first or above the second, a value is stray.
    log_ranges: Array  # (d,): the uniform law's width in each column.
    log_beyond: float  # The share of that box which lies beyond the fences.
    shares: Array  # Of all rows, for each point and then for the uniform law.

    @staticmethod
    def find(block: Array, weights: Array | None, weights_repeat: bool) -> "Strays | None":
        rows = Rows((block,), weights)
        points = _repeated_points(rows if weights_repeat else Rows((block,)))
        rest = block[_match(block, points) < 0] if len(points) else block
        fences = _fences(rest)
        if not len(points) and np.isinf(fences).all():
            return None
        low, high = np.fmin.reduce(rest).astype(float), np.fmax.reduce(rest).astype(float)
        ranges = np.where(high > low, high - low, 1)
        outside = (np.maximum(fences[0] - low, 0) + np.maximum(high - fences[1], 0)) / ranges
        beyond = max(1 - np.prod(1 - np.nan_to_num(outside)), 1e-300)
        found = Strays(points, fences, np.log(ranges), np.log(beyond), np.empty(0))
        counts = np.bincount(found.mark(block) + 1, weights, len(points) + 2)[1:]
        return Strays(points, fences, found.log_ranges, found.log_beyond, counts / rows.total)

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
        beyond = ((block < self.fences[0]) | (block > self.fences[1])).any(1)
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


def _repeated_points(rows: Rows) -> Array:
    if rows.n_rows > _SAMPLE:
        rows = rows.sample(_SAMPLE, np.random.default_rng(0))
    block, none = rows.blocks[0], np.empty((0, rows.blocks[0].shape[1]))
    least = max(10, rows.total / 200)
    if rows.weights is None:
        first = np.sort(block[:, 0])
        if not (first[int(least) - 1 :] == first[: max(len(first) - int(least) + 1, 0)]).any():
            return none
    complete = ~np.isnan(block).any(1)
    _, examples, codes = np.unique(rows.fingerprints()[complete], True, True)
    points = block[complete][examples].astype(np.float64)
    counts = np.bincount(codes, rows.unit_weights()[complete])
    if len(points) < 10:
        return none
    order = np.argsort(-counts)
    steps = [np.diff(np.unique(column)) for column in points.T]
    on_lattice = all(np.median(gaps) < 1.5 * gaps.min() for gaps in steps if len(gaps))
    units = np.array([np.median(gaps) if len(gaps) else 1 for gaps in steps])
    found = []
    for at in order[:5]:
        if counts[at] < least or not (on_lattice or counts[at] >= 5 * counts[order[5]]):
            break
        distances = np.square((points - points[at]) / units).sum(1)
        around = counts[np.argsort(distances)[1 : 1 + 4 * len(units)]]
        near, next_near = (
            around[: 2 * len(units) - 1].max(),
            around[2 * len(units) - 1 :].max(initial=1),
        )
        # A steep but regular fall, as from the zeros of rounded skewed data, is no spike.
        if counts[at] >= 10 * near * max(near / next_near, 1):
            found.append(at)
    return points[found] if counts[found].sum() < 0.9 * rows.total else none


def _fences(block: Array) -> Array:
    n, d = block.shape
    fences = np.array([[-np.inf], [np.inf]]).repeat(d, 1)
    if n < 15:
        return fences
    sample = np.sort(block[np.random.default_rng(0).choice(n, 1024)] if n > 1024 else block, 0)
    centres = sample[(sample == sample).sum(0) // 2, range(d)].astype(np.float64)
    # Strays are under a quarter of the rows and five times as far out as the rest.
    reach = 5 * np.sort(np.nan_to_num(abs(sample - centres)), 0)[int(0.7 * len(sample))]
    tiles = (block[first : first + 4096] for first in range(0, n, 4096))
    suspects = {a for tile in tiles for a in np.flatnonzero(abs(tile - centres) > reach) % d}
    for a in suspects:
        if (radius := _radius(block, a, centres[a])) < np.inf:
            fences[:, a] = centres[a] - radius, centres[a] + radius
    return fences


def _radius(block: Array, a: int, centre: float) -> float:
    """Return a distance from the centre beyond which column a's values are stray, or infinity."""
    all_distances = abs(block[:, a].astype(np.float64) - centre)
    distances = np.sort(all_distances[all_distances == all_distances])[::-1]
    n, radius = len(distances), np.inf
    window = min(max(n // 3, 5), 50)
    top = distances[: n // 4 + 1]
    for count in 1 + np.flatnonzero(top[:-1] > 5 * top[1:])[:20]:
        tail = distances[count : count + window + 1]
        if (
            len(tail) <= window
            or tail[-1] == 0
            or len(np.unique(distances[count :: 1 + n // 999])) < 4
        ):
            break
        # Hill's estimate of how heavy the tail of the other rows is.
        heaviness = np.log(tail[:-1] / tail[-1]).mean()
        gap = np.log(distances[count - 1] / tail[0])
        is_far = gap > heaviness * window * (_FALSE_ALARM ** (-1 / window) - 1)
        is_far |= gap > np.log(1000) and heaviness < 0.6 and n < 60
        far = block[all_distances > tail[0]]
        is_code = len(np.unique(far[:, a])) <= 2 and gap > np.log(10)
        is_few = count <= max(n / 20, 1) and len(np.unique(far, axis=0)) <= 2 * block.shape[1]
        if is_far and (is_few or is_code):
            radius = tail[0] * np.exp(gap / 2)
    return float(radius)
