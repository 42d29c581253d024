"""Newton's step for the uniquenesses, with the loadings at their best (Jöreskog, 1967).

A weak factor, or one that rests on two columns, leaves a long ridge in the likelihood. Steps that
move the loadings and the uniquenesses in turn would stall on it.
"""

import numpy as np
from scipy.optimize import nnls

from emstep.arrays import Array

_TRIES = 12
_LONGEST = 4.0  # No step multiplies a uniqueness by more than this, plus 1.
_LEAST_CURVATURE = 1e-12


class Profile:
    """The best loadings for given uniquenesses, and their `loss`: -2 L / n, less a constant."""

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
        step = nnls(root, target + root @ units, maxiter=50 * len(units))[0] / units - 1
    return np.asarray(step)
