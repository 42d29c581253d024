"""Features of binary columns."""

from emstep.arrays import Array
from emstep.kernels.compiler import MATRIX, ROWS, leaf


@leaf(ROWS, MATRIX)
def fill_indicators(rows: Array, out: Array) -> None:
    """Fill `out`, (2d + 1, n), with the marks of 1, the marks of 0, and a row of zeros."""
    n, d = rows.shape
    for a in range(d):
        ones, zeros = out[a], out[d + a]
        for i in range(n):
            ones[i] = rows[i, a]
        for i in range(n):
            zeros[i] = 1.0 if ones[i] == 0.0 else 0.0
            ones[i] = 1.0 if ones[i] == 1.0 else 0.0
    for i in range(n):
        out[2 * d, i] = 0.0
