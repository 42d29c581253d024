"""Observed information from E-steps alone, and the standard errors that follow from it.

The score is the gradient of Q (Fisher), so the information is Q's curvature less the change that
the E-step makes in that gradient (Oakes).
"""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.inference.differences import slope_changes
from emstep.inference.local.chart import Chart
from emstep.inference.local.lines import (
    Lines,
    Matrix,
    block_eigh,
    compact,
    correlation_spectrum,
    dense,
)
from emstep.inference.local.probe import Probe
from emstep.inference.local.summit import Summit
from emstep.inference.sample import Sample
from emstep.trees import flatten

FIXED, BOUNDARY, NOT_IDENTIFIED = "fixed", "boundary", "not identified"
_LEAST_SHARE = 1e-5  # Less of the complete data's information than this cannot be told from none.
_FEW = 20  # Up to this many coordinates, a Q with no gradient is worth the surer two passes.
_INVOLVED = 3e-3  # A value moves along a free line if by this much of its complete-data error.


class _Spectrum(NamedTuple):
    """The share of the complete data's information that is observed along each of some lines."""

    shares: Array
    lines: Array  # (p, p): each column is one standard error long, were the data complete.
    errors: Array  # Of the shares.


class Information:
    """What the data says about the values that `report(params)` returns.

    A built-in model gives its `sample`, which is quicker to go through than its problem.

    Attributes:
        jacobian: (values, p), in the summit's coordinates.
        free: (values, lines), how the values move along the lines that the data leaves free.
        complete_errors: Roughly the errors that complete data would leave in the values.
        notes: For each value, why it has no standard error, or "".
    """

    def __init__(
        self, summit: Summit, report: Callable[[Any], Array], sample: Sample | None = None
    ) -> None:
        self.summit, self._report, self._sample = summit, report, sample
        self._n_values = len(report(summit.point.params))
        self._whiteners = [(span, _whitener(chart)) for chart, span in summit.spans()]
        shares, lines, errors = self._spectrum()
        known = shares > np.maximum(_LEAST_SHARE, 2 * errors)
        self._shares, self._n_unknown = np.sort(shares), np.count_nonzero(~known)
        self._root = lines[:, known] / np.sqrt(shares[known])  # Of the inverse.
        self.jacobian = self._changes(summit.sides())
        self.complete_errors = _norms(self._whitened(self.jacobian))
        loose = np.hstack([self._flat_changes(), self.jacobian @ lines[:, ~known]])
        loose[abs(loose) <= _INVOLVED * self.complete_errors[:, None]] = 0
        limits = [summit.is_limit(chart, line) for chart in summit.charts for line in chart.flat]
        self.free = np.delete(loose, np.flatnonzero(limits), 1)
        self.notes = np.select(
            [self.free.any(1), loose.any(1), self.complete_errors > 0, self._held_changes().any(1)],
            [NOT_IDENTIFIED, BOUNDARY, "", BOUNDARY],
            FIXED,
        )

    @cached_property
    def inverse(self) -> Array:
        """(p, p), the inverse information in the summit's coordinates, less any free lines."""
        return np.asarray(self._root @ self._root.T)

    @cached_property
    def errors(self) -> Array:
        """The values' standard errors, if the model is right."""
        return np.where(self.notes == "", _norms(self.jacobian @ self._root), np.nan)

    @property
    def seen_shares(self) -> Array:
        """The share of each value's variance that complete data would leave too."""
        return np.asarray(np.minimum(self.complete_errors / self.errors, 1) ** 2)

    def sandwich_errors(self, spread: Array) -> Array:
        """Return the values' standard errors, given the covariance of the score."""
        effects = self.jacobian @ self.inverse
        units = self.errors[:, None]  # Squares of the values' own units may overflow.
        return np.asarray(
            self.errors * np.sqrt(abs(np.vecdot(effects / units @ spread, effects / units)))
        )

    def missing_fraction(self) -> float:
        """Return the largest share of information that is hidden, over the identified lines."""
        if self._n_unknown == len(self._shares):
            return math.nan
        is_complete = all(chart.term.is_complete for chart in self.summit.charts)
        shares = self._shares if is_complete else _closing_rates(self.summit)
        # EM stands still along a free line, unless the M-step picks one point on it.
        n_still = min(self._n_unknown, (shares < 100 * _LEAST_SHARE).sum())
        return float(np.clip(1 - shares[n_still], 0, 1))

    def _spectrum(self) -> _Spectrum:
        """One pass for each coordinate is enough unless some share is small. Then it takes two."""
        summit, charts = self.summit, self.summit.charts
        if any(not (chart.term.q or chart.term.gradient) for chart in charts):
            return self._decomposed(charts[0].curvature)  # That of the objective itself.
        if summit.is_analytic or sum(len(chart.steps) for chart in charts) > _FEW:
            spectrum = self._decomposed(self._observed(summit.ahead))
            if (spectrum.shares > 1e3 * np.maximum(spectrum.errors, 1e-6)).all():
                return spectrum
        forwards, backwards = (self._observed(summit.probe([way] * len(charts))) for way in (1, -1))
        return self._decomposed((forwards + backwards) / 2)

    def _observed(self, probe: Probe) -> Array:
        if self._sample:
            model = self._sample.model
            observed = -self._sample.total(
                lambda portion, workers: slope_changes(model, probe, portion.rows, workers)
            )
        else:
            observed = -probe.slope_changes(self.summit.problem, range(len(probe)))
        for chart, span in self.summit.spans():
            observed[span, span] += chart.unseen_curvature()
        return np.asarray(observed)

    def _decomposed(self, observed: Array) -> _Spectrum:
        """The information is symmetric, so what is not shows the error of the differences."""
        observed = self._whitened(self._whitened(observed).T)
        shares, axes = block_eigh((observed + observed.T) / 2)
        errors = abs(axes.T @ (observed - observed.T) @ axes).max(1, initial=0)
        lines = np.vstack([whitener @ axes[span] for span, whitener in self._whiteners])
        return _Spectrum(shares, lines, errors)

    def _whitened(self, matrix: Matrix) -> Array:
        """Turn the columns from the summit's coordinates into the whiteners' lines."""
        return np.hstack([dense(matrix[:, span] @ own) for span, own in self._whiteners])

    def _changes(self, sides: Iterable[tuple[Any, Any]]) -> Matrix:
        changes = ((self._report(up) - self._report(down)) / 2 for up, down in sides)
        return Lines(self._n_values, changes).matrix().T

    def _flat_changes(self) -> Array:
        """Follow each flat line by a common step, and scale it as if that were a common length."""
        summit, sides = self.summit, []
        for chart in summit.charts:
            for line in chart.flat:
                step = chart.ruler.step_along(line, math.inf)
                up, down = chart.centre + step, chart.centre - step
                sides.append((summit.after(chart, up), summit.after(chart, down)))
        sizes = np.sqrt(abs(np.concatenate([own.curvature.diagonal() for own in summit.charts])))
        return np.asarray(dense(self._changes(sides)) / (np.median(sizes) if len(sizes) else 1))

    def _held_changes(self) -> Array:
        summit, sides = self.summit, []
        for chart in summit.charts:
            if chart.held:
                nudge = (chart.held.extent() > 0) * (1e-3 * abs(chart.centre) + 1e-9)
                sides.append((summit.after(chart, chart.centre + nudge), summit.point.params))
        return dense(self._changes(sides))


def _norms(rows: Array) -> Array:
    units = abs(rows).max(1, initial=1e-300)
    return np.asarray(units * np.linalg.norm(rows / units[:, None], axis=1))


def _whitener(chart: Chart) -> Matrix:
    """Return lines that complete data would measure independently, each one standard error long."""
    sizes, values, vectors = correlation_spectrum(chart.curvature)
    if not chart.term.is_complete:  # Then only the sizes are known.
        return compact(np.diag(1 / sizes))
    return compact(vectors / sizes[:, None] / np.sqrt(np.maximum(values, 1e-6)))


def _closing_rates(summit: Summit) -> Array:
    """Return the shares from the Jacobian of EM's map, for a model that does not give Q."""
    problem = summit.problem

    def update(params: Any) -> Array:
        stats = problem.evaluate(params).stats
        return flatten(problem.model.m_step(stats, params), summit.point.params)

    changes = np.transpose([update(up) - update(down) for up, down in summit.sides()]) / 2
    jacobian = np.empty((changes.shape[1], changes.shape[1]))
    for chart, span in summit.spans():
        lines = np.vstack([dense(chart.tangents), *chart.flat]).T
        units = abs(lines).max(1, initial=1e-300, keepdims=True)
        moves = changes[chart.term.entries] * lines.any(1, keepdims=True)
        jacobian[span] = np.linalg.lstsq(lines / units, moves / units)[0][: len(chart.steps)]
    return np.sort(1 - np.linalg.eigvals(jacobian).real)
