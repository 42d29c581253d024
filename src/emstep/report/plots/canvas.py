"""What all pictures share: the page, the colours, the words, and the choice of rows and range."""

import io
import textwrap
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from emstep.arrays import Array
from emstep.engine.run import Status
from emstep.report.fit import Data, Fit
from emstep.words import clipped, count, percent

# Okabe and Ito's colours, which stay apart in the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999")
GREY = "#CFCFCF"
_MARKERS = "o^sDvPX*<>h"  # No pair of a colour and a marker comes twice in 88 components.
_DASHES = ("-", "--", "-.", ":")
_WIDTH, _MARGIN = 8.0, 0.06  # Inches.
_MOST_POINTS = 4000
_MOST_KEYS = 16
MOST_NUMBERED = 40  # More components than this are drawn as a crowd, with no numbers.


class Picture(Figure):
    def show(self, warn: bool = True) -> None:
        """Open a window, for which pyplot must adopt the figure."""
        from matplotlib import pyplot

        if not self.canvas.manager:
            pyplot.figure(FigureClass=lambda **_: self)  # type: ignore[arg-type]
        pyplot.show()

    def _repr_png_(self) -> bytes:
        """A notebook shows a plain figure only once pyplot has been used."""
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


class Canvas:
    """A title, a legend, panels, and below them notes on anything that was left out."""

    def __init__(self, title: str, height: float) -> None:
        self.figure = Picture((_WIDTH, height + 0.9))
        self.figure.set_layout_engine("none")  # Whatever the user's default is.
        FigureCanvasAgg(self.figure)  # What its renderer measures for the layout, it then knows.
        self._margin = _MARGIN / self.figure.get_figheight()
        self.figure.suptitle(title, x=0.01, y=1 - self._margin, ha="left", weight="bold", size=12)
        self.notes: list[str] = []
        self.keys: list[Any] = []

    @staticmethod
    def of_panels(title: str, n: int, most_across: int = 3) -> tuple["Canvas", list[Any]]:
        across = min(n, 2 if n == 4 else most_across)
        down = -(-n // across)
        canvas = Canvas(title, down * max(5.2 / across**0.7 - 0.9 * (n == 1), 1.9))
        panels = [canvas.figure.add_subplot(down, across, 1 + at) for at in range(n)]
        _few_ticks(panels, 4 if n > 2 else 6)
        return canvas, panels

    def grid(self, *shape: int, **options: Any) -> Any:
        panels = self.figure.subplots(*shape, **options)
        _few_ticks(self.figure.axes, 5)
        return panels

    def colour_bar(self, axes: Any, image: Any, label: str) -> None:
        inches = self.figure.dpi_scale_trans + ScaledTranslation(1, 0, axes.transAxes)
        beside = blended_transform_factory(inches, axes.transAxes)
        bar = axes.inset_axes((0.12, 0, 0.12, 1), transform=beside)
        self.figure.colorbar(image, bar, label=label, ticks=MaxNLocator(5, steps=[1, 2, 5]))

    def key_components(self, fit: Fit, *, lines: bool, markers: bool) -> None:
        if fit.model.k > _MOST_KEYS:
            self.notes.append(f"Colours repeat among the {fit.model.k} {fit.noun}s.")
            return
        for j, name in enumerate(fit.components):
            style = line(j) if lines else {"color": colour(j), "linestyle": ""}
            label = f"{fit.noun} {clipped(name)} ({percent(fit.shares[j])})"
            self.keys.append(Line2D([], [], marker=marker(j) * markers, label=label, **style))

    def keep(self, subjects: Sequence[Any], most: int, noun: str, why: str = "first") -> list[Any]:
        if len(subjects) > most:
            self.notes.append(f"Shown: {most} of {len(subjects):,} {noun}s, the {why}.")
        return list(subjects[:most])

    def finish(self, fit: Fit) -> Figure:
        if fit.outcome.status is not Status.CONVERGED and not fit.is_online:
            self.notes.insert(0, f"Caution: the fit did not converge ({fit.outcome.status}).")
        elif fit.identifiability and not fit.identifiability.identified:
            self.notes.insert(0, "Caution: this is one of many equally good fits (not identified).")
        if self.notes:
            words = textwrap.fill(" ".join(dict.fromkeys(self.notes)), 124)
            self.figure.supxlabel(words, x=0.01, y=self._margin, ha="left", size=8.5, color="0.27")
        # A figure that keeps its engine is drawn twice. With a `rect` it is measured twice, too.
        layout = TightLayoutEngine(pad=0.5, h_pad=1.2, w_pad=0.7, rect=None)  # type: ignore[arg-type]
        layout.execute(self.figure)
        if self.keys:
            self._add_legend()
        return self.figure

    def _add_legend(self) -> None:
        figure, longest = self.figure, max(len(key.get_label()) for key in self.keys)
        legend = figure.legend(
            handles=self.keys,
            loc="upper left",
            bbox_to_anchor=(0, 1 - 3.2 * self._margin),
            ncols=max(112 // (longest + 7), 1),
            frameon=False,
            fontsize=9,
            columnspacing=1.2,
        )
        height = legend.get_window_extent().height / figure.bbox.height
        figure.subplots_adjust(top=figure.subplotpars.top - height)


def _few_ticks(panels: Sequence[Any], most: int) -> None:
    """Each is slow to draw. A set number also keeps them the same when the layout moves a panel."""
    for axes in panels:
        axes.locator_params(nbins=most, min_n_ticks=3)


def colour(j: int) -> str:
    return COLOURS[j % len(COLOURS)]


def marker(j: int) -> str:
    return _MARKERS[j % len(_MARKERS)]


def line(j: int) -> dict[str, Any]:
    return {"color": colour(j), "linestyle": _DASHES[(j + j // len(COLOURS)) % len(_DASHES)]}


def curves(axes: Any, components: Sequence[int], points: Array, k: int) -> None:
    """Draw a line for each of the `components`, through its (points, 2)."""
    if k > MOST_NUMBERED:
        colours = [*map(colour, components)]
        axes.add_collection(LineCollection([*points], colors=colours, linewidths=0.7))
        axes.autoscale_view()
        return
    for j, own in zip(components, points, strict=True):
        axes.plot(*own.T, linewidth=1.5, **line(j))


def axis_name(name: Hashable) -> str:
    return f"column {name}" if isinstance(name, int) else clipped(name, 36)


def name_ticks(axis: Any, names: Iterable[Any], most: int = 20, longest: int = 16) -> None:
    """Put names at 0, 1, 2 and so on, or at some of those if they are many."""
    labels = [clipped(name, longest) for name in names]
    step = -(-len(labels) // most)
    widest = max(map(len, labels))
    is_crowded = axis.axis_name == "x" and widest > 2 and len(labels[::step]) * widest > 16
    turn = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axis.set_ticks(range(0, len(labels), step), labels[::step], **turn)


def span(values: Array) -> tuple[float, float]:
    """Return the range of the values, less any tail that would squeeze all others into a corner."""
    least, low, high, most = np.quantile(values, [0, 0.01, 0.99, 1], method="nearest")
    reach = high - low or np.inf
    low, high = (
        (low if least < low - 2 * reach else least),
        (high if most > high + 2 * reach else most),
    )
    return float(low), float(high)


def some_rows(canvas: Canvas, data: Data) -> Array:
    """Return the positions of as many rows as can be told apart, at random if there are more."""
    n = data.table.n_rows
    note_strays(canvas, data)
    if n <= _MOST_POINTS:
        return np.arange(n)
    canvas.notes.append(f"The points are a random {_MOST_POINTS:,} of {n:,} rows.")
    return np.sort(np.random.default_rng(0).choice(n, _MOST_POINTS, replace=False))


def note_strays(canvas: Canvas, data: Data) -> None:
    if strays := int(np.count_nonzero(data.strays)):
        canvas.notes.append(f"Not drawn: {count(strays, 'row')} set aside.")


def scatter(canvas: Canvas, axes: Any, data: Data, rows: Array, x: Array, y: Array) -> None:
    """Draw `rows`, whose coordinates are `x` and `y`, each as its likeliest component."""
    components, is_seen = data.components[rows], ~np.isnan(x + y)
    size, sizes = np.clip(4000 / len(rows), 4, 26), None  # One size is far quicker to draw.
    if data.weights is not None:
        weights = data.weights[rows]
        sizes = size * weights / max(weights.mean(), weights.max() / 25)
        canvas.notes.append("A point's area shows its weight.")
    if (~is_seen & (components >= 0)).any():
        canvas.notes.append("A row with an empty cell is left out of that column's panels.")
    is_seen &= components >= 0
    is_crowd = components.max() >= MOST_NUMBERED
    looks = components % len(COLOURS) if is_crowd else components
    for j in np.unique(looks[is_seen]).tolist():
        own, shape = is_seen & (looks == j), marker(0 if is_crowd else j)
        style = {"color": colour(j), "marker": shape, "linewidths": 0, "alpha": 0.65}
        areas = size if sizes is None else sizes[own]
        axes.scatter(x[own], y[own], areas, rasterized=len(rows) > 500, **style)
