"""Leaves for densities that are quadratic in the row: features, coefficients and moments.

Features are 1, x, and then either the squares of x or the upper triangle of xx', row by row.
"""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import MATRIX, ROWS, VECTOR, leaf

LOG_2PI = 1.8378770664093453


@leaf(ROWS, VECTOR, MATRIX)
def fill_features(rows: Array, origin: Array, out: Array) -> bool:
    """Fill `out`, whose height says which features it wants. Return whether a cell was empty.

    An empty cell is put at the origin.
    """
    n, d = rows.shape
    ones = out[0]
    for i in range(n):
        ones[i] = 1.0
    gaps = 0
    for a in range(d):
        target, shift = out[1 + a], origin[a]
        for i in range(n):
            target[i] = rows[i, a] - shift
        for i in range(n):
            empty = target[i] != target[i]
            gaps += empty
            target[i] = 0.0 if empty else target[i]
    at = 1 + d
    for a in range(d if len(out) > at else 0):
        for b in range(a, a + 1 if len(out) == 1 + 2 * d else d):
            left, right, target = out[1 + a], out[1 + b], out[at]
            for i in range(n):
                target[i] = left[i] * right[i]
            at += 1
    return gaps > 0


@leaf(reorder=True)
def factorise(covariance: Array, whitener: Array, precision: Array, log_peak: Array) -> bool:
    """Fill each lower-triangular W with W'W = P = inverse covariance, and the log density at the
    mean. W and P come in as zeros. Return whether every covariance is positive definite.
    """
    k, d, _ = covariance.shape
    root = np.empty((d, d))
    for j in range(k):
        log_peak[j] = -0.5 * d * LOG_2PI
        for a in range(d):
            lower, inverse = root[a], whitener[j, a]
            for b in range(a + 1):
                rest, other = covariance[j, a, b], root[b]
                for c in range(b):
                    rest -= lower[c] * other[c]
                if b == a and not 0.0 < rest < np.inf:
                    return False
                lower[b] = np.sqrt(rest) if b == a else rest / other[b]
            log_peak[j] -= np.log(lower[a])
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


@leaf(reorder=True)
def fill_coefficients(offset: Array, precision: Array, log_peak: Array, out: Array) -> None:
    """Fill `out` so that log density = out @ features, for means at `offset` from the origin."""
    k, d = offset.shape
    for j in range(k):
        out[j, 0] = log_peak[j]
        at = 1 + d
        for a in range(d):
            linear = 0.0
            for b in range(d):
                linear += precision[j, a, b] * offset[j, b]
            out[j, 1 + a] = linear
            out[j, 0] -= 0.5 * linear * offset[j, a]
            for b in range(a, d):
                out[j, at] = precision[j, a, b] * (-0.5 if a == b else -1.0)
                at += 1


@leaf()
def centre_moments(raw: Array, origins: Array, mean: Array, scatter: Array, noise: Array) -> None:
    """Turn sums of features into means, scatter about them, and the scatter's rounding error.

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
