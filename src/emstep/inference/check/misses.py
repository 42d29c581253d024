"""Slopes that should be 0, and by how much they miss it."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.engine.problem import Point, Problem
from emstep.inference.local.chart import Chart
from emstep.inference.local.ruler import NEGLIGIBLE
from emstep.inference.local.summit import polished
from emstep.inference.local.terms import moved, objective, terms_of
from emstep.inference.own import entry_names
from emstep.trees import flatten

_TOLERANCE = 1e-4  # In standard errors. A divisor of n − 1 for n is off by about n ** -0.5.


class Slope(NamedTuple):
    """A difference over one step each way, and a bound on its error."""

    value: float
    error: float


class Miss(NamedTuple):
    """A slope that should be 0, in standard errors, and the parameter along which it lies."""

    size: float
    name: str

    def __str__(self) -> str:
        return f"by {self.size:.3g} standard errors along {self.name}"


def score_miss(problem: Problem, point: Point) -> Miss | None:
    """Measure how far the gradients of L and of Q differ, where the E-step was taken."""

    def gap(chart: Chart, step: Array) -> Slope:
        term, centre = chart.term, chart.centre

        def likelihood(values: Array) -> float:
            near = chart.at(values - centre)
            return objective(problem, moved(point, term.entries, near))

        of_l = _slope(chart, likelihood, step)
        routes = [_slope(chart, chart.ruler.height, step)] if term.q else []
        if term.gradient:
            gradient = flatten(term.gradient(term.params, term.stats), term.params)
            routes.append(_slope(chart, lambda x: gradient @ (chart.at(x - centre) - centre), step))
        of_q = max(routes, key=lambda route: abs(route.value - of_l.value), default=of_l)
        return Slope(of_l.value - of_q.value, of_l.error + of_q.error)

    return _worst(problem, point, gap)


def q_miss(problem: Problem, point: Point, params: Any) -> Miss | None:
    """Measure how far `params` are from maximising the Q of `point`."""
    return _worst(problem, point._replace(params=params), _climb)


def limit_miss(problem: Problem, params: Any) -> Miss | None:
    """Measure how far from a maximum EM comes to rest."""
    run = polished(problem, params)
    return None if run.is_spent else _worst(problem, run.point, _climb, 10 * _TOLERANCE)


def _climb(chart: Chart, step: Array) -> Slope:
    """Return the slope of the chart's height, or 0 at a bound that the model does not show.

    An M-step that returns exactly 0 means it. And unlike Q, L may go on smoothly past 0 or 1.
    """
    values, length = chart.centre[step != 0], math.sqrt(abs(chart.ruler.read(step).bend))
    gaps = np.minimum(abs(values), abs(values - 1)) * length / abs(step[step != 0])
    if (values == 0).any() or (not chart.term.is_complete and gaps.min() < NEGLIGIBLE):
        return Slope(0, 0)
    return _slope(chart, chart.ruler.height, step)


def _slope(chart: Chart, height: Callable[[Array], float], step: Array) -> Slope:
    """Extrapolate from two lengths of step. Their disagreement bounds the error."""
    centre = chart.centre
    whole, half = ((height(centre + s) - height(centre - s)) / 2 for s in (step, step / 2))
    return Slope((8 * half - whole) / 3, abs(whole - 2 * half) + 30 * chart.ruler.noise)


def _worst(
    problem: Problem,
    point: Point,
    slope: Callable[[Chart, Array], Slope],
    tolerance: float = _TOLERANCE,
) -> Miss | None:
    if problem.flaw(point):  # A collapsing component has no maximum to be measured against.
        return None
    return max(_misses(problem, point, slope, tolerance), default=None)


def _misses(
    problem: Problem, point: Point, slope: Callable[[Chart, Array], Slope], tolerance: float
) -> Iterator[Miss]:
    names = entry_names(problem.model, point.params)
    for chart in map(Chart, terms_of(problem, point)):
        for step in chart.steps:
            value, error = slope(chart, step)
            length = math.sqrt(abs(chart.ruler.read(step).bend) + chart.ruler.noise)
            if abs(value) > tolerance * length + error:
                entries = np.flatnonzero(abs(step) > 1e-6 * abs(step).max())[:2]
                along = " with ".join(names[chart.term.entries][at] for at in entries)
                yield Miss(abs(value) / length, along)
