"""Leaves for empty cells under correlated Gaussians.

The complete-data pass runs with each empty cell at the origin, and these correct it. With P the
precision and m a row's empty columns, those cells have covariance inverse(P_mm) and a mean that
takes one row of P each, so the cost follows the number of empty cells and not their patterns.

A bundle of NARROW components goes through together, as the last axis of each array. Results are
packed row after row: m entries of `fill` and m * m of `spread` for each.
"""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import ROWS, VECTOR, inner, leaf
from emstep.kernels.elementary import log
from emstep.kernels.lanes import NARROW, aligned, all_narrow, load_narrow, store
from emstep.kernels.quadratic import LOG_2PI


@leaf(ROWS, VECTOR)
def list_gaps(rows: Array, origin: Array) -> tuple[Array, Array, Array]:
    """Return the rows less the origin, with 0 in empty cells; those cells' columns, row by row; and
    for each row that has any: its number, its m, and where its `fill` and its `spread` begin.

    That list is in order of m, which lets the processor foresee the loops over it.
    """
    n, d = rows.shape
    centred, sizes, places = np.empty((n, d)), np.empty(n, np.intp), np.zeros(d + 2, np.intp)
    columns = np.empty(n * d + 1, np.uint32)
    first = 0
    for i in range(n):
        m = 0
        for a in range(d):
            value = rows[i, a] - origin[a]
            centred[i, a] = value if value == value else 0.0
            columns[np.uint64(first + m)] = a
            m += value != value
        sizes[i], first = m, first + m
        places[m + 1] += 1
    n_complete = places[1]
    for m in range(d):
        places[m + 1] += places[m]
    listed, first, at = np.empty((n, 4), np.intp), 0, 0
    for i in range(n):
        m = sizes[i]
        to = places[m]
        listed[to, 0], listed[to, 1], listed[to, 2], listed[to, 3] = i, m, first, at
        places[m], first, at = to + 1, first + m, at + m * m
    return centred, columns[:first], listed[n_complete:]


@inner
def _invert(matrices: Array, at: int, m: int, pivots: Array, first: int) -> None:
    """Invert the m by m matrix that begins at entry `at`, in place, by Gauss-Jordan elimination."""
    for p in range(m):
        top = (at + p * m) * NARROW
        store(pivots, (first + p) * NARROW, load_narrow(matrices, top + p * NARROW))
        inverse = all_narrow(1.0) / load_narrow(matrices, top + p * NARROW)
        store(matrices, top + p * NARROW, all_narrow(1.0))
        for v in range(0, m * NARROW, NARROW):
            store(matrices, top + v, load_narrow(matrices, top + v) * inverse)
        for u in range(m):
            if u != p:
                row = (at + u * m) * NARROW
                factor = load_narrow(matrices, row + p * NARROW)
                store(matrices, row + p * NARROW, all_narrow(0.0))
                for v in range(0, m * NARROW, NARROW):
                    rest = load_narrow(matrices, row + v) - factor * load_narrow(matrices, top + v)
                    store(matrices, row + v, rest)


@leaf()
def condition(
    centred: Array,
    columns: Array,
    listed: Array,
    pull: Array,
    precision: Array,
    members: Array,
    table: Array,
) -> tuple[Array, Array, Array]:
    """Return `fill` and `spread`, the law of the empty cells measured from the origin, and what
    they add to each listed row's log density at the mean. Correct the `members` rows of `table`.

    `pull` is the precision times the mean's offset from the origin.
    """
    d, n_pairs = centred.shape[1], 0
    for row in range(len(listed)):
        n_pairs += listed[row, 1] ** 2
    fill, spread = aligned((len(columns), NARROW)), aligned((n_pairs, NARROW))
    logs, slopes = aligned((len(columns), NARROW)), aligned((d, NARROW))
    gains, peak_change = aligned((len(listed), NARROW)), aligned((len(listed), NARROW))
    for row in range(len(listed)):
        i, m, first, at = listed[row, 0], listed[row, 1], listed[row, 2], listed[row, 3]
        for u in range(m):
            c = columns[np.uint64(first + u)]
            slope = load_narrow(pull, c * NARROW)
            for b in range(d):
                entry = load_narrow(precision, (c * d + b) * NARROW)
                slope = slope - entry * all_narrow(centred[i, b])
            store(slopes, u * NARROW, slope)
            for v in range(m):
                entry = load_narrow(precision, (c * d + columns[np.uint64(first + v)]) * NARROW)
                store(spread, (at + u * m + v) * NARROW, entry)
        _invert(spread, at, m, logs, first)
        for u in range(m):
            mean = all_narrow(0.0)
            for v in range(m):
                entry = load_narrow(spread, (at + u * m + v) * NARROW)
                mean = mean + entry * load_narrow(slopes, v * NARROW)
            store(fill, (first + u) * NARROW, mean)
        # In this form, an error in the inverse matters only in the second order.
        gain = all_narrow(0.0)
        for u in range(m):
            c = columns[np.uint64(first + u)]
            slope = load_narrow(slopes, u * NARROW)
            for v in range(m):
                entry = load_narrow(precision, (c * d + columns[np.uint64(first + v)]) * NARROW)
                slope = slope - all_narrow(0.5) * entry * load_narrow(fill, (first + v) * NARROW)
            gain = gain + slope * load_narrow(fill, (first + u) * NARROW)
        store(gains, row * NARROW, gain)
    flat = logs.reshape(logs.size)
    for cell in range(flat.size):
        flat[cell] = 0.5 * (LOG_2PI - log(flat[cell]))
    for row in range(len(listed)):
        first, peak = listed[row, 2], all_narrow(0.0)
        for cell in range(first, first + listed[row, 1]):
            peak = peak + load_narrow(logs, cell * NARROW)
        store(peak_change, row * NARROW, peak)
    for lane in range(len(members)):
        own = table[members[lane]]
        for row in range(len(listed)):
            own[np.uint64(listed[row, 0])] += gains[row, lane] + peak_change[row, lane]
    return fill, spread, peak_change


@leaf()
def weights_of(weights: Array, members: Array, listed: Array) -> Array:
    """Return the members' weights for each listed row, with 0 in the spare lanes."""
    out = aligned((len(listed), NARROW))
    for row in range(len(listed)):
        store(out, row * NARROW, all_narrow(0.0))
        for lane in range(len(members)):
            out[row, lane] = weights[np.uint64(members[lane]), np.uint64(listed[row, 0])]
    return out


@leaf()
def gap_sums(
    centred: Array,
    columns: Array,
    listed: Array,
    fill: Array,
    spread: Array,
    weights: Array,
    spread_weights: Array,
) -> tuple[Array, Array]:
    """Return what the empty cells add to the sums of x, and a matrix which, with its transpose,
    they add to the sums of xx'.
    """
    d = centred.shape[1]
    linear, half = aligned((d, NARROW)), aligned((d * d, NARROW))
    linear.fill(0.0)
    half.fill(0.0)
    for row in range(len(listed)):
        i, m, first, at = listed[row, 0], listed[row, 1], listed[row, 2], listed[row, 3]
        spread_weight = load_narrow(spread_weights, row * NARROW)
        for u in range(m):
            c = columns[np.uint64(first + u)]
            weighted = load_narrow(weights, row * NARROW) * load_narrow(fill, (first + u) * NARROW)
            store(linear, c * NARROW, load_narrow(linear, c * NARROW) + weighted)
            for b in range(d):
                to = (c * d + b) * NARROW
                store(half, to, load_narrow(half, to) + weighted * all_narrow(centred[i, b]))
            for v in range(m):
                second = weighted * load_narrow(fill, (first + v) * NARROW)
                second = second + spread_weight * load_narrow(spread, (at + u * m + v) * NARROW)
                to = (c * d + columns[np.uint64(first + v)]) * NARROW
                store(half, to, load_narrow(half, to) + all_narrow(0.5) * second)
    return linear, half.reshape(d, d, NARROW)


@leaf(reorder=True)
def expected_excess(
    columns: Array, listed: Array, shift: Array, spread: Array, precision: Array, out: Array
) -> None:
    """For one component, add to each row of `out` its empty cells' expected squared length under
    `precision`, less their number, when they have the mean `shift`.
    """
    for row in range(len(listed)):
        i, m, first, at = listed[row, 0], listed[row, 1], listed[row, 2], listed[row, 3]
        out[i] -= m
        for u in range(first, first + m):
            for v in range(first, first + m):
                out[i] += precision[columns[u], columns[v]] * (spread[at] + shift[u] * shift[v])
                at += 1
