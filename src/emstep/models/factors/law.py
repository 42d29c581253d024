"""The normal law whose covariance is loadings @ loadings.T + diag(uniqueness)."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.density import Normals
from emstep.kernels.factors import project
from emstep.kernels.quadratic import LOG_2PI
from emstep.models.factors.data import Spread


class Law:
    """It works in units of each column's `noise`, on the singular vectors of the loadings.

    That takes no (d, d) array, and stays accurate when a uniqueness is all but zero.
    """

    def __init__(self, mean: Array, loadings: Array, uniqueness: Array) -> None:
        self.mean, self.loadings, self.uniqueness = mean, loadings, uniqueness
        self.n_factors = loadings.shape[1]
        self.noise = np.sqrt(uniqueness)[:, None]
        self._axes, self.strengths, self.turn = np.linalg.svd(loadings / self.noise, False)
        self.unexplained = 1 / (1 + self.strengths**2)  # Of each principal factor's variance.
        log_volume = np.log(uniqueness).sum() - np.log(self.unexplained).sum()
        self._log_peak = -0.5 * (len(mean) * LOG_2PI + log_volume)
        self.regression = (self._axes * (self.strengths * self.unexplained)) @ self.turn
        self.regression /= self.noise  # From a row, less the mean, to its factors' posterior mean.
        self._last: tuple[object, float] = None, np.nan

    @staticmethod
    def of(mean: Array, loadings: Array, uniqueness: Array) -> "Law":
        """Reuse a recent law, since one EM step asks for the same ones several times."""
        return _recent(mean.tobytes(), loadings.tobytes(), uniqueness.tobytes())

    @property
    def covariance(self) -> Array:
        return np.asarray(self.loadings @ self.loadings.T + np.diag(self.uniqueness))

    @cached_property
    def normals(self) -> Normals:
        """The same law in the form that takes rows with empty cells."""
        if not (normals := Normals.of(self.mean[None], self.covariance[None])):
            raise ValueError("The covariance is too near to singular for rows with empty cells.")
        return normals

    @cached_property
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
        """Remember the last, since L and Q are the same for complete rows."""
        token, value = self._last
        if token is not spread.token:
            rows, unwanted = spread.root_about(self.mean).T, np.empty((0, self.n_factors))
            distances = np.empty(len(rows))
            is_void = self._project(rows, 0 * self.mean, unwanted, distances)
            value = np.nan if is_void else spread.count * (self._log_peak - distances.sum() / 2)
            self._last = spread.token, value
        return float(value)

    # The rows of these two are unchecked. They call `check` on meeting an empty or a huge cell.

    def factors(self, rows: Array, out: Array, check: Callable[[], object]) -> None:
        """Give the rows' factors, given the cells that are not empty."""
        if self._project(np.asarray(rows, np.float64), self.mean, out, np.empty(0)):
            check()
            if np.isnan(filled := rows.astype(np.float64)).any():
                self.fill(filled)
            out[:] = (filled - self.mean) @ self.regression

    def scores(self, rows: Array, out: Array, check: Callable[[], object]) -> None:
        """Give the log densities of the cells that are not empty."""
        unwanted = np.empty((0, self.n_factors))
        if self._project(np.asarray(rows, np.float64), self.mean, unwanted, out):
            check()
            out[:] = self.fill(rows.astype(np.float64))
        else:
            out[:] = self._log_peak - out / 2

    def fill(self, rows: Array) -> Array:
        """Put each empty cell at its conditional mean. Return the log densities of the others."""
        table, work = self.normals.evaluate(rows)
        if work.gaps:
            rows[work.gaps.empty] = work.gaps.means()[0]
        return np.asarray(table[0])

    def solve(self, points: Array) -> Array:
        """Multiply (d, n) points by the precision."""
        across = points / self.noise
        along = self._axes.T @ across
        across -= self._axes @ along
        across += (self._axes * self.unexplained) @ along
        across /= self.noise
        return np.asarray(across)

    def _project(self, rows: Array, mean: Array, *out: Array) -> bool:
        return project(rows, mean, self.regression, self.loadings, 1 / self.uniqueness, *out)


@lru_cache(maxsize=4)
def _recent(*values: bytes) -> Law:
    mean, loadings, uniqueness = (np.frombuffer(own).copy() for own in values)
    return Law(mean, loadings.reshape(len(mean), -1), uniqueness)
