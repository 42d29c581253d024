"""The one recursion of a hidden Markov chain, on several runs of steps at once.

A step must wait for the one before it, so a tile is cut into NARROW runs, each in one lane of a
vector. Step p is then at [1 + p % m, p // m] of a *woven* array, (m + 2, NARROW), whose first and
last rows are margins. Every run begins from a guess, and is then redone from where the run before
it ended, until it meets its earlier self. A chain that forgets its past does so in a few dozen
steps. One that never does takes NARROW rounds, so the result is exact either way.

The recursion is the same forwards and backwards, and in each of three algebras:

- SCALED multiplies probabilities, of which one below e**-500 of the largest counts as zero. That is
  exact to rounding if no log transition is below `LOG_LEAST_SCALED`, since the likeliest state
  then feeds all others by far more.
- LOGS is for other chains, where a state may be all but impossible now and yet the only way to
  explain what follows.
- BEST is LOGS with only the best way into each state, as Viterbi's algorithm needs.
"""

from typing import Any, TypeAlias

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf
from emstep.kernels.elementary import exp, log
from emstep.kernels.lanes import NARROW, aligned, all_narrow, larger, load_narrow, store

SCALED, LOGS, BEST = range(3)
LOG_LEAST_SCALED = -138.0  # About 1e-60.
NEVER = -1e300  # Stands for the logarithm of 0, so that differences stay numbers.
_BURST = 16  # The fewest steps between looks at whether the runs have met their earlier selves.
_index: Any = np.uint64  # An unsigned index spares Numba's test for a negative one.

Out: TypeAlias = tuple[Array, Array, Array]


@leaf()
def sweep(
    cells: Array, links: Array, matrix: Array, algebra: int, way: int, guess: Array, out: Out
) -> None:
    """Run the recursion forwards if `way` is 1, or backwards if it is -1.

    Args:
        cells: Woven densities, or their logarithms, for each of k states.
        links: Woven; 1 where a step follows the one before it, and 0 where a sequence opens.
        matrix: [i, j] weighs the move from state i to j. Its width is padded to a multiple of 4.
        guess: The posteriors before each run, k × NARROW laid flat, if they are known; else empty.
        out: Woven arrays for each step's k posteriors, k priors and one divisor. A prior is the
            posterior of the step before times `matrix`, or 1 where there is no link. A posterior
            is the prior times the cell, over the divisor: the sum of those products or, in
            logarithms, the largest.
    """
    k, m = len(cells), len(links) - 2
    before, after = (0, m + 1) if way > 0 else (m + 1, 0)
    posts, earlier = out[0], np.empty((k, NARROW))
    for j in range(k):
        own = load_narrow(guess, j * NARROW) if len(guess) else all_narrow(1 / k)
        store(posts[j], before * NARROW, own)
        store(posts[j], after * NARROW, all_narrow(1 / k))
    for turn in range(NARROW):
        done = 0
        while done < m:
            first = before + way * (done + 1)
            done = min(done + max(_BURST, done // 2), m) if turn else m
            last = before + way * done
            for j in range(k):
                store(earlier, j * NARROW, load_narrow(posts[j], last * NARROW))
            advance(cells, links, matrix, algebra, first, last, way, out)
            if turn and _have_met(posts, last, earlier, 0.0 if algebra == SCALED else 1.0):
                return
        _hand_over(posts, after - way, before, way)


@leaf()
def advance(
    cells: Array,
    links: Array,
    matrix: Array,
    algebra: int,
    first: int,
    last: int,
    way: int,
    out: Out,
) -> None:
    """Work out the rows from `first` to `last`, given the posteriors in the row before them."""
    k = len(cells)
    now, ahead = _ones(k), _ones(k)
    for j in range(k):
        store(now, j * NARROW, load_narrow(out[0][j], (first - way) * NARROW))
    rows, own_links = range(first, last + way, way), links[int(way < 0) :]
    if algebra == SCALED:
        _scaled_steps(cells, own_links, matrix, rows, out, now, ahead)
    else:
        n_moves = int(np.count_nonzero(matrix[:, :k] > -np.inf)) if algebra == LOGS else 0
        terms = _ones(n_moves)
        _log_steps(cells, own_links, matrix, rows, out, now, ahead, terms)


@leaf()
def _ones(n_vectors: int) -> Array:
    """Pad to four vectors, so that a loop over all entries has no slow remainder."""
    values = aligned(((n_vectors + -n_vectors % 4) * NARROW,))
    values.fill(1.0)
    return values


@inner
def _hand_over(posts: Array, end: int, margin: int, way: int) -> None:
    """Let each run begin where the one before it ended."""
    for j in range(len(posts)):
        for lane in range(max(way, 0), NARROW + min(way, 0)):
            posts[j, margin, lane] = posts[j, end, lane - way]


@inner
def _have_met(posts: Array, row: int, earlier: Array, unit: float) -> bool:
    for j in range(len(posts)):
        for lane in range(NARROW):
            value = posts[j, row, lane]
            if abs(value - earlier[j, lane]) > 1e-14 * (unit + abs(value)):
                return False
    return True


@inner
def _four(matrix: Array, i: int, j: int) -> Any:
    """Return matrix[i, j : j + 4], each entry in every lane."""
    w0, w1 = matrix[i, _index(j)], matrix[i, _index(j + 1)]
    w2, w3 = matrix[i, _index(j + 2)], matrix[i, _index(j + 3)]
    return all_narrow(w0), all_narrow(w1), all_narrow(w2), all_narrow(w3)


@inner
def _scaled_steps(
    cells: Array, links: Array, matrix: Array, rows: range, out: Out, now: Array, ahead: Array
) -> None:
    posts, priors, divisors = out
    k, size, one = len(cells), cells[0].size, all_narrow(1.0)
    scale = one  # `now` is left unscaled, so that no step waits for a division.
    for row in rows:
        for j in range(0, k, 4):
            s0 = s1 = s2 = s3 = all_narrow(0.0)
            for i in range(k):
                x, (w0, w1, w2, w3) = load_narrow(now, i * NARROW), _four(matrix, i, j)
                s0, s1, s2, s3 = s0 + w0 * x, s1 + w1 * x, s2 + w2 * x, s3 + w3 * x
            for part, sums in enumerate((s0, s1, s2, s3)):
                store(ahead, (j + part) * NARROW, sums)
        at, total = row * NARROW, all_narrow(0.0)
        link = load_narrow(links, at)
        for j in range(k):
            prior = load_narrow(ahead, j * NARROW) * (scale * link) + (one - link)
            joint = prior * load_narrow(cells, j * size + at)
            store(priors, j * size + at, prior)
            store(now, j * NARROW, joint)
            total = total + joint
        scale = one / total
        store(divisors, at, total)
        for j in range(k):
            store(posts, j * size + at, load_narrow(now, j * NARROW) * scale)


@inner
def _log_steps(
    cells: Array,
    links: Array,
    matrix: Array,
    rows: range,
    out: Out,
    now: Array,
    ahead: Array,
    terms: Array,
) -> None:
    """`terms` has room for every possible move, or is empty if only the best way counts."""
    posts, priors, divisors = out
    k, size, never = len(cells), cells[0].size, all_narrow(NEVER)
    for row in rows:
        _best_ways(now, matrix, ahead)
        if len(terms):
            _add_other_ways(now, matrix, ahead, terms)
        at, top = row * NARROW, never
        link = load_narrow(links, at)
        for j in range(k):
            prior = load_narrow(ahead, j * NARROW) * link
            joint = larger(prior + load_narrow(cells, j * size + at), never)
            store(priors, j * size + at, prior)
            store(now, j * NARROW, joint)
            top = larger(top, joint)
        store(divisors, at, top)
        for j in range(k):  # After an impossible step all are 0, so the chain begins afresh.
            post = load_narrow(now, j * NARROW) - top
            store(now, j * NARROW, post)
            store(posts, j * size + at, post)


@inner
def _best_ways(now: Array, matrix: Array, ahead: Array) -> None:
    for j in range(0, len(matrix), 4):
        s0 = s1 = s2 = s3 = all_narrow(NEVER)
        for i in range(len(matrix)):
            x, (w0, w1, w2, w3) = load_narrow(now, i * NARROW), _four(matrix, i, j)
            s0, s1 = larger(s0, x + w0), larger(s1, x + w1)
            s2, s3 = larger(s2, x + w2), larger(s3, x + w3)
        for part, best in enumerate((s0, s1, s2, s3)):
            store(ahead, (j + part) * NARROW, best)


@inner
def _add_other_ways(now: Array, matrix: Array, ahead: Array, terms: Array) -> None:
    """The exponentials, and then the logarithms, are each taken in one loop, which vectorises."""
    k, at = len(matrix), 0
    for j in range(k):
        for i in range(k):
            if matrix[i, j] > -np.inf:
                way = load_narrow(now, i * NARROW) + all_narrow(matrix[i, j])
                store(terms, at, way - load_narrow(ahead, j * NARROW))
                at += NARROW
    for at in range(len(terms)):
        terms[at] = exp(min(terms[at], 0.0))  # Only the padding can be above 0.
    at = 0
    for j in range(k):
        total = all_narrow(0.0)
        for i in range(k):
            if matrix[i, j] > -np.inf:
                total, at = total + load_narrow(terms, at), at + NARROW
        store(now, j * NARROW, total)
    for at in range(len(now)):
        ahead[at] += log(now[at])
