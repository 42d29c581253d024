"""Refits on resampled units, with their components matched to those of the fit."""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

from emstep.arrays import Array, Random
from emstep.engine.problem import Meter, Point, Problem
from emstep.engine.run import Run, Settings
from emstep.executors.threads import InMemory, Workers
from emstep.families.base import Family
from emstep.inference.sampling import Survey, resampled
from emstep.models.composite import AllParams, Composite
from emstep.models.rows import Rows
from emstep.trees import flatten


def problem_of(model: Composite, rows: Rows, workers: Workers) -> Problem:
    chunks = model.chunks(rows)  # type: ignore[attr-defined]
    return Problem(model, InMemory(chunks, workers), Meter())  # type: ignore[arg-type]


def replicates(
    model: Composite,
    params: AllParams,
    rows: Rows,
    survey: Survey | None,
    report: Callable[[AllParams], Array],
    count: int,
    rng: Random,
    workers: Workers,
) -> Array:
    """Return what `report` gives for each of `count` refits, less those that are degenerate."""
    values = []
    for _ in range(count):
        problem = problem_of(model, resampled(rows, survey, rng), workers)
        run = Run(problem, params, Settings())
        run.advance(Settings.tol)
        if not problem.flaw(run.point):
            values.append(report(matched(problem, run.point, params)))
    return np.array(values)


def matched(problem: Problem, point: Point, target: AllParams) -> AllParams:
    """Renumber the components to lie nearest to those of `target`, if that is the same fit.

    It is not where labels, fixed values or unlike families tell the components apart.
    """
    model: Composite = problem.model
    k, scales = model.slots[0].k, model.scales(target)
    if k == 1 or any(slot.k != k for slot in model.slots):
        return list(point.params)
    distances = np.zeros((k, k))
    for slot, own, wanted, units in zip(model.slots, point.params, target, scales, strict=True):
        for key in own if isinstance(slot.part, Family) else ():
            gaps = (own[key] - wanted[key][:, None]) / (units[key][:, None] + 1e-300)
            distances += np.log1p(abs(gaps)).reshape(k, k, -1).sum(2)
    order = linear_sum_assignment(distances)[1]
    if (order != np.arange(k)).any():
        renumbered = model.reorder(point.params, order)
        other = problem.attempt(renumbered, renumbered)
        is_same = other and math.isclose(other.objective, point.objective, rel_tol=1e-10)
        if is_same and _distance(renumbered, target, scales) < _distance(
            point.params, target, scales
        ):
            return renumbered
    return list(point.params)


def _distance(params: AllParams, target: AllParams, scales: AllParams) -> float:
    gaps = flatten(params, target) - flatten(target, target)
    return float(np.log1p(abs(gaps) / (flatten(scales, target) + 1e-300)).sum())
