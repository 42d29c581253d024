"""Pairs of columns, with the region that holds 95% of each component."""

from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from emstep.arrays import Array
from emstep.report.fit import Data, Fit
from emstep.report.plots import canvas as paint
from emstep.report.plots.canvas import MOST_NUMBERED, Canvas, axis_name

_MOST_COLUMNS = 4
_OUTSIDE = 0.05


def subjects(fit: Fit, data: Data | None) -> list[Hashable]:
    """Return the largest block of normal or t columns, or of a wide one the most telling first."""
    blocks = [(slot, params) for slot, params in fit.families if slot.part.ellipsoids(params, [0])]
    slot, params = max(blocks, key=lambda own: len(own[0].part.columns), default=(None, {}))
    if slot is None or len(names := slot.part.columns) < 2:
        return []
    if len(names) <= _MOST_COLUMNS:
        return list(names)
    shapes = [slot.part.ellipsoids(params, [at]) for at in range(len(names))]
    means = np.hstack([shape.mean for shape in shapes])
    scales = np.hstack([shape.scale[:, 0] for shape in shapes])
    shares = fit.shares[slot.components] + 1e-300
    between = shares @ (means - shares @ means / shares.sum()) ** 2
    return [names[at] for at in np.argsort(-between / (shares @ scales), kind="stable")]


def draw(fit: Fit, data: Data | None, names: Sequence[Hashable]) -> Figure:
    if len(names) < 2:
        raise ValueError("The ellipses plot needs at least two columns.")
    pairs = list(combinations(names[:_MOST_COLUMNS], 2))
    canvas, panels = Canvas.of_panels(f"The {fit.noun}s, two columns at a time", len(pairs))
    canvas.key_components(fit, lines=True, markers=data is not None)
    canvas.notes.append(f"An ellipse holds 95% of its {fit.noun}, under the model.")
    why = f"best at telling the {fit.noun}s apart" if names == subjects(fit, data) else "first"
    canvas.keep(names, _MOST_COLUMNS, "column", why)
    if data:
        canvas.notes.append(f"A row is marked as its likeliest {fit.noun}, given all its columns.")
        rows = paint.some_rows(canvas, data)
        values = {name: data.values(name)[rows] for name in names[:_MOST_COLUMNS]}
    for axes, (x, y) in zip(panels, pairs, strict=True):
        outlines = _ellipses(axes, fit, x, y)
        axes.set(xlabel=axis_name(x), ylabel=axis_name(y))
        if data:
            paint.scatter(canvas, axes, data, rows, values[x], values[y])
            _leave_tails_out(canvas, axes.set_xlim, values[x], outlines[:, 0])
            _leave_tails_out(canvas, axes.set_ylim, values[y], outlines[:, 1])
    return canvas.finish(fit)


def _ellipses(axes: Any, fit: Fit, x: Hashable, y: Hashable) -> Array:
    """Draw them, and return their points, (components, 2, points)."""
    angles, outlines = np.linspace(0, 2 * np.pi, 90), []
    halo = [withStroke(linewidth=2.5, foreground="white")]
    style = {"ha": "center", "va": "center", "weight": "bold", "path_effects": halo}
    for slot, params in fit.families:
        places = [slot.part.columns.index(name) for name in (x, y) if name in slot.part.columns]
        if len(places) < 2 or not (shape := slot.part.ellipsoids(params, places)):
            continue
        means, scales, df = shape
        radii = np.sqrt(df * np.expm1(-2 * np.log(_OUTSIDE) / df))  # From the F distribution.
        rings = np.linalg.cholesky(scales) @ [np.cos(angles), np.sin(angles)]
        outlines.append(means[:, :, None] + radii[:, None, None] * rings)
        paint.curves(axes, range(slot.first, slot.first + slot.k), outlines[-1].mT, fit.model.k)
        for j, mean in enumerate(means if fit.model.k <= MOST_NUMBERED else (), slot.first):
            axes.text(*mean, j, size=9, clip_on=True, **style)
    return np.concatenate(outlines)


def _leave_tails_out(canvas: Canvas, set_limits: Any, values: Array, outlines: Array) -> None:
    if len(values := values[~np.isnan(values)]):
        low, high = paint.span(values)
        low, high = min(low, outlines.min()), max(high, outlines.max())
        low, high = set_limits(low - (high - low) / 20, high + (high - low) / 20)
        if values.min() < low or values.max() > high:
            canvas.notes.append("A few far points lie beyond the axes.")
