"""A tile packed into panels, and its normal log densities.

A panel is WIDE rows, stored column by column after a column of ones: (panels, 1 + d, WIDE).
"""

import numpy as np
from numba import types

from emstep.arrays import Array
from emstep.kernels.compiler import ROWS, VECTOR, inner, leaf
from emstep.kernels.lanes import (
    NARROW,
    WIDE,
    aligned,
    all_wide,
    four_columns,
    load_wide,
    prefetch,
    store,
    total,
)


@inner
def pack(rows: Array, origin: Array, panels: Array, p: int) -> bool:
    """Fill a panel with its rows less the origin. Say if any cell was empty: those become 0."""
    n, d = rows.shape
    first, size, base = p * WIDE, min(WIDE, n - p * WIDE), (p * (1 + d) + 1) * WIDE
    store(panels, base - WIDE, all_wide(1.0))
    if size == WIDE and rows.strides[0] == 8:
        for a in range(d):
            store(panels, base + a * WIDE, load_wide(rows, (first, a)))
    elif size == WIDE and rows.strides[1] == 8 and d >= 4:
        for i in range(0, WIDE, NARROW):
            for a in range(0, d, 4):
                a = min(a, d - 4)  # The last four may overlap the others.
                columns = four_columns(rows, first + i, a)
                for b in range(4):
                    store(panels, base + (a + b) * WIDE + i, columns[b])
    else:
        for a in range(d):
            store(panels, base + a * WIDE, all_wide(origin[a]))
            for i in range(size):
                panels[p, 1 + a, i] = rows[np.uint64(first + i), a]
    check = all_wide(0.0)
    for a in range(d):
        centred = load_wide(panels, base + a * WIDE) - all_wide(origin[a])
        store(panels, base + a * WIDE, centred)
        check = check + centred
    has_gaps = bool(np.isnan(total(check)))
    for a in range(1, 1 + d if has_gaps else 0):
        for i in range(WIDE):
            panels[p, a, i] = 0.0 if np.isnan(panels[p, a, i]) else panels[p, a, i]
    return has_gaps


@inner
def fetch(rows: Array, first: int, low: int, high: int) -> None:
    """Ask for the share from `low` to `high`, out of d, of the panel that begins at row `first`."""
    down, across = rows.strides
    by_columns = down < across
    for a in range(low, high):
        at = first * down + a * (across if by_columns else WIDE * 8)
        for line in range(0, WIDE * 8, 64):
            prefetch(rows, at + line)


@leaf(ROWS, VECTOR, types.float64[:, :, ::1], VECTOR)
def log_densities(
    rows: Array, origin: Array, maps: Array, log_peak: Array
) -> tuple[Array, Array, bool]:
    """Return the (k, n) table of log_peak - |z|^2 / 2, where z is `maps` times (1, row - origin),
    then the panels, and whether any cell was empty. Those count as lying at the origin.

    `maps` is lower triangular, (k, d rounded up to three, 1 + that), or for diagonal covariances
    (k, d, 2) with an intercept and a slope for each column.
    """
    (n, d), (k, depth, width) = rows.shape, maps.shape
    panels, table, spare = aligned((-(-n // WIDE), 1 + d, WIDE)), aligned((k, n)), np.empty(WIDE)
    has_gaps, share, ahead = False, -(-d // k), WIDE * (1 + 16 // d)
    for p in range(len(panels)):
        has_gaps |= pack(rows, origin, panels, p)
        base = p * (1 + d) * WIDE
        for j in range(k):
            # Later rows arrive from memory while these are worked on.
            fetch(rows, p * WIDE + ahead, j * share, min(j * share + share, d))
            squares = all_wide(0.0)
            for a in range(depth if width == 2 else 0):
                x = load_wide(panels, base + (1 + a) * WIDE)
                z = all_wide(maps[j, a, 0]) + all_wide(maps[j, a, 1]) * x
                squares = squares + z * z
            for third in range(0 if width == 2 else depth // 3):
                a0 = np.uint64(3 * third)
                a1, a2 = a0 + np.uint64(1), a0 + np.uint64(2)
                z0, z1 = all_wide(maps[j, a0, 0]), all_wide(maps[j, a1, 0])
                z2 = all_wide(maps[j, a2, 0])
                for b in range(1, min(3 * third + 4, 1 + d)):
                    x = load_wide(panels, base + b * WIDE)
                    z0 = z0 + all_wide(maps[j, a0, b]) * x
                    z1 = z1 + all_wide(maps[j, a1, b]) * x
                    z2 = z2 + all_wide(maps[j, a2, b]) * x
                squares = squares + z0 * z0 + z1 * z1 + z2 * z2
            values = all_wide(log_peak[j]) + all_wide(-0.5) * squares
            if (p + 1) * WIDE <= n:
                store(table, j * n + p * WIDE, values)
                continue
            store(spare, 0, values)
            for i in range(n - p * WIDE):
                table[j, p * WIDE + i] = spare[i]
    return table, panels, has_gaps
