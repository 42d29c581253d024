"""Each component's mean response, or its weight, along one covariate at a time."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.families.base import Family
from emstep.report.fit import Data, Fit
from emstep.report.plots import canvas as paint
from emstep.report.plots.canvas import Canvas, axis_name, line, marker, name_ticks
from emstep.words import clipped, listed

_MOST_PANELS = 6
_GRID = 200


def of_regressions(fit: Fit, data: Data | None) -> list[Hashable]:
    parts = [slot.part for slot, _ in fit.families if slot.part.formula and data]
    return list(dict.fromkeys(name for part in parts for name in _covariates(part)))


def regression(fit: Fit, data: Data, names: Sequence[Hashable]) -> Figure:
    lines = [own for own in fit.families if own[0].part.formula]
    pairs = [(slot.part.columns[0], x) for slot, _ in lines for x in _covariates(slot.part)]
    pairs = [pair for pair in dict.fromkeys(pairs) if pair[1] in names]
    canvas, panels = Canvas.of_panels(
        f"The mean response in each {fit.noun}", len(pairs[:_MOST_PANELS])
    )
    canvas.key_components(fit, lines=True, markers=True)
    canvas.notes.append(f"A row is marked as its likeliest {fit.noun}.")
    rows, typical = paint.some_rows(canvas, data), _typical(canvas, data, of_regressions(fit, data))
    for axes, (y, x) in zip(panels, canvas.keep(pairs, _MOST_PANELS, "panel"), strict=True):
        along = _Along(axes, data, x)
        responses, label = data.values(y), axis_name(y)
        for slot, params in (own for own in lines if own[0].part.columns == [y]):
            part, trials = slot.part, _trials(slot.part)
            grid = along.table(typical | {trials: 1})
            for j, alone in enumerate(np.eye(slot.k)[:, :, None]):
                along.plot(slot.first + j, part.impute(params, np.empty(0), alone, grid)[:, 0])
            if part.event is not None:
                canvas.notes.append("A censored row is drawn at its bound, below its true value.")
        if isinstance(trials, str):
            counts = data.table.verbatim().numbers([trials])[:, 0]
            responses /= np.where(counts > 0, counts, np.nan)
            label += " per trial"
        paint.scatter(canvas, axes, data, rows, along.places[rows], responses[rows])
        axes.set_ylabel(label)
    return canvas.finish(fit)


def of_membership(fit: Fit, data: Data | None) -> list[Hashable]:
    has_curves = data and fit.noun == "component" and not fit.model.has_weights and fit.model.k > 1
    return list(fit.model.slots[-1].part.inputs) if has_curves else []


def membership(fit: Fit, data: Data, names: Sequence[Hashable]) -> Figure:
    part, params = fit.model.slots[-1].part, fit.outcome.params[-1]
    canvas, panels = Canvas.of_panels(
        "How the weights depend on covariates", len(names[:_MOST_PANELS])
    )
    canvas.key_components(fit, lines=True, markers=True)
    typical = _typical(canvas, data, part.inputs)
    for axes, name in zip(panels, canvas.keep(names, _MOST_PANELS, "covariate"), strict=True):
        along = _Along(axes, data, name)
        log_weights = part.evaluate(part.read(along.table(typical)), part.prepare(params))[0]
        for j, own in enumerate(log_weights):
            along.plot(j, np.exp(own))
        axes.set(ylabel="weight", ylim=(0, 1))
    return canvas.finish(fit)


class _Along:
    """A covariate as an axis. Its grid holds only values that occur, which every formula takes."""

    def __init__(self, axes: Any, data: Data, name: Hashable) -> None:
        self.axes, self.name, column = axes, name, data.table.column(name)
        if column.dtype.kind in "iuf":
            self.places = column.to_numpy(np.float64, na_value=np.nan)
            seen = np.unique(self.places[~np.isnan(self.places)])
            at = np.searchsorted(seen, np.linspace(seen[0], seen[-1], _GRID)).clip(0, len(seen) - 1)
            self.values: Any = seen[np.unique(at)]
            self.grid, self.has_line = self.values, len(seen) > 2
        else:
            codes, self.values = data.table.factorize(name)
            self.places = np.where(codes < 0, np.nan, codes)
            self.grid, self.has_line = np.arange(len(self.values)), False
            name_ticks(axes.xaxis, self.values)
            axes.set_xlim(-0.5, len(self.values) - 0.5)
        axes.set_xlabel(axis_name(name))

    def table(self, others: dict[Hashable, Any]) -> Table:
        return Table(pd.DataFrame(others | {self.name: self.values}))

    def plot(self, j: int, heights: Array) -> None:
        dots = {"linestyle": "", "marker": marker(j), "markersize": 9, "markeredgecolor": "black"}
        self.axes.plot(
            self.grid, heights, **line(j) | ({"linewidth": 2} if self.has_line else dots)
        )


def _covariates(part: Family) -> list[Hashable]:
    return [name for name in part.inputs if name not in (_trials(part), part.event)]


def _trials(part: Family) -> Hashable:
    return getattr(part, "trials", None)


def _typical(canvas: Canvas, data: Data, names: Sequence[Hashable]) -> dict[Hashable, Any]:
    """Return each covariate's median, or its commonest category, and say so."""
    typical = {}
    for name in names:
        column = data.table.column(name)
        is_numeric = column.dtype.kind in "iuf"
        typical[name] = column.quantile(0.5, "lower") if is_numeric else column.mode().iloc[0]
    if len(names) > 1:
        held = [
            f"{clipped(name)} = {f'{value:.6g}' if isinstance(value, float) else clipped(value)}"
            for name, value in typical.items()
        ]
        canvas.notes.append(f"The fitted values hold the other covariates at {listed(held, 6)}.")
    return typical
