"""Weighted k-means++ for starting values. Points are columns: their array is (m, n)."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf


@leaf(reorder=True)
def _distances(points: Array, centre: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] = 0.0
    for a in range(len(points)):
        row, value = points[a], centre[a]
        for i in range(out.size):
            out[i] += (row[i] - value) ** 2


@leaf(reorder=True)
def kmeans(points: Array, weights: Array, draws: Array, rounds: int, labels: Array) -> None:
    """Label each point by its centre, after `rounds` of Lloyd's algorithm.

    `draws` is (k, tries) uniform numbers. Each seed is the best of its tries, drawn in proportion
    to weight times squared distance from the seeds so far.
    """
    m, n = points.shape
    k, tries = draws.shape
    centres, scratch = np.zeros((k + 1, m)), np.zeros((2, n))
    nearest, distance, candidate = scratch[0], scratch[1], centres[k]
    mass, best_cost = 0.0, 0.0
    for i in range(n):
        nearest[i] = 1e100
        mass += weights[i] * nearest[i]
    for j in range(k):
        best_cost = np.inf
        for attempt in range(tries if j else 1):
            rest, pick = draws[j, attempt] * mass, 0
            while pick < n - 1 and rest >= weights[pick] * nearest[pick]:
                rest -= weights[pick] * nearest[pick]
                pick += 1
            for a in range(m):
                candidate[a] = points[a, pick]
            _distances(points, candidate, distance)
            cost = 0.0
            for i in range(n):
                cost += weights[i] * (distance[i] if distance[i] < nearest[i] else nearest[i])
            if cost < best_cost:
                best_cost = cost
                for a in range(m):
                    centres[j, a] = candidate[a]
        mass = best_cost
        _distances(points, centres[j], distance)
        for i in range(n):
            labels[i] = j if distance[i] < nearest[i] else labels[i]
            nearest[i] = distance[i] if distance[i] < nearest[i] else nearest[i]
    for _ in range(rounds):
        sums = np.zeros((m + 1, k))
        for a in range(m + 1):
            for i in range(n):
                sums[a, labels[i]] += weights[i] * (points[a, i] if a < m else 1.0)
        for i in range(n):
            nearest[i] = 1e100
        for j in range(k):
            for a in range(m if sums[m, j] > 0.0 else 0):
                centres[j, a] = sums[a, j] / sums[m, j]
            _distances(points, centres[j], distance)
            for i in range(n):
                labels[i] = j if distance[i] < nearest[i] else labels[i]
                nearest[i] = distance[i] if distance[i] < nearest[i] else nearest[i]
