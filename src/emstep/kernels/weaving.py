"""One tile of a hidden Markov chain, laid out for `sweep`.

The tile's n steps are woven at places 1 to n. Its sequences are bounds[s]:bounds[s + 1], of which
the first may have begun in an earlier tile and the last may go on in a later one. So places 0 and
n + 1 hold imagined steps, whose log densities are the *messages* from the tiles on either side.
"""

from typing import NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf
from emstep.kernels.elementary import exp
from emstep.kernels.lanes import NARROW, aligned, all_narrow, four_columns, store
from emstep.kernels.sweep import SCALED


class Loom(NamedTuple):
    """The arrays of one tile. All but `tops` are woven, and the last four are by state."""

    tops: Array  # Each step's largest log density, by which its cells are divided.
    links: Array
    weights: Array  # Of each step's sequence.
    divisors: Array  # Of the forward sweep.
    spare: Array
    cells: Array
    earlier: Array  # The forward sweep's posteriors.
    later: Array  # The backward sweep's.
    priors: Array


def loom_shape(k: int, n: int) -> tuple[int, int, int]:
    """Runs are an odd number of vectors long, or they would compete for sets of the cache."""
    return 5 + 4 * k, (-(-(n + 2) // NARROW**2) | 1) * NARROW + 2, NARROW


def loom_in(room: Array, n: int) -> Loom:
    return Loom(room[0].ravel()[:n], *room[1:5], *room[5:].reshape(4, -1, *room.shape[1:]))


@inner
def weave_densities(
    table: Array, before: Array, after: Array, algebra: int, loom: Loom, runs: Array
) -> None:
    (k, n), tops, line = table.shape, loom.tops, runs.reshape(runs.size)
    tops.fill(-np.inf)
    for j in range(k):
        row = table[j]
        for t in range(n):
            tops[t] = row[t] if row[t] > tops[t] else tops[t]
    for j in range(k):
        row, steps, cells = table[j], line[1:], loom.cells[j]
        line[0] = before[j] if len(before) else 0.0
        line[n + 1 :].fill(after[j] if len(after) else 0.0)
        for t in range(n):
            steps[t] = row[t] - tops[t] if tops[t] > -np.inf else 0.0
        for p in range(len(line) if algebra == SCALED else 0):
            line[p] = exp(line[p])
        for first in range(0, runs.shape[1], 4):
            for part, column in enumerate(four_columns(runs, 0, first)):
                store(cells, (1 + first + part) * NARROW, column)


@inner
def weave_sequences(
    bounds: Array, each: Array, is_entered: bool, goes_on: bool, links: Array, weights: Array
) -> None:
    m, end, usual = len(links) - 2, 1 + bounds[-1], each[0]
    for at in range(0, links.size, NARROW):
        store(links, at, all_narrow(1.0))
        store(weights, at, all_narrow(usual))
    for s in range(len(each)):
        links[_place(1 + bounds[s], m)] = is_entered and s == 0
        for p in range(1 + bounds[s], 1 + bounds[s + 1] if each[s] != usual else 0):
            weights[_place(p, m)] = each[s]
    for p in range(end, m * NARROW):
        links[_place(p, m)], weights[_place(p, m)] = goes_on and p == end, 0.0
    for lane in range(NARROW):
        links[-1, lane] = links[1, lane + 1] if lane + 1 < NARROW else 0.0
        weights[0, lane] = weights[-1, lane] = 0.0
    links[1, 0] = weights[1, 0] = 0.0


@inner
def _place(p: int, m: int) -> tuple[int, int]:
    return 1 + p % m, p // m


@leaf()
def unweave(woven: Array, out: Array) -> None:
    """Copy woven arrays into the rows of `out`, (any, n)."""
    m, n = woven.shape[1] - 2, out.shape[1]
    line = aligned((m * NARROW,))
    for j in range(len(out)):
        rows, steps, own = woven[j], line[1:], out[j]
        for first in range(0, m, NARROW):
            for lane in range(0, NARROW, 4):
                for part, run in enumerate(four_columns(rows, 1 + first, lane)):
                    store(line, (lane + part) * m + first, run)
        for t in range(n):
            own[t] = steps[t]
