"""Least squares for b small blocks at once, where NumPy's calls would cost more than the sums."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf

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
    """Solve the normal equations by elimination. Along what no row shows, the shift is 0."""
    p = gram.shape[1]
    shift, rest = np.empty(cross.shape), np.empty((p, p + 1))
    for b in range(len(gram)):
        for u in range(p):
            for v in range(u, p + 1):
                rest[u, v] = gram[b, u, v] if v < p else cross[b, u]
            least = _LEAST_PIVOT * gram[b, u, u] + 1e-200
            for w in range(u):
                share = rest[w, u] / rest[w, w]
                for v in range(u, p + 1):
                    rest[u, v] -= share * rest[w, v]
            rest[u, u] = rest[u, u] if rest[u, u] > least else np.inf
        for u in range(p - 1, -1, -1):
            left = rest[u, p]
            for v in range(u + 1, p):
                left -= rest[u, v] * shift[b, v]
            shift[b, u] = left / rest[u, u]
    return shift
