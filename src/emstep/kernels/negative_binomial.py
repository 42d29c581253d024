"""The negative binomial log density and its derivatives, exact up to the Poisson limit."""

import math

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf
from emstep.kernels.elementary import log
from emstep.kernels.laws import log1p

_SERIES_FROM = 15


@inner
def _series(x: float) -> tuple[float, float, float]:
    """Return log Γ(x) − (x − ½) log x + x up to a constant, ψ(x) − log x, and ψ′(x) − 1/x."""
    t = 1 / x
    u = t * t
    value = t * (1 / 12 - u * (1 / 360 - u * (1 / 1260 - u * (1 / 1680 - u / 1188))))
    first = -t / 2 - u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u / 132))))
    second = u * (1 / 2 + t * (1 / 6 - u * (1 / 30 - u * (1 / 42 - u * (1 / 30 - u * 5 / 66)))))
    return value, first, second


@leaf()
def _near_zero(size: float, out: Array) -> None:
    """Fill out[y] with what `_series` stands for at size + y, for the y where it is inexact."""
    out[_SERIES_FROM, 0], out[_SERIES_FROM, 1], out[_SERIES_FROM, 2] = _series(size + _SERIES_FROM)
    for y in range(_SERIES_FROM - 1, -1, -1):
        x = size + y
        if x >= _SERIES_FROM:
            out[y, 0], out[y, 1], out[y, 2] = _series(x)
            continue
        step = math.log1p(1 / x)
        out[y, 0] = out[y + 1, 0] + (x + 0.5) * step - 1
        out[y, 1] = out[y + 1, 1] + step - 1 / x
        out[y, 2] = out[y + 1, 2] + 1 / (x * x * (x + 1))


@leaf()
def _column(counts: Array, seen: Array, mean: float, size: float, out: Array) -> None:
    near = np.empty((_SERIES_FROM + 1, 3))
    _near_zero(size, near)
    for i in range(counts.size):
        out[0, i], out[1, i], out[2, i] = _series(counts[i] + size)
    for i in range(counts.size):
        y = np.uint64(min(counts[i], _SERIES_FROM))
        at = i if y < _SERIES_FROM else counts.size  # A spare place, and no branch to mispredict.
        out[0, at], out[1, at], out[2, at] = near[y, 0], near[y, 1], near[y, 2]
    value_0, first_0, second_0 = near[0]
    log_mean, per_total, per_size = math.log(mean), 1 / (size + mean), 1 / size
    for i in range(counts.size):
        y = counts[i]
        excess = (y - mean) * per_total
        log_ratio = log1p(excess) if excess > -0.5 else log((y + size) * per_total)
        value = (y + size) * log_ratio + y * (log_mean - 1) - 0.5 * log1p(y * per_size)
        slope = size * ((log_ratio - excess) + (out[1, i] - first_0))
        bend = -size * size * (out[2, i] - second_0 + excess * excess / (y + size)) - slope
        out[0, i] = seen[i] * (value + (out[0, i] - value_0))
        out[1, i], out[2, i] = seen[i] * slope, seen[i] * bend


@leaf()
def log_densities(features: Array, mean: Array, size: Array) -> tuple[Array, Array]:
    """Return the (k, n) table, and terms (k, d, 3, n + 1), for counts, seen and log factorials.

    A cell's terms are its log density plus log y!, and the first and minus the second derivative
    by log(size). Differences of log Γ would lose every digit of these when the size is large.
    """
    (k, d), n = mean.shape, features.shape[1]
    table, terms = np.empty((k, n)), np.empty((k, d, 3, n + 1))
    for j in range(k):
        for i in range(n):
            table[j, i] = -features[2 * d, i]
        for a in range(d):
            _column(features[a], features[d + a], mean[j, a], size[j, a], terms[j, a])
            for i in range(n):
                table[j, i] += terms[j, a, 0, i]
    return table, terms
