"""Centring and scaling columns that may have empty cells."""

import numpy as np

from emstep.arrays import Array


def standardise(values: Array) -> Array:
    """Give each column mean 0 and variance 1, with empty cells at 0."""
    centred, mean, variance = centred_columns(values, np.ones(len(values)))
    spread = np.sqrt(variance)
    varies = spread > 1e-14 * abs(mean)
    centred /= np.where(varies, spread, np.inf)
    return centred


def centred_columns(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the cells less their columns' means, and 0 where empty; the means; the variances."""
    centred = np.array(values, np.float64, order="F")  # Sums round by the order in memory.
    empty = np.isnan(centred)
    count = np.maximum(weights @ ~empty if empty.any() else weights.sum(), 1e-300)
    centred[empty] = 0
    centred -= (mean := weights @ centred / count)
    centred[empty] = 0
    return centred, mean, np.einsum("n,na,na->a", weights, centred, centred) / count
