"""Ways to raise a factor model's likelihood for a covariance given as root @ root.T."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from emstep.arrays import Array
from emstep.families.normal.held import best_mean
from emstep.families.part import Params, Part
from emstep.kernels.factors import sweep_uniquenesses
from emstep.models.factors.data import Spread
from emstep.models.factors.law import Law
from emstep.trees import flatten, unflatten

ZERO = 1e-10  # In arithmetic, a uniqueness of 0 is this share of its column's variance.
_INNER_STEPS = 30
_NARROW = 24  # Up to this many columns or rows, one whole decomposition is the quickest way.
_DEPTH = 2


def better_uniqueness(law: Law, root: Array, floor: Array) -> Array:
    """Maximise over each uniqueness in turn, from its `floor` up. NaN there holds it."""
    root, way = np.ascontiguousarray(root), np.empty(len(root))
    sweep_uniquenesses(root, law.uniqueness, law.shrunk_axes, floor, way)
    return np.asarray(law.uniqueness * (1 + way))


def principal_axes(root: Array, guess: Array, units: Array | float = 1.0) -> tuple[Array, Array]:
    """Return as many leading eigenpairs of root @ root.T, in `units`, as `guess` has columns.

    For a large root they are those of its projection on a Krylov space of rows, which begins with
    the rows' scores on `guess`. So they are no worse than it, and become exact as the steps go on.
    """
    (d, r), count = root.shape, guess.shape[1]
    if min(d, r) <= max(_NARROW, _DEPTH * count):
        images = np.hstack([root / units, np.zeros((d, max(count - r, 0)))])
    else:
        basis, blocks = np.empty((r, 0)), [guess]
        for _ in range(_DEPTH):
            basis = np.linalg.qr(np.hstack([basis, root.T @ (blocks[-1] / units)]))[0]
            blocks.append(root @ basis[:, -count:] / units)
        images = np.hstack(blocks[1:])
    axes, sizes, _ = np.linalg.svd(images, full_matrices=False)
    return axes[:, :count], sizes[:count] ** 2


def better_loadings(root: Array, loadings: Array, uniqueness: Array) -> Array:
    noise = np.sqrt(uniqueness)[:, None]
    axes, sizes = principal_axes(root, loadings / noise, noise)
    return np.asarray(noise * axes * np.sqrt(np.maximum(sizes - 1, 0)))


def better_components(root: Array, loadings: Array, floor: float) -> tuple[Array, Array]:
    """Return loadings and one noise variance for all columns (Tipping and Bishop, 1999)."""
    d, q = loadings.shape
    axes, sizes = principal_axes(root, loadings)
    rest = np.square(root - axes @ (axes.T @ root)).sum()
    # An axis that is no longer than the noise joins it.
    noises = (rest + np.append(0, np.cumsum(sizes[::-1]))) / np.arange(d - q, d + 1)
    noise = max(noises.min(), floor)
    return axes * np.sqrt(np.maximum(sizes - noise, 0)), np.array([noise])


def regression_step(law: Law, root: Array, fixed: Array | None) -> tuple[Array, Array]:
    """Regress the columns on the factors' posterior: the EM step of Rubin and Thayer (1982)."""
    factors, doubt = law.regression.T @ root, law.turn.T * np.sqrt(law.unexplained)
    inverse = np.linalg.inv(factors @ factors.T + doubt @ doubt.T)
    loadings = root @ factors.T @ inverse
    if fixed is not None:
        loadings = best_mean(loadings, np.broadcast_to(inverse, (len(root), *inverse.shape)), fixed)
    residuals = np.hstack([root - loadings @ factors, loadings @ doubt])
    return loadings, np.square(residuals).sum(1)


def quasi_newton_steps(
    part: Part, gradient: Callable[..., Params], stats: Spread, params: Params, fixed: Params
) -> Params:
    """Raise Q by quasi-Newton steps, since fixed loadings leave it no closed form."""

    def vector(**values: Array | float) -> Array:
        return flatten({k: np.broadcast_to(values[k], v.shape) for k, v in params.items()}, params)

    held = vector(**dict.fromkeys(params, np.nan) | fixed | {"mean": 0.0})
    lowest = vector(mean=-np.inf, loadings=-np.inf, uniqueness=0.0)
    free, start, units = np.isnan(held), vector(**params), vector(**part.scales(params))
    before = part.q(params, stats)

    def moved(way: Array) -> Params:
        point = start.copy()
        point[free] += way * units[free]
        return dict(unflatten(np.where(point > lowest + ZERO * units, point, lowest), params))

    def loss(way: Array) -> tuple[float, Array]:
        slope = flatten(gradient(there := moved(way), stats), params) * units
        return (before - part.q(there, stats)) / stats.count, -slope[free] / stats.count

    if not free.any():
        return params
    bounds = [(low, None) for low in ((lowest - start) / units)[free]]
    options: Any = {"maxiter": _INNER_STEPS, "ftol": 0, "gtol": 1e-9}
    found = scipy.optimize.minimize(
        loss, 0 * start[free], method="L-BFGS-B", jac=True, bounds=bounds, options=options
    )
    return part.hold(moved(found.x), fixed) if loss(found.x)[0] < 0 else params
