"""Leaves that lay a table's cells out as features, once for each table."""

import math

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import MATRIX, ROWS, leaf

_BLOCK = 256  # Rows at a time, so that either memory order is read from the cache.
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(2048)])


@leaf(ROWS, MATRIX, MATRIX)
def split_gaps(cells: Array, values: Array, seen: Array) -> None:
    """Fill `values` with cells.T and `seen` with 1, but both with 0 where a cell is NaN."""
    n, d = cells.shape
    for first in range(0, n, _BLOCK):
        for a in range(d):
            for i in range(np.uint64(first), np.uint64(min(first + _BLOCK, n))):
                cell = cells[i, a]
                values[a, i], seen[a, i] = (cell, 1.0) if cell == cell else (0.0, 0.0)


@leaf(MATRIX)
def sum_log_factorials(counts: Array) -> Array:
    """Return the (n,) sums of log(count!) over the first axis of `counts`, (d, n)."""
    sums = np.zeros(counts.shape[1])
    for a in range(len(counts)):
        for i in range(sums.size):
            count = counts[a, i]
            is_listed = count < _LOG_FACTORIALS.size and count == np.floor(count)
            sums[i] += _LOG_FACTORIALS[np.uint64(count)] if is_listed else math.lgamma(count + 1)
    return sums
