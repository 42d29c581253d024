"""The two loops of limited-memory BFGS, with EM's own step as the first guess at Newton's."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf


@inner
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(left.size):
        total += left[i] * right[i]
    return total


@leaf()
def newton_step(history: Array, gradient: Array, em_step: Array, stretch: float) -> Array:
    """Return an estimate of Newton's step. `stretch` scales the part that history cannot explain.

    `history` is (steps, 3, parameters), oldest first: each step, and by how much the gradient and
    EM's step fell along it.
    """
    rest, way, shares = gradient.copy(), em_step.copy(), np.empty((len(history), 2))
    for t in range(len(history) - 1, -1, -1):
        curvature = _dot(history[t, 0], history[t, 1])
        share = _dot(history[t, 0], rest) / curvature
        shares[t, 0], shares[t, 1] = share, curvature
        for i in range(way.size):
            rest[i] -= share * history[t, 1, i]
            way[i] -= share * history[t, 2, i]
    for i in range(way.size):
        way[i] *= stretch
    for t in range(len(history)):
        share = shares[t, 0] - _dot(history[t, 1], way) / shares[t, 1]
        for i in range(way.size):
            way[i] += share * history[t, 0, i]
    return way
