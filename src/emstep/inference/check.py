"""`check_model`: test a model's E-step and M-step by routes that do not depend on each other.

A nearly right step passes the inequalities of the proof, so the equalities are tested too:
∇L = ∇Q where the E-step was taken, and ∇Q = 0 where the M-step ends.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.engine.problem import Meter, Point, Problem
from emstep.engine.run import Run, Settings
from emstep.errors import AscentError
from emstep.executors.threads import InMemory, Workers
from emstep.inference.chart import Chart
from emstep.inference.own import as_floats, entry_names
from emstep.inference.ruler import NEGLIGIBLE
from emstep.inference.summit import polished
from emstep.inference.terms import moved, objective, terms_of
from emstep.models.composite import Composite
from emstep.trees import flatten

_POINTS = 3
_STEPS = 30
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


def check_model(
    model: Any,
    data: Any = None,
    start: Any = None,
    *,
    chunks: Sequence[Any] | None = None,
    **arguments: Any,
) -> None:
    """Raise an `AscentError` that names the faulty step, or return if there is none.

    Args:
        model: A model for `em`, or an estimator, which is left as it is.
        data: As for `em`, or for the estimator's `fit`.
        start: As for `em`. An estimator needs none.
        chunks: In place of `data`, as for `em`.
        **arguments: Further arguments of the estimator's `fit`.
    """
    if hasattr(model, "_first_step"):
        model, chunks, start = model._first_step(data, start, arguments)
    elif arguments:
        raise TypeError(f"check_model got an unexpected argument {next(iter(arguments))!r}.")
    elif start is None or (chunks is not None and (data is not None or not len(chunks))):
        raise ValueError("Give a start, and either data or at least one chunk.")
    with Workers(1) as workers, np.errstate(all="ignore"):
        problem = Problem(model, InMemory([data] if chunks is None else chunks, workers), Meter())
        start = as_floats(start)
        point = problem.evaluate(model.project(start, start) if problem.can_project else start)
        if not math.isfinite(point.objective):
            raise ValueError("The log-likelihood at the start is not finite.")
        _check(problem, point)


def _check(problem: Problem, point: Point) -> None:
    """The gradients are tested where M-steps end, since those points obey any constraints."""
    path = [point]
    for _ in range(_POINTS):
        path.append(_stepped(problem, path[-1]))
        _check_repeatable(problem, path[-1])
    if problem.has_q or isinstance(problem.model, Composite):
        for point in path[1:]:
            if miss := _score_miss(problem, point):
                raise AscentError(_blame_for_score(problem, path, miss))
    if problem.has_q:
        for point in path[1:]:
            _check_m_step(problem, point)
    verify = hasattr(problem.model, "delta_h")
    run = Run(problem, path[1].params, Settings(accelerate=False, verify=verify))
    run.advance(0, _STEPS)
    if not problem.has_q and (miss := _limit_miss(problem, run.point.params)):
        blame = (
            "The M-step is wrong."
            if isinstance(problem.model, Composite)  # Its statistics have passed their test.
            else "The E-step or the M-step is wrong; a q(params, stats) method would show which."
        )
        raise AscentError(f"EM comes to rest short of a maximum, {miss}. {blame}")


def _updated(problem: Problem, point: Point) -> Any:
    return problem.model.m_step(*copy.deepcopy((point.stats, point.params)))


def _stepped(problem: Problem, point: Point) -> Point:
    if problem.may_overshoot:
        run = Run(problem, point.params, Settings(accelerate=False))
        run.advance(0, 1)
        return run.point
    if not np.isfinite(flatten(point.stats, point.stats)).all():
        raise AscentError("The E-step returned statistics that are not finite.")
    if math.isnan(objective(problem, params := _updated(problem, point))):
        if problem.has_q and (miss := _score_miss(problem, point)):
            raise AscentError(_wrong_e_step(miss))
        raise AscentError(
            "The M-step returned parameters at which the log-likelihood is not finite: "
            f"{params!r:.200}"
        )
    return problem.evaluate(params)


def _check_repeatable(problem: Problem, point: Point) -> None:
    again = problem.evaluate(point.params).objective
    if not math.isclose(again, point.objective, rel_tol=1e-12, abs_tol=1e-12):
        raise AscentError(
            f"The E-step gave the log-likelihoods {point.objective!r} and {again!r} for the same "
            "parameters. It must not change them or the data, keep state, or draw at random."
        )


def _wrong_e_step(miss: Miss) -> str:
    return (
        f"The E-step is wrong: the gradients of the log-likelihood and of Q differ {miss}, where "
        "Fisher's identity makes them equal. Its statistics are not expectations under the "
        "posterior, or its log-likelihood is not that of the model in Q."
    )


def _blame_for_score(problem: Problem, path: list[Point], miss: Miss) -> str:
    """If both steps disagree with `q`, yet lead to a maximum, it is `q` that is wrong."""
    if problem.has_q and _q_miss(problem, path[1], _updated(problem, path[1])):
        blind = Problem(problem.model, problem.executor, problem.meter)
        blind.has_q = False
        try:
            if not _limit_miss(blind, path[-1].params):
                return (
                    "The method q is wrong: its gradient differs from the log-likelihood's "
                    f"{miss}, although the two steps lead to a maximum. It must leave out any "
                    "log prior."
                )
        except AscentError:
            pass
    return _wrong_e_step(miss)


def _check_m_step(problem: Problem, point: Point) -> None:
    update = _updated(problem, point)
    if not (miss := _q_miss(problem, point, update)):
        return
    is_partial = isinstance(problem.model, Composite)
    is_partial |= getattr(problem.model, "only_raises_q", False)
    climb = Problem(_Frozen(problem, point.stats), InMemory([None], Workers(1)), Meter())
    try:
        last_miss = _q_miss(problem, point, polished(climb, point.params).point.params)
    except AscentError:
        last_miss = miss
    if last_miss:
        raise AscentError(
            f"The M-step does not maximise Q: it misses {last_miss if is_partial else miss}. If "
            "the model holds or ties that parameter on purpose, give it a project method."
        )
    if not is_partial:
        raise AscentError(
            f"The M-step raises Q but does not maximise it: it stops short {miss}. If that is "
            "meant, set only_raises_q = True on the model."
        )


class _Frozen:
    """A model whose objective is Q for one set of statistics, so that EM repeats the M-step."""

    def __init__(self, problem: Problem, stats: Any) -> None:
        self._problem, self._stats = problem, stats
        for hook in ("project", "scales", "rounding"):
            if hasattr(problem.model, hook):
                setattr(self, hook, getattr(problem.model, hook))

    def e_step(self, params: Any, _: None) -> tuple[float, Any]:
        return self._problem.q(params, self._stats), self._stats

    def m_step(self, stats: Any, params: Any) -> Any:
        return self._problem.model.m_step(*copy.deepcopy((stats, params)))


def _score_miss(problem: Problem, point: Point) -> Miss | None:
    def gap(chart: Chart, step: Array) -> Slope:
        term = chart.term

        def likelihood(values: Array) -> float:
            near = chart.at(values - chart.centre)
            return objective(problem, moved(point, term.entries, near))

        of_l = _slope(chart, likelihood, step)
        routes = [_slope(chart, chart.ruler.height, step)] if term.q else []
        if term.gradient:
            gradient = flatten(term.gradient(term.params, point.stats), term.params)
            tangent = chart.at(step / 8) - chart.at(-step / 8)
            routes.append(Slope(4 * gradient @ tangent, routes[0].error if routes else 0))
        of_q = max(routes, key=lambda route: abs(route.value - of_l.value), default=of_l)
        return Slope(of_l.value - of_q.value, of_l.error + of_q.error)

    return _worst(problem, point, gap)


def _q_miss(problem: Problem, point: Point, params: Any) -> Miss | None:
    """Measure how far `params` are from maximising the Q of `point`."""
    return _worst(problem, point._replace(params=params), _climb)


def _limit_miss(problem: Problem, params: Any) -> Miss | None:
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
        for step in chart.steps.T:
            value, error = slope(chart, step)
            length = math.sqrt(abs(chart.ruler.read(step).bend) + chart.ruler.noise)
            if abs(value) > tolerance * length + error:
                entries = np.flatnonzero(abs(step) > 1e-6 * abs(step).max())[:2]
                along = " with ".join(names[chart.term.entries][at] for at in entries)
                yield Miss(abs(value) / length, along)
