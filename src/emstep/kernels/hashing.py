"""Fingerprints of rows, for finding repeats."""

import numpy as np
from numba import types

from emstep.arrays import Array
from emstep.kernels.compiler import ROWS, leaf
from emstep.kernels.elementary import bits_of


@leaf(ROWS, types.uint64[::1])
def mix_into(rows: Array, hashes: Array) -> None:
    """Mix each row's cells into its 64-bit hash."""
    for a in range(rows.shape[1]):
        for i in range(hashes.size):
            value = hashes[i] ^ np.uint64(bits_of(rows[i, a] + 0.0))
            value = (value ^ (value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            value = (value ^ (value >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
            hashes[i] = (value ^ (value >> np.uint64(32))) + np.uint64(0x2545F4914F6CDD1D)
