"""The normal law whose covariance is loadings @ loadings.T + diag(uniqueness)."""

from functools import cached_property

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.density import Normals
from emstep.kernels.quadratic import LOG_2PI
from emstep.models.factors.spread import Spread


class Law:
    """It works in units of each column's `noise`, on the singular vectors of the loadings.

    That takes no (d, d) array, and stays accurate when a uniqueness is all but zero.
    Points are the columns of (d, n) arrays, measured from the mean.
    """

    def __init__(self, mean: Array, loadings: Array, uniqueness: Array) -> None:
        self.mean, self.loadings, self.uniqueness = mean, loadings, uniqueness
        self.noise = np.sqrt(uniqueness)[:, None]
        self._axes, self.strengths, self.turn = np.linalg.svd(loadings / self.noise, False)
        self.unexplained = 1 / (1 + self.strengths**2)  # Of each principal factor's variance.
        log_volume = np.log(uniqueness).sum() - np.log(self.unexplained).sum()
        self._log_peak = -0.5 * (len(mean) * LOG_2PI + log_volume)

    @property
    def covariance(self) -> Array:
        return np.asarray(self.loadings @ self.loadings.T + np.diag(self.uniqueness))

    @cached_property
    def normals(self) -> Normals:
        """The same law in the form that takes rows with empty cells."""
        if not (normals := Normals.of(self.mean[None], self.covariance[None])):
            raise ValueError("The covariance is too near to singular for rows with empty cells.")
        return normals

    @property
    def shrunk_axes(self) -> Array:
        """A, where the precision in units of the noise is I - A @ A.T."""
        return np.asarray(self._axes * (self.strengths * np.sqrt(self.unexplained)))

    @property
    def own_shares(self) -> Array:
        """Each uniqueness as a share of its column's variance given all other columns."""
        return np.asarray(1 - np.square(self.shrunk_axes).sum(1))

    @property
    def is_firm(self) -> bool:
        """Whether every factor is strong, and rests on many columns."""
        return bool(self.strengths[-1] > 1.5 and np.square(self._axes).sum(1).max() < 0.35)

    def log_likelihood(self, spread: Spread) -> float:
        distance = self._distances(spread.root_about(self.mean)).sum()
        return float(spread.count * (self._log_peak - 0.5 * distance))

    def log_densities(self, points: Array) -> Array:
        return np.asarray(self._log_peak - 0.5 * self._distances(points))

    def factors(self, points: Array) -> Array:
        """Return the factors' (q, n) posterior means."""
        weights = self._axes * (self.strengths * self.unexplained) / self.noise
        return np.asarray((weights @ self.turn).T @ points)

    def solve(self, points: Array) -> Array:
        """Multiply by the precision."""
        along, across = self._split(points)
        return np.asarray((across + (self._axes * self.unexplained) @ along) / self.noise)

    def _distances(self, points: Array) -> Array:
        along, across = self._split(points)
        return np.asarray(np.einsum("an,an->n", across, across) + self.unexplained @ along**2)

    def _split(self, points: Array) -> tuple[Array, Array]:
        across = points / self.noise
        along = self._axes.T @ across
        across -= self._axes @ along
        return along, across
