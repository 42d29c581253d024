"""Paths of states through a Markov chain: the likeliest one, and random ones."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf
from emstep.kernels.lanes import NARROW

OPEN = -1  # In place of the state that follows the end of a sequence.


@leaf()
def trace_back(posts: Array, links: Array, moves: Array, state: int, path: Array) -> None:
    """Fill in the likeliest `path` that `state` follows, from a woven sweep in the algebra BEST.

    moves[j, i] is the log chance of the move from i to j.
    """
    k, m = len(posts), len(links) - 2
    # No posterior is above 0, so a state whose own is above its bar was entered from itself.
    bars = np.full(k, -np.inf)
    for j, i in np.ndindex(k, k):
        bars[j] = bars[j] if i == j else max(bars[j], moves[j, i] - max(moves[j, j], -1e300))
    for lane in range(NARROW - 1, -1, -1):
        for row in range(min(m, len(path) + 1 - lane * m), int(lane == 0), -1):
            if state == OPEN or not posts[state, row, lane] > bars[state]:
                best, source = -np.inf, 0
                for i in range(k):
                    value = posts[i, row, lane] + (0.0 if state == OPEN else moves[state, i])
                    best, source = (value, i) if value > best else (best, source)
                state = source
            path[lane * m + row - 2] = state
            state = state if links[row, lane] else OPEN


@leaf()
def count_moves(path: Array, bounds: Array, moves: Array) -> None:
    for s in range(len(bounds) - 1):
        for t in range(bounds[s] + 1, bounds[s + 1]):
            moves[path[t - 1], path[t]] += 1


@leaf()
def walk(cumulative: Array, bounds: Array, draws: Array) -> Array:
    """Turn uniform `draws` into paths. The last row of `cumulative` is the initial distribution."""
    path = np.empty(len(draws), np.intp)
    for s in range(len(bounds) - 1):
        state = len(cumulative) - 1
        for t in range(bounds[s], bounds[s + 1]):
            row = cumulative[state]
            path[t] = state = np.searchsorted(row, draws[t] * row[-1], side="right")
    return path
