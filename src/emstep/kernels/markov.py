"""The recursions of a hidden Markov chain, over one tile of n steps.

`table` holds log densities, (k, n). The tile's sequences are bounds[s]:bounds[s + 1], of which
the first may have begun in an earlier tile and the last may go on in a later one. Other matrices
have a row for each step or state, padded to whole vectors.

Probabilities are scaled, and one below e**-500 of the largest counts as zero. That is exact to
rounding if every transition is at least `LEAST_PLAIN`, since the likeliest state then feeds all
others by far more. If not, the chain is `sparse`: a state may be all but impossible now and yet the
only way to explain what follows, so logarithms are kept too, and used for each state that faint.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from emstep.arrays import Array
from emstep.kernels.compiler import leaf
from emstep.kernels.elementary import exp, log
from emstep.kernels.lanes import NARROW, aligned, all_narrow, load_narrow, store
from emstep.kernels.lanes import total as lane_sum

LEAST_PLAIN = 1e-60
_RESCALE_BELOW = 1e-20
_FAINT = 1e-150
_BLOCK = 128
_inline = register_jitable(forceinline=True, error_model="numpy", _nrt=False)


@leaf()
def padded(n: int, k: int) -> Array:
    """Return n unset rows, padded from k entries to whole vectors that cross no cache line."""
    return aligned((n, k + -k % NARROW))


@_inline  # type: ignore[untyped-decorator]
def _product(rows: Array, t: int, matrix: Array, column: int) -> Any:
    """Return one vector of rows[t] @ matrix, which has an even number of rows."""
    k, width = matrix.shape
    even = all_narrow(rows[t, 0]) * load_narrow(matrix, column)
    odd = all_narrow(rows[t, 1]) * load_narrow(matrix, width + column)
    for half in range(1, k >> 1):
        i = 2 * half
        even = even + all_narrow(rows[t, i]) * load_narrow(matrix, i * width + column)
        odd = odd + all_narrow(rows[t, i + 1]) * load_narrow(matrix, (i + 1) * width + column)
    return even + odd


@_inline  # type: ignore[untyped-decorator]
def _sources(logs: Array, t: int, log_into: Array, j: int, shares: Array) -> tuple[float, float]:
    """Share the way into state j among the states at t. Return the shares' log unit and sum."""
    top, total = -np.inf, 0.0
    for i in range(len(shares)):
        shares[i] = logs[t, i] + log_into[j, i]
        top = max(top, shares[i])
    for i in range(len(shares)):
        shares[i] = exp(shares[i] - top) if shares[i] > top - 50 else 0.0
        total += shares[i]
    return top, total


@_inline  # type: ignore[untyped-decorator]
def _inverse(values: Array, at: int) -> Any:
    """Invert one vector. Its padding is 0, and stays finite."""
    return all_narrow(1.0) / (load_narrow(values, at) + all_narrow(1e-300))


@leaf()
def _densities(table: Array, out: Array, log_scales: Array) -> None:
    """Give each step's densities as multiples of its largest, whose log goes to `log_scales`."""
    k, n = table.shape
    scratch = np.empty(_BLOCK)
    for first in range(0, n, _BLOCK):
        last = min(first + _BLOCK, n)
        top, block = log_scales[first:last], out[first:last]
        top.fill(-1e300)
        for at in range(0, block.size, NARROW):
            store(block, at, all_narrow(0.0))
        for j in range(k):
            row = table[j, first:last]
            for t in range(len(row)):
                top[t] = row[t] if row[t] > top[t] else top[t]
        for j in range(k):
            row = table[j, first:last]
            for t in range(len(row)):
                scratch[t] = exp(row[t] - top[t])
            for t in range(len(row)):
                block[t, j] = scratch[t]


@leaf()
def forward(
    table: Array,
    bounds: Array,
    log_entry: Array,
    log_initial: Array,
    transition: Array,
    log_into: Array,
    sparse: bool,
    filtered: Array,
    ahead: Array,
    logs: Array,
    log_scales: Array,
) -> Array:
    """Filter, from `log_entry` at the tile's first step. Return the same for the next tile.

    filtered[t] is p(state at t, rows up to t), divided by exp(log_scales) of the steps up to t, and
    sums to 1 at each bound. `ahead` is filtered @ transition. `logs` is log(filtered), if `sparse`.
    """
    k, width = len(table), filtered.shape[1]
    log_prior, shares = np.empty(k), np.empty(k)
    leading = all_narrow(0.0)  # The first vector of ahead[t - 1], kept in a register.
    _densities(table, filtered, log_scales)
    for s in range(len(bounds) - 1):
        first, last = bounds[s], bounds[s + 1] - 1
        for j in range(k):
            log_prior[j] = log_initial[j] if s else log_entry[j]
        for t in range(first, last + 1):
            total = 0.0
            if sparse or t == first:
                top = -np.inf
                for j in range(k):
                    shares[j] = log_prior[j] + table[j, t]
                    top = max(top, shares[j])
                log_scales[t] = top
                for j in range(k):
                    shares[j] = shares[j] - top if top > -np.inf else 0.0
                    filtered[t, j] = exp(shares[j])
                    total += filtered[t, j]
                if sparse:
                    shift = log(total) if t == last else 0.0
                    for j in range(k):
                        logs[t, j] = shares[j] - shift
            else:
                joint = leading * load_narrow(filtered, t * width)
                store(filtered, t * width, joint)
                total = lane_sum(joint)
                for at in range(t * width + NARROW, (t + 1) * width, NARROW):
                    joint = load_narrow(ahead, at - width) * load_narrow(filtered, at)
                    store(filtered, at, joint)
                    total += lane_sum(joint)
            if total < _RESCALE_BELOW or t == last:
                log_scales[t] += math.log(total)
                for j in range(k):  # After an impossible row, the filter begins afresh.
                    filtered[t, j] = filtered[t, j] / total if total else 1 / k
            leading = _product(filtered, t, transition, 0)
            store(ahead, t * width, leading)
            for at in range(NARROW, width, NARROW):
                store(ahead, t * width + at, _product(filtered, t, transition, at))
            if sparse or t == table.shape[1] - 1:
                for j in range(k):
                    top, total = 0.0, ahead[t, j]
                    if sparse and total < _FAINT:
                        top, total = _sources(logs, t, log_into, j, shares)
                    log_prior[j] = top + log(total) if total else -np.inf
    return log_prior


@leaf()
def backward(
    bounds: Array,
    weights: Array,
    later: Array,
    reverse: Array,
    log_into: Array,
    sparse: bool,
    filtered: Array,
    ahead: Array,
    logs: Array,
    resp: Array,
) -> Array:
    """Fill `resp`, (k, n), with the smoothed probabilities. Return the expected transitions.

    Both are multiplied by the sequences' `weights`. `later` is the column of `resp` that follows
    the tile, or empty if its last sequence ends. `reverse` is the transposed transition matrix.
    `ahead` is overwritten.
    """
    k, width = len(resp), filtered.shape[1]
    scratch, divisors = padded(k + 2, k), ahead.reshape(-1)
    pairs, now, ratios = scratch[:k], scratch[k : k + 1], scratch[k + 1 :]
    scratch[:] = 0.0
    for at in range(len(divisors) if sparse else 0):
        divisors[at] = divisors[at] if divisors[at] >= _FAINT else np.inf
    counts, shares, by_logs = np.zeros((k, k)), np.empty(k), np.zeros(k)
    for s in range(len(bounds) - 1):
        first, last = bounds[s], bounds[s + 1] - 1
        goes_on = len(later) > 0 and s == len(bounds) - 2
        scale = weights[s] / later.sum() if goes_on and weights[s] else weights[s]
        for j in range(k):
            now[0, j] = scale * (later[j] if goes_on else filtered[last, j])
            resp[j, last] = now[0, j]
        leading = load_narrow(now, 0)  # The first vector of `now`, kept in a register.
        for t in range(last - (not goes_on), first - 1, -1):
            for j in range(k if sparse else 0):
                if divisors[t * width + j] == np.inf and now[0, j] > 0:
                    total = _sources(logs, t, log_into, j, shares)[1]
                    for i in range(k if total else 0):
                        counts[i, j] += shares[i] * (now[0, j] / total)
                        by_logs[i] += shares[i] * (now[0, j] / total)
            store(ratios, 0, leading * _inverse(divisors, t * width))
            for at in range(NARROW, width, NARROW):
                store(ratios, at, load_narrow(now, at) * _inverse(divisors, t * width + at))
            for at in range(width - NARROW, -1, -NARROW):
                leading = _product(ratios, 0, reverse, at) * load_narrow(filtered, t * width + at)
                store(now, at, leading)
                ratio = load_narrow(ratios, at)
                for i in range(k):
                    more = all_narrow(filtered[t, i]) * ratio
                    store(pairs, i * width + at, load_narrow(pairs, i * width + at) + more)
            if sparse:
                for i in range(k):
                    now[0, i], by_logs[i] = now[0, i] + by_logs[i], 0.0
                leading = load_narrow(now, 0)
            for i in range(k):
                resp[i, t] = now[0, i]
    for i in range(k):
        for j in range(k):
            counts[i, j] += pairs[i, j] * reverse[j, i]
    return counts


@leaf()
def extend_paths(
    table: Array,
    bounds: Array,
    log_entry: Array,
    log_initial: Array,
    log_into: Array,
    sources: Array,
    leaders: Array,
) -> Array:
    """Viterbi's forward sweep. Return `log_entry` for the next tile.

    sources[t, j] is the best state at t on the way to j at t + 1. leaders[t] ends the best path up
    to t, or is -1 if there is none.
    """
    k = len(table)
    best, here = np.empty(k), np.empty(k)
    for s in range(len(bounds) - 1):
        best[:] = log_initial if s else log_entry
        for t in range(bounds[s], bounds[s + 1]):
            top, leaders[t] = -np.inf, -1
            for j in range(k):
                here[j] = best[j] + table[j, t]
                if here[j] > top:
                    top, leaders[t] = here[j], j
            for j in range(k):
                value, source = -np.inf, 0
                for i in range(k):
                    way = here[i] + log_into[j, i]
                    value, source = (way, i) if way > value else (value, source)
                best[j], sources[t, j] = value - top, source
    return best


@leaf()
def trace_back(sources: Array, bounds: Array, leaders: Array) -> None:
    """Turn `leaders` into the best path of each sequence."""
    for s in range(len(bounds) - 1):
        for t in range(bounds[s + 1] - 2, bounds[s] - 1, -1):
            leaders[t] = sources[t, leaders[t + 1]]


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
