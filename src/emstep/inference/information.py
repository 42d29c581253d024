"""Observed information from E-steps alone, and the standard errors that follow from it.

The score is the gradient of Q (Fisher), so the information is Q's curvature less the change that
the E-step makes in that gradient (Oakes).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import block_diag, eigh

from emstep.arrays import Array
from emstep.engine.problem import Point
from emstep.inference.chart import Chart
from emstep.inference.summit import Summit
from emstep.trees import flatten

FIXED, BOUNDARY, NOT_IDENTIFIED = "fixed", "boundary", "not identified"
_LEAST_SHARE = 1e-5  # Less of the complete data's information than this cannot be told from none.
_FEW = 20  # Up to this many coordinates, a Q with no gradient is worth the surer two passes.
_INVOLVED = 3e-3  # A value moves along a free line if by this much of its complete-data error.


class Information:
    """What the data says about the values that `report(params)` returns.

    Attributes:
        inverse: (p, p), the inverse information in the summit's coordinates, less any free lines.
        jacobian: (values, p).
        free: (values, lines), how the values move along the lines that the data leaves free.
        complete_errors: Roughly the errors that complete data would leave in the values.
        notes: For each value, why it has no standard error, or "".
    """

    def __init__(self, summit: Summit, report: Callable[[Any], Array]) -> None:
        self.summit, self._report = summit, report
        self._values = report(summit.point.params)
        self._is_complete = all(chart.term.is_complete for chart in summit.charts)
        metric = block_diag(np.empty((0, 0)), *map(_metric, summit.charts))
        sizes = np.sqrt(metric.diagonal())
        self._shares, lines, error = self._spectrum(metric)
        self._is_known = known = self._shares > np.maximum(_LEAST_SHARE, 2 * error)
        self.inverse = lines[:, known] / self._shares[known] @ lines[:, known].T
        self.jacobian = self._changes(summit.sides)
        self.complete_errors = np.hypot.reduce(self.jacobian @ lines, axis=1, initial=0.0)
        loose = np.hstack([self._flat_changes(sizes), self.jacobian @ lines[:, ~known]])
        loose[abs(loose) <= _INVOLVED * self.complete_errors[:, None]] = 0
        limits = [summit.is_limit(chart, line) for chart in summit.charts for line in chart.flat]
        self.free = np.delete(loose, np.flatnonzero(limits), 1)
        self.notes = np.select(
            [self.free.any(1), loose.any(1), self.jacobian.any(1), self._held_changes().any(1)],
            [NOT_IDENTIFIED, BOUNDARY, "", BOUNDARY],
            FIXED,
        )

    def errors(self, spread: Array | None = None) -> Array:
        """Return the values' standard errors: the sandwich, given the covariance of the score."""
        covariance = self.inverse if spread is None else self.inverse @ spread @ self.inverse
        variances = np.vecdot(self.jacobian @ covariance, self.jacobian)
        return np.where(self.notes == "", np.sqrt(abs(variances)), np.nan)

    def missing_fraction(self) -> float:
        """Return the largest share of information that is hidden, over the identified lines."""
        if not self._is_known.any():
            return math.nan
        shares = self._shares if self._is_complete else self._closing_rates()
        # EM stands still along a free line, unless the M-step picks one point on it.
        n_still = min((~self._is_known).sum(), (shares < 100 * _LEAST_SHARE).sum())
        return float(np.clip(1 - shares[n_still], 0, 1))

    def _spectrum(self, metric: Array) -> tuple[Array, Array, Array]:
        """Return the shares of the metric that are observed, their lines, and their errors.

        One pass for each coordinate is enough unless some share is small. Then it takes two.
        """
        summit = self.summit
        if any(not (chart.term.q or chart.term.gradient) for chart in summit.charts):
            return _decomposed(summit.charts[0].curvature, metric)  # That of the objective itself.
        known = np.zeros(metric.shape)
        for chart, span in summit.spans():
            known[span, span] = chart.curvature if chart.term.q else 0
        if summit.is_analytic or len(metric) > _FEW:
            here = summit.slopes(summit.point.params, summit.point.stats)
            changes = [(self._slopes(there) - here) / share for there, share in summit.ahead]
            shares, lines, error = _decomposed(known - np.transpose(changes), metric)
            if (shares > 1e3 * np.maximum(error, 1e-6)).all():
                return shares, lines, error
        changes = [(self._slopes(up) - self._slopes(down)) / 2 for up, down in summit.sides]
        return _decomposed(known - np.transpose(changes), metric)

    def _slopes(self, params: Any) -> Array:
        return self.summit.slopes(params, self._evaluate(params).stats)

    def _evaluate(self, params: Any) -> Point:
        point = self.summit.problem.evaluate(params)
        if not math.isfinite(point.objective):
            raise ValueError(
                "The log-likelihood is not finite beside the fit, so it has no errors."
            )
        return point

    def _closing_rates(self) -> Array:
        """Return the shares from the Jacobian of EM's map, for a model that does not give Q."""
        summit = self.summit

        def update(params: Any) -> Array:
            point = self._evaluate(params)
            return flatten(summit.problem.model.m_step(point.stats, params), summit.point.params)

        changes = np.transpose([update(up) - update(down) for up, down in summit.sides]) / 2
        jacobian = np.empty((changes.shape[1], changes.shape[1]))
        for chart, span in summit.spans():
            lines = np.column_stack([chart.tangents, *chart.flat])
            units = abs(lines).max(1, initial=1e-300, keepdims=True)
            moves = changes[chart.term.entries] * lines.any(1, keepdims=True)
            jacobian[span] = np.linalg.lstsq(lines / units, moves / units)[0][: len(chart.sides)]
        return np.sort(1 - np.linalg.eigvals(jacobian).real)

    def _changes(self, sides: list[tuple[Any, Any]]) -> Array:
        changes = [(self._report(up) - self._report(down)) / 2 for up, down in sides]
        return np.reshape(changes, (len(sides), len(self._values))).T

    def _flat_changes(self, sizes: Array) -> Array:
        """Follow each flat line by a common step, and scale it as if that were a common length."""
        summit, sides = self.summit, []
        for chart in summit.charts:
            for line in chart.flat:
                step = chart.ruler.step_along(line, math.inf)
                up, down = chart.centre + step, chart.centre - step
                sides.append((summit.after(chart, up), summit.after(chart, down)))
        return self._changes(sides) / (np.median(sizes) if len(sizes) else 1)

    def _held_changes(self) -> Array:
        summit, sides = self.summit, []
        for chart in summit.charts:
            if chart.held:
                nudge = np.any(chart.held, 0) * (1e-3 * abs(chart.centre) + 1e-9)
                sides.append((summit.after(chart, chart.centre + nudge), summit.point.params))
        return self._changes(sides)


def _decomposed(observed: Array, metric: Array) -> tuple[Array, Array, Array]:
    """The information is symmetric, so what is not shows the error of the differences."""
    shares, lines = eigh((observed + observed.T) / 2, metric)
    return shares, lines, abs(lines.T @ (observed - observed.T) @ lines).max(1, initial=0)


def _metric(chart: Chart) -> Array:
    """Return the complete-data information, or failing that something of its size."""
    sizes = np.sqrt(abs(chart.curvature.diagonal()))
    if not chart.term.is_complete:
        return np.diag(sizes**2)
    values, vectors = np.linalg.eigh(chart.curvature / np.outer(sizes, sizes))
    root = sizes[:, None] * vectors * np.sqrt(np.maximum(values, 1e-6))
    return np.asarray(root @ root.T)
