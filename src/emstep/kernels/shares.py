"""Leaves over probabilities. They take flat arrays, so that one version serves every shape."""

from emstep.arrays import Array
from emstep.kernels.compiler import leaf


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
