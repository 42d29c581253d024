"""Normal log densities and moments of a tile of rows."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from emstep.arrays import Array
from emstep.data.apart import Apart
from emstep.families.normal.gaps import CorrelatedGaps, IndependentGaps, groups_of
from emstep.families.normal.moments import Moments, diagonal, each
from emstep.families.spaces import ratio
from emstep.kernels import panels, quadratic
from emstep.kernels.products import sum_products

# Sums about an origin lose this factor of their precision; a component farther away, in squared
# standard deviations, gets an origin nearer to it.
_REACH = 1e5
_NO_SHIFTS = np.empty(0, np.intp)


@dataclass(slots=True)
class Work:
    """What a tile's densities leave for its moments."""

    panels: list[Array]  # For each group of components with one origin.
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
            self._groups = groups_of(self.origins)
        self._maps = quadratic.whitening_maps(whitener.reshape(k, d, -1), mean, self.origins)
        self._pairs = _pairs(d, is_diagonal=precision.ndim == 2)

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> Self | None:
        """Return None if a covariance is not positive definite."""
        factors = factorise(covariance)
        return factors and cls(np.ascontiguousarray(mean), *factors)

    def evaluate(self, rows: Array) -> tuple[Array, Work]:
        """Return the (k, n) log densities of the cells that are not empty."""
        work, tables = Work([], None), []
        for own in self._groups:
            table, packed, has_gaps = self._densities(rows, own)
            work.panels.append(packed)
            tables.append(table)
        table = self._in_order(tables)
        if has_gaps:
            kind = CorrelatedGaps if self.precision.ndim == 3 else IndependentGaps
            work.gaps = kind(np.asarray(rows), self.mean, self.precision, self.origins, table)
        return table, work

    def sums(self, work: Work, weights: Array, shares: Array | None = None) -> Array:
        """Return the expected sums of 1, x and the products of x, for (k, n) weights.

        `shares` are the responsibilities, if they differ from the weights. They weight the
        conditional covariance of empty cells.
        """
        weights = np.ascontiguousarray(weights)
        shares = weights if shares is None else np.ascontiguousarray(shares)
        groups = zip(work.panels, self._groups, strict=True)
        parts = [self._sums(packed, weights[own], shares[own]) for packed, own in groups]
        sums = self._in_order(parts)
        if work.gaps:
            work.gaps.add_sums(sums, weights, shares)
        return sums

    def moments(self, sums: Array) -> Moments:
        k, d = self.mean.shape
        mean, scatter, noise = np.empty((k, d)), np.empty(self.precision.shape), np.empty((k, d))
        quadratic.centre_moments(
            np.ascontiguousarray(sums), self.origins, mean, scatter.reshape(k, d, -1), noise
        )
        return Moments(sums[:, 0], mean, scatter, noise)

    def _densities(self, rows: Array, own: Any) -> tuple[Array, Array, bool]:
        return _log_densities(rows, self.origins[own][0], self._maps[own], self.log_peak[own])

    def _sums(self, packed: Array, weights: Array, shares: Array) -> Array:
        pairs, count = self._pairs
        return sum_products(packed, weights, shares, pairs)[:count].T

    def _in_order(self, parts: list[Array]) -> Array:
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts)[np.argsort(np.concatenate(self._groups))]


def _log_densities(rows: Array | Apart, *law: Array) -> tuple[Array, Array, bool]:
    if isinstance(rows, Apart):
        return panels.log_densities(rows.first_repeated(), rows.shifts, *law)
    return panels.log_densities(rows, _NO_SHIFTS, *law)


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


class TiedNormals(Normals):
    """Normals with one covariance, whose d² terms are made once for a row and not k times.

    Its moments share out the pooled scatter, which is all that a tied model uses.
    """

    def _densities(self, rows: Array, own: Any) -> tuple[Array, Array, bool]:
        origin, offsets = self.origins[own][0], (self.mean - self.origins)[own]
        at_origin = self._maps[:1].copy()
        at_origin[:, :, 0] = 0
        base, packed, has_gaps = _log_densities(rows, origin, at_origin, self.log_peak[:1])
        slopes = offsets @ self.precision[0]
        terms = np.column_stack([-0.5 * np.vecdot(slopes, offsets), slopes]) @ packed
        return (
            terms.swapaxes(0, 1).reshape(len(slopes), -1)[:, : len(rows)] + base,
            packed,
            has_gaps,
        )

    def _sums(self, packed: Array, weights: Array, shares: Array) -> Array:
        """The first component gets the products of all."""
        (pairs, count), height = self._pairs, packed.shape[1]
        rows = packed.swapaxes(0, 1).reshape(height, -1)[:, : weights.shape[1]]
        sums, scaled = np.zeros((len(weights), count)), rows * np.sqrt(weights.sum(0))
        sums[:, :height] = weights @ rows.T
        sums[0, height:] = (scaled @ scaled.T)[*pairs[height:count].T]
        return sums

    def moments(self, sums: Array) -> Moments:
        moments = super().moments(sums)
        shares = ratio(moments.count, moments.count.sum(), 0.0)
        for stack in moments.scatter, moments.noise:
            np.multiply(each(shares, stack), stack.sum(0), out=stack)
        return moments


@cache
def _pairs(d: int, is_diagonal: bool) -> tuple[Array, int]:
    """List the columns of (1, x) whose products are summed: the upper triangle, row by row.

    The list is padded to a multiple of three, and comes with its true length.
    """
    if is_diagonal:
        pairs = np.array([(0, a) for a in range(1 + d)] + [(a, a) for a in range(1, 1 + d)])
    else:
        pairs = np.column_stack(np.triu_indices(1 + d))
    return np.pad(pairs, [(0, -len(pairs) % 3), (0, 0)]), len(pairs)
