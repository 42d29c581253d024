"""Leaves for codes in runs of any length: unit i owns codes[bounds[i]:bounds[i + 1]].

As in kernels.lookup, the tables by code are padded to a multiple of four components.
"""

from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf

_index: Any = np.uint64  # An unsigned index spares Numba's test for a negative one.


@leaf()
def gather_runs(units: Array, codes: Array, bounds: Array, out: Array) -> None:
    """Copy each code into the run of its unit: a counting sort."""
    ends = bounds.copy()
    for at in range(len(units)):
        unit = _index(units[at])
        out[_index(ends[unit])] = codes[at]
        ends[unit] += 1


@leaf()
def sum_runs(codes: Array, bounds: Array, values: Array, out: Array) -> None:
    """Set out[j, i] to the sum of values[code, j] over the run of unit i."""
    k, n = out.shape
    for j in range(0, k, 4):
        for i in range(n):
            s0 = s1 = s2 = s3 = 0.0
            for at in range(bounds[i], bounds[i + 1]):
                row = values[_index(codes[_index(at)])]
                s0, s1, s2, s3 = s0 + row[j], s1 + row[j + 1], s2 + row[j + 2], s3 + row[j + 3]
            out[min(j + 3, k - 1), i], out[min(j + 2, k - 1), i] = s3, s2
            out[min(j + 1, k - 1), i], out[j, i] = s1, s0


@leaf()
def count_runs(codes: Array, bounds: Array, weights: Array, out: Array) -> None:
    """Add weights[j, i] to out[code, j] for every code in the run of unit i."""
    k, n = weights.shape
    for j in range(0, k, 4):
        for i in range(n):
            w0, w1 = weights[j, i], weights[min(j + 1, k - 1), i]
            w2, w3 = weights[min(j + 2, k - 1), i], weights[min(j + 3, k - 1), i]
            for at in range(bounds[i], bounds[i + 1]):
                row = out[_index(codes[_index(at)])]
                r0, r1, r2, r3 = row[j] + w0, row[j + 1] + w1, row[j + 2] + w2, row[j + 3] + w3
                row[j], row[j + 1], row[j + 2], row[j + 3] = r0, r1, r2, r3
