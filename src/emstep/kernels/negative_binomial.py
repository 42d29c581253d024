"""The negative binomial log density and its derivatives, exact up to the Poisson limit.

A count's three terms are its log density plus log y!, and the first and minus the second derivative
by log(size). They are worked out once for each entry of a list of a tile's counts.
"""

import math

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf
from emstep.kernels.elementary import log, log1p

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


@inner
def _down(x: float, value: float, first: float, second: float) -> tuple[float, float, float]:
    """Turn those three at x + 1 into theirs at x, which is too small for the series."""
    step = math.log1p(1 / x)
    return value + (x + 0.5) * step - 1, first + step - 1 / x, second + 1 / (x * x * (x + 1))


@leaf()
def list_counts(counts: Array, seen: Array) -> tuple[Array, Array, Array]:
    """Return each cell's place in the list, (d, n), the list, and the bounds of its columns.

    Entry 0 stands for empty cells. A column's part counts up from 0, and then has each count that
    is large or has a fraction.
    """
    d, n = counts.shape
    places, bounds = np.empty((d, n), np.uint32), np.ones(d + 1, np.intp)
    listed = np.empty(1 + d * (n + n // 4 + _SERIES_FROM + 2))
    listed[0] = 0
    for a in range(d):
        first, largest, n_fractions = bounds[a], 0, 0
        for i in range(n):
            whole = int(min(counts[a, i], n + _SERIES_FROM))
            places[a, i], largest = first + whole if seen[a, i] else 0, max(largest, whole)
            n_fractions += whole != counts[a, i]
        top = max(min(largest, n // 4), _SERIES_FROM)
        end = first + top + 1
        listed[first:end] = np.arange(top + 1)
        for i in range(n if largest > top or n_fractions else 0):
            listed[end] = count = counts[a, i]
            is_apart = (count > top) | (np.floor(count) < count)
            places[a, i] = end if is_apart else places[a, i]
            end += is_apart
        bounds[a + 1] = end
    return places, listed[: bounds[d]], bounds


@leaf()
def _terms(
    counts: Array, mean: float, size: float, value: Array, first: Array, second: Array
) -> None:
    """Avoid differences of log Γ, which would lose every digit when the size is large."""
    for i in range(counts.size):
        value[i], first[i], second[i] = _series(counts[i] + size)
    for i in range(_SERIES_FROM - 1, -1, -1):
        if size + i < _SERIES_FROM:
            value[i], first[i], second[i] = _down(
                size + i, value[i + 1], first[i + 1], second[i + 1]
            )
    for i in range(_SERIES_FROM + 1, counts.size):
        x = size + counts[i]
        if x < _SERIES_FROM:  # A fraction.
            value[i], first[i], second[i] = _series(x + _SERIES_FROM)
            for by in range(_SERIES_FROM - 1, -1, -1):
                value[i], first[i], second[i] = _down(x + by, value[i], first[i], second[i])
    value_0, first_0, second_0 = value[0], first[0], second[0]
    log_mean, per_total, per_size = math.log(mean), 1 / (size + mean), 1 / size
    for i in range(counts.size):
        y = counts[i]
        excess = (y - mean) * per_total
        log_ratio = log1p(excess) if excess > -0.5 else log((y + size) * per_total)
        rough = (y + size) * log_ratio + y * (log_mean - 1) - 0.5 * log1p(y * per_size)
        slope = size * ((log_ratio - excess) + (first[i] - first_0))
        bend = -size * size * (second[i] - second_0 + excess * excess / (y + size)) - slope
        value[i], first[i], second[i] = rough + (value[i] - value_0), slope, bend


@leaf()
def log_densities(
    places: Array, listed: Array, bounds: Array, mean: Array, size: Array
) -> tuple[Array, Array]:
    """Return the (k, n) table without its log factorials, and the list's terms, (k, 3, entries)."""
    (k, d), n = mean.shape, places.shape[1]
    table, terms = np.zeros((k, n)), np.zeros((k, 3, len(listed)))
    for j in range(k):
        value, first, second = terms[j, 0], terms[j, 1], terms[j, 2]
        for a in range(d):
            own = slice(bounds[a], bounds[a + 1])
            _terms(listed[own], mean[j, a], size[j, a], value[own], first[own], second[own])
            for i in range(n):
                table[j, i] += value[places[a, i]]
    return table, terms


@leaf(reorder=True)
def sum_terms(places: Array, listed: Array, terms: Array, resp: Array) -> Array:
    """Return the sums over `resp` of 1, the count and the two derivatives, (4, k, d)."""
    sums = np.empty((4, len(resp), len(places)))
    for j in range(len(resp)):
        for a in range(len(places)):
            seen = total = slope = bend = 0.0
            for i in range(places.shape[1]):
                at, share = places[a, i], resp[j, i]
                seen, total = seen + share * (at > 0), total + share * listed[at]
                slope, bend = slope + share * terms[j, 1, at], bend + share * terms[j, 2, at]
            sums[0, j, a], sums[1, j, a], sums[2, j, a], sums[3, j, a] = seen, total, slope, bend
    return sums
