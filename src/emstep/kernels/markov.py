"""Filtering, smoothing and decoding one tile of a hidden Markov chain, by `sweep`.

The tile's n steps are woven at places 1 to n. Its sequences are bounds[s]:bounds[s + 1], of which
the first may have begun in an earlier tile and the last may go on in a later one. So places 0 and
n + 1 hold imagined steps, whose log densities are the *messages* from the tiles on either side.

Each job is one leaf, since threads that often need the interpreter wait for one another.
"""

from typing import NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf
from emstep.kernels.elementary import exp, log
from emstep.kernels.lanes import NARROW, aligned, all_narrow, four_columns, load_narrow, store
from emstep.kernels.softmax import softmax
from emstep.kernels.sweep import LOGS, NEVER, SCALED, advance, sweep

_BLOCK = 1024  # Steps whose posteriors stay in cache while every move is counted.
# Numba would compile a leaf anew for each plain integer constant that it is called with.
_SCALED, _LOGS, _ON, _BACK = np.array([SCALED, LOGS, 1, -1], np.intp)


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


@leaf()
def forward(
    table: Array,
    bounds: Array,
    weights: Array,
    before: Array,
    after: Array,
    guess: Array,
    log_initial: Array,
    matrix: Array,
    algebra: int,
    loom: Loom,
) -> None:
    """Fill the loom from (k, n) log densities, which are overwritten. A message may be empty."""
    for s in range(len(before) > 0, len(weights)):
        for j in range(len(table)):
            table[j, bounds[s]] += log_initial[j]
    _weave_densities(table, before, after, algebra, loom, aligned((NARROW, len(loom.links) - 2)))
    _weave_sequences(bounds, weights, len(before) > 0, len(after) > 0, loom.links, loom.weights)
    out = loom.earlier, loom.priors, loom.divisors
    sweep(loom.cells, loom.links, matrix, algebra, _ON, guess, out)


@inner
def _weave_densities(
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
def _weave_sequences(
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


@leaf()
def scaled_scores(divisors: Array, tops: Array, out: Array) -> None:
    """Give each step's log density, given the earlier steps of its sequence."""
    unweave(divisors.reshape((1, *divisors.shape)), out.reshape((1, len(out))))
    for t in range(len(out)):
        out[t] = log(out[t]) + tops[t] if out[t] > 0 else np.nan


@leaf()
def smooth_scaled(loom: Loom, reverse: Array, resp: Array) -> Array:
    """Fill `resp`, (k, n), and return the expected transitions, both times the weights."""
    k, size, earlier, priors = len(resp), loom.links.size, loom.earlier, loom.priors
    sweep(
        loom.cells,
        loom.links,
        reverse,
        _SCALED,
        _BACK,
        np.empty(0),
        (loom.later, priors, loom.spare),
    )
    # sources[i] * transition[i, j] * later[j] is the chance of that move into a step.
    sources = loom.cells.reshape(k, size)
    sources[:, : 2 * NARROW] = 0.0
    for at in range(NARROW, size - NARROW, NARROW):
        total = all_narrow(0.0)
        for j in range(k):
            total = total + load_narrow(earlier, j * size + at) * load_narrow(priors, j * size + at)
        scale, link = load_narrow(loom.weights, at) / total, load_narrow(loom.links, at + NARROW)
        for j in range(k):
            share = load_narrow(earlier, j * size + at) * scale
            store(priors, j * size + at, share * load_narrow(priors, j * size + at))
            store(sources, j * size + at + NARROW, share * link)
    unweave(priors, resp)
    moves: Array = np.dot(sources, loom.later.reshape(k, size).T)
    for i in range(k):
        for j in range(k):
            moves[i, j] *= reverse[j, i]
    return moves


@leaf()
def smooth_logs(loom: Loom, reverse: Array, resp: Array) -> Array:
    """Do as `smooth_scaled` does, in logarithms."""
    k, size = len(resp), loom.links.size
    sweep(
        loom.cells,
        loom.links,
        reverse,
        _LOGS,
        _BACK,
        np.empty(0),
        (loom.later, loom.priors, loom.spare),
    )
    earlier, later = loom.earlier.reshape(k, size), loom.later.reshape(k, size)
    joint, totals = loom.priors.reshape(k, size), loom.spare.reshape(size)
    links, weights = loom.links.reshape(size), loom.weights.reshape(size)
    joint[:, :NARROW] = joint[:, -NARROW:] = 0.0
    for at in range(0, joint.size, NARROW):
        store(joint, at, load_narrow(joint, at) + load_narrow(earlier, at))
    softmax(joint, np.zeros(k), weights, totals, np.zeros(k))
    unweave(loom.priors, resp)
    moves = np.zeros((k, k))
    for first in range(NARROW, size - NARROW, _BLOCK):
        last = min(first + _BLOCK, size - NARROW)
        steps = totals[first:last], weights[first:last], links[first + NARROW :]
        for j, i in np.ndindex(k, k):
            if reverse[j, i] > -np.inf:
                source, target = earlier[i, first:last], later[j, first + NARROW :]
                moves[i, j] += _count_move(source, float(reverse[j, i]), target, *steps)
    return moves


@inner
def _count_move(
    source: Array, move: float, target: Array, totals: Array, weights: Array, links: Array
) -> float:
    count = 0.0
    for t in range(len(source)):
        count += weights[t] * links[t] * exp(min(source[t] + move + target[t] - totals[t], 0.0))
    return count


@leaf()
def message(posts: Array, row: int, lane: int, algebra: int) -> Array:
    """Return the logarithms of a woven posterior."""
    logs = np.empty(len(posts))
    for j in range(len(posts)):
        # A chance below this floor is lost beside the moves from the likeliest state.
        logs[j] = log(posts[j, row, lane] + 1e-100) if algebra == SCALED else posts[j, row, lane]
    return logs


@leaf()
def common_message(table: Array, matrix: Array, algebra: int) -> Array:
    """Filter a few steps from each state in turn, and return the message if all agree to rounding.

    Any other past gives a mixture of those k outcomes, and so agrees too. If not, it is empty.
    """
    (k, n), common = table.shape, np.empty(0)
    room = aligned((2 + 3 * k, 1 + n, NARROW))
    links, cells, posts = room[0], room[2 : 2 + k], room[2 + k : 2 + 2 * k]
    for t in range(n):
        top = NEVER
        for j in range(k):
            top = max(top, table[j, t])
        for j in range(k):
            cell = max(table[j, t], NEVER) - top
            store(cells[j], (1 + t) * NARROW, all_narrow(exp(cell) if algebra == SCALED else cell))
        store(links, (1 + t) * NARROW, all_narrow(1.0))
    certain, never = (1.0, 0.0) if algebra == SCALED else (0.0, NEVER)
    for first in range(0, k, NARROW):
        for j, lane in np.ndindex(k, NARROW):
            posts[j, 0, lane] = certain if j == min(first + lane, k - 1) else never
        advance(cells, links, matrix, algebra, _ON, n, _ON, (posts, room[2 + 2 * k :], room[1]))
        common = common if first else message(posts, n, first, algebra)
        for lane in range(NARROW):
            for j, value in enumerate(message(posts, n, lane, algebra)):
                if not abs(value - common[j]) < 1e-13:
                    return np.empty(0)
    return common


@leaf()
def trace_back(logs: Array, bounds: Array, into: Array, path: Array) -> None:
    """Fill in the likeliest `path`, from the (k, n) log chances of the best ways to each state.

    into[j, i] is the log chance of the move from i to j. Its last row is zeros, and is for the end
    of a sequence.
    """
    for s in range(len(bounds) - 1):
        t = bounds[s + 1] - 1
        state = _best_source(logs, t, into[-1])
        while t >= bounds[s]:
            moves, stay = into[state], state
            while state == stay and t >= bounds[s]:  # No step of one stay waits for another.
                path[t] = stay
                t -= 1
                state = _best_source(logs, max(t, 0), moves)


@inner
def _best_source(logs: Array, t: int, moves: Array) -> int:
    best, source = -np.inf, 0
    for i in range(len(moves)):
        value = logs[i, t] + moves[i]
        best, source = (value, i) if value > best else (best, source)
    return source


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
