"""The small least-squares problem of Anderson acceleration."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf

_RIDGE = 1e-4
_BLOCK = 1024  # Entries whose changes stay in cache.


@leaf(reorder=True)
def secant_step(updates: Array, residuals: Array, scales: Array, out: Array) -> None:
    """Fill `out` with the way from the last update to the blend of updates of least residual.

    Row t holds an EM update and its residual, the update less the point that it came from.
    """
    m, size = len(updates) - 1, len(scales)
    changes, system = np.empty((m + 1, min(size, _BLOCK))), np.zeros((m, m + 1))
    for first in range(0, size, _BLOCK):
        units = scales[first : first + _BLOCK]
        for t in range(m + 1):
            early, late = residuals[t, first:], residuals[min(t + 1, m), first:]
            for i in range(len(units)):
                change = late[i] - early[i] if t < m else late[i]
                changes[t, i] = change / units[i] if units[i] > 0.0 else 0.0
        for t in range(m):
            for u in range(t, m + 1):
                total = 0.0
                for i in range(len(units)):
                    total += changes[t, i] * changes[u, i]
                system[t, u] += total
    for t in range(m):
        system[t, t] = system[t, t] * (1.0 + _RIDGE) + 1e-300
        for u in range(t):
            system[t, u] = system[u, t]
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
            step = residuals[m, i] / scales[i]
            agreement += (out[i] / scales[i] + step) * step
    for i in range(size if agreement < 0.0 else 0):
        out[i] = -out[i]


@leaf()
def shift_up(history: Array) -> None:
    """Do `history[:, :-1] = history[:, 1:]`, for which NumPy would copy it all first."""
    for rows in history:
        for t in range(len(rows) - 1):
            early, late = rows[t], rows[t + 1]
            for i in range(len(early)):
                early[i] = late[i]
