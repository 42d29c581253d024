"""Tables as heat maps: raters' confusions, factor loadings and transitions."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from emstep.arrays import Array
from emstep.report.fit import Data, Fit
from emstep.report.plots.canvas import Canvas, name_ticks
from emstep.words import clipped, count

_MOST_RATERS = 12
_MOST_ROWS = 44


def raters(fit: Fit, data: Data | None) -> list[Hashable]:
    if fit.noun != "class":
        return []
    counts = fit.estimator.rater_table()["n_ratings"]
    is_crowd = len(counts) > _MOST_RATERS
    return list((counts.sort_values(ascending=False, kind="stable") if is_crowd else counts).index)


def confusion(fit: Fit, data: Data | None, names: Sequence[Hashable]) -> Figure:
    own, across = fit.estimator, 3 if fit.model.k <= 6 else 2
    most = _MOST_RATERS if across == 3 else 4
    canvas, panels = Canvas.of_panels("How each rater labels each class", len(names[:most]), across)
    counts = own.rater_table()["n_ratings"]
    why = "busiest" if list(names) == raters(fit, data) and len(names) > _MOST_RATERS else "first"
    for axes, name in zip(panels, canvas.keep(names, most, "rater", why), strict=True):
        matrix = own.confusion_matrix(name).to_numpy()
        image = heat_map(axes, matrix, own.classes_, own.classes_, True, most_written=6)
        axes.set_title(f"rater {clipped(name, 16)}, {count(counts[name], 'rating')}", size=9)
        axes.set(xlabel="label given", ylabel="class")
    canvas.colour_bar(panels[:across][-1], image, "probability")
    canvas.notes.append("Each row sums to 1. The classes are inferred from the raters' agreement.")
    return canvas.finish(fit)


def loaded_columns(fit: Fit, data: Data | None) -> list[Hashable]:
    return fit.columns if fit.noun == "factor" else []


def loadings(fit: Fit, data: Data | None, names: Sequence[Hashable]) -> Figure:
    table = fit.estimator.factor_table().loc[list(names)]
    table = table[table["uniqueness"].rank(method="first") <= _MOST_ROWS]
    canvas, q = Canvas("The loadings", 0.2 * len(table) + 1.3), table.shape[1] - 1
    canvas.keep(names, _MOST_ROWS, "column", "best explained")
    left, right = canvas.grid(1, 2, width_ratios=[3, 1], sharey=True)
    image = heat_map(left, table.to_numpy()[:, :q], table.index, range(q), False, reach=1)
    left.set_xlabel("factor")
    canvas.colour_bar(left, image, "correlation with the factor")
    right.barh(range(len(table)), table["uniqueness"], 0.7, color="#999999")
    right.set(xlim=(0, 1), xticks=[0, 0.5, 1], xlabel="share unexplained")
    canvas.notes += ["Any rotation of the factors fits equally well."] * (q > 1)
    return canvas.finish(fit)


def states(fit: Fit, data: Data | None) -> list[Hashable]:
    return [*range(fit.model.k)] if fit.noun == "state" and fit.model.k > 1 else []


def transitions(fit: Fit, data: Data | None, names: Sequence[Hashable]) -> Figure:
    k = fit.model.k
    canvas = Canvas("The chance of each step between states", min(1.2 + 0.35 * k, 6))
    axes = canvas.grid()
    image = heat_map(axes, fit.outcome.params[-1]["transition"], range(k), range(k), True, digits=3)
    axes.set(xlabel="to state", ylabel="from state")
    canvas.colour_bar(axes, image, "probability")
    return canvas.finish(fit)


def heat_map(
    axes: Any,
    values: Array,
    rows: Iterable[Any],
    columns: Iterable[Any],
    is_probability: bool,
    *,
    reach: float | None = None,
    most_written: int = 10,
    digits: int = 2,
) -> Any:
    """Shade from white at 0, and write the numbers in where there is room."""
    reach = 1 if is_probability else reach or float(np.nanmax(abs(values))) or 1
    is_signed = not is_probability and (reach == 1 or bool((values < 0).any()))
    shades = {"cmap": "RdBu" if is_signed else "Blues", "vmin": -reach * is_signed, "vmax": reach}
    image = axes.imshow(values, aspect="auto", interpolation="nearest", **shades)
    name_ticks(axes.xaxis, columns)
    name_ticks(axes.yaxis, rows, _MOST_ROWS if len(values) != values.shape[1] else 20, 30)
    for (y, x), value in np.ndenumerate(values) if values.shape[1] <= most_written else ():
        if not np.isnan(value):
            text = f"{value:z.{digits}f}" if 0.1 < reach < 100 else f"{value:.3g}"
            ink = "white" if abs(value) > 0.6 * reach else "black"
            axes.text(x, y, text, ha="center", va="center", size=7.5, color=ink)
    return image
