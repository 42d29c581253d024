"""Families in which each column follows a law about a linear predictor, perhaps with a scale."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.centring import standardise
from emstep.families.linear.design import Design
from emstep.families.linear.formula import Term
from emstep.families.linear.newton import Derivatives, NewtonFamily
from emstep.families.normal.flaws import spurious
from emstep.families.normal.floor import Floor
from emstep.families.part import Params
from emstep.families.spaces import Domain, checked
from emstep.kernels import laws, linear


class Lines(NamedTuple):
    """For each of the b pairs of a component and a column."""

    coefficients: Array  # (b, p), of the orthonormal predictors, for the centred response.
    spread: Array  # (b,), and 1 for a law with no scale.


class Cells(NamedTuple):
    """The responses, with the rows along the last axis and 0 where a cell is empty."""

    response: Array  # (d, n)
    seen: Array  # (d, n)
    size: Array  # (d, n): the trials, or 1 unless the cell is censored.
    constant: Array  # (n,): what the log density adds, whatever the parameters.

    @property
    def counted(self) -> Array:
        """Mark the rows that have a response."""
        return np.asarray(self.seen.any(0))


class Predicted(NewtonFamily):
    """The parameters are coefficients and, for a law with a scale, a variance.

    The working coordinates are the orthonormal coefficients over the spread, and its logarithm.
    """

    _terms: Sequence[Term] = ([],)  # An intercept alone.

    @property
    @abstractmethod
    def law(self) -> int:
        """One of those in `kernels.laws`."""

    @abstractmethod
    def responses(self, table: Table) -> Cells:
        """Check the cells, and return them on the scale of the law."""

    @property
    def has_scale(self) -> bool:
        return self.law >= laws.NORMAL

    def design_for(self, table: Table, counted: Array) -> Design:
        return Design()

    def linearised(self, cells: Cells) -> tuple[Array, Array]:
        """Return the responses on the scale of the linear predictor, and their weights there."""
        return cells.response, cells.seen

    def to_linear(self, params: Params) -> Array:
        """Return blocks of the coefficients in the user's units, and then any variance."""
        return self.blocks(params)

    def from_linear(self, blocks: Array) -> Params:
        return self.from_blocks(blocks)

    def learn(self, table: Table) -> None:
        cells = self.responses(table)
        for a in np.flatnonzero(~cells.size.any(1)):
            lack = "event" if self.event is not None else "trial" if cells.seen.any() else "value"
            raise DataError(f"Column {self.columns[a]!r} has no {lack} in any row to learn from.")
        self._design = self.design_for(table, cells.counted)
        # Centring keeps a large offset of the response out of the sums.
        is_centred = self.has_scale and self._design.has_intercept
        self._origin = cells.response.sum(1) / cells.seen.sum(1) * is_centred
        self._floor = self._least_variances(cells, table) if self.has_scale else np.zeros(0)

    def learnt(self) -> dict[str, Any]:
        return self._design.learnt() | {"origin": self._origin, "floor": self._floor}

    def recall(self, learnt: dict[str, Any]) -> None:
        self._design, d = Design.recall(list(self._terms), learnt), len(self.columns)
        self._origin = checked(learnt["origin"], "origin", Domain.REAL, d)
        self._floor = checked(learnt["floor"], "floor", Domain.NON_NEGATIVE, d * self.has_scale)

    def read(self, table: Table) -> Array:
        """Lay the rows out as `kernels.linear` takes them."""
        cells, d = self.responses(table), len(self.columns)
        block = np.empty((3 * d + 1 + self._design.size, table.n_rows))
        own, predictors = self._split(block.T)
        own.seen[:], own.size[:], own.constant[:] = cells[1:]
        np.subtract(cells.response, self._origin[:, None], out=own.response)
        own.response[:] *= cells.seen
        predictors[:] = self._design.read(table, cells.counted)
        return block.T

    def width(self, k: int) -> int:
        return 3 * len(self.columns) + self._design.size

    def effort(self, k: int) -> int:
        return k * len(self.columns) * (2 + self._design.size**2 // 12 + 6 * self.may_overshoot)

    def initial(self, rows: Array, weights: Array) -> Params:
        coefficients, _, variance = self._least_squares(*self._split(rows), weights)
        if not self.has_scale:
            return self.from_linear(self.in_units(coefficients))
        variance = np.maximum(variance, self._floor)
        return self.from_linear(np.column_stack([self.in_units(coefficients), variance]))

    def coordinates(self, rows: Array) -> Array:
        """Give the residuals of one pooled fit the most say, and the covariates some."""
        cells, predictors = self._split(rows)
        residuals = self._least_squares(cells, predictors, 1.0)[1]
        covariates = predictors[self._design.has_intercept :]
        covariates = standardise(covariates.T) / np.sqrt(4 * self._design.size)
        return np.hstack([standardise(np.where(cells.seen, residuals, np.nan).T), covariates])

    def prepare(self, params: Params) -> Lines:
        return self.lines_of(self.to_linear(params))

    def lines_of(self, blocks: Array) -> Lines:
        p = self._design.size
        coefficients = blocks[:, :p].dot(self._design.transform.T)
        coefficients[:, 0] -= self.each(self._origin, blocks)
        spread = np.sqrt(blocks[:, p]) if self.has_scale else np.ones(len(blocks))
        return Lines(coefficients, spread)

    def in_units(self, coefficients: Array) -> Array:
        """Turn one component's coefficients, as `Lines` has them, into the user's."""
        uncentred = coefficients + np.outer(self._origin, np.arange(self._design.size) == 0)
        return np.asarray(uncentred @ self._design.inverse.T)

    def each(self, values: Array, blocks: Array) -> Array:
        """Repeat a value for each column, to give one for each block, or one for them all."""
        if len(values) == 1:
            return values
        return values[None].repeat(len(blocks) // len(values), 0).ravel()

    def evaluate(self, rows: Array, prepared: Lines) -> tuple[Array, Any]:
        spread = prepared.spread.reshape(-1, len(self.columns))
        work = self.law, rows, prepared.coefficients.reshape(*spread.shape, -1), spread
        return linear.log_densities(*work), work

    def statistics(self, work: Any, resp: Array) -> Derivatives:
        law, rows, lines, spread = work
        sums = linear.derivatives(law, rows, lines, spread, np.ascontiguousarray(resp))
        return Derivatives(*sums)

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
            low[:, -1] = np.maximum(low[:, -1], self.each(self._floor, low))
        return low, high

    def scales(self, params: Params) -> Params:
        spread = self.prepare(params).spread[:, None]
        scales = [spread * self._design.scales()] + [2 * spread**2] * self.has_scale
        return self.from_blocks(np.concatenate(scales, 1))

    def project(self, params: Params, anchor: Params, fixed: Params) -> Params | None:
        near = super().project(params, anchor, {})
        if near and self.has_scale:
            floor = self.each(self._floor, blocks := self.to_linear(near))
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
        if (marks := suspect & (variance <= self.each(self._floor, variance) * (1 + 1e-6))).any():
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

    def _split(self, rows: Array) -> tuple[Cells, Array]:
        """Return views of a block's cells, and of its predictors, (p, n)."""
        block, end = rows.T, 3 * len(self.columns)
        return Cells(block[0:end:3], block[1:end:3], block[2:end:3], block[end]), block[end + 1 :]

    def _least_squares(
        self, cells: Cells, predictors: Array, repeats: Array | float
    ) -> tuple[Array, Array, Array]:
        """Fit each column on the link's scale. Return coefficients, residuals and variances."""
        target, weights = self.linearised(cells)
        weights = weights * repeats
        grams = np.array([(own * predictors) @ predictors.T for own in weights])
        inverses = np.linalg.pinv(grams, hermitian=True)
        coefficients = (inverses @ ((weights * target) @ predictors.T)[:, :, None])[:, :, 0]
        residuals = target - np.dot(coefficients, predictors)
        return coefficients, residuals, np.vecdot(weights, residuals**2) / (weights.sum(1) + 1e-300)

    def _least_variances(self, cells: Cells, table: Table) -> Array:
        """Return floors far below the gaps between values, which covariates may well predict."""
        centred = cells._replace(response=cells.response - self._origin[:, None])
        predictors = self._design.read(table, cells.counted)
        coefficients, _, variance = self._least_squares(centred, predictors, 1.0)
        reach = abs(self.in_units(coefficients)) @ abs(self._design.transform).sum(0)
        reach += abs(cells.response).max(1)
        rounding = Floor.of(np.where(cells.seen, cells.response, np.nan).T, correlated=False)
        floor = np.minimum(1e-6 * rounding.variances, 1e-4 * variance)
        is_exact = variance <= (4e-15 * reach) ** 2
        size = np.where(reach > 0, reach, 1)
        return np.where(is_exact, (1e-9 * size) ** 2, np.maximum(floor, (1e-15 * size) ** 2))


def bounded_exp(values: Array) -> Array:
    return np.exp(np.minimum(values, laws.LARGEST_EXPONENT))
