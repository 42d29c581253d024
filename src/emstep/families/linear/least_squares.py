"""Normal errors with no censoring, which have sufficient statistics and an exact M-step."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.linear.newton import Derivatives
from emstep.families.linear.predicted import Lines, Predicted
from emstep.families.linear.quadratic import Quadratic
from emstep.families.part import Params
from emstep.families.spaces import ratio
from emstep.kernels.laws import NORMAL
from emstep.kernels.squares import best_shift, move_origin


@dataclass(slots=True)
class Residuals:
    """Sums over the predictors z and the residuals r from `origin`, which do not cancel."""

    origin: Array  # (b, p)
    counts: Array  # (b,)
    gram: Array  # (b, p, p): z zᵀ
    cross: Array  # (b, p): z r
    squares: Array  # (b,): r²

    def about(self, origin: Array) -> "Residuals":
        if origin is self.origin:
            return self
        cross, squares = move_origin(self.gram, self.cross, self.squares, origin - self.origin)
        return Residuals(origin, self.counts, self.gram, cross, squares)

    def __add__(self, other: "Residuals") -> "Residuals":
        other = other.about(self.origin)
        return Residuals(
            self.origin,
            self.counts + other.counts,
            self.gram + other.gram,
            self.cross + other.cross,
            self.squares + other.squares,
        )

    def __mul__(self, factor: float) -> "Residuals":
        sums = self.counts, self.gram, self.cross, self.squares
        return Residuals(self.origin, *(own * factor for own in sums))


class LeastSquares(Predicted):
    """Takes exact steps where its law allows them, and Newton steps elsewhere."""

    @property
    def may_overshoot(self) -> bool:  # type: ignore[override]
        return self.law != NORMAL

    def summarize(self, sums: Derivatives, prepared: Lines) -> Derivatives | Residuals:
        if self.may_overshoot:
            return sums
        origin, spread = prepared
        squares = sums.gradient[:, -1] * spread**2
        cross = sums.gradient[:, :-1] * spread[:, None]
        return Residuals(origin, sums.counts, sums.curvature[:, :-1, :-1].copy(), cross, squares)

    def constrained_m_step(self, stats: Any, params: Params, fixed: Params) -> Params:
        """Fit the coefficients, and then the variances. Only shared terms tie one to the other."""
        if self.may_overshoot:
            return super().constrained_m_step(stats, params, fixed)
        (origin, spread), blocks = self.prepare(params), self.blocks(params)
        stats = stats.about(origin)
        is_free: Array | bool = True
        if fixed or self.ties_components:
            free, shared = self.constraints(params, fixed)
            jacobian = self._design.transform / spread[:, None, None]
            gradient, is_free = stats.cross / spread[:, None], free[:, -1]
            quadratic = Quadratic.of(gradient, stats.gram, jacobian, free[:, :-1], shared[:, :-1])
            blocks[:, :-1] += quadratic.step().reshape(origin.shape)
        else:
            blocks[:, :-1] += best_shift(stats.gram, stats.cross) @ self._design.inverse.T
        squares = stats.about(self.lines_of(blocks).coefficients).squares
        squares = np.maximum(squares, 1e-14 * (stats.squares + stats.counts * spread**2))
        best = ratio(squares, stats.counts, blocks[:, -1])
        np.maximum(best, self.each(self._floor, blocks), out=blocks[:, -1], where=is_free)
        return self.from_blocks(blocks)

    def q(self, params: Params, stats: Residuals) -> float:
        origin, spread = self.prepare(params)
        squares = stats.about(origin).squares
        return -float(stats.counts.dot(np.log(spread)) + squares.dot(spread**-2) / 2)

    def gradient(self, params: Params, stats: Any) -> Params:
        if not self.may_overshoot:
            origin, spread = self.prepare(params)
            stats = stats.about(origin)
            slopes = [stats.cross / spread[:, None], stats.squares / spread**2 - stats.counts]
            stats = Derivatives(np.column_stack(slopes), stats.gram, stats.counts)
        return super().gradient(params, stats)

    def rounding(self, params: Params, stats: Any) -> float:
        if self.may_overshoot:
            return 0.0
        origin, spread = self.prepare(params)
        sizes = np.sqrt(stats.gram.diagonal(axis1=1, axis2=2))
        # The coefficients are stored with an error that matters when they dwarf the spread.
        stored = abs(self.blocks(params)[:, :-1]) @ abs(self._design.transform.T)
        error = 1e-15 * np.vecdot(stored, sizes)
        reach = np.vecdot(abs(origin - stats.origin), sizes) + np.sqrt(abs(stats.squares))
        return float((error * (error + reach) + 1e-13 * reach**2) @ spread**-2)

    def prior_statistics(self, centre: Params, rows: float) -> Residuals | None:
        """The imagined rows' covariates are spread as the data's distinct ones are."""
        if self.may_overshoot:
            return None
        origin, spread = self.prepare(centre)
        counts = np.full(len(origin), rows)
        gram = counts[:, None, None] * np.eye(origin.shape[1])
        return Residuals(origin, counts, gram, np.zeros(origin.shape), rows * spread**2)

    def temper(self, stats: Any) -> Any:
        """Shrink each variance towards the pooled one, by about one row for each coefficient."""
        if self.may_overshoot:
            return stats
        best = stats.origin + best_shift(stats.gram, stats.cross)
        least = stats.about(best).squares.reshape(-1, len(self.columns))
        counts = stats.counts.reshape(least.shape)
        pooled, p = ratio(least.sum(0), counts.sum(0), 0), self._design.size
        extra = p / (counts + p) * (counts * pooled - least)
        return replace(stats, squares=stats.squares + extra.ravel())

    def cautions(self, params: Params, stats: Any, fixed: Params) -> list[str]:
        return super().cautions(params, stats, fixed) if self.may_overshoot else []
