"""Newton's method for a factor model's uniquenesses, with the loadings at their best throughout.

A weak factor, or one that rests on two columns, leaves a long ridge in the likelihood, on which
steps that move the loadings and the uniquenesses in turn would stall (Jöreskog, 1967).
"""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf
from emstep.kernels.factors import sweep_uniquenesses
from emstep.kernels.squares import eliminate

_STEPS = 30
_TRIES = 12
_FAR = 1e-2  # While the loss falls by more, it is seldom convex, and sweeps do better.
_LONGEST = 4.0  # No Newton step multiplies a uniqueness by more than this, plus 1.


@leaf()
def climb(root: Array, start: Array, floor: Array, q: int) -> tuple[Array, Array]:
    """Return loadings and uniquenesses for root @ root.T, given a `start` for the latter.

    Sweeps over one uniqueness at a time come first, and last, since only they can leave the
    `floor`. One that is NaN there stays.
    """
    d, uniqueness, loadings = len(root), start.copy(), np.empty((len(root), q))
    loss, axes, sizes = _profile(root, uniqueness, q)
    way, trial, rounding, is_sweep, n_idle = np.empty(d), np.empty(d), 1e-14 * d, True, 0
    for _ in range(_STEPS):
        if is_sweep:
            for a, f in np.ndindex(d, q):
                loadings[a, f] = axes[a, f] * np.sqrt(1 - 1 / sizes[f] if sizes[f] > 1 else 0.0)
            hope = sweep_uniquenesses(root, uniqueness, loadings, floor, way)
        else:
            slope, curvature = _derivatives(axes, sizes, q)
            hope = _newton_step(slope, curvature, uniqueness, floor, way)
        gain = 0.0
        for attempt in range(_TRIES if hope > 1e-15 else 0):
            for a in range(d):
                trial[a] = uniqueness[a] * (1 + way[a] / 3**attempt)
                trial[a] = floor[a] if trial[a] < floor[a] else trial[a]
            found = _profile(root, trial, q)
            if found[0] < loss + rounding:
                gain, (loss, axes, sizes) = loss - found[0], found
                uniqueness, trial = trial, uniqueness
                break
        n_idle = n_idle + 1 if gain < rounding else 0
        if n_idle == 2:
            break
        is_sweep = gain > _FAR or (gain < rounding and not is_sweep)
    for a, f in np.ndindex(d, q):
        loadings[a, f] = axes[a, f] * np.sqrt(uniqueness[a] * max(sizes[f] - 1, 0.0))
    return loadings, uniqueness


@leaf()
def _profile(root: Array, uniqueness: Array, q: int) -> tuple[float, Array, Array]:
    """Return -2 L / n less a constant, and the covariance's eigenpairs in units of the noise.

    A uniqueness near 0 blurs the small eigenvalues, so they are measured again on the root.
    """
    scaled, loss = np.empty(root.shape), 0.0
    for a, i in np.ndindex(root.shape):
        scaled[a, i] = root[a, i] / np.sqrt(uniqueness[a])
    sizes, axes = np.linalg.eigh(np.dot(scaled, -scaled.T))  # The largest first.
    scores = np.dot(axes.T, scaled)
    for a in range(len(sizes)):
        size = sizes[a] = np.dot(scores[a], scores[a])
        loss += np.log(uniqueness[a]) + (np.log(size) + 1 if a < q and size > 1 else size)
    return loss, axes, sizes


@leaf()
def _derivatives(axes: Array, sizes: Array, q: int) -> tuple[Array, Array]:
    """Return those of the loss with respect to relative changes in the uniquenesses."""
    d, live = len(sizes), 0
    while live < q and sizes[live] > 1:
        live += 1
    rest, weighted = np.empty((d, d - live)), np.empty((d, d - live))
    slope, small = np.zeros(d), sizes[live:]
    for a, s in np.ndindex(rest.shape):
        rest[a, s] = axes[a, live + s]
        weighted[a, s] = rest[a, s] * small[s]
        slope[a] += rest[a, s] ** 2 * (1 - small[s])
    curvature, projection = np.dot(weighted, rest.T), np.dot(rest, rest.T)
    for a, b in np.ndindex(d, d):
        curvature[a, b] = curvature[a, b] * projection[a, b] - (slope[a] if a == b else 0.0)
    for f in range(live):
        for s in range(d - live):
            coupling = (1 - small[s]) * (sizes[f] + small[s]) / (sizes[f] - small[s] + 1e-12)
            for a in range(d):
                weighted[a, s] = rest[a, s] * coupling
        coupled = np.dot(weighted, rest.T)
        for a, b in np.ndindex(d, d):
            curvature[a, b] += axes[a, f] * axes[b, f] * coupled[a, b]
    return slope, curvature


@leaf()
def _newton_step(
    slope: Array, curvature: Array, uniqueness: Array, floor: Array, way: Array
) -> float:
    """Set `way` to the lowest point of the quadratic, made convex. Return its linear gain."""
    d, ridge, is_free = len(slope), 1e-12, uniqueness > 1e3 * floor
    system = np.empty((d, d + 1))
    while ridge < 1e12:
        for a in range(d):
            system[a, d] = -slope[a] * is_free[a]
            for b in range(d):
                entry = curvature[a, b] + ridge * (abs(curvature[a, a]) + 1e-30) * (a == b)
                system[a, b] = entry if is_free[a] and is_free[b] else 1.0 * (a == b)
        if eliminate(system, way, must_be_definite=True):
            way *= min(_LONGEST / max(way.max(), _LONGEST), 1 / max(-way.min(), 1.0))
            return float(-np.dot(slope, way))
        ridge = max(3 * ridge, 1e-4)
    return 0.0
