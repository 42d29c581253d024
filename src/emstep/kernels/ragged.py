"""Leaves for codes in runs of any length: unit i owns codes[bounds[i]:bounds[i + 1]].

A table by code comes from `blank_table`. The leaves read and write whole vectors, which may reach
past a row's k entries.
"""

from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf
from emstep.kernels.lanes import NARROW, aligned, all_narrow, load_narrow, store

_index: Any = np.uint64  # An unsigned index spares Numba's test for a negative one.
_BLOCK = 128
_CACHED = 2**18  # Cells.


def blank_table(n_codes: int, k: int) -> Array:
    """Return zeros, (codes, k or more). Rows are whole vectors, unless that overflows the cache."""
    width = k + -k % NARROW
    width = width if n_codes * width <= _CACHED else k
    room = aligned((n_codes * width + NARROW,))
    room.fill(0)
    return room[:-NARROW].reshape(n_codes, width)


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
    (k, n), width = out.shape, values.shape[1]
    sums = np.empty((_BLOCK, NARROW))
    for first in range(0, n, _BLOCK):
        size = min(_BLOCK, n - first)
        for j in range(0, k, NARROW):
            for i in range(size):
                total = all_narrow(0.0)
                for at in range(bounds[first + i], bounds[first + i + 1]):
                    total = total + load_narrow(values, codes[_index(at)] * width + j)
                store(sums, i * NARROW, total)
            for lane in range(min(NARROW, k - j)):
                row = out[j + lane, first:]
                for i in range(size):
                    row[i] = sums[i, lane]


@leaf()
def count_runs(codes: Array, bounds: Array, weights: Array, out: Array) -> None:
    """Add weights[j, i] to out[code, j] for every code in the run of unit i."""
    (k, n), width = weights.shape, out.shape[1]
    shares = np.zeros((_BLOCK, NARROW))
    for first in range(0, n, _BLOCK):
        size = min(_BLOCK, n - first)
        for j in range(0, k, NARROW):
            if k > NARROW:
                shares.fill(0.0)
            for lane in range(min(NARROW, k - j)):
                row = weights[j + lane, first:]
                for i in range(size):
                    shares[i, lane] = row[i]
            for i in range(size):
                share = load_narrow(shares, i * NARROW)
                for at in range(bounds[first + i], bounds[first + i + 1]):
                    place = codes[_index(at)] * width + j
                    store(out, place, load_narrow(out, place) + share)
