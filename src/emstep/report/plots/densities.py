"""Each column's fitted distribution, over the data's own."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.families.base import Ellipsoids
from emstep.families.part import Params
from emstep.families.spaces import Domain
from emstep.models.composite import Slot
from emstep.report.fit import Data, Fit
from emstep.report.plots import canvas as paint
from emstep.report.plots.canvas import GREY, MOST_NUMBERED, Canvas, axis_name, line, span
from emstep.words import count, percent

_MOST_PANELS = 9
_MOST_BARS = 80
_DRAWS, _ALL_DRAWS = 1000, 50_000
_MOST_PEAKS = 600


class _Seen(NamedTuple):
    values: Array
    shares: Array  # Of all rows with a value, those on a point mass included.
    events: Array | None
    n: float


class _Column:
    """The families that describe one column: `atoms` beside a density, and the other `owners`."""

    def __init__(self, fit: Fit, name: Hashable) -> None:
        found = [(slot, params) for slot, params in fit.families if name in slot.part.columns]
        self.name, self.is_continuous = name, any(slot.part.is_continuous for slot, _ in found)
        self.atoms: list[tuple[Slot, Params]] = []
        self.owners: list[tuple[Slot, Params]] = []
        for own in found:
            is_atom = self.is_continuous and _is_atom(own[0])
            (self.atoms if is_atom else self.owners).append(own)
        self.events = {slot.part.event for slot, _ in self.owners}
        self.is_survival = None not in self.events and not self.atoms

    def draws(self, shares: Array) -> Array:
        """Return (components, draws) values, which tell where each component with rows lies."""
        rng, draws = np.random.default_rng(0), []
        n = int(np.clip(_ALL_DRAWS // len(shares), 50, _DRAWS))
        for slot, params in self.owners:
            used = np.flatnonzero(shares[slot.components] > 1e-9)
            if shape := _ellipsoids(slot, params, self.name):
                mean, scale, df = (own[used] for own in shape)
                draws += [*mean + np.sqrt(scale[:, 0]) * rng.standard_t(df[:, None], (len(df), n))]
            elif len(used):
                rows = np.asarray(slot.part.sample(params, used.repeat(n), None, rng))
                draws += [*rows[:, slot.part.columns.index(self.name)].reshape(-1, n)]
        return np.minimum(np.array(draws or [np.ones(1)], np.float64), 1e150)

    def seen(self, data: Data) -> _Seen | None:
        """Return the values to draw, unless they are all the same or a histogram would mislead."""
        values = data.values(self.name)
        weights = np.ones(len(values)) if data.weights is None else data.weights
        total = weights[is_seen := ~np.isnan(values)].sum()
        for slot, _ in self.atoms:
            is_seen &= ~slot.part.atoms(data.table)
        is_flat = not is_seen.any() or not np.ptp(values[is_seen])
        if is_flat or (self.events != {None} and not self.is_survival):
            return None
        events = None
        if self.is_survival:
            events = data.table.verbatim().numbers([*self.events])[is_seen, 0]
        return _Seen(values[is_seen], weights[is_seen] / total, events, max(total, is_seen.sum()))


def subjects(fit: Fit, data: Data | None) -> list[Hashable]:
    """Return the columns of numbers that have a distribution by themselves."""
    drawn, barred = set(), set()
    for slot, _ in fit.families:
        part = slot.part
        is_conditional = part.formula or {*part.inputs} - {part.event}
        is_tally = any(space.domain is Domain.SIMPLEX for space in part.spaces.values())
        if is_conditional or is_tally or part.is_choice:
            barred.update(part.columns)
        elif not _is_atom(slot):
            drawn.update(part.columns)
    return [name for name in fit.columns if name in drawn and name not in barred]


def draw(fit: Fit, data: Data | None, names: Sequence[Hashable]) -> Figure:
    title = "The fitted distribution" + " over the data" * (data is not None)
    canvas, panels = Canvas.of_panels(title, min(len(names), _MOST_PANELS))
    canvas.key_components(fit, lines=True, markers=False)
    canvas.keys.append(Line2D([], [], color="#333333", linewidth=2, label="all together"))
    if data:
        canvas.keys.append(
            Patch(color=GREY, label="data" + ", weighted" * (data.weights is not None))
        )
        paint.note_strays(canvas, data)
    for axes, name in zip(panels, canvas.keep(names, _MOST_PANELS, "column"), strict=True):
        _panel(canvas, axes, fit, data, name)
    return canvas.finish(fit)


def _panel(canvas: Canvas, axes: Any, fit: Fit, data: Data | None, name: Hashable) -> None:
    column = _Column(fit, name)
    shares = fit.shares / fit.shares.sum()
    draws = column.draws(shares)
    low, high = span(draws.ravel())
    centres = np.quantile(draws, [0.1, 0.9], 1, method="nearest")
    low, high = min(low, centres.min()), max(high, centres.max())
    if data and (seen := column.seen(data)):
        low, high = _draw_data(canvas, axes, column, seen, centres)
    if column.is_continuous:  # Draws put points of the grid on a narrow peak.
        peaks = np.sort(np.quantile(draws, np.linspace(0, 1, 21), 1), axis=None)
        peaks = peaks[:: -(-len(peaks) // _MOST_PEAKS)]
        grid = np.union1d(np.linspace(low, high, 300), peaks[(low < peaks) & (peaks < high)])
    else:
        grid = np.unique(np.linspace(low, high, 600).round())
        axes.locator_params("x", integer=True)
    _curves(axes, column, grid, shares)
    for slot, params in column.atoms:
        at = slot.part.sample(params, np.zeros(1), None, None).iat[0, slot.part.columns.index(name)]
        axes.axvline(at, **line(slot.first))
        canvas.notes.append(
            f"The upright line is {percent(shares[slot.first])} of the rows, exactly at {at:g}."
        )
    quantity = "density" if column.is_continuous else "probability"
    axes.set(xlabel=axis_name(name), ylabel="share surviving" if column.is_survival else quantity)
    axes.set_ylim(bottom=0)
    if column.is_survival:
        axes.set_xlim(0, high)


def _draw_data(
    canvas: Canvas, axes: Any, column: _Column, seen: _Seen, centres: Array
) -> tuple[float, float]:
    """Return the range drawn. It takes in every component, however rare and far away."""
    values, shares, events, n = seen
    (low, high), centres = span(values), centres.clip(values.min(), values.max())
    low, high = min(low, centres.min()), max(high, centres.max())
    if beyond := np.count_nonzero((values < low) | (values > high)):
        canvas.notes.append(f"Beyond the axis of {axis_name(column.name)}: {count(beyond, 'row')}.")
    if events is None:
        _histogram(axes, values, shares, (low, high), n if column.is_continuous else None)
    else:
        _kaplan_meier(axes, values, events, shares)
        canvas.notes.append("Censored times are shown by their Kaplan-Meier curve.")
    return low, high


def _curves(axes: Any, column: _Column, grid: Array, shares: Array) -> None:
    heights = np.zeros((k := len(shares), len(grid)))
    for slot, params in column.owners:
        heights[slot.components] = _marginals(slot, params, column.name, grid, column.is_survival)
    heights *= shares[:, None]
    has_dots = not column.is_continuous and len(grid) <= _MOST_BARS
    marks = {"marker": "o", "markersize": 3} if has_dots else {}
    axes.plot(grid, heights.sum(0), color="#333333", lw=1 if k > MOST_NUMBERED else 2, **marks)
    drawn = np.flatnonzero(heights.any(1)).tolist()
    paint.curves(axes, drawn, np.stack(np.broadcast_arrays(grid, heights[drawn]), 2), k)
    for j in drawn if len(paint.COLOURS) < k <= MOST_NUMBERED else ():
        peak = grid[heights[j].argmax()], heights[j].max()
        axes.annotate(j, peak, (0, 3), textcoords="offset points", color=paint.colour(j), size=8)


def _marginals(slot: Slot, params: Params, name: Hashable, grid: Array, survival: bool) -> Array:
    """Return (k, grid) densities. A row whose other cells are empty has just that likelihood."""
    part = slot.part
    if shape := _ellipsoids(slot, params, name):  # It may have hundreds of other columns.
        mean, scale, df = shape
        squares, df = (grid - mean) ** 2 / scale[:, 0], df[:, None]
        peak = scipy.special.poch(df / 2, 0.5) / np.sqrt(np.pi * df * scale[:, 0])
        with np.errstate(under="ignore"):
            return np.asarray(peak * np.exp(-(df + 1) / 2 * np.log1p(squares / df)))
    cells = dict.fromkeys(part.columns, np.nan) | dict.fromkeys(part.inputs, int(not survival))
    rows = part.read(Table(pd.DataFrame(cells | {name: grid})))
    with np.errstate(under="ignore"):
        return np.asarray(np.exp(part.evaluate(rows, part.prepare(params))[0]))


def _ellipsoids(slot: Slot, params: Params, name: Hashable) -> Ellipsoids | None:
    shape: Ellipsoids | None = slot.part.ellipsoids(params, [slot.part.columns.index(name)])
    return shape


def _is_atom(slot: Slot) -> bool:
    return not slot.part.spaces and not slot.part.is_continuous


def _histogram(
    axes: Any, values: Array, shares: Array, limits: tuple[float, float], n: float | None
) -> None:
    """Give each bar equally many of the values that rounding allows, so that none stands out.

    `n` is how many rows the values stand for. None means counts, which get a bar each if they fit.
    """
    (low, high), step, bars = limits, 1.0, _MOST_BARS
    if n is not None:
        gaps = np.diff(np.unique(some := values[:: max(len(values) // 20_000, 1)]))
        # Where most values tie, a few finer ones do not undo the rounding of the rest.
        step = np.quantile(gaps, 0.5 * (len(gaps) < len(some) / 2)) if len(gaps) else 0.0
        bars = int(np.clip(3 * n ** (1 / 3), 8, _MOST_BARS))
    width = (high - low) / bars or step
    width = step * np.ceil(width / step) if step > 1e-6 * width else width
    n_bars, first = int((high - low + step / 2) // width) + 1, low - step / 2
    heights, edges = np.histogram(values, n_bars, (first, first + n_bars * width), weights=shares)
    axes.stairs(heights / width, edges, fill=True, color=GREY)


def _kaplan_meier(axes: Any, times: Array, events: Array, weights: Array) -> None:
    distinct, places = np.unique(times, return_inverse=True)
    at_risk = np.bincount(places, weights)[::-1].cumsum()[::-1]
    surviving = np.cumprod(1 - np.bincount(places, weights * events) / at_risk)
    step = -(-len(distinct) // 2000)
    edges = np.append(0, distinct[::step])
    axes.stairs(np.append(1, surviving[::step][:-1]), edges, fill=True, color=GREY)
