"""Families in which each column follows a law about a linear predictor, perhaps with a scale."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.base import standardise
from emstep.families.linear.design import Design
from emstep.families.linear.formula import Term
from emstep.families.linear.laws import LAWS, Cells
from emstep.families.linear.newton import Derivatives, NewtonFamily
from emstep.families.normal.covariances import spurious
from emstep.families.normal.floor import Floor
from emstep.families.part import Params
from emstep.families.spaces import Domain, checked
from emstep.kernels.linear import add_derivatives, to_residuals


class Lines(NamedTuple):
    """For each of the b pairs of a component and a column."""

    coefficients: Array  # (b, p), of the orthonormal predictors, for the centred response.
    spread: Array  # (b,), and 1 for a law with no scale.


class Work(NamedTuple):
    cells: Cells
    residuals: Array  # Each is (k, d, n).
    slopes: Array
    weights: Array


class Predicted(NewtonFamily):
    """The parameters are coefficients and, for a law with a scale, a variance.

    The working coordinates are the orthonormal coefficients over the spread, and its logarithm.
    """

    law = "gaussian"
    event: Hashable | None = None
    _terms: Sequence[Term] = ([],)  # An intercept alone.

    @abstractmethod
    def responses(self, table: Table) -> tuple[Array, Array, Array]:
        """Return the `response`, `size` and `constant` of each cell, (n, d), with NaN if empty."""

    @property
    def has_scale(self) -> bool:
        return self.law not in ("poisson", "binomial")

    @property
    def inputs(self) -> list[Hashable]:
        return [] if self.event is None else [self.event]

    def design_for(self, table: Table, counted: Array) -> Design:
        return Design()

    def to_linear(self, params: Params) -> Array:
        """Return blocks of the coefficients in the user's units, and then any variance."""
        return self.blocks(params)

    def from_linear(self, blocks: Array) -> Params:
        return self.from_blocks(blocks)

    def learn(self, table: Table) -> None:
        response, size, _ = self.responses(table)
        seen = ~np.isnan(response)
        for a in np.flatnonzero(~(seen & (size > 0)).any(0)):
            lack = "event" if self.event is not None else "trial" if seen.any() else "value"
            raise DataError(f"Column {self.columns[a]!r} has no {lack} in any row to learn from.")
        self._design = self.design_for(table, np.any(seen, axis=1))
        # Centring keeps a large offset of the response out of the sums.
        self._origin = np.nanmean(response, 0) * (self.has_scale and self._design.has_intercept)
        self._floor = self._least_variances(response, table) if self.has_scale else np.zeros(0)

    def learnt(self) -> dict[str, Any]:
        return self._design.learnt() | {"origin": self._origin, "floor": self._floor}

    def recall(self, learnt: dict[str, Any]) -> None:
        self._design, d = Design.recall(list(self._terms), learnt), len(self.columns)
        self._origin = checked(learnt["origin"], "origin", Domain.REAL, d)
        self._floor = checked(learnt["floor"], "floor", Domain.NON_NEGATIVE, d * self.has_scale)

    def read(self, table: Table) -> Array:
        response, size, constant = self.responses(table)
        seen = ~np.isnan(response)
        cells = [np.where(seen, own, 0).T for own in (response - self._origin, 1, size, constant)]
        return np.vstack([*cells[:3], cells[3].sum(0), self._design.read(table)]).T

    def width(self, k: int) -> int:
        return self._design.size + k * len(self.columns)

    def effort(self, k: int) -> int:
        # A Newton step also measures ΔH, which evaluates the densities twice more.
        return k * len(self.columns) * (2 + self._design.size**2 // 12 + 20 * self.may_overshoot)

    def initial(self, rows: Array, weights: Array) -> Params:
        coefficients, _, variance = self._least_squares(self._cells(rows), weights)
        if not self.has_scale:
            return self.from_linear(self.in_units(coefficients))
        variance = np.maximum(variance, self._floor)
        return self.from_linear(np.column_stack([self.in_units(coefficients), variance]))

    def coordinates(self, rows: Array) -> Array:
        """Give the residuals of one pooled fit the most say, and the covariates some."""
        cells = self._cells(rows)
        residuals = self._least_squares(cells, np.ones(len(rows)))[1]
        covariates = cells.predictors[self._design.has_intercept :]
        covariates = standardise(covariates.T) / np.sqrt(4 * self._design.size)
        return np.hstack([standardise(np.where(cells.seen, residuals, np.nan).T), covariates])

    def prepare(self, params: Params) -> Lines:
        blocks, p = self.to_linear(params), self._design.size
        coefficients = blocks[:, :p] @ self._design.transform.T
        coefficients[:, 0] -= self.each(self._origin, params)
        return Lines(
            coefficients, np.sqrt(blocks[:, p]) if self.has_scale else np.ones(len(blocks))
        )

    def in_units(self, coefficients: Array) -> Array:
        """Turn one component's coefficients, as `Lines` has them, into the user's."""
        uncentred = coefficients + np.outer(self._origin, np.arange(self._design.size) == 0)
        return np.asarray(np.linalg.solve(self._design.transform, uncentred.T).T)

    def each(self, values: Array, params: Params) -> Array:
        """Repeat a value for each column, to give one for each block."""
        return np.concatenate([values] * len(next(iter(params.values()))))

    def evaluate(self, rows: Array, prepared: Lines) -> tuple[Array, Work]:
        cells, d = self._cells(rows), len(self.columns)
        argument = np.dot(prepared.coefficients, cells.predictors).reshape(-1, d, len(rows))
        constant = cells.constant
        if self.has_scale:
            spread = prepared.spread.reshape(-1, d)
            to_residuals(argument, cells.response, cells.seen, spread)
            constant = constant - np.dot(np.log(spread), cells.size)
        densities, slopes, weights = LAWS[self.law](argument, cells)
        table = densities[:, 0] if d == 1 else densities.sum(1)
        table += constant
        return table, Work(cells, argument, slopes, weights)

    def statistics(self, work: Work, resp: Array) -> Derivatives:
        """With a scale, the curvature is that in (β/σ, 1/σ), where Q is concave."""
        cells, residuals, slopes, weights = work
        shape, m = slopes.shape[:2], self._design.size + self.has_scale
        gradient, curvature = np.zeros((*shape, m)), np.zeros((*shape, m, m))
        add_derivatives(resp, slopes, weights, cells.predictors, residuals, gradient, curvature)
        counts = np.dot(resp, cells.size.T)
        if self.has_scale:
            gradient[..., -1] -= counts
            curvature[..., -1, -1] += counts
        return Derivatives(gradient.reshape(-1, m), curvature.reshape(-1, m, m), counts.ravel())

    def jacobian(self, params: Params) -> Array:
        spread, p = self.prepare(params).spread, self._design.size
        jacobian = np.zeros((len(spread), *[p + self.has_scale] * 2))
        jacobian[:, :p, :p] = self._design.transform / spread[:, None, None]
        if self.has_scale:
            jacobian[:, p, p] = 0.5 / spread**2
        return jacobian

    def remainder(self, params: Params, stats: Derivatives) -> Array:
        remainder = np.zeros(stats.curvature.shape)
        if self.has_scale:
            remainder[:, -1] = remainder[:, :, -1] = stats.gradient
        return remainder

    def position(self, params: Params) -> Array:
        position, p = self.to_linear(params), self._design.size
        position[:, :p] = self._design.slopes(position[:, :p])
        if self.has_scale:
            position[:, :p] /= np.sqrt(position[:, p:])
            position[:, p] = 0
        return position

    def limits(self, params: Params) -> tuple[Array, Array]:
        low, high = super().limits(params)
        if self.has_scale:
            low[:, -1] = np.maximum(low[:, -1], self.each(self._floor, params))
        return low, high

    def scales(self, params: Params) -> Params:
        return self.from_blocks(np.hypot.reduce(np.linalg.inv(self.jacobian(params)), 2))

    def project(self, params: Params, anchor: Params, fixed: Params) -> Params | None:
        near = super().project(params, anchor, {})
        if near and self.has_scale:
            blocks, floor = self.to_linear(near), self.each(self._floor, params)
            if (blocks[:, -1] < floor * (1 - 1e-12)).any():
                blocks[:, -1] = np.maximum(blocks[:, -1], floor)
                near = self.from_linear(blocks)
        return near and self.hold(near, fixed)

    def flaw(self, params: Params, stats: Any, fixed: Params) -> str | None:
        if not self.has_scale:
            return None
        d, counts = len(self.columns), stats.counts
        variance = self.to_linear(params)[:, -1]
        # Neither a variance that the user chose nor that of a component with no events collapses.
        suspect = self.constraints(params, fixed)[0][:, -1] & (counts > 0.1)
        if (marks := suspect & (variance <= self.each(self._floor, params) * (1 + 1e-6))).any():
            return (
                f"a component of {counts[marks].min():.3g} rows fits them exactly, where the "
                "likelihood has no upper bound; its spread is held at the precision of the data"
            )
        # A line with p coefficients needs 2p + 1 rows, where a mean needs 3.
        rows = counts * 3 / (2 * self._design.size + 1)
        narrow = [spurious(variance[a::d, None], rows[a::d]) for a in range(d)]
        if (marks := suspect & np.transpose(narrow).ravel()).any():
            return (
                f"a component of {counts[marks].min():.3g} rows fits them far more closely than "
                "the others fit theirs, as a few rows allow by chance"
            )
        return None

    def _cells(self, rows: Array) -> Cells:
        block, d = np.ascontiguousarray(rows.T), len(self.columns)
        response, seen, size = block[: 3 * d].reshape(3, d, -1)
        return Cells(response, seen, size, block[3 * d : 3 * d + 1], block[3 * d + 1 :])

    def _least_squares(self, cells: Cells, weights: Array) -> tuple[Array, Array, Array]:
        """Fit each column on the link's scale. Return coefficients, residuals and variances."""
        target, weights = cells.response, cells.seen * weights
        if self.law == "poisson":
            target, weights = np.log(target + 0.5), weights * (target + 0.5)
        elif self.law == "binomial":
            share = (target + 0.5) / (cells.size + 1)
            target, weights = (
                np.log(share / (1 - share)),
                weights * cells.size * share * (1 - share),
            )
        grams = np.array([(own * cells.predictors) @ cells.predictors.T for own in weights])
        inverses = np.linalg.pinv(grams, hermitian=True)
        coefficients = (inverses @ ((weights * target) @ cells.predictors.T)[:, :, None])[:, :, 0]
        residuals = target - coefficients @ cells.predictors
        return coefficients, residuals, np.vecdot(weights, residuals**2) / (weights.sum(1) + 1e-300)

    def _least_variances(self, response: Array, table: Table) -> Array:
        """Return floors far below the gaps between values, which covariates may well predict."""
        coefficients, _, variance = self._least_squares(self._cells(self.read(table)), np.ones(1))
        reach = abs(self.in_units(coefficients)) @ abs(self._design.transform).sum(0)
        reach += np.nanmax(abs(response), 0)
        floor = np.minimum(1e-6 * Floor.of(response, correlated=False).variances, 1e-4 * variance)
        is_exact = variance <= (4e-15 * reach) ** 2
        size = np.where(reach > 0, reach, 1)
        return np.where(is_exact, (1e-9 * size) ** 2, np.maximum(floor, (1e-15 * size) ** 2))
