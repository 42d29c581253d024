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
_MOST_POINTS = 5
_GAP = 3  # A far value is at least this many times as far from the median as the rest.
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
    least = _least_repeats(rows.total)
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
    steps = [np.diff(np.unique(column)) for column in points.T]
    on_lattice = all(np.median(gaps) < 1.5 * gaps.min() for gaps in steps if len(gaps))
    cells = points / [gaps.min() if len(gaps) else 1 for gaps in steps]
    least = least if on_lattice else max(least, 5 * np.sort(counts)[-_MOST_POINTS - 1])
    apart = 3.5 if on_lattice else 12  # Sparse whole numbers leave wide gaps by chance.
    found = [
        at for at in np.flatnonzero(counts >= least).tolist() if _is_spike(cells, counts, at, apart)
    ]
    is_rare = len(found) <= _MOST_POINTS and counts[found].sum() < 0.9 * rows.total
    return points[found] if is_rare else none


def _least_repeats(n: float) -> float:
    return max(n / 200, min(max(n / 12, 5), 10))


def _is_spike(cells: Array, counts: Array, at: int, apart: float) -> bool:
    """Say whether rounding cannot explain a count. `cells` are the points in rounding steps."""
    steps = abs(cells - cells[at]).max(1)
    steps[at] = np.inf
    if steps.min() > apart:
        return True
    near, beyond = (counts[abs(steps - ring) < 0.5].max(initial=0) for ring in (1, 2))
    # A tight cluster has nothing beyond its neighbours, and skewed data falls steeply but evenly.
    stands_out = beyond > 0 and counts[at] >= 10 * max(near, beyond) * max(near / beyond, 1)
    return bool(stands_out and counts[at] == counts.max())


def _fences(block: Array) -> Array:
    n, d = block.shape
    fences = np.array([[-np.inf], [np.inf]]).repeat(d, 1)
    if n < 15:
        return fences
    sample = np.sort(
        block[np.random.default_rng(0).choice(n, 1024, replace=False)] if n > 1024 else block, 0
    )
    centres = sample[(sample == sample).sum(0) // 2, range(d)].astype(np.float64)
    for a in np.flatnonzero(
        (sample[0] == sample[5]) | (sample[-1] == sample[-6]) | np.isnan(sample[-1])
    ):
        fences[:, a] = _beside_code(sample[:, a])
    # A first look: strays lie past a gap in the sample, or far beyond nearly all of it.
    ranked = np.sort(np.nan_to_num(abs(sample - centres)), 0)[int(0.7 * len(sample)) :]
    has_gap = (ranked[1:] > _GAP * ranked[:-1]).any(0)
    reach = np.where(has_gap, _GAP * ranked[0], 2 * ranked[-1 - len(ranked) // 15])
    tiles = (block[first : first + 4096] for first in range(0, n, 4096))
    suspects = {a for tile in tiles for a in np.flatnonzero(abs(tile - centres) > reach) % d}
    for a in suspects:
        if (radius := _radius(block, a, centres[a])) < np.inf:
            fences[0, a] = max(fences[0, a], centres[a] - radius)
            fences[1, a] = min(fences[1, a], centres[a] + radius)
    return fences


def _beside_code(ordered: Array) -> tuple[float, float]:
    """Fence off a code, such as 0, that lies well apart at one end of a column with few ties."""
    values, counts = np.unique(ordered[ordered == ordered].astype(np.float64), return_counts=True)
    fences = [-np.inf, np.inf]
    for end, inner in (0, 1), (-1, -2):
        if len(values) > len(ordered) / 3 > 10:
            gap, span = abs(values[inner] - values[end]), values[-2] - values[1]
            if (
                max(6, _least_repeats(len(ordered))) <= counts[end] <= 0.15 * len(ordered)
                and gap > span / 2
            ):
                fences[end] = values[end] + (values[inner] - values[end]) / 100
    return fences[0], fences[1]


def _radius(block: Array, a: int, centre: float) -> float:
    """Return a distance from the centre beyond which column a's values are stray, or infinity."""
    all_distances = abs(block[:, a].astype(np.float64) - centre)
    distances = np.sort(all_distances[all_distances == all_distances])[::-1]
    n, radius = len(distances), np.inf
    window = min(max(n // 3, 5), 50)
    top = distances[: n // 4 + 1]
    for count in 1 + np.flatnonzero(top[:-1] > _GAP * top[1:])[:20]:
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
        is_few |= count <= max(n / 20, 3) and np.ptp(far[:, a]) > 10 * tail[0]  # Too scattered.
        if is_far and (is_few or is_code):
            radius = tail[0] * np.exp(gap / 2)
    return float(radius)
