"""Normal log densities and moments of a tile of rows, each as one matrix product."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.gaps import CorrelatedGaps, IndependentGaps
from emstep.families.normal.moments import Moments, diagonal
from emstep.kernels import quadratic, whitened

# Sums about an origin lose this factor of their precision; a component farther away, in squared
# standard deviations, gets an origin nearer to it.
_REACH = 1e5


def is_wide(k: int, d: int) -> bool:
    """Say whether whitening the rows for each component beats building d * d / 2 features."""
    return d >= 28 or d > 8 + 6 * k


@dataclass(slots=True)
class Work:
    """What a tile's densities leave for its moments."""

    features: list[Array]  # For each group of components with one origin.
    gaps: CorrelatedGaps | IndependentGaps | None


class Normals:
    """k normal distributions, made ready for a pass. Build them with `Normals.of`."""

    def __init__(self, mean: Array, precision: Array, log_peak: Array, whitener: Array) -> None:
        self.mean, self.precision, self.log_peak = mean, precision, log_peak
        self.whitener = whitener
        k, d = mean.shape
        self.origins = np.empty((k, d))
        self._groups: list[Any] = [slice(None)]
        if not quadratic.choose_origins(mean, diagonal(precision).copy(), _REACH, self.origins):
            group = np.unique(self.origins, axis=0, return_inverse=True)[1].ravel()
            self._groups = [np.flatnonzero(group == g) for g in range(group.max() + 1)]
        offset = mean - self.origins
        self._n_sums = 1 + d + (d if precision.ndim == 2 else d * (d + 1) // 2)
        self._is_wide = precision.ndim == 3 and is_wide(k, d)
        if self._is_wide:
            self._bands = _bands(whitener, offset)
        elif precision.ndim == 3:
            self._coefficients = np.empty((k, self._n_sums))
            quadratic.fill_coefficients(offset, precision, log_peak, self._coefficients)
        else:
            linear = offset * precision
            constant = log_peak - 0.5 * (linear * offset).sum(1)
            self._coefficients = np.concatenate([constant[:, None], linear, -0.5 * precision], 1)

    @staticmethod
    def of(mean: Array, covariance: Array) -> "Normals | None":
        """Return None if a covariance is not positive definite."""
        factors = factorise(covariance)
        return factors and Normals(np.ascontiguousarray(mean), *factors)

    def evaluate(self, rows: Array) -> tuple[Array, Work]:
        """Return the (k, n) log densities of the cells that are not empty."""
        n, d = rows.shape
        work, tables = Work([], None), []
        for members in self._groups:
            features = np.empty((1 + d if self._is_wide else self._n_sums, n))
            has_gaps = quadratic.fill_features(rows, self.origins[members][0], features)
            work.features.append(features)
            tables.append(self._log_densities(members, features))
        table = self._in_order(tables)
        if has_gaps:
            kind = CorrelatedGaps if self.precision.ndim == 3 else IndependentGaps
            work.gaps = kind(rows, self.mean, self.precision, self.origins, table)
        return table, work

    def sums(self, work: Work, weights: Array, spread_weights: Array | None = None) -> Array:
        """Return the expected sums of the features, for (k, n) weights.

        The conditional covariance of empty cells is weighted by `spread_weights`, if they differ.
        """
        pairs = zip(self._groups, work.features, strict=True)
        sums = self._in_order(
            [self._sums(weights[members], features) for members, features in pairs]
        )
        if work.gaps:
            work.gaps.add_sums(sums, weights, weights if spread_weights is None else spread_weights)
        return sums

    def moments(self, sums: Array) -> Moments:
        k, d = self.mean.shape
        moments = Moments(
            sums[:, 0], np.empty((k, d)), np.empty(self.precision.shape), np.empty((k, d))
        )
        scatter = moments.scatter.reshape(k, d, -1)
        quadratic.centre_moments(sums, self.origins, moments.mean, scatter, moments.noise)
        return moments

    def _log_densities(self, members: Any, features: Array) -> Array:
        if not self._is_wide:
            return np.asarray(np.dot(self._coefficients[members], features))
        table = np.repeat(self.log_peak[members, None], features.shape[1], 1)
        for band in self._bands:
            width = band.shape[2]
            product = np.dot(band[members].reshape(-1, width), features[:width])
            whitened.subtract_half_squares(product, table)
        return table

    def _sums(self, weights: Array, features: Array) -> Array:
        if not self._is_wide:
            return np.asarray(np.dot(weights, features.T))
        sums = np.empty((len(weights), self._n_sums))
        whitened.sum_products(features, weights, sums)
        return sums

    def _in_order(self, parts: list[Array]) -> Array:
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts)[np.argsort(np.concatenate(self._groups))]


def factorise(covariance: Array) -> tuple[Array, Array, Array] | None:
    """Return the precisions, the log densities at the means, and the whiteners, or None."""
    if covariance.ndim == 2:
        if not covariance.min() > 0:
            return None
        precision = 1 / covariance
        log_peak = -0.5 * (np.log(covariance) + quadratic.LOG_2PI).sum(1)
        return precision, log_peak, np.sqrt(precision)
    whitener, precision = np.zeros(covariance.shape), np.zeros(covariance.shape)
    log_peak = np.empty(len(covariance))
    valid = quadratic.factorise(np.ascontiguousarray(covariance), whitener, precision, log_peak)
    return (precision, log_peak, whitener) if valid else None


def _bands(whitener: Array, offset: Array) -> list[Array]:
    """Cut the maps from (1, x) to whitened rows into bands that skip the zero triangle."""
    d = offset.shape[1]
    maps = np.concatenate([-(whitener @ offset[:, :, None]), whitener], 2)
    step = max(16, d // 8)
    return [maps[:, a : a + step, : 1 + a + step].copy() for a in range(0, d, step)]
