"""From normal log densities to those of Student's t, whose `tail` is 1 / df.

`n_seen` is the number of each row's cells that are not empty.
"""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf
from emstep.kernels.elementary import log1p


@leaf()
def log_kernels(drops: Array, tail: Array, n_seen: Array) -> tuple[Array, Array]:
    """Take how far the normal log densities lie below their peaks, (k, n), and overwrite that.

    It becomes the stretch: the squared distance times the tail. Return how far the t log densities
    lie above theirs, and log(1 + stretch).
    """
    table, log_stretch = np.empty(drops.shape), np.empty(drops.shape)
    for j in range(len(drops)):
        twice, df = 2 * tail[j], 1 / tail[j]
        for i in range(drops.shape[1]):
            drops[j, i] = stretch = min(max(drops[j, i], 0.0) * twice, 1e300)
            log_stretch[j, i] = logarithm = log1p(stretch)
            table[j, i] = -0.5 * (df + n_seen[i]) * logarithm
    return table, log_stretch


@leaf(reorder=True)
def tail_sums(
    stretch: Array, log_stretch: Array, tail: Array, n_seen: Array, resp: Array
) -> tuple[Array, Array]:
    """Return `resp` times the expected precisions, and the (2, k) derivatives by the tail."""
    weights, sums = np.empty(resp.shape), np.empty((2, len(resp)))
    for j in range(len(resp)):
        own, slope, curvature = tail[j], 0.0, 0.0
        for i in range(resp.shape[1]):
            shrink = 1 / (1 + stretch[j, i])
            precision = (1 + own * n_seen[i]) * shrink
            pull = stretch[j, i] * precision
            weights[j, i] = resp[j, i] * precision
            slope += resp[j, i] * (log_stretch[j, i] - pull)
            curvature += resp[j, i] * (stretch[j, i] * shrink * (1 + pull / 2) - log_stretch[j, i])
        sums[0, j], sums[1, j] = slope / (2 * own**2), curvature / own**3
    return weights, sums
