"""Least squares for b small blocks at once, where NumPy's calls would cost more than the sums."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf

_LEAST_PIVOT = 1e-13  # A smaller share of its diagonal entry is rounding error.


@leaf()
def move_origin(gram: Array, cross: Array, squares: Array, shift: Array) -> tuple[Array, Array]:
    """Return `cross`, (b, p), and `squares`, (b,), of the residuals after the lines `shift`."""
    new_cross, new_squares = np.empty(cross.shape), np.empty(len(squares))
    for b in range(len(gram)):
        fall = 0.0
        for u in range(gram.shape[1]):
            left = cross[b, u]
            for v in range(gram.shape[1]):
                left -= gram[b, u, v] * shift[b, v]
            new_cross[b, u] = left
            fall += shift[b, u] * (cross[b, u] + left)
        new_squares[b] = squares[b] - fall
    return new_cross, new_squares


@leaf()
def best_shift(gram: Array, cross: Array) -> Array:
    """Solve the normal equations. Along what no row shows, the shift is 0."""
    p = gram.shape[1]
    shift, system = np.empty(cross.shape), np.empty((p, p + 1))
    for b in range(len(gram)):
        for u in range(p):
            for v in range(u, p + 1):
                system[u, v] = gram[b, u, v] if v < p else cross[b, u]
        eliminate(system, shift[b], must_be_definite=False)
    return shift


@inner
def eliminate(system: Array, out: Array, must_be_definite: bool) -> bool:
    """Solve symmetric equations whose last column is the right side, and say whether it could.

    Unless they must be positive definite, an unknown with no pivot is 0.
    """
    d = len(system)
    for a in range(d):
        out[a] = _LEAST_PIVOT * abs(system[a, a]) + 1e-200
    for a in range(d):
        if not system[a, a] > out[a]:
            if must_be_definite:
                return False
            system[a, a] = np.inf
        for b in range(a + 1, d):
            factor, source, row = system[a, b] / system[a, a], system[a, b:], system[b, b:]
            for c in range(len(row)):
                row[c] -= factor * source[c]
    for a in range(d - 1, -1, -1):
        total = system[a, d]
        for b in range(a + 1, d):
            total -= system[a, b] * out[b]
        out[a] = total / system[a, a]
    return True
