"""Refits on resampled units, with their components matched to those of the fit."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from emstep.arrays import Array, Random
from emstep.engine.problem import Point, Problem
from emstep.engine.run import Run, Settings
from emstep.families.base import Family
from emstep.inference.sample import Portion, Sample, problem_of
from emstep.models.composite import AllParams, Composite
from emstep.models.rows import Rows
from emstep.trees import flatten


def refits(
    sample: Sample, params: AllParams, report: Callable[[AllParams], Array], count: int, rng: Random
) -> Array:
    """Return what `report` gives for each of `count` refits, less those that are degenerate."""
    values = []
    for _ in range(count):
        problem = problem_of(sample.model, _resampled(sample, rng), sample.workers)
        run = Run(problem, params, Settings())
        run.advance(Settings.tol)
        if not problem.flaw(run.point):
            values.append(report(matched(problem, run.point, params)))
    return np.array(values)


def _resampled(sample: Sample, rng: Random) -> Rows:
    """Return the units that were drawn, with their weights."""
    assert isinstance(sample.portions, Portion)
    rows, clusters = sample.portions
    weights = rows.unit_weights()
    if sample.survey:
        weights = weights * sample.survey.redrawn(rng)[clusters]
    else:
        weights = rng.multinomial(round(rows.total), weights / rows.total).astype(np.float64)
    drawn = np.flatnonzero(weights)
    return replace(rows.take(drawn), weights=weights[drawn])


def matched(problem: Problem, point: Point, target: AllParams) -> AllParams:
    """Renumber the components to lie nearest to those of `target`, if that is the same fit.

    It is not where labels, fixed values or unlike families tell the components apart.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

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
