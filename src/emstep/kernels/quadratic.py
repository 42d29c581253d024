"""Leaves that work on the parameters and sums of normal components, once for each pass.

Sums are those of 1, x, and either the squares of x or the upper triangle of xx', row by row.
A stack of matrices is (k, d, d), or (k, d, 1) for their diagonals alone.
"""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf

LOG_2PI = 1.8378770664093453
LEAST = 1e-290


@inner
def _take_earlier(rows: Array, root: Array, a: int, is_lower: bool) -> None:
    """Take `root[:a, a] @ rows[:a]` from the lower or the upper triangle's part of row a.

    Four rows go at a time, which spares most stores. Unsigned indices need no test of sign.
    """
    low, high, last = np.uint64(0 if is_lower else a), len(rows), a - 1
    for b in range(0, a, 4):
        x, y, z = min(b + 1, last), min(b + 2, last), min(b + 3, last)
        p, q, r, s = root[b, a], root[x, a] * (x > b), root[y, a] * (y > x), root[z, a] * (z > y)
        for c in range(low, np.uint64(z + 1 if is_lower else high)):
            rows[a, c] -= p * rows[b, c] + q * rows[x, c] + r * rows[y, c] + s * rows[z, c]


@inner
def cholesky(root: Array, mend: bool) -> float:
    """Turn a matrix's upper triangle into U, where U'U is the matrix. Return its log determinant.

    That is NaN unless it is positive definite. With `mend`, a singular one counts as just above.
    """
    logs = 0.0
    for a in range(len(root)):
        least = (1e-15 * abs(root[a, a]) + LEAST) * mend
        _take_earlier(root, root, a, False)
        is_sound = least < root[a, a] < np.inf
        if not is_sound and not mend:
            return np.nan
        pivot = np.sqrt(root[a, a] if is_sound else least)
        factor = is_sound / pivot
        for b in range(np.uint64(a), np.uint64(len(root))):
            root[a, b] *= factor
        root[a, a], logs = pivot, logs + 2 * np.log(pivot)
    return logs


@inner
def _repeats(stack: Array, j: int) -> bool:
    if not 0 < j < len(stack):
        return False
    for a in range(stack.shape[1]):
        for b in range(min(a + 1, stack.shape[2])):
            if stack[j, a, b] != stack[j - 1, a, b]:
                return False
    return True


@leaf(reorder=True)
def factorise(stack: Array, whitener: Array, log_peak: Array) -> bool:
    """Fill the zeros of each lower-triangular W whose W'W is the inverse covariance, and the log
    density at the mean. Return whether every covariance is positive definite.
    """
    k, d, width = stack.shape
    root, logs = np.empty((width, width)), 0.0
    for j in range(k):
        lower = whitener[j]
        if _repeats(stack, j):
            for a in range(d):
                for b in range(width):
                    lower[a, b] = whitener[j - 1, a, b]
        elif width == 1:
            logs = 0.0
            for a in range(d):
                lower[a, 0], logs = 1.0 / np.sqrt(stack[j, a, 0]), logs + np.log(stack[j, a, 0])
        else:
            for a in range(d):
                for b in range(a + 1):
                    root[b, a] = stack[j, a, b]
            logs = cholesky(root, False)
            for a in range(d):
                _take_earlier(lower, root, a, True)
                lower[a, a] = factor = 1.0 / root[a, a]
                for b in range(a):
                    lower[a, b] *= factor
        if not abs(logs) < np.inf:
            return False
        log_peak[j] = -0.5 * (d * LOG_2PI + logs)
    return True


@leaf(reorder=True)
def is_clear(stack: Array, floor: Array, noise: Array, counts: Array, relative: float) -> bool:
    """Say whether each covariance stays positive definite with its variances lowered by `floor`,
    by its `noise` over its count, and by a `relative` part. Equal ones are tested once.
    """
    k, d, width = stack.shape
    is_full = width > 1
    root, least, is_waiting = np.empty((width, width)), np.empty(d), False
    for j in range(k):
        for a in range(d):
            own = (1.0 - relative) * stack[j, a, a * is_full] - floor[a] - noise[j, a] / counts[j]
            least[a] = least[a] if is_waiting and least[a] < own else own
            if not 0.0 < own < np.inf:
                return False
        is_waiting = _repeats(stack, j + 1)
        if is_waiting or not is_full:
            continue
        for a in range(d):
            for b in range(a):
                root[b, a] = stack[j, a, b]
            root[a, a] = least[a]
        if np.isnan(cholesky(root, False)):
            return False
    return True


@leaf(reorder=True)
def place(mean: Array, whitener: Array, reach: float, origins: Array, maps: Array) -> bool:
    """Give each component an origin within `reach` squared standard deviations, and fill the zeros
    of its map from (1, x - origin) to whitened rows. Return whether all share one origin.

    The first choice is one origin near the sharpest components; one too far from it lends its
    mean to itself and its neighbours.
    """
    k, d, width = whitener.shape
    is_full, sharpness = width > 1, np.empty((k, d))
    for a in range(d):
        moment = total = 0.0
        for j in range(k):
            own = 0.0
            for b in range(a, d if is_full else a + 1):
                own += whitener[j, b, a * is_full] ** 2
            sharpness[j, a], moment, total = own, moment + own * mean[j, a], total + own
        for j in range(k):
            origins[j, a] = moment / total
    is_shared = True
    for j in range(k):
        for lender in range(j, -2, -1):
            distance = 0.0
            for a in range(d):
                origins[j, a] = origins[lender, a] if lender >= 0 else mean[j, a]
                distance += sharpness[j, a] * (mean[j, a] - origins[j, a]) ** 2
            if distance <= reach:
                break
            is_shared = False
        for a in range(d):
            for b in range(min(a + 1, width)):
                column = b if is_full else a
                maps[j, a, 0] -= whitener[j, a, b] * (mean[j, column] - origins[j, column])
                maps[j, a, 1 + b] = whitener[j, a, b]
    return is_shared


@leaf()
def centre_moments(raw: Array, origins: Array, mean: Array, scatter: Array, noise: Array) -> None:
    """Turn (sums, k) into means, a stack of scatter about them, and its rounding error."""
    k, d, width = scatter.shape
    for j in range(k):
        inverse = 1.0 / raw[0, j] if raw[0, j] > 0.0 else 0.0
        at = 1 + d
        for a in range(d):
            offset = raw[1 + a, j] * inverse
            mean[j, a] = origins[j, a] + offset
            noise[j, a] = 1e-13 * abs(raw[at, j])
            if width == 1:
                scatter[j, a, 0] = raw[at, j] - offset * raw[1 + a, j]
                at += 1
                continue
            for b in range(a, d):
                scatter[j, a, b] = scatter[j, b, a] = raw[at, j] - offset * raw[1 + b, j]
                at += 1
