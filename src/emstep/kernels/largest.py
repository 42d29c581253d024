"""The likeliest component of each row."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf


@leaf()
def largest_rows(table: Array) -> Array:
    """Return table.argmax(0), which NumPy would transpose the table for."""
    k, n = table.shape
    best, top = np.zeros(n, np.intp), np.zeros(n)
    for j in range(k):
        row = table[j]
        for i in range(n):
            best[i] = j if row[i] > top[i] else best[i]
            top[i] = row[i] if row[i] > top[i] else top[i]
    return best
