"""Ways to raise a factor model's likelihood for a covariance given as root @ root.T."""

import numpy as np
import scipy

from emstep.arrays import Array
from emstep.families.normal.held import best_mean
from emstep.kernels.factors import grow_uniquenesses
from emstep.models.factors.law import Law

_NARROW = 24  # Up to this many columns, one whole decomposition is the quickest way.
_DEPTH = 2
_TRIES = 12
_LONGEST = 4.0  # No step multiplies a uniqueness by more than this, plus 1.
_LEAST_CURVATURE = 1e-12


def better_uniqueness(law: Law, root: Array, floor: Array) -> Array:
    """Maximise over each uniqueness in turn, from its `floor` up. NaN there holds it."""
    growth, least = np.empty(len(root)), floor / law.uniqueness
    grow_uniquenesses(np.ascontiguousarray(root), law.noise, law.shrunk_axes, least, growth)
    return np.asarray(law.uniqueness * growth)


def principal_axes(root: Array, guess: Array, units: Array | float = 1.0) -> tuple[Array, Array]:
    """Return as many leading eigenpairs of root @ root.T, in `units`, as `guess` has columns.

    For many columns they are the best within a Krylov space that holds `guess`. So they are no
    worse than it, and they become exact as the steps go on.
    """
    count = guess.shape[1]
    if len(root) <= max(_NARROW, (_DEPTH + 1) * count):
        basis = np.eye(len(root))
    else:
        basis = np.linalg.qr(guess)[0]
        for _ in range(_DEPTH):
            more = root @ (root.T @ (basis[:, -count:] / units)) / units
            basis = np.linalg.qr(np.hstack([basis, more]))[0]
    axes, sizes, _ = np.linalg.svd((basis / units).T @ root, full_matrices=root.shape[1] < count)
    return basis @ axes[:, :count], np.append(sizes, np.zeros(count))[:count] ** 2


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


class Profile:
    """The best loadings for given uniquenesses, and their `loss`: -2 L / n, less a constant.

    `improved` takes Newton's step for the uniquenesses (Jöreskog, 1967). A weak factor, or one that
    rests on two columns, leaves a long ridge in the likelihood, on which steps that move the
    loadings and the uniquenesses in turn would stall.
    """

    def __init__(self, root: Array, uniqueness: Array, n_factors: int) -> None:
        self.root, self.uniqueness, self._n_factors = root, uniqueness, n_factors
        (d, r), self._noise = root.shape, np.sqrt(uniqueness)[:, None]
        self._axes, lengths, _ = np.linalg.svd(root / self._noise, full_matrices=r < d)
        self._sizes = np.append(lengths**2, np.zeros(d - len(lengths)))
        self._live = live = int(np.count_nonzero(self._sizes[:n_factors] > 1))
        explained = np.log(self._sizes[:live]).sum() + live
        self.loss = explained + self._sizes[live:].sum() + np.log(uniqueness).sum()

    @property
    def loadings(self) -> Array:
        signals = np.maximum(self._sizes[: self._n_factors] - 1, 0)
        return np.asarray(self._noise * self._axes[:, : self._n_factors] * np.sqrt(signals))

    def improved(self, floor: Array) -> "Profile":
        """Step to a lower loss, if there is one. What is on its `floor`, or NaN there, stays."""
        free, way = self.uniqueness > 1e3 * floor, np.zeros(len(floor))
        if not free.any():
            return self
        slope, curvature = self._derivatives(free)
        way[free] = _bounded_step(slope, curvature)
        if -slope @ way[free] < 1e-15:
            return self
        way /= max(1, way.max() / _LONGEST)
        for _ in range(_TRIES):
            trial = Profile(self.root, np.fmax(self.uniqueness * (1 + way), floor), self._n_factors)
            if trial.loss < self.loss + 1e-14 * len(floor):
                return trial
            way /= 3
        return self

    def _derivatives(self, free: Array) -> tuple[Array, Array]:
        """Return those of the loss with respect to relative changes in the free uniquenesses."""
        axes, live = self._axes[free], self._live
        rest, small = axes[:, live:], self._sizes[live:]
        slope = rest**2 @ (1 - small)
        curvature = ((rest * small) @ rest.T) * (rest @ rest.T) - np.diag(slope)
        for axis, size in zip(axes.T[:live], self._sizes, strict=False):
            coupling = (1 - small) * (size + small) / (size - small + 1e-12)
            both = rest * axis[:, None]
            curvature += (both * coupling) @ both.T
        return slope, curvature


def _bounded_step(slope: Array, curvature: Array) -> Array:
    """Minimise the quadratic model, made convex, over changes of -1 or more."""
    units = np.sqrt(abs(curvature.diagonal()) + 1e-30)
    sizes, axes = np.linalg.eigh(curvature / units / units[:, None])
    lengths = np.sqrt(abs(sizes) + _LEAST_CURVATURE)
    root, target = (axes * lengths).T, -(slope / units) @ axes / lengths
    step = axes @ (target / lengths) / units
    if step.min() < -1:
        above = scipy.optimize.nnls(root, target + root @ units, maxiter=50 * len(units))[0]
        step = above / units - 1
    return np.asarray(step)
