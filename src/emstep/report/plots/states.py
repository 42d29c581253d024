"""A series, and its states over time."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from emstep.arrays import Array
from emstep.report.fit import Data, Fit
from emstep.report.plots import canvas as paint
from emstep.report.plots.canvas import GREY, Canvas, axis_name, colour, name_ticks

_MOST_PANELS = 4
_MOST_STRETCHES = 1000
_MOST_BORDERS = 60


def subjects(fit: Fit, data: Data | None) -> list[Hashable]:
    return fit.columns if data and fit.noun == "state" else []


def draw(fit: Fit, data: Data, names: Sequence[Hashable]) -> Figure:
    n, n_panels = data.table.n_rows, len(names[:_MOST_PANELS])
    canvas = Canvas("The states over time", 2.6 + 1.2 * n_panels)
    canvas.key_components(fit, lines=False, markers=True)
    canvas.notes.append("The marks follow the likeliest path of states.")
    *panels, last = canvas.grid(n_panels + 1, sharex=True, height_ratios=[2] * n_panels + [1.2])
    order = np.arange(n) if data.timeline.order is None else data.timeline.order
    times, label = _times(fit, data)
    steps = paint.some_rows(canvas, data)
    for axes, name in zip(panels, canvas.keep(names, _MOST_PANELS, "column"), strict=True):
        values = _heights(axes, fit, data, name)[order[steps]]
        if n <= _MOST_STRETCHES:
            ends = data.timeline.bounds[1:-1]
            axes.plot(*np.insert([times, values], ends, np.nan, 1), color=GREY, lw=0.8, zorder=0)
        paint.scatter(canvas, axes, data, order[steps], times[steps], values)
        axes.set_ylabel(axis_name(name))
    _probabilities(canvas, last, data.predict_proba()[order], times)
    last.set(xlabel=label, ylabel="probability", yticks=[0, 0.5, 1])
    if 2 < len(bounds := data.timeline.bounds) <= _MOST_BORDERS:
        canvas.notes.append("Upright lines part the sequences.")
        for axes in (*panels, last):
            where = axes.get_xaxis_transform()
            axes.vlines(bounds[1:-1] + 0.5, 0, 1, color="#333333", linewidth=0.7, transform=where)
    return canvas.finish(fit)


def _times(fit: Fit, data: Data) -> tuple[Array, str]:
    """Take an unused column that rises evenly, such as a year, or else count the steps."""
    is_single = len(data.timeline.bounds) == 2
    for name in fit.unused if is_single else ():
        if name in data.table.names and (column := data.table.column(name)).dtype.kind in "iuf":
            gaps = np.diff(times := column.to_numpy(np.float64, na_value=np.nan))
            if len(gaps) and gaps[0] > 0 and np.allclose(gaps, gaps[0], rtol=1e-2, atol=0):
                return times, axis_name(name)
    joined = f", with the {len(data.timeline.bounds) - 1:,} sequences end to end"
    return np.arange(1.0, data.table.n_rows + 1), "step" + joined * (not is_single)


def _heights(axes: Any, fit: Fit, data: Data, name: Hashable) -> Array:
    parts = [slot.part for slot, _ in fit.families if name in slot.part.columns]
    if not parts[0].is_choice:
        return data.values(name)
    codes, categories = data.table.factorize(name)
    name_ticks(axes.yaxis, categories or [""], 10)
    return np.where(codes < 0, np.nan, codes)


def _probabilities(canvas: Canvas, axes: Any, probabilities: Array, times: Array) -> None:
    n = len(times)
    firsts = np.arange(0, n, size := -(-n // _MOST_STRETCHES))
    if size > 1:
        canvas.notes.append(f"The probabilities are means over {size:,} steps.")
    means = np.add.reduceat(probabilities, firsts) / np.diff(firsts, append=n)[:, None]
    half = (times[1] - times[0] if n > 1 else 1) / 2
    edges, tops = np.append(times[firsts] - half, times[-1] + half), means.cumsum(1)
    for j, (top, own) in enumerate(zip(tops.T, means.T, strict=True)):
        style = {"color": colour(j), "linewidth": 0, "rasterized": len(firsts) > 200}
        axes.fill_between(edges, np.append(top - own, 0), np.append(top, 0), step="post", **style)
    axes.set(ylim=(0, 1), xlim=edges[[0, -1]])
    axes.ticklabel_format(axis="x", style="plain", useOffset=False)
