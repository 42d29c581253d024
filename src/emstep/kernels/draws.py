"""From uniform and standard normal draws to those of a model."""

import numpy as np

from emstep.arrays import Array, Random
from emstep.kernels.compiler import leaf


@leaf()
def pick(weights: Array, uniforms: Array) -> Array:
    """Turn draws from [0, 1) into places among `weights`, by a table that skips the search."""
    limits, size = weights.cumsum(), min(len(uniforms), 64 * len(weights))
    last = len(weights) - 1
    while weights[last] == 0:
        last -= 1
    guide, j = np.empty(size, np.intp), 0
    for at in range(size):
        while j < last and limits[j] <= at / size * limits[last]:
            j += 1
        guide[at] = j
    picked = np.empty(len(uniforms), np.intp)
    for i, uniform in enumerate(uniforms):
        j = guide[min(int(uniform * size), size - 1)]
        while j < last and limits[j] <= uniform * limits[last]:
            j += 1
        picked[i] = j
    return picked


@leaf()
def standard_normals(rng: Random, n: int, d: int) -> Array:
    """Return `rng.standard_normal((n, d))`. Numba's build of it is three times as quick."""
    return np.asarray(rng.standard_normal((n, d)))


@leaf(reorder=True)
def colour(rows: Array, components: Array, mean: Array, roots: Array) -> None:
    """Give standard normal rows, in place, their components' means and covariances.

    `roots` is lower triangular, (k, d, d), or (k, d, 1) for the diagonal alone.
    """
    d, width = roots.shape[1:]
    for i, j in enumerate(components):
        for a in range(d - 1, -1, -1):
            total = roots[j, a, min(a, width - 1)] * rows[i, a]
            for b in range(a if width > 1 else 0):
                total += roots[j, a, b] * rows[i, b]
            rows[i, a] = mean[j, a] + total
