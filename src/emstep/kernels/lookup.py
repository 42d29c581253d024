"""Leaves for category codes. Their cost does not grow with the number of categories."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf


@leaf()
def sum_lookups(codes: Array, values: Array, out: Array) -> None:
    """Set out[j, i] to the sum over columns a of values[codes[i, a], j].

    The width of `values` is padded to a multiple of four: four components share each look-up.
    """
    n, d = codes.shape
    k = len(out)
    for j in range(0, k, 4):
        for i in range(n):
            s0 = s1 = s2 = s3 = 0.0
            for a in range(d):
                row = values[np.uint64(codes[i, a])]
                s0, s1, s2, s3 = s0 + row[j], s1 + row[j + 1], s2 + row[j + 2], s3 + row[j + 3]
            out[min(j + 3, k - 1), i], out[min(j + 2, k - 1), i] = s3, s2
            out[min(j + 1, k - 1), i], out[j, i] = s1, s0


@leaf()
def count_codes(codes: Array, weights: Array, out: Array) -> None:
    """Add weights[j, i] to out[codes[i, a], j] for every column a. `out` is padded likewise."""
    n, d = codes.shape
    k = len(weights)
    for j in range(0, k, 4):
        for i in range(n):
            w0, w1 = weights[j, i], weights[min(j + 1, k - 1), i]
            w2, w3 = weights[min(j + 2, k - 1), i], weights[min(j + 3, k - 1), i]
            for a in range(d):
                row = out[np.uint64(codes[i, a])]
                r0, r1, r2, r3 = row[j] + w0, row[j + 1] + w1, row[j + 2] + w2, row[j + 3] + w3
                row[j], row[j + 1], row[j + 2], row[j + 3] = r0, r1, r2, r3
