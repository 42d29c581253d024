"""Leaves that work on the parameters and sums of normal components, once for each pass.

Sums are those of 1, x, and either the squares of x or the upper triangle of xx', row by row.
"""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf

LOG_2PI = 1.8378770664093453


@inner
def _is_as_before(stack: Array, j: int) -> bool:
    for a in range(stack.shape[1]):
        for b in range(a + 1):
            if stack[j, a, b] != stack[j - 1, a, b]:
                return False
    return True


@leaf(reorder=True)
def factorise(covariance: Array, whitener: Array, precision: Array, log_peak: Array) -> bool:
    """Fill each lower-triangular W with W'W = P = inverse covariance, and the log density at the
    mean. W and P come in as zeros, or empty if they are not wanted. Return whether every
    covariance is positive definite.
    """
    k, d, _ = covariance.shape
    root = np.empty((d, d))
    for j in range(k):
        if j and _is_as_before(covariance, j):
            log_peak[j] = log_peak[j - 1]
            for a in range(d if len(whitener) else 0):
                for b in range(d):
                    whitener[j, a, b] = whitener[j - 1, a, b]
                    precision[j, a, b] = precision[j - 1, a, b]
            continue
        log_peak[j] = -0.5 * d * LOG_2PI
        for a in range(d):
            lower = root[a]
            for b in range(a + 1):
                rest, other = covariance[j, a, b], root[b]
                for c in range(b):
                    rest -= lower[c] * other[c]
                if b == a and not 0.0 < rest < np.inf:
                    return False
                lower[b] = np.sqrt(rest) if b == a else rest / other[b]
            log_peak[j] -= np.log(lower[a])
            if not len(whitener):
                continue
            inverse = whitener[j, a]
            inverse[a] = 1.0 / lower[a]
            for b in range(a):
                factor, other = lower[b] * inverse[a], whitener[j, b]
                for c in range(b + 1):
                    inverse[c] -= factor * other[c]
            for b in range(a + 1):
                factor, target = inverse[b], precision[j, b]
                for c in range(a + 1):
                    target[c] += factor * inverse[c]
    return True


@leaf(reorder=True)
def choose_origins(mean: Array, sharpness: Array, reach: float, origins: Array) -> bool:
    """Give each component an origin within squared distance `reach`, in units of 1 / `sharpness`.

    The first choice is one origin near the sharpest components; one too far from it lends its
    mean to itself and its neighbours. Return whether all share one origin.
    """
    k, d = mean.shape
    for a in range(d):
        moment = total = 0.0
        for j in range(k):
            moment += sharpness[j, a] * mean[j, a]
            total += sharpness[j, a]
        for j in range(k):
            origins[j, a] = moment / total
    shared = True
    for j in range(k):
        for lender in range(j, -2, -1):
            distance = 0.0
            for a in range(d):
                origins[j, a] = origins[lender, a] if lender >= 0 else mean[j, a]
                distance += sharpness[j, a] * (mean[j, a] - origins[j, a]) ** 2
            if distance <= reach:
                break
            shared = False
    return shared


@leaf()
def centre_moments(raw: Array, origins: Array, mean: Array, scatter: Array, noise: Array) -> None:
    """Turn sums into means, scatter about them, and the scatter's rounding error.

    `scatter` is (k, d, d), or (k, d, 1) for the diagonal alone.
    """
    k, d, width = scatter.shape
    for j in range(k):
        inverse = 1.0 / raw[j, 0] if raw[j, 0] > 0.0 else 0.0
        at = 1 + d
        for a in range(d):
            offset = raw[j, 1 + a] * inverse
            mean[j, a] = origins[j, a] + offset
            noise[j, a] = 1e-13 * abs(raw[j, at])
            if width == 1:
                scatter[j, a, 0] = raw[j, at] - offset * raw[j, 1 + a]
                at += 1
                continue
            for b in range(a, d):
                scatter[j, a, b] = scatter[j, b, a] = raw[j, at] - offset * raw[j, 1 + b]
                at += 1


@leaf(reorder=True)
def whitening_maps(whitener: Array, mean: Array, origins: Array) -> Array:
    """Return the maps from (1, x - origin) to whitened rows, as kernels.panels takes them.

    `whitener` is (k, d, d), or (k, d, 1) for the diagonal alone.
    """
    k, d, width = whitener.shape
    maps = np.zeros((k, d, 1 + width))
    for j in range(k):
        for a in range(d):
            for b in range(min(a + 1, width)):
                column = a if width == 1 else b
                maps[j, a, 0] -= whitener[j, a, b] * (mean[j, column] - origins[j, column])
                maps[j, a, 1 + b] = whitener[j, a, b]
    return maps


@leaf()
def is_clear(stack: Array, floor: Array, noise: Array, counts: Array, relative: float) -> bool:
    """Say whether each covariance stays positive definite with its variances lowered by `floor`,
    by its `noise` over its count, and by a `relative` part. `stack` is (k, d, d) or (k, d, 1).
    """
    k, d, width = stack.shape
    excess, unwanted = np.empty((k * d // width, width, width)), np.empty((0, 0, 0))
    for j in range(k):
        for a in range(d):
            block, row = (j, a) if width > 1 else (j * d + a, 0)
            for b in range(width):
                excess[block, row, b] = stack[j, a, b]
            excess[block, row, row] *= 1.0 - relative
            excess[block, row, row] -= floor[a] + noise[j, a] / counts[j]
    return factorise(excess, unwanted, unwanted, np.empty(len(excess)))
