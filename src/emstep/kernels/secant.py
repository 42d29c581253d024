"""The small least-squares problem of Anderson acceleration."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf

_RIDGE = 1e-4


@leaf(reorder=True)
def secant_step(updates: Array, residuals: Array, scales: Array, out: Array) -> None:
    """Fill `out` with the way from the last update to the blend of updates of least residual.

    Row t holds an EM update and its residual, the update less the point that it came from.
    """
    m, size = len(updates) - 1, len(scales)
    changes, system = np.empty((m + 1, size)), np.empty((m, m + 1))
    for t in range(m + 1):
        for i in range(size):
            change = residuals[t + 1, i] - residuals[t, i] if t < m else residuals[m, i]
            changes[t, i] = change / scales[i] if scales[i] > 0.0 else 0.0
    for t in range(m):
        for u in range(t):
            system[t, u] = system[u, t]
        for u in range(t, m + 1):
            total = 0.0
            for i in range(size):
                total += changes[t, i] * changes[u, i]
            system[t, u] = total * (1.0 + _RIDGE) + 1e-300 if t == u else total
    for t in range(m):
        for u in range(m):
            factor = system[u, t] / system[t, t] if u != t else 0.0
            for v in range(t, m + 1):
                system[u, v] -= factor * system[t, v]
    for i in range(size):
        out[i] = 0.0
    for t in range(m):
        weight = system[t, m] / system[t, t]
        for i in range(size):
            out[i] -= weight * (updates[t + 1, i] - updates[t, i])
    # A way that leads against EM's own step aims at a saddle, so go the other way.
    agreement = 0.0
    for i in range(size):
        if scales[i] > 0.0:
            agreement += (out[i] / scales[i] + changes[m, i]) * changes[m, i]
    for i in range(size if agreement < 0.0 else 0):
        out[i] = -out[i]
