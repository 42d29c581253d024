"""Leaves for empty cells under correlated Gaussians.

The complete-data pass runs with each empty cell at the origin, and these correct it. With P the
precision and m a row's empty columns, those cells have covariance inverse(P_mm) and a mean that
takes one row of P each, so the cost follows the number of empty cells and not their patterns.
Results are packed row after row: m entries of `fill` and m * m of `spread` for each.
"""

from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf
from emstep.kernels.elementary import log
from emstep.kernels.quadratic import LOG_2PI

_index: Any = np.uint64  # An unsigned index spares Numba's test for a negative one.


@leaf()
def list_gaps(rows: Array, starts: Array, columns: Array) -> int:
    """List row i's empty columns in columns[starts[i]:starts[i + 1]]. Return the sum of m * m."""
    n, d = rows.shape
    at = n_pairs = 0
    for i in range(n):
        for a in range(d):
            columns[_index(at)] = a
            at += rows[i, a] != rows[i, a]
        starts[i + 1] = at
        n_pairs += (at - starts[i]) ** 2
    return n_pairs


@leaf()
def centre(rows: Array, origin: Array, out: Array) -> None:
    for i in range(len(rows)):
        for a in range(len(origin)):
            value = rows[i, a] - origin[a]
            out[i, a] = value if value == value else 0.0


@leaf(reorder=True)
def condition(
    centred: Array,
    starts: Array,
    columns: Array,
    offset: Array,
    precision: Array,
    fill: Array,
    spread: Array,
    peak_change: Array,
    log_density: Array,
) -> None:
    """For one component, fill in the law of the empty cells and correct `log_density`.

    `centred` (n, d) and the mean's `offset` are measured from the origin, as is `fill`.
    """
    n, d = centred.shape
    pull, slope = np.zeros(d), np.empty(d)
    for a in range(d):
        for b in range(d):
            pull[a] += precision[a, b] * offset[b]
    at = 0
    for i in range(n):
        first = starts[i]
        m = starts[i + 1] - first
        if m == 0:
            continue
        for u in range(m):
            c = _index(columns[_index(first + u)])
            total = pull[c]
            for b in range(d):
                total -= precision[c, b] * centred[i, b]
            slope[u] = total
            for v in range(m):
                spread[_index(at + u * m + v)] = precision[c, _index(columns[_index(first + v)])]
        log_volume = 0.0
        for p in range(m):  # Gauss-Jordan elimination, in place.
            diagonal = _index(at + p * m + p)
            log_volume += log(spread[diagonal])
            inverse = 1.0 / spread[diagonal]
            spread[diagonal] = 1.0
            for v in range(m):
                spread[_index(at + p * m + v)] *= inverse
            for u in range(m):
                if u != p:
                    factor = spread[_index(at + u * m + p)]
                    spread[_index(at + u * m + p)] = 0.0
                    for v in range(m):
                        spread[_index(at + u * m + v)] -= factor * spread[_index(at + p * m + v)]
        gain = 0.0
        for u in range(m):
            total = 0.0
            for v in range(m):
                total += spread[_index(at + u * m + v)] * slope[v]
            fill[_index(first + u)] = total
            gain += total * slope[u]
        if m > 1:  # In this form, an error in the inverse matters only in the second order.
            gain *= 2.0
            for u in range(m):
                c = _index(columns[_index(first + u)])
                for v in range(m):
                    product = fill[_index(first + u)] * fill[_index(first + v)]
                    gain -= product * precision[c, _index(columns[_index(first + v)])]
        peak_change[i] = 0.5 * (m * LOG_2PI - log_volume)
        log_density[i] += peak_change[i] + 0.5 * gain
        at += m * m


@leaf(reorder=True)
def add_gap_moments(
    centred: Array,
    starts: Array,
    columns: Array,
    fill: Array,
    spread: Array,
    weights: Array,
    spread_weights: Array,
    raw: Array,
) -> None:
    """Add what the empty cells contribute to one component's sums of features."""
    n, d = centred.shape
    half = np.zeros((d, d))  # The second moments are this plus its transpose.
    at = 0
    for i in range(n):
        first = starts[i]
        m = starts[i + 1] - first
        for u in range(m):
            c = _index(columns[_index(first + u)])
            weighted = weights[i] * fill[_index(first + u)]
            raw[_index(1) + c] += weighted
            for b in range(d):
                half[c, b] += weighted * centred[i, b]
            for v in range(m):
                cell = _index(first + v)
                second = weighted * fill[cell] + spread_weights[i] * spread[_index(at + u * m + v)]
                half[c, _index(columns[cell])] += 0.5 * second
        at += m * m
    at = 1 + d
    for a in range(d):
        for b in range(a, d):
            raw[at] += half[a, b] + half[b, a]
            at += 1


@leaf(reorder=True)
def expected_distance(
    starts: Array, columns: Array, shift: Array, spread: Array, precision: Array
) -> Array:
    """Return each row's expected squared length, under `precision`, of cells at mean `shift`."""
    out = np.zeros(len(starts) - 1)
    at = 0
    for i in range(len(out)):
        for u in range(starts[i], starts[i + 1]):
            for v in range(starts[i], starts[i + 1]):
                out[i] += precision[columns[u], columns[v]] * (spread[at] + shift[u] * shift[v])
                at += 1
    return out
