"""Leaves over probabilities. With flat arrays, one compiled version serves every shape."""

from emstep.arrays import Array
from emstep.kernels.compiler import MATRIX, ROWS, leaf


@leaf()
def share_out(counts: Array, before: Array, width: int, least: float, out: Array) -> None:
    """Scale each run of `width` counts to sum to 1. A run with no count stays as it was `before`.

    What was above 0 before gets at least `least`.
    """
    for first in range(0, len(out), width):
        total = 0.0
        for i in range(first, first + width):
            total += counts[i]
        for i in range(first, first + width):
            share = counts[i] / total if total > 0.0 else before[i]
            out[i] = least if share < least and before[i] > 0.0 else share


@leaf()
def keep_inside(values: Array, anchor: Array, most: float, out: Array) -> None:
    """Take the values between 0 and `most`, and the anchor's in place of the others."""
    for i in range(len(out)):
        out[i] = values[i] if 0.0 < values[i] < most else anchor[i]


@leaf(ROWS, ROWS, ROWS, MATRIX)
def take_chances(successes: Array, failures: Array, before: Array, out: Array) -> None:
    """A few failures must not round away: a chance of 1 would make their rows impossible."""
    for j in range(out.shape[0]):
        for a in range(out.shape[1]):
            total, most = successes[j, a] + failures[j, a], 1 - 2.0**-53 * (failures[j, a] > 0.0)
            out[j, a] = min(successes[j, a] / total if total > 0.0 else before[j, a], most)
