"""Leaves for factor analysis, which take no (d, d) array and make no copy of the rows."""

import numpy as np
import scipy.linalg  # noqa: F401  `np.dot` in a leaf uses its BLAS, which `Workers` must find.
from numba import types

from emstep.arrays import Array
from emstep.kernels.compiler import MATRIX, ROWS, VECTOR, inner, leaf
from emstep.kernels.lanes import WIDE, aligned, all_wide, load_wide, store, total
from emstep.kernels.panels import fetch, pack

_LEAP = 1e3


@leaf(ROWS, VECTOR, MATRIX, MATRIX, VECTOR, types.float64[:, :], VECTOR)
def project(
    rows: Array,
    mean: Array,
    regression: Array,
    loadings: Array,
    precisions: Array,
    factors: Array,
    distances: Array,
) -> bool:
    """Give each row's `factors`, (n, q), and its squared Mahalanobis distance from the mean.

    The factors are the row less the mean, times `regression`, (d, q). The distance is their squared
    length plus that of the residuals, weighted by `precisions`: a sum in which nothing cancels.
    Either array may have no rows, if it is not wanted.
    Returns whether any cell is empty or huge, in which case the results are void.
    """
    (n, d), q = rows.shape, factors.shape[1]
    panel, found = aligned((1, 1 + d, WIDE)), aligned((q + 1, WIDE))
    share = -(-d // q) if d < 100 else 0
    for first in range(0, n, WIDE):
        if pack(rows[first:], mean, panel, 0):
            return True
        squares = all_wide(0.0)
        for f in range(q):
            # Later rows arrive from memory while these are worked on.
            fetch(rows, first + 2 * WIDE, f * share, min(f * share + share, d))
            factor = all_wide(0.0)
            for a in range(d):
                factor = factor + all_wide(regression[a, f]) * load_wide(panel, (1 + a) * WIDE)
            store(found, f * WIDE, factor)
            squares = squares + factor * factor
        sizes = squares
        for a in range(d):
            residual = load_wide(panel, (1 + a) * WIDE)
            sizes = sizes + residual * residual
            for f in range(q if len(distances) else 0):
                residual = residual - all_wide(loadings[a, f]) * load_wide(found, f * WIDE)
            squares = squares + all_wide(precisions[a]) * residual * residual
        if not total(sizes + squares) < 1e250:
            return True
        store(found, q * WIDE, squares)
        _keep(found, q, distances, first)
        for f in range(q):
            _keep(found, f, factors[:, f], first)
    return False


@inner
def _keep(found: Array, row: int, out: Array, first: int) -> None:
    if first + WIDE <= len(out) and out.strides[0] == 8:
        store(out, first, load_wide(found, row * WIDE))
    else:
        for i in range(min(WIDE, len(out) - first)):
            out[first + i] = found[row, i]


@leaf()
def sweep_uniquenesses(
    root: Array, uniqueness: Array, axes: Array, floor: Array, way: Array
) -> float:
    """Maximise over each uniqueness in turn. Set `way` to their changes, as shares of themselves.

    The data's covariance is root @ root.T. In units of the noise, where every uniqueness is now 1,
    it is S, and the model's precision P is I - axes @ axes.T. Adding t to uniqueness a is
    best at t = ((PSP)_aa - P_aa) / P_aa², and changes P by rank one (Zhao, Yu and Jiang, 2008).
    A column whose `floor` is NaN is held. Returns the fall in -2 L / n, to first order.
    """
    (d, r), q, units = root.shape, axes.shape[1], 1 / np.sqrt(uniqueness)
    scores, middle = np.dot(axes.T * units, root), np.eye(q)
    pull, residual, gain = np.empty(q), np.empty(r), 0.0
    way.fill(0.0)
    for a in range(d):
        precision, unit = 1.0, units[a]
        for i in range(r):
            residual[i] = root[a, i] * unit
        for f in range(q):
            summed, axis = 0.0, axes[a, f]
            for g in range(q):
                summed += middle[f, g] * axes[a, g]
            pull[f] = summed
            precision -= summed * axis
            for i in range(r):
                residual[i] -= axis * scores[f, i]
        if floor[a] != floor[a] or not precision > 0.0:
            continue
        slope = np.dot(residual, residual) - precision
        way[a] = max(slope / precision**2, floor[a] / uniqueness[a] - 1)
        gain += way[a] * slope
        if way[a] > _LEAP:
            break  # It left the boundary. The update below would lose too many digits.
        size = way[a] / (1.0 + way[a] * precision)
        for f in range(q):
            step = size * pull[f]
            for g in range(q):
                middle[f, g] += step * pull[g]
            for i in range(r):
                scores[f, i] -= step * residual[i]
    return gain
