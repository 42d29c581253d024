"""Filtering and smoothing one woven tile of a hidden Markov chain, by `sweep`.

Each job is one leaf, since threads that often need the interpreter wait for one another.
"""

import numpy as np
import scipy.linalg  # noqa: F401  `np.dot` in a leaf uses its BLAS, which `Workers` must find.

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf
from emstep.kernels.elementary import exp, log
from emstep.kernels.lanes import NARROW, aligned, all_narrow, load_narrow, store
from emstep.kernels.softmax import softmax
from emstep.kernels.sweep import LOGS, NEVER, SCALED, advance, sweep
from emstep.kernels.weaving import Loom, unweave, weave_densities, weave_sequences

_BLOCK = 1024  # Steps whose posteriors stay in cache while every move is counted.
# Numba would compile a leaf anew for each plain integer constant that it is called with.
_SCALED, _LOGS, _ON, _BACK = np.array([SCALED, LOGS, 1, -1], np.intp)


@leaf()
def forward(
    table: Array,
    bounds: Array,
    weights: Array,
    given: tuple[Array, ...],
    log_initial: Array,
    matrix: Array,
    algebra: int,
    loom: Loom,
) -> None:
    """Fill the loom from (k, n) log densities, which are overwritten. See `Trellis` on `given`."""
    before, after, guess = given
    for s in range(len(before) > 0, len(weights)):
        for j in range(len(table)):
            table[j, bounds[s]] += log_initial[j]
    weave_densities(table, before, after, algebra, loom, aligned((NARROW, len(loom.links) - 2)))
    weave_sequences(bounds, weights, len(before) > 0, len(after) > 0, loom.links, loom.weights)
    out = loom.earlier, loom.priors, loom.divisors
    sweep(loom.cells, loom.links, matrix, algebra, _ON, guess, out)


@leaf()
def _sweep_back(loom: Loom, reverse: Array, algebra: int) -> None:
    out = loom.later, loom.priors, loom.spare
    sweep(loom.cells, loom.links, reverse, algebra, _BACK, np.empty(0), out)


@leaf()
def smooth_scaled(loom: Loom, reverse: Array, resp: Array) -> Array:
    """Fill `resp`, (k, n), and return the expected transitions, both times the weights."""
    k, size, earlier, priors = len(resp), loom.links.size, loom.earlier, loom.priors
    _sweep_back(loom, reverse, _SCALED)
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
    _sweep_back(loom, reverse, _LOGS)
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
