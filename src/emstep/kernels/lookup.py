"""Leaves for columns of categories, of which several share one code.

A row of `layout` describes a column: its `size`, which of a row's codes holds it, the least value
of that code, and a `stride`. Category c adds (c + 1) * stride to the code, and an empty cell adds
nothing. So one look-up serves several columns, and a register of components.
"""

from typing import Any

import numpy as np
from numba import types

from emstep.arrays import Array
from emstep.kernels.compiler import ROWS, VECTOR, inner, leaf
from emstep.kernels.lanes import NARROW, aligned, all_narrow, four_columns, load_narrow, store

_index: Any = np.uint64  # An unsigned index spares Numba's test for a negative one.
_BLOCK = 128  # Rows at a time, which stay in the first-level cache.


@leaf(ROWS, VECTOR, types.intp[:, ::1], types.int32[:, ::1])
def add_cells(cells: Array, lowest: Array, layout: Array, codes: Array) -> bool:
    """Add cells that count up from `lowest` to their codes. Say whether each was valid or NaN."""
    n_wrong, column, sums = 0, np.empty(_BLOCK), np.zeros(_BLOCK)
    for first in range(0, len(cells), _BLOCK):
        n = min(_BLOCK, len(cells) - first)
        for a in range(len(layout)):
            size, group, stride, low = layout[a, 0], layout[a, 1], layout[a, 3], lowest[a]
            for i in range(n):
                column[i] = cells[_index(first + i), a]
            for i in range(n):
                cell = column[i] - low
                n_wrong += (cell < 0) | (cell >= size) | (np.floor(column[i]) < column[i])
                sums[i] += (cell + 1) * stride if cell == cell else 0.0
            for i in range(0 if a + 1 < len(layout) and layout[a + 1, 1] == group else n):
                codes[_index(first + i), _index(group)] += np.int32(sums[i])
                sums[i] = 0.0
    return n_wrong == 0


@inner
def _n_codes(layout: Array) -> Any:
    return layout[-1, 2] + layout[-1, 3] * (layout[-1, 0] + 1)


@inner
def _spread(values: Array, layout: Array, by_code: Array, lanes: Array) -> None:
    """Give each code the sum of the values, (lanes, categories), of the categories in it."""
    category = 0
    for a in range(len(layout)):
        least, stride = layout[a, 2] * NARROW, layout[a, 3] * NARROW
        store(by_code, least, all_narrow(0.0))
        for digit in range(1, layout[a, 0] + 1):
            for lane in range(len(values)):
                lanes[lane] = values[lane, category]
            value = load_narrow(lanes, 0)
            for rest in range(least, least + stride, NARROW):
                store(by_code, rest + digit * stride, load_narrow(by_code, rest) + value)
            category += 1


@inner
def _collect(by_code: Array, layout: Array, out: Array, lanes: Array) -> None:
    """Give each category the sum over the codes that hold it, by running `_spread` backwards."""
    category = out.shape[1]
    for a in range(len(layout) - 1, -1, -1):
        least, stride = layout[a, 2] * NARROW, layout[a, 3] * NARROW
        for digit in range(layout[a, 0], 0, -1):
            total = all_narrow(0.0)
            for rest in range(least, least + stride, NARROW):
                count = load_narrow(by_code, rest + digit * stride)
                store(by_code, rest, load_narrow(by_code, rest) + count)
                total = total + count
            store(lanes, 0, total)
            category -= 1
            for lane in range(len(out)):
                out[lane, category] = lanes[lane]


@leaf()
def unpack(codes: Array, layout: Array) -> Array:
    """Return each cell's category, (n, d), or -1 where it is empty."""
    places, rest = np.empty((len(layout), len(codes)), np.int32), np.empty(len(codes))
    for a in range(len(layout)):
        size, group, least, stride = layout[a]
        for i in range(len(codes) if stride == 1 else 0):
            rest[i] = codes[i, _index(group)] - least
        per_digit = 1 / (size + 1)
        for i in range(len(codes)):
            higher = np.floor((rest[i] + 0.5) * per_digit)  # The half outweighs rounding error.
            places[a, i], rest[i] = rest[i] - higher * (size + 1) - 1, higher
    return places.T


@leaf()
def spell_out(places: Array, columns: Array, values: Array) -> Array:
    """Return (m, n) numbers for `places`, (d, n).

    Row u looks at `columns[u, 0]`. It is 0 where that is empty, `values[u, 1]` where it holds the
    category `columns[u, 1]`, and `values[u, 0]` elsewhere.
    """
    out = np.empty((len(columns), places.shape[1]))
    for u in range(len(columns)):
        own, category, miss, hit = places[columns[u, 0]], columns[u, 1], values[u, 0], values[u, 1]
        for i in range(len(own)):
            out[u, i] = hit if own[i] == category else miss if own[i] >= 0 else 0.0
    return out


@inner
def _places(codes: Array, i: int, at: int) -> Any:
    """Return where the codes of rows i to i + 3 lie in a table. The last row stands in for more."""
    last = len(codes) - 1
    return (
        codes[_index(min(i, last)), at] * NARROW,
        codes[_index(min(i + 1, last)), at] * NARROW,
        codes[_index(min(i + 2, last)), at] * NARROW,
        codes[_index(min(i + 3, last)), at] * NARROW,
    )


@inner
def _look_up(codes: Array, i: int, by_code: Array, sums: Array) -> None:
    s0 = s1 = s2 = s3 = all_narrow(0.0)
    for at in range(codes.shape[1]):
        c0, c1, c2, c3 = _places(codes, i, at)
        s0, s1 = s0 + load_narrow(by_code, c0), s1 + load_narrow(by_code, c1)
        s2, s3 = s2 + load_narrow(by_code, c2), s3 + load_narrow(by_code, c3)
    for row, total in enumerate((s0, s1, s2, s3)):
        store(sums, (i + row) * NARROW, total)


@leaf()
def sum_lookups(codes: Array, layout: Array, values: Array) -> Array:
    """Return the (k, n) sums of `values`, (k, categories of all columns), over each row's cells."""
    out, by_code = np.empty((len(values), len(codes))), aligned((_n_codes(layout) * NARROW,))
    sums, turned, lanes = aligned((_BLOCK, NARROW)), aligned((NARROW, _BLOCK)), np.zeros(NARROW)
    for j in range(0, len(values), NARROW):
        k = min(NARROW, len(values) - j)
        _spread(values[j : j + k], layout, by_code, lanes)
        for first in range(0, len(codes), _BLOCK):
            block = codes[first : first + _BLOCK]
            for i in range(0, len(block), 4):
                _look_up(block, i, by_code, sums)
            for lane in range(0, k, 4):
                for i in range(0, len(block), NARROW):
                    for step, column in enumerate(four_columns(sums, i, lane)):
                        store(turned, (lane + step) * _BLOCK + i, column)
            for lane in range(k):
                for i in range(len(block)):
                    out[j + lane, _index(first + i)] = turned[lane, i]
    return out


@inner
def _count(codes: Array, i: int, shares: Array, by_code: Array) -> None:
    s0, s1, s2, s3 = four_columns(shares, 0, i)
    for at in range(codes.shape[1]):
        c0, c1, c2, c3 = _places(codes, i, at)
        store(by_code, c0, load_narrow(by_code, c0) + s0)
        store(by_code, c1, load_narrow(by_code, c1) + s1)
        store(by_code, c2, load_narrow(by_code, c2) + s2)
        store(by_code, c3, load_narrow(by_code, c3) + s3)


@leaf()
def count_codes(codes: Array, layout: Array, weights: Array) -> Array:
    """Return the (k, categories of all columns) sums of `weights`, (k, n), over each's rows."""
    out, lanes = np.empty((len(weights), layout[:, 0].sum())), np.zeros(NARROW)
    by_code, shares = aligned((_n_codes(layout) * NARROW,)), aligned((NARROW, _BLOCK))
    for j in range(0, len(weights), NARROW):
        by_code.fill(0.0)
        for first in range(0, len(codes), _BLOCK):
            block = codes[first : first + _BLOCK]
            if first == 0 or len(block) < _BLOCK:
                shares.fill(0.0)
            for lane in range(min(NARROW, len(weights) - j)):
                for i in range(len(block)):
                    shares[lane, i] = weights[j + lane, _index(first + i)]
            for i in range(0, len(block), 4):
                _count(block, i, shares, by_code)
        _collect(by_code, layout, out[j : j + NARROW], lanes)
    return out


@leaf()
def draw_places(limits: Array, components: Array, uniforms: Array) -> Array:
    """Turn `uniforms`, (d, n), into categories, by their cumulative chances, (k, d, most)."""
    places = np.empty(uniforms.shape, np.intp)
    for a in range(len(uniforms)):
        for i in range(len(components)):
            j, place, count = _index(components[i]), 0, limits.shape[2]
            while count > 1:  # A binary search with no branch to mispredict.
                half = count // 2
                place += half * (limits[j, a, _index(place + half - 1)] <= uniforms[a, i])
                count -= half
            places[a, i] = place
    return places


@leaf()
def fill_likeliest(chances: Array, resp: Array, places: Array) -> None:
    """Replace each -1 in `places`, (d, n), with its likeliest category under `resp`, (k, n)."""
    for a in range(len(places)):
        for i in np.flatnonzero(places[a] < 0):
            best = -1.0
            for place in range(chances.shape[2]):
                chance = 0.0
                for j in range(len(chances)):
                    chance += resp[j, i] * chances[j, a, place]
                places[a, i] = place if chance > best else places[a, i]
                best = max(chance, best)
