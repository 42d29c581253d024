"""From log densities to responsibilities."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf
from emstep.kernels.elementary import exp, log

_BLOCK = 512  # Rows at a time: the three sweeps over them stay in the first-level cache.
NO_WEIGHTS = np.empty(0)


@inner
def _scale_and_sum(values: Array, factors: Array) -> float:
    total = 0.0
    for i in range(values.size):
        values[i] *= factors[i]
        total += values[i]
    return total


@leaf()
def softmax(table: Array, offsets: Array, weights: Array, scores: Array, counts: Array) -> float:
    """Turn `table + offsets`, log joint densities of shape (k, n), into responsibilities.

    They replace `table`, times the row `weights` unless these are empty, and their sums are added
    to `counts`. `scores`, unless it is empty, gets each row's log-likelihood. Returns their
    weighted total.
    """
    k, n = table.shape
    scratch = np.empty((3, _BLOCK))
    log_likelihood = 0.0
    for first in range(0, n, _BLOCK):
        last = min(first + _BLOCK, n)
        size = last - first
        top, total, factor = scratch[0, :size], scratch[1, :size], scratch[2, :size]
        score, weight = scores[first:last], weights[first:last]
        for i in range(size):
            top[i], total[i] = -1e300, 0.0
        for j in range(k):
            row, offset = table[j, first:last], offsets[j]
            for i in range(size):
                value = row[i] + offset
                top[i] = value if value > top[i] else top[i]
        for j in range(k):
            row, offset = table[j, first:last], offsets[j]
            for i in range(size):
                row[i] = exp(row[i] + offset - top[i])
                total[i] += row[i]
        # Where only their sum is wanted, eight rows share one logarithm. A total is at most k.
        n_logs = size if len(scores) or len(weights) or size % 8 else size // 8
        for i in range(n_logs):
            factor[i] = total[i]
        for at in range(n_logs, size, n_logs):
            more = total[at : at + n_logs]
            for i in range(n_logs):
                factor[i] *= more[i]
        for i in range(n_logs):
            top[i] += log(factor[i]) if factor[i] > 0.0 else factor[i] - np.inf
        for i in range(size):
            total[i], factor[i] = 1.0 / total[i] if total[i] > 0.0 else 0.0, 1.0
        for i in range(score.size):
            score[i] = top[i]
        for i in range(weight.size):
            factor[i] = weight[i]
            total[i] *= weight[i]
        log_likelihood += _scale_and_sum(top, factor)
        for j in range(k):
            counts[j] += _scale_and_sum(table[j, first:last], total)
    return log_likelihood
