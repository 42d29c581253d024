"""The two matrix products of a normal pass, on a tile packed into panels.

A panel is WIDE rows, stored column by column after a column of ones: (panels, 1 + d, WIDE).
The products of columns are made in registers as they are needed. Written out for BLAS, they would
be d / 2 times the size of the tile, and moving them would take longer than the arithmetic.
"""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import ROWS, VECTOR, leaf
from emstep.kernels.lanes import (
    NARROW,
    WIDE,
    aligned,
    all_narrow,
    all_wide,
    load_narrow,
    load_wide,
    store,
    total,
)

_BATCH = 512 // WIDE  # Panels whose responsibilities stay in the first-level cache together.


@leaf(ROWS, VECTOR)
def pack(rows: Array, origin: Array) -> tuple[Array, bool]:
    """Return the panels of `rows - origin`, and whether any cell was empty. Those become 0."""
    n, d = rows.shape
    panels = aligned((-(-n // WIDE), 1 + d, WIDE))
    check, by_rows = all_wide(0.0), d > 8 and rows.strides[1] < rows.strides[0]
    for p in range(len(panels)):
        first, size = p * WIDE, min(WIDE, n - p * WIDE)
        store(panels, p * (1 + d) * WIDE, all_wide(1.0))
        cells = panels[p, 1:]
        for a in range(d if size < WIDE else 0):
            store(cells, a * WIDE, all_wide(origin[a]))
        # Read the user's array in the order in which it lies in memory.
        for i in range(size if by_rows else 0):
            for a in range(d):
                cells[a, i] = rows[np.uint64(first + i), a]
        for a in range(0 if by_rows else d):
            for i in range(size):
                cells[a, i] = rows[np.uint64(first + i), a]
        for a in range(d):
            centred = load_wide(cells, a * WIDE) + all_wide(-origin[a])
            store(cells, a * WIDE, centred)
            check = check + centred
    has_gaps = bool(np.isnan(total(check)))
    flat = panels.reshape(panels.size)
    for at in range(flat.size if has_gaps else 0):
        flat[at] = flat[at] if flat[at] == flat[at] else 0.0
    return panels, has_gaps


@leaf()
def log_densities(panels: Array, maps: Array, log_peak: Array, n: int) -> Array:
    """Return the (k, n) table of log_peak - |z|^2 / 2, where z is `maps` times a row of a panel.

    `maps` is lower triangular, (k, d rounded up to three, 1 + that), or for diagonal covariances
    (k, d, 2) with an intercept and a slope for each column.
    """
    k, depth, width = maps.shape
    height = panels.shape[1]
    table, spare = np.empty((k, n)), np.empty(WIDE)
    for p in range(len(panels)):
        base = p * height * WIDE
        for j in range(k):
            squares = all_wide(0.0)
            for a in range(depth if width == 2 else 0):
                x = load_wide(panels, base + (1 + a) * WIDE)
                z = all_wide(maps[j, a, 0]) + all_wide(maps[j, a, 1]) * x
                squares = squares + z * z
            for third in range(0 if width == 2 else depth // 3):
                a0, a1, a2 = (
                    np.uint64(3 * third),
                    np.uint64(3 * third + 1),
                    np.uint64(3 * third + 2),
                )
                z0, z1 = all_wide(maps[j, a0, 0]), all_wide(maps[j, a1, 0])
                z2 = all_wide(maps[j, a2, 0])
                for b in range(1, min(3 * third + 4, height)):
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
    return table


@leaf()
def sum_products(panels: Array, weights: Array, pairs: Array) -> Array:
    """Return the (k, len(pairs)) sums over rows of weight times the product of a pair of columns.

    Twelve sums, for four components and three pairs, share each sweep over the rows.
    """
    (k, n), height, count = weights.shape, panels.shape[1], len(pairs)
    sums, packed = np.zeros((k + 3, count + 2)), aligned((-(-k // 4) * _BATCH, 4, WIDE))
    for first in range(0, len(panels), _BATCH):
        batch = min(_BATCH, len(panels) - first)
        for j in range(k + -k % 4):
            for p in range(batch):
                row, slot = (first + p) * WIDE, j // 4 * _BATCH + p
                is_whole = j < k and row + WIDE <= n
                values = load_wide(weights, j * n + row) if is_whole else all_wide(0.0)
                store(packed, (slot * 4 + j % 4) * WIDE, values)
                for i in range(n - row if j < k and not is_whole else 0):
                    packed[slot, j % 4, i] = weights[j, row + i]
        for f in range(0, count, 3):
            g, h = min(f + 1, count - 1), min(f + 2, count - 1)
            fa, fb, ga = pairs[f, 0] * WIDE, pairs[f, 1] * WIDE, pairs[g, 0] * WIDE
            gb, ha, hb = pairs[g, 1] * WIDE, pairs[h, 0] * WIDE, pairs[h, 1] * WIDE
            for j in range(0, k, 4):
                f0 = f1 = f2 = f3 = g0 = g1 = g2 = g3 = h0 = h1 = h2 = h3 = all_narrow(0.0)
                for p in range(batch):
                    for part in range(4):
                        x = (first + p) * height * WIDE + part * NARROW
                        w = (j * _BATCH + 4 * p) * WIDE + part * NARROW
                        u = load_narrow(panels, x + fa) * load_narrow(panels, x + fb)
                        v = load_narrow(panels, x + ga) * load_narrow(panels, x + gb)
                        t = load_narrow(panels, x + ha) * load_narrow(panels, x + hb)
                        r = load_narrow(packed, w)
                        f0, g0, h0 = f0 + r * u, g0 + r * v, h0 + r * t
                        r = load_narrow(packed, w + WIDE)
                        f1, g1, h1 = f1 + r * u, g1 + r * v, h1 + r * t
                        r = load_narrow(packed, w + 2 * WIDE)
                        f2, g2, h2 = f2 + r * u, g2 + r * v, h2 + r * t
                        r = load_narrow(packed, w + 3 * WIDE)
                        f3, g3, h3 = f3 + r * u, g3 + r * v, h3 + r * t
                for at, (u, v, t) in enumerate(
                    ((f0, g0, h0), (f1, g1, h1), (f2, g2, h2), (f3, g3, h3))
                ):
                    sums[j + at, f] += total(u)
                    sums[j + at, f + 1] += total(v)
                    sums[j + at, f + 2] += total(t)
    return sums[:k, :count].copy()
