"""Leaves for columns of categories, of which several share one code.

A row of `layout` describes a column: its `size`, which of a row's codes holds it, the least value
of that code, and a `stride`. Category c adds (c + 1) * stride to the code, and an empty cell adds
nothing. So one look-up serves several columns, and a register of components.
"""

from typing import Any

import numpy as np
from numba import types

from emstep.arrays import Array, Random
from emstep.kernels.compiler import ROWS, VECTOR, inner, leaf
from emstep.kernels.lanes import NARROW, aligned, all_narrow, load_narrow, store

_index: Any = np.uint64  # An unsigned index spares Numba's test for a negative one.
_BLOCK = 128  # Rows at a time, which stay in the first-level cache.


@leaf(ROWS, VECTOR, types.intp[:, ::1], types.int32[:, ::1])
def add_cells(cells: Array, lowest: Array, layout: Array, codes: Array) -> bool:
    """Add cells that count up from `lowest` to their codes. Say whether each was valid or NaN."""
    n_valid = 0
    for first in range(0, len(cells), _BLOCK):
        for a in range(len(layout)):
            size, group, stride, low = layout[a, 0], _index(layout[a, 1]), layout[a, 3], lowest[a]
            for i in range(first, min(first + _BLOCK, len(cells))):
                cell = cells[_index(i), a] - low
                digit = int(cell + 1) if (cell >= 0) & (cell < size) else 0
                n_valid += (cell != cell) | ((digit > 0) & (digit == cell + 1))
                codes[_index(i), group] += digit * stride
    return n_valid == cells.size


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
    places = np.empty((len(layout), len(codes)), np.int32)
    for a in range(len(layout)):
        size, group, least, stride = layout[a]
        # Products are quicker than divisions, and half a unit keeps them clear of rounding error.
        per_stride, per_digit = 1 / stride, 1 / (size + 1)
        for i in range(len(codes)):
            digits = np.floor((codes[i, _index(group)] - least + 0.5) * per_stride)
            places[a, i] = digits - np.floor((digits + 0.5) * per_digit) * (size + 1) - 1
    return places.T


@leaf()
def sum_lookups(codes: Array, layout: Array, values: Array) -> Array:
    """Return the (k, n) sums of `values`, (k, categories of all columns), over each row's cells."""
    (n, width), k = codes.shape, len(values)
    out, by_code = np.empty((k, n)), aligned((_n_codes(layout) * NARROW,))
    sums, lanes = aligned((_BLOCK * NARROW,)), np.zeros(NARROW)
    for j in range(0, k, NARROW):
        _spread(values[j : j + NARROW], layout, by_code, lanes)
        for first in range(0, n, _BLOCK):
            size = min(_BLOCK, n - first)
            for i in range(size):
                total = all_narrow(0.0)
                for at in range(width):
                    total = total + load_narrow(by_code, codes[_index(first + i), at] * NARROW)
                store(sums, i * NARROW, total)
            for lane in range(min(NARROW, k - j)):
                for i in range(size):
                    out[j + lane, _index(first + i)] = sums[_index(i * NARROW + lane)]
    return out


@leaf()
def count_codes(codes: Array, layout: Array, weights: Array) -> Array:
    """Return the (k, categories of all columns) sums of `weights`, (k, n), over each's rows."""
    (n, width), k = codes.shape, len(weights)
    out, by_code = np.empty((k, layout[:, 0].sum())), aligned((_n_codes(layout) * NARROW,))
    shares, lanes = aligned((_BLOCK * NARROW,)), np.zeros(NARROW)
    shares.fill(0.0)
    for j in range(0, k, NARROW):
        by_code.fill(0.0)
        for first in range(0, n, _BLOCK):
            size = min(_BLOCK, n - first)
            for lane in range(min(NARROW, k - j)):
                for i in range(size):
                    shares[_index(i * NARROW + lane)] = weights[j + lane, _index(first + i)]
            for i in range(size):
                share = load_narrow(shares, i * NARROW)
                for at in range(width):
                    place = codes[_index(first + i), at] * NARROW
                    store(by_code, place, load_narrow(by_code, place) + share)
        _collect(by_code, layout, out[j : j + NARROW], lanes)
    return out


@leaf()
def draw_places(limits: Array, components: Array, rng: Random, out: Array) -> None:
    """Fill `out`, (n, d), with categories whose cumulative chances are `limits`, (k, d, most)."""
    for i in range(len(out)):
        j = _index(components[i])
        for a in range(out.shape[1]):
            uniform, place, count = rng.random(), 0, limits.shape[2]
            while count > 1:  # A binary search with no branch to mispredict.
                half = count // 2
                place += half * (limits[j, a, _index(place + half - 1)] <= uniform)
                count -= half
            out[i, a] = place


@leaf()
def fill_likeliest(chances: Array, resp: Array, places: Array) -> None:
    """Replace each -1 in `places`, (n, d), with its likeliest category under `resp`, (k, n)."""
    k, d, most = chances.shape
    for i in range(len(places)):
        for a in range(d):
            best = -1.0
            for place in range(most if places[i, a] < 0 else 0):
                chance = 0.0
                for j in range(k):
                    chance += resp[j, i] * chances[j, a, place]
                places[i, a] = place if chance > best else places[i, a]
                best = max(chance, best)
