"""Weighted k-means++ for starting values. Points are columns: their array is (m, n)."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf

_BLOCK = 256  # Points that stay in the cache while they meet many centres.


@inner
def _distances(points: Array, first: int, centre: Array, out: Array) -> None:
    """Fill `out` with the squared distances of the points from `first` on."""
    for i in range(out.size):
        out[i] = 0.0
    for a in range(len(points)):
        row, value = points[a, first : first + out.size], centre[a]
        for i in range(out.size):
            out[i] += (row[i] - value) ** 2


@inner
def _cost(weights: Array, nearest: Array, distances: Array) -> float:
    total = 0.0
    for i in range(distances.size):
        total += weights[i] * (distances[i] if distances[i] < nearest[i] else nearest[i])
    return total


@inner
def _pick(weights: Array, nearest: Array, costs: Array, rest: float) -> int:
    """Find the point at which the running sum of weight times distance passes `rest`."""
    block = 0
    while block < len(costs) - 1 and rest >= costs[block]:
        rest -= costs[block]
        block += 1
    at = block * _BLOCK
    while at < len(weights) - 1 and rest >= weights[at] * nearest[at]:
        rest -= weights[at] * nearest[at]
        at += 1
    return at


@inner
def _sum(values: Array) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


@leaf()
def seeds(points: Array, weights: Array, given: Array, draws: Array) -> Array:
    """Return the `given` centres, (any, m), and k more, for (k, tries) uniform numbers.

    Each is the best of its tries, drawn in proportion to weight times squared distance from the
    centres so far.
    """
    (m, n), (k, tries) = points.shape, draws.shape
    centres, tried, scratch = np.empty((len(given) + k, m)), np.empty((tries, m)), np.empty(_BLOCK)
    nearest, firsts = np.full(n, 1e100), range(0, n, _BLOCK)
    costs = np.array([1e100 * _sum(weights[first : first + _BLOCK]) for first in firsts])
    for j in range(len(centres)):
        totals, best = np.zeros(0 if j < len(given) else tries if j else 1), 0
        for t in range(len(totals)):
            at = _pick(weights, nearest, costs, draws[j - len(given), t] * _sum(costs))
            for a in range(m):
                tried[t, a] = points[a, at]
        for first in firsts:
            distances = scratch[: min(_BLOCK, n - first)]
            for t in range(len(totals)):
                _distances(points, first, tried[t], distances)
                totals[t] += _cost(weights[first:], nearest[first:], distances)
        for t in range(len(totals)):
            best = t if totals[t] < totals[best] else best
        for a in range(m):
            centres[j, a] = given[j, a] if j < len(given) else tried[best, a]
        for block, first in enumerate(firsts):
            distances, near = scratch[: min(_BLOCK, n - first)], nearest[first:]
            _distances(points, first, centres[j], distances)
            costs[block] = _cost(weights[first:], near, distances)
            for i in range(distances.size):
                near[i] = distances[i] if distances[i] < near[i] else near[i]
    return centres


@leaf()
def squared_distances(centres: Array) -> Array:
    """Return those between (k, m) centres, with infinity from each to itself."""
    k, m = centres.shape
    distances = np.full((k, k), np.inf)
    for i in range(k):
        for j in range(i):
            total = 0.0
            for a in range(m):
                total += (centres[i, a] - centres[j, a]) ** 2
            distances[i, j] = distances[j, i] = total
    return distances


@leaf()
def lloyd(points: Array, weights: Array, centres: Array, labels: Array) -> Array:
    """Label each point by its nearest centre, and move the centres. Return their weights."""
    (m, n), k = points.shape, len(centres)
    sums, masses, scratch = np.zeros((m, k)), np.zeros(k), np.empty((2, _BLOCK))
    for first in range(0, n, _BLOCK):
        size = min(_BLOCK, n - first)
        distances, nearest = scratch[0, :size], scratch[1, :size]
        own, mass = labels[first : first + size], weights[first : first + size]
        for j in range(k):
            _distances(points, first, centres[j], distances)
            for i in range(size):
                is_nearer = (distances[i] < nearest[i]) | (j == 0)
                own[i] = j if is_nearer else own[i]
                nearest[i] = distances[i] if is_nearer else nearest[i]
        for i in range(size):
            masses[own[i]] += mass[i]
            for a in range(m):
                sums[a, own[i]] += mass[i] * points[a, first + i]
    for j in range(k):
        for a in range(m if masses[j] > 0.0 else 0):
            centres[j, a] = sums[a, j] / masses[j]
    return masses
