"""Ways to share units out among components, as (k, units) responsibilities."""

from functools import cached_property

import numpy as np

from emstep.arrays import Array, Random
from emstep.kernels.kmeans import kmeans


class Cloud:
    """Weighted points, of shape (dimensions, units), and the partitions that they suggest."""

    def __init__(self, points: Array, weights: Array) -> None:
        self.points, self.weights = points, weights
        self.n = len(weights)

    @cached_property
    def whitened(self) -> Array:
        """The points with no direction longer than another, unless there are too many of those."""
        if len(self.points) > min(200, self.n / 4):
            return self.points
        spreads, axes = np.linalg.eigh(self.points @ self.points.T)
        kept = spreads >= 1e-10 * spreads[-1]
        return np.asarray((axes[:, kept] / np.sqrt(spreads[kept] + 1e-300)).T @ self.points)

    def clusters(self, k: int, rng: Random, *, whiten: bool = False, rounds: int = 4) -> Array:
        """Greedy k-means++ seeds, and `rounds` of Lloyd's algorithm."""
        labels = np.zeros(self.n, np.intp)
        draws = rng.random((k, 2 + int(2 * np.log(k))))
        kmeans(self.whitened if whiten else self.points, self.weights, draws, rounds, labels)
        return one_hot(labels, k)

    def cells(self, k: int, rng: Random, *, whiten: bool = False) -> Array:
        """Each unit goes to the nearest of k units drawn at random."""
        points = self.whitened if whiten else self.points
        seeds = points[:, rng.choice(self.n, k, replace=self.n < k)].T
        closeness = seeds @ points - 0.5 * (seeds * seeds).sum(1)[:, None]
        return one_hot(closeness.argmax(0), k)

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
        mass = resp * self.weights
        mass /= mass.sum(1, keepdims=True) + 1e-300
        points = self.points if rounds else self.whitened
        directions = rng.standard_normal((len(resp), len(points)))
        for _ in range(rounds + 1):
            heights = directions @ points
            heights -= (mass * heights).sum(1, keepdims=True)
            directions = (mass * heights) @ points.T
            directions /= abs(directions).max(1, keepdims=True) + 1e-300
        return np.asarray(heights > 0)

    def near(self, unit: int, count: int) -> Array:
        """Return the `count` units nearest to one."""
        distances = np.square(self.points - self.points[:, unit, None]).sum(0)
        return np.argpartition(distances, min(count, self.n) - 1)[:count]


def one_hot(labels: Array, k: int) -> Array:
    return np.asarray((labels == np.arange(k)[:, None]).astype(np.float64))
