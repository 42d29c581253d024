"""Leaves for wide rows, where the features of kernels.quadratic would be too many."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf


@leaf(reorder=True)
def subtract_half_squares(whitened: Array, table: Array) -> None:
    """Take half of each column's sum of squares in `whitened`, (k * m, n), off `table`, (k, n)."""
    k, n = table.shape
    m = len(whitened) // k
    for j in range(k):
        target = table[j]
        for a in range(j * m, (j + 1) * m):
            row = whitened[a]
            for i in range(n):
                target[i] -= 0.5 * row[i] * row[i]


@leaf()
def sum_products(features: Array, weights: Array, out: Array) -> None:
    """Set out[j] to the upper triangle of the sum of weights[j, i] f f', over columns f.

    Among many columns most weights are far below the rounding error of the largest, and skipped.
    """
    m, n = features.shape
    rows, left, right = np.empty((n, m)), np.empty((n, m)), np.empty((n, m))
    for first in range(0, n, 8):
        for a in range(m):
            for i in range(first, min(first + 8, n)):
                rows[i, a] = features[a, i]
    square = np.empty((m, m))
    for j in range(len(weights)):
        largest, kept = 0.0, 0
        for i in range(n):
            largest = max(largest, weights[j, i])
        for i in range(n):
            weight = weights[j, i]
            if weight >= 1e-18 * largest:
                for a in range(m):
                    left[kept, a], right[kept, a] = weight * rows[i, a], rows[i, a]
                kept += 1
        np.dot(left[:kept].T, right[:kept], square)
        at = 0
        for a in range(m):
            for b in range(a, m):
                out[j, at] = square[a, b]
                at += 1
