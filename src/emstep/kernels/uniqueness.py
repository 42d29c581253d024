"""The exact update of a factor model's uniquenesses, one column after another."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf

_LEAP = 1e3


@leaf(reorder=True)
def sweep(root: Array, axes: Array, least: Array, growth: Array) -> None:
    """Set `growth` to the factor by which each uniqueness in turn best grows, from `least` up.

    Units are those in which every uniqueness is now 1. There the data's covariance S is
    root @ root.T, and the model's precision P is I - axes @ axes.T. Adding t to uniqueness a is
    best at t = ((PSP)_aa - P_aa) / P_aa², and changes P by rank one (Zhao, Yu and Jiang, 2008).
    A column whose `least` is NaN is held.
    """
    (d, r), q = root.shape, axes.shape[1]
    scores, inner = np.dot(axes.T, root), np.eye(q)
    pull, residual = np.empty(q), np.empty(r)
    growth[:] = 1.0
    for a in range(d):
        precision, square = 1.0, 0.0
        for i in range(r):
            residual[i] = root[a, i]
        for f in range(q):
            total, axis = 0.0, axes[a, f]
            for g in range(q):
                total += inner[f, g] * axes[a, g]
            pull[f] = total
            precision -= total * axis
            for i in range(r):
                residual[i] -= axis * scores[f, i]
        if least[a] != least[a] or not precision > 0.0:
            continue
        for i in range(r):
            square += residual[i] * residual[i]
        growth[a] = max(1.0 + (square - precision) / precision**2, least[a])
        if growth[a] > _LEAP:
            return  # It left the boundary. The update below would lose too many digits.
        size = (growth[a] - 1.0) / (1.0 - precision + growth[a] * precision)
        for f in range(q):
            step = size * pull[f]
            for g in range(q):
                inner[f, g] += step * pull[g]
            for i in range(r):
                scores[f, i] -= step * residual[i]
