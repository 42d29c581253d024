"""Residuals of linear predictors, and the weighted sums that give Q's derivatives."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf

_BLOCK = 512  # Rows at a time, so that the predictors stay in the first-level cache.


@leaf(reorder=True)
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(left.size):
        total += left[i] * right[i]
    return total


@leaf()
def _multiply(left: Array, right: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] = left[i] * right[i]


@leaf()
def to_residuals(lines: Array, response: Array, seen: Array, spread: Array) -> None:
    """Turn `lines`, (k, d, n), into residuals over the `spread`, (k, d), or 0 where not seen."""
    for j, a in np.ndindex(spread.shape):
        line, values, kept, scale = lines[j, a], response[a], seen[a], 1 / spread[j, a]
        for i in range(line.size):
            line[i] = (values[i] - line[i]) * scale * kept[i]


@leaf()
def add_derivatives(
    resp: Array,
    slopes: Array,
    weights: Array,
    predictors: Array,
    residuals: Array,
    gradient: Array,
    curvature: Array,
) -> None:
    """Add the sums of resp·slope·z to `gradient`, and of resp·weight·z zᵀ to `curvature`.

    `gradient` is (k, d, m). z is the p predictors, and the residual too if m > p. `weights` is
    (k, d, n) or (1, d, n).
    """
    (k, d, m), (p, n) = gradient.shape, predictors.shape
    scratch = np.empty((3, _BLOCK))
    for first in range(0, n, _BLOCK):
        last = min(first + _BLOCK, n)
        size = last - first
        slope, weight, scaled = scratch[0, :size], scratch[1, :size], scratch[2, :size]
        for j, a in np.ndindex(k, d):
            _multiply(resp[j, first:last], slopes[j, a, first:last], slope)
            _multiply(resp[j, first:last], weights[j % len(weights), a, first:last], weight)
            for u in range(m):
                z = predictors[u, first:last] if u < p else residuals[j, a, first:last]
                gradient[j, a, u] += _dot(slope, z)
                _multiply(weight, z, scaled)
                curvature[j, a, u, u] += _dot(scaled, z)
                for v in range(u):
                    curvature[j, a, u, v] += _dot(scaled, predictors[v, first:last])
                    curvature[j, a, v, u] = curvature[j, a, u, v]
