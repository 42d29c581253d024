"""Ways to share units out among components, as (k, units) responsibilities."""

from functools import cached_property

import numpy as np

from emstep.arrays import Array, Random
from emstep.kernels.kmeans import lloyd, seeds, squared_distances

_PROBES, _CLUMP = 2000, 32  # Units, and the neighbours of each.
_WIDE, _EXTRA_AXES = 25, 2
_APART = 5.0  # Standard deviations.


class Cloud:
    """Weighted points, of shape (dimensions, units), and the partitions that they suggest."""

    def __init__(self, points: Array, weights: Array) -> None:
        self.points, self.weights = np.ascontiguousarray(points), weights
        self.n = len(weights)

    @cached_property
    def whitened(self) -> Array:
        return self._whitened_by(self.points)

    def within(self, resp: Array) -> "Cloud":
        """Return the cloud in which the components are round, on average."""
        centres = resp @ self.points.T / (resp.sum(1, keepdims=True) + 1e-300)
        return Cloud(self._whitened_by(self.points - centres.T[:, resp.argmax(0)]), self.weights)

    def clusters(self, k: int, rng: Random, *, whiten: bool = False, rounds: int = 4) -> Array:
        """Greedy k-means++ seeds, and up to `rounds` of Lloyd's algorithm.

        Among many clusters or columns, k seeds often miss one. So there are more, to be merged.
        """
        points = self.whitened if whiten else self._leading(k + _EXTRA_AXES, rng)
        labels, tries = np.zeros(self.n, np.intp), 2 + int(min(2 * np.log(k), 4))
        spare = (k // 4 + 2 * (not whiten)) * (rounds > 0)
        late = spare // 2 * (k > 8)  # Once centres have settled, a missed cluster stands out more.
        centres = np.empty((0, len(points)))
        for count in (k + spare - late, late)[: 1 + (late > 0)]:
            centres = seeds(points, self.weights, centres, rng.random((count, tries)))
            masses = lloyd(points, self.weights, centres, labels) if spare else None
        if masses is not None:
            centres = _merged(centres, masses, k)
        for _ in range(rounds + 1):
            before = centres.copy()
            lloyd(points, self.weights, centres, labels)
            if np.array_equal(centres, before):
                break
        return one_hot(labels, k)

    def cells(self, k: int, rng: Random, *, whiten: bool = False) -> Array:
        """Each unit goes to the nearest of k units drawn at random."""
        points = self.whitened if whiten else self.points
        centres = points[:, rng.choice(self.n, k, replace=self.n < k)].T.copy()
        labels = np.zeros(self.n, np.intp)
        lloyd(points, self.weights, centres, labels)
        return one_hot(labels, k)

    def handfuls(self, k: int, rng: Random) -> Array:
        """Each component gets a few units at random, and the other units next to no say."""
        size = min(len(self.points) + 2 + int(rng.integers(10)), max(self.n // k, 1))
        resp = np.full((k, self.n), 0.1 / self.weights.sum())
        chosen = rng.choice(self.n, (k, size), replace=self.n < k * size)
        resp[np.arange(k)[:, None], chosen] = 1 / self.weights[chosen]
        return np.asarray(resp * (self.weights.sum() / (k * size)))

    def noise(self, k: int, rng: Random) -> Array:
        resp = rng.standard_exponential((k, self.n)) ** 2
        return np.asarray(resp / resp.sum(0))

    def bands(self, k: int, scores: Array) -> Array:
        """Equal shares of the units, in order of `scores`."""
        order, labels = np.argsort(scores), np.empty(self.n, np.intp)
        before = np.cumsum(self.weights[order]) - self.weights[order] / 2
        labels[order] = k * before / self.weights.sum()
        return one_hot(labels, k)

    def sides(self, resp: Array, rng: Random, *, rounds: int) -> Array:
        """Mark one side of a plane through each component's centre.

        The plane is random with no `rounds`, and with more it turns to cut the longest axis.
        """
        return self._heights(resp, rng, rounds) > 0

    def bisection(self, resp: Array, rng: Random) -> tuple[float, Array]:
        """Return what the best cut across one component's longest axis gains, and one side of it.

        The gain is that of two normals with one variance, on that axis alone.
        """
        heights = self._heights(resp[None], rng, 3)[0]
        order = heights.argsort()
        ordered, mass = heights[order], (resp * self.weights)[order]
        total = mass.sum()
        below = (mass.cumsum()[:-1] / total).clip(1e-12, 1 - 1e-12)
        between = (mass * ordered).cumsum()[:-1] ** 2 / (total * below * (1 - below))
        within = np.maximum(1 - between / (mass @ ordered**2 + 1e-300), 1e-12)
        gains = below * np.log(below) + (1 - below) * np.log(1 - below) - np.log(within) / 2
        best, middle = gains.argmax(), min(ordered.searchsorted(0), len(gains)) - 1
        # Halves that overlap lose by a sharp cut, but less than those of one normal do.
        blurred = (gains[middle] + np.log(4 - 8 / np.pi) / 2) / 3
        cut = ordered[best] if gains[best] > max(blurred, 0.05) else 0
        return total * max(gains[best], blurred), heights > cut

    def are_apart(self, resp: Array) -> bool:
        """Say whether each set lies far from the nearest other, along the line between them.

        Unlike a fitted covariance, that line has too little freedom to part a few rows by chance.
        """
        sets = [self.take(np.flatnonzero(own > 0.5)) for own in resp]
        if not all(own.n for own in sets):
            return False
        centres = np.array([own.points @ own.weights / own.weights.sum() for own in sets])
        distances = squared_distances(centres)
        for j, (own, other) in enumerate(zip(sets, distances.argmin(1), strict=True)):
            offsets, mass = own.points - centres[j, :, None], own.weights.sum()
            squared, line = distances[j, other], centres[other] - centres[j]
            variance = np.square(line @ offsets) @ own.weights / mass  # Times `squared`.
            by_chance = 4 * np.einsum("ai,ai->i", offsets, offsets) @ own.weights / mass**2
            if not squared * (squared - by_chance) > _APART**2 * variance:
                return False
        return True

    def clump(self, scores: Array) -> tuple[float, Array]:
        """Find the units that lie most densely, against the log densities that a fit gives them.

        Return about what a component on them would gain, and the units.
        """
        order, reach = self._along_curve, np.arange(-_CLUMP, _CLUMP + 1)
        probes = np.arange(_CLUMP, self.n - _CLUMP, max(self.n // _PROBES, 8))
        near = order[probes[:, None] + reach]
        squares = sum(np.square(axis[near] - axis[order[probes], None]) for axis in self.points)
        nearest = np.argsort(squares)[:, :_CLUMP]
        near, squares = (np.take_along_axis(own, nearest, 1) for own in (near, squares))
        masses = self.weights[near].cumsum(1)
        squares[squares == 0] = np.inf  # Ties are no clump.
        volumes = len(self.points) * np.log(squares) / 2
        excess = (np.log(masses) - volumes - np.maximum.accumulate(scores[near], 1)).clip(-1e3, 1e3)
        usual = np.median(excess[:, 5])  # The curve misses many of the further neighbours.
        gains = (masses * (excess - usual - 1))[:, 5:]
        best, size = np.unravel_index(gains.argmax(), gains.shape)
        return gains[best, size], near[best, : size + 6]

    @cached_property
    def _along_curve(self) -> Array:
        """The units in the order of a Z curve, which keeps those of a tight clump together."""
        d = len(self.points)
        bits, codes = min(62 // d, 16), np.zeros(self.n, np.int64)
        cells = ((np.arctan(self.points) / np.pi + 0.5) * (2**bits - 1)).astype(np.int64)
        for bit in range(bits):
            codes |= 2 ** np.arange(d) @ (cells >> bit & 1) << d * bit
        return np.argsort(codes)

    def take(self, units: Array) -> "Cloud":
        return Cloud(self.points.take(units, 1), self.weights[units])

    def near(self, unit: int, count: int, normal: Array | None = None) -> Array:
        """Return the `count` units nearest to one. Offsets along a `normal` count for more."""
        offsets = self.points - self.points[:, unit, None]
        distances = np.einsum("ai,ai->i", offsets, offsets)
        distances += 0 if normal is None else np.square(normal @ offsets)
        return np.argpartition(distances, min(count, self.n) - 1)[:count]

    def _heights(self, resp: Array, rng: Random, rounds: int) -> Array:
        mass = resp * self.weights
        mass /= mass.sum(1, keepdims=True) + 1e-300
        points = self.points if rounds else self.whitened
        directions = rng.standard_normal((len(resp), len(points)))
        for left in range(rounds, -1, -1):
            heights = directions @ points
            heights -= np.vecdot(mass, heights)[:, None]
            if left:
                directions = (mass * heights) @ points.T
                directions /= abs(directions).max(1, keepdims=True) + 1e-300
        return np.asarray(heights)

    def _leading(self, count: int, rng: Random) -> Array:
        """Project wide points on about their longest axes, which span the centres of far clusters.

        The other directions would only bury those in noise.
        """
        if len(self.points) < max(2 * count, _WIDE) or self.n < 2 * count:
            return self.points
        heights = rng.standard_normal((count, self.n))
        for _ in range(3):
            heights -= (heights @ self.weights / self.weights.sum())[:, None]
            axes = np.linalg.qr(self.points @ (heights * self.weights).T)[0]
            heights = axes.T @ self.points
        return np.asarray(heights)

    def _whitened_by(self, offsets: Array) -> Array:
        """Make no direction of `offsets` longer than another, unless there are too many."""
        if len(self.points) > min(200, self.n / 4):
            return self.points
        spreads, axes = np.linalg.eigh(offsets @ offsets.T)
        kept = spreads >= 1e-10 * spreads[-1]
        return np.asarray((axes[:, kept] / np.sqrt(spreads[kept] + 1e-100)).T @ self.points)


def one_hot(labels: Array, k: int) -> Array:
    resp = np.zeros((k, len(labels)))
    resp[labels, np.arange(len(labels))] = 1
    return resp


def merging_costs(centres: Array, masses: Array) -> Array:
    """Return how much the sum of squares grows if two sets are joined."""
    return np.asarray(squared_distances(centres) / (1 / masses + 1 / masses[:, None]))


def _merged(centres: Array, masses: Array, k: int) -> Array:
    """Join centres until k are left, each time the two whose sum of squares grows least."""
    masses, is_left = masses + 1e-9 * masses.mean(), np.ones(len(masses), bool)
    costs = merging_costs(centres, masses)
    for _ in range(len(centres) - k):
        kept, gone = pair = list(divmod(costs.argmin(), len(costs)))
        centres[kept] = masses[pair] @ centres[pair] / masses[pair].sum()
        masses[kept], is_left[gone] = masses[pair].sum(), False
        own = np.square(centres - centres[kept]).sum(1) / (1 / masses + 1 / masses[kept])
        costs[kept] = costs[:, kept] = np.where(is_left, own, np.inf)
        costs[gone] = costs[:, gone] = costs[kept, kept] = np.inf
    return centres[is_left]
