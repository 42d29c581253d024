"""Log densities, and Q's derivatives, of columns that follow a law about a linear predictor.

A row holds a response, whether it is there, and its size, for each of d columns in turn; then a
constant of the log density; then p predictors. `lines` is (k, d, p) and `spread` is (k, d).
Both leaves work the law out, which is quicker than keeping its terms for a whole tile.
"""

from typing import Any

import numpy as np
from numba import types

from emstep.arrays import Array
from emstep.kernels.compiler import MATRIX, ROWS, inner, leaf
from emstep.kernels.lanes import NARROW, aligned, load_narrow, store
from emstep.kernels.laws import NORMAL, apply_law

_BLOCK = 384  # Rows at a time, which stay in the first-level cache.
_MODEL = types.intp, ROWS, types.float64[:, :, ::1], MATRIX


@inner
def _load(rows: Array, cells: Array) -> None:
    whole = len(rows) - len(rows) % NARROW if rows.strides[0] == rows.itemsize else 0
    for a in range(rows.shape[1]):
        for i in range(0, whole, NARROW):
            store(cells, a * _BLOCK + i, load_narrow(rows, (i, a)))
        for i in range(np.uint64(whole), np.uint64(len(rows))):
            cells[a, i] = rows[i, a]


@inner
def _terms(law: int, line: Array, spread: Any, a: int, cells: Array, terms: Array, n: int) -> None:
    """Put the law's argument for column `a` in the last row of `cells`, and apply the law."""
    own, predictors, argument = cells[3 * a :], cells[len(cells) - 1 - len(line) :], cells[-1]
    for u in range(len(line)):
        coefficient = line[u]
        for i in range(n):
            argument[i] = (argument[i] if u else 0.0) + coefficient * predictors[u, i]
    per_spread = 1 / spread
    for i in range(n if law >= NORMAL else 0):
        argument[i] = (own[0, i] - argument[i]) * own[1, i] * per_spread
    apply_law(law, argument, own, terms, n)


@leaf(*_MODEL)
def log_densities(law: int, rows: Array, lines: Array, spread: Array) -> Array:
    """Return the (k, n) table."""
    (k, d), log_spread = spread.shape, np.log(spread)
    table = np.empty((k, len(rows)))
    cells, terms = aligned((rows.shape[1] + 1, _BLOCK)), aligned((3, _BLOCK))
    for first in range(0, len(rows), _BLOCK):
        n = min(_BLOCK, len(rows) - first)
        _load(rows[first : first + n], cells)
        for j in range(k):
            for i in range(n):
                table[j, np.uint64(first + i)] = cells[3 * d, i]
        for a, j in np.ndindex(d, k):
            _terms(law, lines[j, a], spread[j, a], a, cells, terms, n)
            out, per_size = table[j, first:], log_spread[j, a]
            for i in range(n):
                out[i] += terms[0, i] - per_size * cells[3 * a + 2, i]
    return table


@inner
def _add_products(z: Array, terms: Array, gradient: Array, curvature: Array, n: int) -> None:
    """Add the sums of slope·z and of weight·z zᵀ. The row of densities serves as scratch."""
    for u in range(len(z)):
        slope = square = 0.0
        for i in range(n):
            terms[0, i] = scaled = terms[2, i] * z[u, i]
            slope += terms[1, i] * z[u, i]
            square += scaled * z[u, i]
        gradient[u] += slope
        curvature[u, u] += square
        for v in range(u):
            product = 0.0
            for i in range(n):
                product += terms[0, i] * z[v, i]
            curvature[u, v] += product
            curvature[v, u] = curvature[u, v]


@leaf(*_MODEL, MATRIX, reorder=True)
def derivatives(
    law: int, rows: Array, lines: Array, spread: Array, resp: Array
) -> tuple[Array, Array, Array]:
    """Return the gradient (k d, m), the curvature (k d, m, m) and the sizes (k d,), over `resp`.

    The m coordinates are the coefficients over the spread and, with a scale, its logarithm. The
    curvature is then that in (β/σ, 1/σ), where Q is concave. For the plain normal law the scale's
    entries leave out the sizes, beside which small squares would be lost.
    """
    k, d, p = lines.shape
    m = p + (law >= NORMAL)
    gradient, curvature, sizes = np.zeros((k * d, m)), np.zeros((k * d, m, m)), np.zeros(k * d)
    cells, terms = aligned((rows.shape[1] + 1, _BLOCK)), aligned((3, _BLOCK))
    z = cells[3 * d + 1 : 3 * d + 1 + m]
    for first in range(0, len(rows), _BLOCK):
        n = min(_BLOCK, len(rows) - first)
        _load(rows[first : first + n], cells)
        for a, j in np.ndindex(d, k):
            _terms(law, lines[j, a], spread[j, a], a, cells, terms, n)
            shares, size = resp[j, first:], 0.0
            for i in range(n):
                terms[1, i] *= shares[i]
                terms[2, i] *= shares[i]
                size += cells[3 * a + 2, i] * shares[i]
            sizes[j * d + a] += size
            _add_products(z, terms, gradient[j * d + a], curvature[j * d + a], n)
    for b in range(k * d if law > NORMAL else 0):
        gradient[b, p] -= sizes[b]
        curvature[b, p, p] += sizes[b]
    return gradient, curvature, sizes
