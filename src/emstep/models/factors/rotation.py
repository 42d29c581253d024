"""Turning loadings, which changes neither the covariance nor the likelihood."""

from itertools import combinations

import numpy as np

from emstep.arrays import Array

_MAX_SWEEPS = 500


def towards(loadings: Array, target: Array, spread: Array) -> Array:
    """Turn the loadings as near to `target` as they go, in units of the columns' `spread`."""
    left, _, right = np.linalg.svd((loadings / spread[:, None] ** 2).T @ target)
    return np.asarray(loadings @ (left @ right))


def varimax(loadings: Array, spread: Array) -> Array:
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


def upright(loadings: Array, spread: Array) -> Array:
    """Give each factor the sign at which its standardised loadings sum to 0 or more."""
    return np.where((loadings / spread[:, None]).sum(0) < 0, -loadings, loadings)


def _turn_pair(unit: Array, first: int, second: int) -> float:
    """Turn two factors, in place, by the angle that is best for them. Return its size."""
    plane = unit[first] + 1j * unit[second]
    squares = plane**2 - np.mean(plane**2)
    angle = float(np.angle(squares @ squares)) / 4
    plane *= np.exp(-1j * angle)
    unit[first], unit[second] = plane.real, plane.imag
    return abs(angle)
