"""Ways to raise a factor model's likelihood for a covariance given as root @ root.T."""

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.held import best_mean
from emstep.kernels.uniqueness import sweep
from emstep.models.factors.law import Law

_NARROW = 24  # Up to this many columns, one whole decomposition is the quickest way.
_DEPTH = 2


def better_uniqueness(law: Law, root: Array, floor: Array) -> Array:
    """Maximise over each uniqueness in turn, from its `floor` up. NaN there holds it."""
    growth, whitened = np.empty(len(root)), np.ascontiguousarray(root / law.noise)
    sweep(whitened, law.shrunk_axes, floor / law.uniqueness, growth)
    return np.asarray(law.uniqueness * growth)


def principal_axes(root: Array, guess: Array, count: int) -> tuple[Array, Array]:
    """Return `count` leading eigenvectors and eigenvalues of root @ root.T.

    For many columns they are the best within a Krylov space that holds `guess`. So they are no
    worse than it, and they become exact as the steps go on.
    """
    if len(root) <= max(_NARROW, (_DEPTH + 1) * count):
        basis = np.eye(len(root))
    else:
        basis = np.linalg.qr(guess)[0]
        for _ in range(_DEPTH):
            basis = np.linalg.qr(np.hstack([basis, root @ (root.T @ basis[:, -count:])]))[0]
    axes, sizes, _ = np.linalg.svd(basis.T @ root, full_matrices=root.shape[1] < count)
    return basis @ axes[:, :count], np.append(sizes, np.zeros(count))[:count] ** 2


def better_loadings(root: Array, loadings: Array, uniqueness: Array) -> Array:
    noise = np.sqrt(uniqueness)[:, None]
    axes, sizes = principal_axes(root / noise, loadings / noise, loadings.shape[1])
    return np.asarray(noise * axes * np.sqrt(np.maximum(sizes - 1, 0)))


def better_components(root: Array, loadings: Array, floor: float) -> tuple[Array, Array]:
    """Return loadings and one noise variance for all columns (Tipping and Bishop, 1999)."""
    d, q = loadings.shape
    axes, sizes = principal_axes(root, loadings, q)
    rest = np.square(root - axes @ (axes.T @ root)).sum()
    # An axis that is no longer than the noise joins it.
    noises = (rest + np.append(0, np.cumsum(sizes[::-1]))) / np.arange(d - q, d + 1)
    noise = max(noises.min(), floor)
    return axes * np.sqrt(np.maximum(sizes - noise, 0)), np.array([noise])


def regression_step(law: Law, root: Array, fixed: Array | None) -> tuple[Array, Array]:
    """Regress the columns on the factors' posterior: the EM step of Rubin and Thayer (1982)."""
    factors, doubt = law.factors(root), law.turn.T * np.sqrt(law.unexplained)
    inverse = np.linalg.inv(factors @ factors.T + doubt @ doubt.T)
    loadings = root @ factors.T @ inverse
    if fixed is not None:
        loadings = best_mean(loadings, np.broadcast_to(inverse, (len(root), *inverse.shape)), fixed)
    residuals = np.hstack([root - loadings @ factors, loadings @ doubt])
    return loadings, np.square(residuals).sum(1)
