"""Normal log densities and moments of a tile of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from emstep.arrays import Array
from emstep.data.apart import Apart
from emstep.families.normal.gaps import CorrelatedGaps, IndependentGaps
from emstep.families.normal.moments import Moments, each, groups_of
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

    panels: Any  # Or, where origins differ, a list with each group's.
    gaps: CorrelatedGaps | IndependentGaps | None


@dataclass(slots=True)
class Normals:
    """k normal distributions, made ready for a pass. Build them with `Normals.of`."""

    mean: Array
    log_peak: Array
    whitener: Array
    origins: Array
    maps: Array
    groups: Sequence[tuple[Array, Self]] = ()  # Where origins differ, the components of each.
    _precision: Array | None = None

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> Self | None:
        """Return None if a covariance is not positive definite."""
        if not (factors := _whitened(covariance)):
            return None
        mean, whitener = np.ascontiguousarray(mean), factors[1].reshape(*mean.shape, -1)
        placed = np.empty(mean.shape), np.zeros((*mean.shape, 1 + whitener.shape[2]))
        arrays: Any = mean, *factors, *placed
        normals = cls(*arrays)
        if not quadratic.place(mean, whitener, _REACH, *placed):
            groups = groups_of(normals.origins)
            normals.groups = [(own, cls(*[one.take(own, 0) for one in arrays])) for own in groups]
        return normals

    @property
    def precision(self) -> Array:
        """A pass does without it, so it is made on demand."""
        if self._precision is None:
            self._precision = _precision(self.whitener)
        return self._precision

    def evaluate(self, rows: Array) -> tuple[Array, Work]:
        """Return the (k, n) log densities of the cells that are not empty."""
        if self.groups:
            table, work = np.empty((len(self.mean), len(rows))), Work([], None)
            for own, normals in self.groups:
                table[own], packed, has_gaps = normals._densities(rows)
                work.panels.append(packed)
        else:
            table, packed, has_gaps = self._densities(rows)
            work = Work(packed, None)
        if has_gaps:
            kind = CorrelatedGaps if self.precision.ndim == 3 else IndependentGaps
            work.gaps = kind(np.asarray(rows), self.mean, self.precision, self.origins, table)
        return table, work

    def work(self, rows: Array) -> Work:
        """Return `evaluate`'s work, without the densities if that can be done."""
        _, packed, has_gaps = _log_densities(rows, self.origins[0], self.maps[:0], self.log_peak)
        return self.evaluate(rows)[1] if has_gaps or self.groups else Work(packed, None)

    def sums(self, work: Work, weights: Array, shares: Array | None = None) -> Array:
        """Return the expected sums of 1, x and the products of x, for (k, n) weights.

        `shares` are the responsibilities, if they differ from the weights. They weight the
        conditional covariance of empty cells.
        """
        weights = np.ascontiguousarray(weights)
        shares = weights if shares is None else np.ascontiguousarray(shares)
        if self.groups:
            sums = np.empty((len(weights), self._pairs()[1]))
            for (own, normals), packed in zip(self.groups, work.panels, strict=True):
                sums[own] = normals._sums(packed, weights[own], shares[own])
        else:
            sums = self._sums(work.panels, weights, shares)
        if work.gaps:
            work.gaps.add_sums(sums, weights, shares)
        return sums

    def moments(self, sums: Array) -> Moments:
        k, d = self.mean.shape
        mean, scatter, noise = np.empty((k, d)), np.empty(self.whitener.shape), np.empty((k, d))
        raw = np.ascontiguousarray(sums.T)
        quadratic.centre_moments(raw, self.origins, mean, scatter.reshape(k, d, -1), noise)
        return Moments(raw[0], mean, scatter, noise)

    def _densities(self, rows: Array) -> tuple[Array, Array, bool]:
        return _log_densities(rows, self.origins[0], self.maps, self.log_peak)

    def _sums(self, packed: Array, weights: Array, shares: Array) -> Array:
        pairs, count = self._pairs()
        return sum_products(packed, weights, shares, pairs)[:count].T

    def _pairs(self) -> tuple[Array, int]:
        return _pairs(self.mean.shape[1], self.whitener.ndim == 2)


def _log_densities(rows: Array | Apart, *law: Array) -> tuple[Array, Array, bool]:
    if isinstance(rows, Apart):
        return panels.log_densities(rows.first_repeated(), rows.shifts, *law)
    return panels.log_densities(rows, _NO_SHIFTS, *law)


def factorise(covariance: Array) -> tuple[Array, Array, Array] | None:
    """Return the precisions, the log densities at the means, and the whiteners, or None."""
    factors = _whitened(covariance)
    return factors and (_precision(factors[1]), *factors)


def q_terms(covariance: Array, scatter: Array, counts: Array) -> Array:
    """Return each component's term of Q, given the scatter about its mean."""
    if not (factors := factorise(covariance)):
        return np.full(len(counts), -np.inf)
    traces = np.vecdot(factors[0].reshape(len(counts), -1), scatter.reshape(len(counts), -1))
    return np.asarray(counts * factors[1] - 0.5 * traces)


def _whitened(covariance: Array) -> tuple[Array, Array] | None:
    stack = np.ascontiguousarray(covariance).reshape(*covariance.shape[:2], -1)
    log_peak, whitener = np.empty(len(stack)), np.zeros(covariance.shape)
    is_valid = quadratic.factorise(stack, whitener.reshape(stack.shape), log_peak)
    return (log_peak, whitener) if is_valid else None


def _precision(whitener: Array) -> Array:
    return np.asarray(whitener * whitener if whitener.ndim == 2 else whitener.mT @ whitener)


@dataclass
class TiedNormals(Normals):
    """Normals with one covariance, whose d² terms are made once for a row and not k times.

    Its moments share out the pooled scatter, which is all that a tied model uses.
    """

    def __post_init__(self) -> None:
        self._precision = _precision(self.whitener[:1]).repeat(len(self.mean), 0)

    def _densities(self, rows: Array) -> tuple[Array, Array, bool]:
        origin, offsets, at_origin = self.origins[0], self.mean - self.origins, self.maps[:1].copy()
        at_origin[:, :, 0] = 0
        base, packed, has_gaps = _log_densities(rows, origin, at_origin, self.log_peak[:1])
        slopes = offsets @ self.precision[0]
        terms = np.column_stack([-0.5 * np.vecdot(slopes, offsets), slopes]) @ packed
        table = terms.swapaxes(0, 1).reshape(len(slopes), -1)[:, : len(rows)]
        return table + base, packed, has_gaps

    def _sums(self, packed: Array, weights: Array, shares: Array) -> Array:
        """The first component gets the products of all."""
        (pairs, count), height = self._pairs(), packed.shape[1]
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
