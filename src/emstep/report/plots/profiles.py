"""What sets each component apart: a panel of bars for each."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from emstep.arrays import Array
from emstep.report.fit import Data, Fit
from emstep.report.plots import densities
from emstep.report.plots.canvas import Canvas, colour, name_ticks
from emstep.report.plots.matrices import heat_map
from emstep.report.quantities import Quantity, quantities_of
from emstep.words import clipped, percent

_MOST_BARS = 44
_MOST_ACROSS = 6
_MOST_FAMILIES = 5
_NOTES = {
    "standardised mean": "A standardised mean is in standard deviations from the overall mean.",
    "coefficient": "Each coefficient is in the units of its own term.",
}


def subjects(fit: Fit, data: Data | None) -> list[Hashable]:
    parts = [slot.part for slot, _ in fit.families if slot.part.spaces]
    return list(dict.fromkeys(name for part in parts for name in part.columns))


def adds_to_others(fit: Fit) -> bool:
    """Say whether it shows more than the densities and the lines of regressions do."""
    names, drawn = subjects(fit, None), densities.subjects(fit, None)
    drawn += [slot.part.columns[0] for slot, _ in fit.families if slot.part.formula]
    return len(names) > 4 or bool({*names} - {*drawn})


def draw(fit: Fit, data: Data | None, names: Sequence[Hashable]) -> Figure:
    groups = [own for own in _leading(fit, set(names)) if own.columns]
    most = _MOST_BARS // min(sum(len(own.columns) > 8 for own in groups) or 1, _MOST_FAMILIES)
    shown = [_most_telling(own, most) for own in groups[:_MOST_FAMILIES]]
    heights = [0.17 * len(own.columns) + 0.15 for own in shown]
    canvas = Canvas(f"The profile of each {fit.noun}", sum(heights) + 0.6 * len(shown) + 0.4)
    total, n_shown = (sum(len(own.columns) for own in each) for each in (groups, shown))
    canvas.keep(range(total), n_shown, "value", f"ones that differ most between {fit.noun}s")
    canvas.notes += [_NOTES[own.name] for own in shown if own.name in _NOTES]
    k, ratios = fit.model.k, {"height_ratios": heights, "squeeze": False}
    if k > _MOST_ACROSS:
        for (axes,), own in zip(canvas.grid(len(shown), **ratios), shown, strict=True):
            image = heat_map(axes, own.values, own.columns, range(k), own.is_probability)
            canvas.colour_bar(axes, image, clipped(own.name))
            axes.set_xlabel(fit.noun)
        return canvas.finish(fit)
    panels = canvas.grid(len(shown), k, sharex="row", sharey="row", **ratios)
    for row, own in zip(panels, shown, strict=True):
        _bars(row, own)
    for j, axes in enumerate(panels[0]):
        name = clipped(fit.components[j], 60 // k)
        axes.set_title(f"{fit.noun} {name}\n{percent(fit.shares[j])}", size=9.5)
    if any((own.errors > 0).any() for own in shown):
        canvas.notes.append("A line reaches two standard errors each way.")
    return canvas.finish(fit)


def _leading(fit: Fit, names: set[Hashable]) -> list[Quantity]:
    """Return each family's first parameter for those columns, in units that columns can share."""
    groups = []
    for slot, _ in fit.families:
        if not slot.part.spaces:
            continue
        own, columns = quantities_of(fit, slot)[0], slot.part.columns
        entries = slot.part.entries()[: len(own.columns)]
        if slot.part.spaces[entries[0].key].shape[:1] == (len(columns),):
            columns = [columns[entry.at[0]] for entry in entries]
        else:  # The parameter is of all its columns together.
            columns = [next(iter(names & {*columns}), columns[0])] * len(own.columns)
        if own.spreads is not None and own.name == "mean" and slot.k == fit.model.k > 1:
            own = _standardised(own, own.spreads, fit.shares / fit.shares.sum())
        groups.append(_some(own, np.flatnonzero([name in names for name in columns])))
    return groups


def _standardised(mean: Quantity, spreads: Array, shares: Array) -> Quantity:
    centre = (mean.values @ shares)[:, None]
    spread = np.sqrt(((mean.values - centre) ** 2 + spreads**2) @ shares)[:, None]
    values, errors = (mean.values - centre) / spread, mean.errors / spread
    return replace(mean, name="standardised mean", values=values, errors=errors)


def _most_telling(own: Quantity, most: int) -> Quantity:
    ranges = np.fmax.reduce(own.values, 1) - np.fmin.reduce(own.values, 1)
    return _some(own, np.sort(np.argsort(-ranges, kind="stable")[:most]))


def _some(own: Quantity, rows: Array) -> Quantity:
    columns = [own.columns[at] for at in rows]
    return replace(own, columns=columns, values=own.values[rows], errors=own.errors[rows])


def _bars(panels: Sequence[Any], own: Quantity) -> None:
    places = np.arange(len(own.columns))
    questions = [name.rpartition("=")[0] for name in own.columns]
    breaks = [at - 0.5 for at in places[1:] if questions[at] != questions[at - 1]]
    for j, axes in enumerate(panels):
        axes.barh(places, own.values[:, j], 0.75, color=colour(j))
        ends = own.values[:, j] + [[-2], [2]] * own.errors[:, j]
        axes.hlines(places, *ends, color="black", lw=1)
        axes.axvline(0, color="#777777", linewidth=0.8)
        for at in breaks:
            axes.axhline(at, color="#DDDDDD", linewidth=0.6)
        axes.set_xlabel(clipped(own.name).replace(" ", "\n", len(panels) > 4), size=9)
        axes.locator_params("x", nbins=3, min_n_ticks=2)
        axes.tick_params("y", length=0)
    if own.is_probability and np.nanmax(own.values) > 0.25:
        panels[0].set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        panels[0].set_xlim(0, 1)
    elif own.is_probability:
        panels[0].set_xlim(left=0)
    panels[0].set_ylim(len(places) - 0.5, -0.5)
    name_ticks(panels[0].yaxis, own.columns, _MOST_BARS, 34)
