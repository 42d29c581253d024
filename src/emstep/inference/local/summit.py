"""A maximum, polished to rounding error, with coordinates around it."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.engine.problem import Point, Problem
from emstep.engine.run import Run, Settings
from emstep.errors import DataError
from emstep.inference.local.chart import Chart
from emstep.inference.local.lines import Lines
from emstep.inference.local.probe import Probe
from emstep.inference.local.terms import moved, objective, terms_of
from emstep.trees import flatten, unflatten

_POLISH = Settings(tol=1e-300, max_iter=3000)  # Only a run that has come to rest meets this.
_LAST_STEPS = 5  # The gradient keeps falling after the gains are lost in rounding.
_NUDGE = 0.02
_SHORT = 0.05  # A third of a standard error, in log-likelihood.


def polished(problem: Problem, params: Any) -> Run:
    run = Run(problem, copy.deepcopy(params), _POLISH)
    if run.is_valid:
        run.advance(_POLISH.tol)
        run.advance(0, _LAST_STEPS)
    return run


def require_same_data(problem: Problem, params: Any, log_likelihood: float) -> Point:
    point = problem.evaluate(copy.deepcopy(params))
    slack = 1e-8 + 1e-11 * abs(log_likelihood) + problem.rounding(point.params, point.stats)
    if not abs(point.log_likelihood - log_likelihood) <= slack:
        raise DataError(
            "This is not the data that the model was fitted to, or it has changed since: its "
            f"log-likelihood is {point.log_likelihood:.12g}, and was {log_likelihood:.12g}."
        )
    return point


class Summit:
    """The coordinates of all terms in turn are those of the whole model."""

    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, self.point = problem, point
        self.charts = [Chart(term) for term in terms_of(problem, point)]
        self._climbed = 0.0

    @staticmethod
    def above(problem: Problem, params: Any, log_likelihood: float) -> "Summit":
        """Climb from a fit. Where a ridge ends at a bound, prefer a point inside it."""
        fit = require_same_data(problem, params, log_likelihood)
        summit = Summit(problem, polished(problem, params).point)
        if summit._n_near and (start := problem.attempt(summit._nudged(), summit.point.params)):
            point = polished(problem, start.params).point
            if abs(point.objective - summit.point.objective) < 1e-7 + 1e-13 * abs(point.objective):
                summit = min(summit, Summit(problem, point), key=lambda s: s._n_near)
        for chart in summit.charts:
            chart.settle()
        for chart in summit.charts if summit.is_analytic else ():
            chart.refine()
        summit._climbed = summit.point.objective - fit.objective
        return summit

    @property
    def complaint(self) -> str | None:
        """What a warning should say."""
        if self._climbed < _SHORT:
            return None
        return (
            f"The fit is {self._climbed:.3g} in log-likelihood short of its maximum. The standard "
            "errors and the rank are those of the maximum; refit with a smaller tol or more steps."
        )

    @property
    def n_lines(self) -> int:
        """The number of parameters that the constraints leave."""
        return sum(len(c.steps) + len(c.held) + len(c.flat) for c in self.charts)

    @property
    def is_analytic(self) -> bool:
        return all(chart.is_analytic for chart in self.charts)

    def sides(self) -> Iterator[tuple[Any, Any]]:
        """Give the whole parameters, one step forwards and backwards in each coordinate."""
        for chart in self.charts:
            for step in chart.steps:
                yield self.after(chart, chart.at(step)), self.after(chart, chart.at(-step))

    @cached_property
    def ahead(self) -> Probe:
        """Short moves, for differences that are taken on one side only."""
        return self.probe([chart.ruler.one_sided for chart in self.charts])

    def probe(self, shares: Sequence[float]) -> Probe:
        """Return moves by a share of each step. There is one share for each chart."""
        length = len(flatten(self.point.params, self.point.params))
        moves, blend = Lines(length), np.zeros(length)
        for chart, share in zip(self.charts, shares, strict=True):
            entries, move = chart.term.entries, np.zeros(length)
            blend[entries] = chart.at(chart.steps.blend()) - chart.centre
            for step in chart.steps:
                move[entries] = chart.at(share * step) - chart.centre
                moves.append(move)
        return Probe(
            self.point.params,
            moves,
            np.repeat(shares, [len(chart.steps) for chart in self.charts]),
            blend,
            np.sqrt(abs(np.concatenate([chart.curvature.diagonal() for chart in self.charts]))),
            [(chart.term.entries, chart.slopes) for chart in self.charts],
        )

    def is_limit(self, chart: Chart, line: Array) -> bool:
        """Say whether a flat line is only the far end of a slope, as under separation.

        That is so if the likelihood is lower where the entry that leads the line is all but 0.
        """
        if chart.term.q or not chart.term.gradient:  # Only Newton's method runs off like this.
            return False
        lead = (abs(line) / chart.ruler.scales).argmax()
        back = chart.centre - chart.centre[lead] / line[lead] * line
        back[lead] = 1e-3 * np.clip(chart.centre[lead], -1, 1)
        return not objective(self.problem, self.after(chart, back)) > self.point.objective - _SHORT

    def after(self, chart: Chart, values: Array) -> Any:
        return moved(self.point, chart.term.entries, values)

    def spans(self) -> Iterator[tuple[Chart, slice]]:
        """Yield each chart with the place of its coordinates."""
        first = 0
        for chart in self.charts:
            yield chart, slice(first, first := first + len(chart.steps))

    @property
    def _n_near(self) -> int:
        return sum(len(chart.near) for chart in self.charts)

    def _nudged(self) -> Any:
        vector = flatten(self.point.params, self.point.params)
        for chart in self.charts:
            crowd = (chart.near.matrix() != 0).sum(0)
            for line in chart.near:
                forwards, backwards = chart.ruler.room(line)
                length = _NUDGE * min(max(forwards, backwards), 1) / crowd[line != 0].max()
                vector[chart.term.entries] += np.sign(forwards - backwards) * length * line
        return unflatten(vector, self.point.params)
