"""Pictures of a fit, and the choice among them."""

import base64
import io
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from emstep.report.fit import Data, Fit
from emstep.report.plots import covariates, densities, ellipses, matrices, profiles, search, states
from emstep.words import listed

# For each kind: what it can show of a fit, if anything, and how it draws some of that.
_KINDS: dict[str, tuple[Any, Any]] = {
    "confusion": (matrices.raters, matrices.confusion),
    "loadings": (matrices.loaded_columns, matrices.loadings),
    "states": (states.subjects, states.draw),
    "regression": (covariates.of_regressions, covariates.regression),
    "ellipses": (ellipses.subjects, ellipses.draw),
    "density": (densities.subjects, densities.draw),
    "profiles": (profiles.subjects, profiles.draw),
    "membership": (covariates.of_membership, covariates.membership),
    "transitions": (matrices.states, matrices.transitions),
    "criterion": (search.candidates, search.criterion),
    "ascent": (search.steps, search.ascent),
}
_OF_THE_WHOLE_FIT = ("transitions", "criterion", "ascent")
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # Or else every draw measures the axes to place their titles.
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "text.parse_math": False,  # Names are text, whatever signs they hold.
    "text.usetex": False,
}
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "emstep"}  # Real text, and the same file each time.
_ABOUT_FONTS = "Glyph|Matplotlib currently"


def draw(
    fit: Fit, data: Data | None, kind: str, columns: Sequence[Hashable] | str | None
) -> Figure:
    if not (kinds := kinds_for(fit, data)):
        raise ValueError("This fit has nothing to draw.")
    asked = [columns] if isinstance(columns, (str, int)) else list(columns or ())
    if kind == "auto":
        fitting = (own for own in kinds if {*asked} <= {*_KINDS[own][0](fit, data)})
        kind = next((own for own in fitting if own != "ellipses" or len(asked) != 1), kinds[0])
    if kind not in kinds:
        hint = " Some kinds need data, which a loaded model lacks." * (data is None)
        raise ValueError(f"For this fit, kind is one of {', '.join(kinds)}, not {kind!r}.{hint}")
    subjects, painter = _KINDS[kind]
    known = [] if kind in _OF_THE_WHOLE_FIT else subjects(fit, data)
    for name in (name for name in asked if name not in known):
        raise ValueError(f"The {kind} plot cannot show {name!r}. It has {listed(known) or 'none'}.")
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _ABOUT_FONTS)  # A backend that lacks a letter says so.
        figure: Figure = painter(fit, data, asked or known)
    return figure


def kinds_for(fit: Fit, data: Data | None) -> list[str]:
    """Return the kinds that can be drawn, the best first."""
    found = {kind: own for kind, (subjects, _) in _KINDS.items() if (own := subjects(fit, data))}

    def leaves_most_out(kind: str) -> bool:
        return kind in ("ellipses", "density") and 2 * len(found[kind]) < len(fit.columns)

    return sorted(found, key=lambda kind: (kind in _OF_THE_WHOLE_FIT, leaves_most_out(kind)))


def gallery(fit: Fit, data: Data | None) -> list[tuple[str, str, str]]:
    """Return a report's pictures: each one's topic, its words, and its SVG in base 64."""
    kinds, pictures = kinds_for(fit, data), []
    if "profiles" in kinds[1:] and not profiles.adds_to_others(fit):
        kinds.remove("profiles")
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _ABOUT_FONTS)  # The browser has the fonts.
        for kind in kinds:
            figure, file = draw(fit, data, kind, None), io.BytesIO()
            figure.savefig(file, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
            topic = kind if kind in ("criterion", "ascent") else "model"
            words = " ".join(f"{figure.get_suptitle()}. {figure.get_supxlabel()}".split())
            pictures.append((topic, words, base64.b64encode(file.getvalue()).decode()))
    return pictures
