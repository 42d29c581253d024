"""A tile packed into panels, and its normal log densities.

A panel is WIDE rows, stored column by column after a column of ones: (panels, 1 + d, WIDE).
"""

from typing import Any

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

_SPAN = 96  # Columns of a panel that stay in the first-level cache for all components.


@inner
def _shift(shifts: Any, a: int) -> int:
    return 0 if shifts is None else shifts[a] if len(shifts) else 0


@inner
def pack(rows: Array, origin: Array, panels: Array, p: int, shifts: Any = None) -> bool:
    """Fill a panel with its rows less the origin. Say if any cell was empty: those become 0.

    With `shifts`, each column lies so many rows further on than `rows` says.
    """
    n, d = rows.shape
    first, size, base = p * WIDE, min(WIDE, n - p * WIDE), (p * (1 + d) + 1) * WIDE
    store(panels, base - WIDE, all_wide(1.0))
    if size == WIDE and rows.strides[0] == 8:
        for a in range(d):
            store(panels, base + a * WIDE, load_wide(rows, (first + _shift(shifts, a), a)))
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
                panels[p, 1 + a, i] = rows[np.uint64(first + _shift(shifts, a) + i), a]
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
def fetch(rows: Array, first: int, low: int, high: int, shifts: Any = None) -> None:
    """Ask for the share from `low` to `high`, out of d, of the panel that begins at row `first`."""
    down, across = rows.strides
    by_columns = down == 8
    for a in range(low, high):
        at = (first + _shift(shifts, a)) * down + a * (across if by_columns else WIDE * 8)
        for line in range(0, WIDE * 8, 64):
            prefetch(rows, at + line)


@inner
def _independent(panels: Array, base: int, maps: Array, j: int, low: int, high: int) -> Any:
    """Return a panel's |z|^2 over some columns, given an intercept and a slope for each."""
    squares = all_wide(0.0)
    for a in range(low, high):
        at = np.uint64(a)  # Unsigned, so that Numba tests no sign.
        z = all_wide(maps[j, at, 0]) + all_wide(maps[j, at, 1]) * load_wide(panels, base + a * WIDE)
        squares = squares + z * z
    return squares


@inner
def _correlated(panels: Array, base: int, maps: Array, j: int) -> Any:
    """Return a panel's |z|^2. Three rows of the triangle share each load, after the odd ones."""
    squares, d = all_wide(0.0), maps.shape[1]
    for a in range(d % 3):
        z = all_wide(maps[j, a, 0])
        for b in range(a + 1):
            z = z + all_wide(maps[j, a, 1 + b]) * load_wide(panels, base + b * WIDE)
        squares = squares + z * z
    for third in range(d // 3):
        a0 = np.uint64(d % 3 + 3 * third)
        a1, a2 = a0 + np.uint64(1), a0 + np.uint64(2)
        z0, z1, z2 = all_wide(maps[j, a0, 0]), all_wide(maps[j, a1, 0]), all_wide(maps[j, a2, 0])
        for b in range(d % 3 + 3 * third + 3):
            x = load_wide(panels, base + b * WIDE)
            z0 = z0 + all_wide(maps[j, a0, 1 + b]) * x
            z1 = z1 + all_wide(maps[j, a1, 1 + b]) * x
            z2 = z2 + all_wide(maps[j, a2, 1 + b]) * x
        squares = squares + z0 * z0 + z1 * z1 + z2 * z2
    return squares


@leaf(ROWS, types.intp[::1], VECTOR, types.float64[:, :, ::1], VECTOR)
def log_densities(
    rows: Array, shifts: Array, origin: Array, maps: Array, log_peak: Array
) -> tuple[Array, Array, bool]:
    """Return the (k, n) table of log_peak - |z|^2 / 2, where z is `maps` times (1, row - origin),
    then the panels, and whether any cell was empty. Those count as lying at the origin.

    `maps` is lower triangular, (k, d, 1 + d), or for diagonal covariances (k, d, 2).
    """
    (n, d), (k, _, width) = rows.shape, maps.shape
    panels, table = aligned((-(-n // WIDE), 1 + d, WIDE)), aligned((k, n))
    held, span = np.empty((k, WIDE)), _SPAN if width == 2 else d
    has_gaps, n_spans = False, -(-d // span)
    share, ahead = -(-d // (k * n_spans)), WIDE * (2 + 16 // d)
    for p in range(len(panels)):
        has_gaps |= pack(rows, origin, panels, p, shifts)
        base, is_whole = (p * (1 + d) + 1) * WIDE, (p + 1) * WIDE <= n
        for turn in range(n_spans):
            low = turn * span
            for j in range(k):
                asked = (turn * k + j) * share  # Later rows arrive while these are worked on.
                fetch(rows, p * WIDE + ahead, asked, min(asked + share, d), shifts)
                if width == 2:
                    squares = _independent(panels, base, maps, j, low, min(low + span, d))
                else:
                    squares = _correlated(panels, base, maps, j)
                values = load_wide(held, j * WIDE) if low else all_wide(log_peak[j])
                values = values + all_wide(-0.5) * squares
                if is_whole and low + span >= d:
                    store(table, j * n + p * WIDE, values)
                else:
                    store(held, j * WIDE, values)
        for j in range(0 if is_whole else k):
            for i in range(n - p * WIDE):
                table[j, p * WIDE + i] = held[j, i]
    return table, panels, has_gaps
