"""Weighted sums of the products of columns, over the panels of `kernels.panels`.

The products are made in registers as they are needed. Written out for BLAS, they would be d / 2
times the size of the tile, and moving them would take longer than the arithmetic.
"""

from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf
from emstep.kernels.lanes import (
    NARROW,
    WIDE,
    add_totals,
    aligned,
    all_narrow,
    load_narrow,
    plus_products,
    store,
)

_MOST = NARROW  # Components at a time: three sums for each fill three quarters of the registers.
_BATCH = 512 // WIDE  # Panels whose weights stay in the first-level cache together.
_BATCH_CELLS = 2**16  # And whose cells stay in the second.
_NEGLIGIBLE = 1e-22  # Of a component's total weight in the tile.
_SPARSE_FROM = 60  # Products in a row. With fewer, finding the rows costs more than it saves.


def _sweeper(size: int) -> Any:
    """Make the innermost loop, for `size` components or fewer."""
    smaller: Any = _sweeper(size - 1) if size > 1 else None

    @inner
    def sweep(x: Array, weights: Array, pairs: Array, sums: Array, first: int, k: int) -> None:
        if size > 1 and k < size:
            smaller(x, weights, pairs, sums, first, k)
            return
        zero, stride = all_narrow(0.0), sums.shape[1]
        for f in range(0, len(pairs), 3):
            a, b, c = pairs[f, 0] * WIDE, pairs[f, 1] * WIDE, pairs[f + 1, 0] * WIDE
            d, e, g = pairs[f + 1, 1] * WIDE, pairs[f + 2, 0] * WIDE, pairs[f + 2, 1] * WIDE
            u = v = w = (zero, zero, zero, zero, zero, zero, zero, zero)[:size]
            for p in range(len(x)):
                for part in range(4):
                    i, r = p * x.shape[1] * WIDE + part * NARROW, (4 * p + part) * size * NARROW
                    u = plus_products(u, weights, r, load_narrow(x, i + a) * load_narrow(x, i + b))
                    v = plus_products(v, weights, r, load_narrow(x, i + c) * load_narrow(x, i + d))
                    w = plus_products(w, weights, r, load_narrow(x, i + e) * load_narrow(x, i + g))
            add_totals(sums, f * stride + first, u)
            add_totals(sums, (f + 1) * stride + first, v)
            add_totals(sums, (f + 2) * stride + first, w)

    return sweep


_sweep, _sweep_one = _sweeper(_MOST), _sweeper(1)


@leaf()
def sum_products(panels: Array, weights: Array, shares: Array, pairs: Array) -> Array:
    """Return the (len(pairs), k) sums over rows of weight times the product of a pair of columns.

    `weights` is (k, n), and the number of `pairs` is a multiple of three. A row may be left out
    where its entry in `shares` is negligible. A small weight is not enough: under a heavy tail it
    goes with a large square.
    """
    (k, n), height = weights.shape, panels.shape[1]
    sums = np.zeros((len(pairs), k))
    batch = min(max(_BATCH_CELLS // (height * WIDE), 4), _BATCH)
    packed = aligned((batch * WIDE * _MOST,))
    if len(pairs) >= max(_SPARSE_FROM, 4 * height) and k > 2:
        least = np.empty(k)
        n_kept = _find_least(shares, least)
        if n_kept * (3.5 + 30 * height / len(pairs)) + k * 2 * WIDE < k * n:
            own = aligned((batch, height, WIDE))
            _sum_sparsely(panels, weights, shares, least, pairs, packed, own, sums)
            return sums
    groups = -(-k // _MOST)
    for p in range(0, len(panels), batch):
        some = panels[p : p + batch]
        for group in range(groups):
            first, last = k * group // groups, k * (group + 1) // groups
            _interleave(weights[first:last], p * WIDE, 4 * len(some), packed)
            _sweep(some, packed, pairs, sums, first, last - first)
    return sums


@inner
def _interleave(weights: Array, first: int, count: int, packed: Array) -> None:
    """Lay out `count` registers of weights from row `first` on, a register of each in turn."""
    k, n = weights.shape
    whole = min(count, (n - first) // NARROW)
    for j in range(k):
        for at in range(whole):
            store(packed, (at * k + j) * NARROW, load_narrow(weights, j * n + first + at * NARROW))
        for at in range(whole, count):
            store(packed, (at * k + j) * NARROW, all_narrow(0.0))
        for i in range(n - first - whole * NARROW if whole < count else 0):
            packed[(whole * k + j) * NARROW + i] = weights[j, first + whole * NARROW + i]


@inner
def _find_least(weights: Array, least: Array) -> int:
    """Fill in the size up to which each component's weights are negligible. Count the others."""
    n_kept = 0
    for j in range(len(weights)):
        own, total = weights[j], 0.0
        for i in range(len(own)):
            total += abs(own[i])
        least[j] = total = _NEGLIGIBLE * total
        for i in range(len(own)):
            n_kept += not abs(own[i]) <= total
    return n_kept


@inner
def _sum_sparsely(
    panels: Array,
    weights: Array,
    shares: Array,
    least: Array,
    pairs: Array,
    packed: Array,
    own: Array,
    sums: Array,
) -> None:
    """Give each component panels of its own, with only the rows that count for it."""
    (k, n), height = weights.shape, panels.shape[1]
    for j in range(k):
        size = 0
        for i in range(n):
            if not abs(shares[j, i]) <= least[j]:
                for a in range(height):
                    own[size // WIDE, a, size % WIDE] = panels[i // WIDE, a, i % WIDE]
                packed[size], size = weights[j, i], size + 1
            if size == len(own) * WIDE or (i == n - 1 and size):
                for at in range(size, size + -size % WIDE):
                    packed[at] = 0.0
                    for a in range(height):
                        own[at // WIDE, a, at % WIDE] = 0.0
                _sweep_one(own[: -(-size // WIDE)], packed, pairs, sums, j, 1)
                size = 0
