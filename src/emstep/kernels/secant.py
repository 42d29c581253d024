"""The small least-squares problem of Anderson acceleration."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf

_RIDGE = 1e-4
_BLOCK = 1024  # Entries whose changes stay in cache.


@leaf(reorder=True)
def secant_step(history: Array, count: int, scales: Array, out: Array) -> None:
    """Fill `out` with the way from the last update to the blend of updates of least residual.

    `history` is a ring, (memory, 2, parameters), that has been written to `count` times. An entry
    holds an EM update and its residual, the update less the point that it came from.
    """
    memory, _, size = history.shape
    m = min(count, memory) - 1
    oldest, last = count - 1 - m, (count - 1) % memory
    changes, system = np.empty((m + 1, min(size, _BLOCK))), np.empty((m, m + 1))
    for first in range(0, size, _BLOCK):
        units = scales[first : first + _BLOCK]
        for t in range(m + 1):
            early = history[(oldest + t) % memory, 1, first:]
            late = history[(oldest + min(t + 1, m)) % memory, 1, first:]
            for i in range(len(units)):
                change = late[i] - early[i] if t < m else late[i]
                changes[t, i] = change / units[i] if units[i] > 0.0 else 0.0
        for t in range(m):
            for u in range(t, m + 1):
                total = system[t, u] if first else 0.0
                for i in range(len(units)):
                    total += changes[t, i] * changes[u, i]
                system[t, u] = total
    for t in range(m):
        system[t, t] = system[t, t] * (1.0 + _RIDGE) + 1e-300
    for t in range(m):  # The system is symmetric, so only its upper triangle is eliminated.
        for u in range(t + 1, m):
            factor = system[t, u] / system[t, t]
            for v in range(u, m + 1):
                system[u, v] -= factor * system[t, v]
    for i in range(size):
        out[i] = 0.0
    for t in range(m - 1, -1, -1):
        weight = system[t, m] / system[t, t]
        for u in range(t):
            system[u, m] -= weight * system[u, t]
        early, late = history[(oldest + t) % memory, 0], history[(oldest + t + 1) % memory, 0]
        for i in range(size):
            out[i] -= weight * (late[i] - early[i])
    # A way that leads against EM's own step aims at a saddle, so go the other way.
    agreement = 0.0
    for i in range(size):
        if scales[i] > 0.0:
            step = history[last, 1, i] / scales[i]
            agreement += (out[i] / scales[i] + step) * step
    for i in range(size if agreement < 0.0 else 0):
        out[i] = -out[i]
