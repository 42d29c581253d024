"""A model near one point, as terms of Q that share no parameters.

A built-in model has a term for each part, and a user's own model is one term.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.engine.problem import Point, Problem
from emstep.inference.local import constraints
from emstep.inference.local.lines import Lines, Matrix, compact
from emstep.inference.local.ruler import Ruler
from emstep.models.composite import Composite, Slot
from emstep.trees import add, flatten, unflatten


@dataclass(frozen=True)
class Term:
    """Some `entries` of the flat parameters, and what the model says of Q as they move.

    Attributes:
        stats: What `q` and `gradient` take at this point, with those of any `prior` added.
        ruler: Its height is Q, or as curved as Q, if `is_complete`. If not it is the objective.
        select: Takes this term's statistics from the whole model's.
        information: Q's curvature, of a part that knows it at this point only.
    """

    entries: slice
    params: Any
    stats: Any
    ruler: Ruler
    axes: Lines
    project: Callable[[Array], Array | None]
    q: Callable[[Any, Any], float] | None
    gradient: Callable[[Any, Any], Any] | None = None
    select: Callable[[Any], Any] = lambda stats: stats
    prior: Any = None
    information: Matrix = None

    @property
    def is_complete(self) -> bool:
        return self.q is not None or self.information is not None


def terms_of(problem: Problem, point: Point) -> list[Term]:
    if not isinstance(problem.model, Composite):
        return [_own_term(problem, point)]
    terms, first = [], 0
    for index, params in enumerate(point.params):
        entries = slice(first, first := first + len(flatten(params, params)))
        if params:
            terms.append(_part_term(problem, point, index, entries))
    return terms


def moved(point: Point, entries: slice, values: Array) -> Any:
    """Return the point's parameters with new values in some entries."""
    vector = flatten(point.params, point.params)
    vector[entries] = values
    return unflatten(vector, point.params)


def objective(problem: Problem, params: Any) -> float:
    return _or_nan(lambda: problem.evaluate(params).objective)


def has_gradient(part: Any) -> bool:
    """A `gradient` that a part inherits does not go with a `q` that it has overridden since."""
    if not part.may_overshoot:
        newest = next(vars(c) for c in type(part).__mro__ if {"q", "gradient"} & vars(c).keys())
        return bool(newest.get("gradient"))
    return hasattr(part, "gradient")


def _or_nan(function: Callable[[], float]) -> float:
    """Call a model at parameters that may lie outside its space."""
    try:
        with np.errstate(all="ignore"):
            value = float(function())
    except (ArithmeticError, ValueError):
        return math.nan
    return value if math.isfinite(value) else math.nan


def _rounding(problem: Problem, point: Point, size: float) -> float:
    return 1e-15 * size + 0.01 * float(problem.rounding(point.params, point.stats))


def _own_term(problem: Problem, point: Point) -> Term:
    model, params, stats = problem.model, point.params, point.stats
    centre, q = flatten(params, params), problem.q if problem.has_q else None

    def height(values: Array) -> float:
        trial = unflatten(values.copy(), params)
        return _or_nan(lambda: q(trial, stats)) if q else objective(problem, trial)

    size = max(abs(point.objective), abs(height(centre)), 1)
    scales = np.full(len(centre), np.inf)
    if hasattr(model, "scales"):
        scales = flatten(model.scales(params), params)
    bounds = constraints.found_bounds(centre, height)
    ruler = Ruler(centre, height, *bounds, scales, size, _rounding(problem, point, size))
    axes = constraints.found_axes(params, ruler.is_peak_along)
    project = constraints.flat_projection(lambda trial: model.project(trial, params), params)
    return Term(
        slice(None), params, stats, ruler, axes, project if problem.can_project else np.asarray, q
    )


def _part_term(problem: Problem, point: Point, index: int, entries: slice) -> Term:
    slot: Slot = problem.model.slots[index]
    part, params, stats = slot.part, point.params[index], point.stats[index]
    stats = stats if slot.prior is None else add(stats, slot.prior)
    centre, information = flatten(params, params), None

    def height(values: Array) -> float:
        if part.may_overshoot:
            return objective(problem, moved(point, entries, values))
        return _or_nan(lambda: part.q(unflatten(values, params), stats))

    size, scales = max(abs(point.objective), 1), flatten(part.scales(params), params)
    if not part.may_overshoot:
        size = max(size, abs(height(centre)))
    bounds = constraints.declared_bounds(slot, params)
    ruler = Ruler(centre, height, *bounds, scales, size, _rounding(problem, point, size))
    if part.may_overshoot and hasattr(part, "information"):
        places = constraints.positions({key: params[key] for key in part.spaces})
        order = flatten(places, params).astype(np.intp)
        information = compact(part.information(params, stats)[np.ix_(order, order)])
        slope = flatten(part.gradient(params, stats), params)
        ruler = replace(ruler, height=_parabola(centre, slope, information))
    return Term(
        entries,
        params,
        stats,
        ruler,
        constraints.declared_axes(slot, params),
        constraints.projection_of(slot, params),
        q=None if part.may_overshoot else part.q,
        gradient=part.gradient if has_gradient(part) else None,
        select=itemgetter(index),
        prior=slot.prior,
        information=information,
    )


def _parabola(centre: Array, slope: Array, information: Matrix) -> Callable[[Array], float]:
    """Stand in for a Q of which only two derivatives are known."""
    return lambda values: float((values - centre) @ (slope - information @ (values - centre) / 2))
