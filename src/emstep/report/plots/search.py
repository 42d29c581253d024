"""How the fit was found: the criterion against k, and the ascent of the winning run."""

from collections.abc import Hashable, Sequence

import numpy as np
from matplotlib.figure import Figure

from emstep.report.fit import Data, Fit
from emstep.report.plots.canvas import Canvas, colour, line, marker
from emstep.words import clipped, count


def candidates(fit: Fit, data: Data | None) -> list[Hashable]:
    return [] if fit.estimator.selection_ is None else ["selection_"]


def criterion(fit: Fit, data: Data | None, names: Sequence[Hashable]) -> Figure:
    table, name = fit.estimator.selection_, fit.estimator.criterion
    size, is_flawed = table.columns[0], (table["status"] == "degenerate") & ~table["chosen"]
    canvas = Canvas(
        f"{name.upper()} against the number of {fit.noun}s", 2.4 + ("covariance" in table)
    )
    axes, drawn = canvas.grid(), table.assign(value=table[name].mask(is_flawed))
    forms = drawn.groupby("covariance", sort=False) if "covariance" in table else [("", drawn)]
    for j, (form, own) in enumerate(forms):
        style = {"marker": marker(j), "markersize": 5, "label": clipped(form)} | line(j)
        canvas.keys += axes.plot(own[size], own["value"], **style)[: bool(form)]
    chosen = table[table["chosen"]]
    ring = {"markersize": 14, "markerfacecolor": "none", "color": "black", "label": "chosen"}
    canvas.keys += axes.plot(chosen[size], chosen[name], "o", **ring)
    axes.set(xlabel=f"{fit.noun}s", ylabel=f"{name.upper()} (lower is better)")
    axes.locator_params("x", nbins=10, integer=True, min_n_ticks=1)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.margins(0.04, 0.1)
    best, worst = chosen[name].iloc[0], drawn.groupby(size)["value"].min().max()
    if drawn["value"].max() > (top := worst + (worst - best) / 5 + 10):
        axes.set_ylim(best - (top - best) / 12, top)
        canvas.notes.append("Far worse fits lie above the axis.")
    if is_flawed.any():
        canvas.notes.append(f"Not drawn: {count(is_flawed.sum(), 'degenerate fit')}.")
    return canvas.finish(fit)


def steps(fit: Fit, data: Data | None) -> list[Hashable]:
    return [] if fit.is_online else ["trace_"]


def ascent(fit: Fit, data: Data | None, names: Sequence[Hashable]) -> Figure:
    trace, canvas = fit.estimator.trace_, Canvas("The ascent of the winning run", 2.5)
    left, right = canvas.grid(1, 2, sharex=True)
    is_plain, has_prior = trace["kind"] == "em", any(trace["objective"] != trace["log_likelihood"])
    heights = trace["objective"] + (fit.estimator.log_likelihood_ - fit.outcome.log_likelihood)
    left.plot(heights, color="#999999", linewidth=1)
    dots = {"linestyle": "", "markersize": 4 if len(trace) < 200 else 1.5}
    canvas.keys += left.plot(heights[is_plain], marker="o", color="black", label="EM step", **dots)
    if not is_plain.all():
        style = {"marker": "x", "color": colour(5), "label": "accelerated step"}
        canvas.keys += left.plot(heights[~is_plain], **style, **dots)
    left.set(xlabel="step", ylabel="log-likelihood" + " + log prior" * has_prior)
    left.ticklabel_format(axis="y", useOffset=False)
    left.locator_params("x", integer=True, min_n_ticks=1)
    for j, (label, gains) in enumerate({"ΔQ": trace["delta_q"], "−ΔH": -trace["delta_h"]}.items()):
        style = {"marker": marker(j + 1), "color": colour(j), "label": label}
        canvas.keys += right.plot(gains[gains > 0], **style, **dots)
    right.set(xlabel="step", ylabel="gain in an EM step")
    if np.any(trace["delta_q"] > 0) or np.any(trace["delta_h"] < 0):
        right.set_yscale("log")
        right.yaxis.set_major_formatter("{x:g}")
        right.tick_params(which="minor", left=False, labelleft=False)
    canvas.notes.append(
        "An EM step gains ΔQ from its M-step and −ΔH from the next E-step, and neither can be "
        "negative. Neither is drawn where it is 0, nor for an accelerated step."
    )
    return canvas.finish(fit)
