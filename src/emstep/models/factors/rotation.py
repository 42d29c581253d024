"""Turning loadings, which changes neither the covariance nor the likelihood."""

from itertools import combinations

import numpy as np

from emstep.arrays import Array
from emstep.models.factors.law import Law

_MAX_SWEEPS = 500


def towards(loadings: Array, target: Array, spread: Array) -> Array:
    """Turn the loadings as near to `target` as they go, in units of the columns' `spread`."""
    left, _, right = np.linalg.svd((loadings / spread[:, None] ** 2).T @ target)
    return np.asarray(loadings @ (left @ right))


def oriented(law: Law, spread: Array, rotation: str | None) -> Array:
    """Return the loadings to report. Each factor's standardised loadings sum to 0 or more."""
    loadings = law.loadings @ law.turn.T
    loadings = _varimax(loadings, spread) if rotation else loadings
    return np.where((loadings / spread[:, None]).sum(0) < 0, -loadings, loadings)


def count_free_turns(pattern: Array) -> int:
    """Count the rotations that keep these fixed, standardised loadings. NaN marks a free one."""
    first, second = np.triu_indices(pattern.shape[1], 1)
    generic = np.where(np.isnan(pattern), np.random.default_rng(0).random(pattern.shape), pattern)
    rows, factors = np.nonzero(~np.isnan(pattern))
    changes = generic[rows][:, first] * (factors[:, None] == second)
    changes -= generic[rows][:, second] * (factors[:, None] == first)
    return len(first) - int(np.linalg.matrix_rank(changes))


def _varimax(loadings: Array, spread: Array) -> Array:
    """Apply Kaiser's rotation, with rows of equal length, and put the strongest factor first."""
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    loaded = lengths[:, 0] > 1e-8 * spread
    unit = (loadings[loaded] / lengths[loaded]).T.copy()
    for _ in range(_MAX_SWEEPS if loaded.any() else 0):
        angles = [_turn_pair(unit, *pair) for pair in combinations(range(len(unit)), 2)]
        if max(angles, default=0) < 1e-9:
            break
    turned = loadings.copy()
    turned[loaded] = unit.T * lengths[loaded]
    return turned[:, np.argsort(-np.square(turned / spread[:, None]).sum(0), kind="stable")]


def _turn_pair(unit: Array, first: int, second: int) -> float:
    """Turn two factors, in place, by the angle that is best for them. Return its size."""
    plane = unit[first] + 1j * unit[second]
    squares = plane**2 - np.mean(plane**2)
    angle = float(np.angle(squares @ squares)) / 4
    plane *= np.exp(-1j * angle)
    unit[first], unit[second] = plane.real, plane.imag
    return abs(angle)
