"""Refits on resampled units, with their components matched to those of the fit."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import scipy

from emstep.arrays import Array, Random
from emstep.engine.problem import Point, Problem
from emstep.engine.run import Run, Settings
from emstep.errors import DataError, warn
from emstep.families.base import Family
from emstep.inference.information import BOUNDARY
from emstep.inference.sample import Portion, Sample, converged, problem_of
from emstep.inference.survey import Survey
from emstep.models.composite import AllParams, Composite
from emstep.models.mixture.abreast import Abreast
from emstep.models.rows import Rows
from emstep.trees import flatten

_INFINITE = 1000  # Times an estimate plus its observed error.
_LIGHT = 5000  # Nanoseconds of arithmetic in a pass.
_ABREAST = 200
_BURST, _LOOKS = 16, 16  # Steps between looks at the draws, and the most looks.
_AT_LIMIT = 1e-8  # The gain of a plain step at which the engine would stop.


def refits(
    sample: Sample, params: AllParams, report: Callable[[AllParams], Array], count: int, rng: Random
) -> tuple[Array, Array]:
    """Return what `report` gives for each of `count` refits, and mark those that are sound."""
    assert isinstance(sample.portions, Portion)
    (rows, clusters), values, are_sound = sample.portions, [], []
    draws = (_redrawn(rows, clusters, sample.survey, rng) for _ in range(count))
    for weights, start, is_there in _with_starts(sample, rows, draws, params):
        drawn = np.flatnonzero(weights)
        own = replace(rows.take(drawn), weights=weights[drawn])
        problem = problem_of(sample.model, own, sample.workers)
        point = problem.evaluate(start) if is_there else converged(problem, start)
        values.append(report(matched(problem, point, params)))
        are_sound.append(not problem.flaw(point))
    return np.array(values), np.array(are_sound)


def errors_of(drawn: Array, are_sound: Array, sizes: Array, notes: Array) -> tuple[Array, Array]:
    """Return the standard errors and the notes, given the `sizes` of the fit's values and errors.

    Degenerate refits lie in the tails, so they must count, but their values may be infinite. A
    sound one may also end at infinity, as a `size` does at the Poisson limit. That is a boundary.
    """
    sound, count = drawn[are_sound], len(drawn)
    lost = f"{count - len(sound)} of {count} refits were degenerate."
    if len(sound) < 2:
        raise DataError(f"{lost} Use method='observed'.")
    if len(sound) < count:
        warn(f"{lost} In the errors they count as no more extreme than the others.")
    errors = drawn.clip(sound.min(0), sound.max(0)).std(0, ddof=1)
    is_infinite = abs(sound).max(0) > _INFINITE * sizes
    return np.where(is_infinite, np.nan, errors), np.where(is_infinite, BOUNDARY, notes)


def _redrawn(rows: Rows, clusters: Array | None, survey: Survey | None, rng: Random) -> Array:
    """Return the units' weights in one resample."""
    weights = rows.unit_weights()
    if survey:
        return np.asarray(weights * survey.redrawn(rng)[clusters])
    return rng.multinomial(round(rows.total), weights / rows.total).astype(np.float64)


def _with_starts(
    sample: Sample, rows: Rows, draws: Iterator[Array], params: AllParams
) -> Iterator[tuple[Array, AllParams, bool]]:
    """Give each draw a start, and say whether that is its limit already.

    It is the fit, or on few rows the end of plain steps that many draws take abreast.
    """
    model = sample.model
    if not Abreast.suits(model, rows) or rows.n_rows * model.emissions.row_effort > _LIGHT:
        yield from ((weights, params, False) for weights in draws)
    while some := list(islice(draws, _ABREAST)):
        ends = (field := Abreast(model, np.array(some))).repeated(params)
        for look in range(1, _LOOKS + 1):
            run = Run(problem_of(field, rows, sample.workers), ends, Settings(accelerate=False))
            run.advance(0, _BURST - 1)
            before = run.point.stats[-1]
            run.advance(0, 1)
            is_there = run.point.stats[-1] - before < _AT_LIMIT
            kept = np.flatnonzero(~is_there & (look < _LOOKS)).tolist()
            for i in sorted({*range(len(some))} - {*kept}):
                yield some[i], field.one(run.point.params, i), is_there[i]
            if not (some := [some[i] for i in kept]):
                break
            field, ends = field.only(kept, run.point.params)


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
    order = scipy.optimize.linear_sum_assignment(distances)[1]
    if (order != np.arange(k)).any():
        renumbered = model.reorder(point.params, order)
        other = problem.attempt(renumbered, renumbered)
        if other and math.isclose(other.objective, point.objective, rel_tol=1e-10):
            return min(point.params, renumbered, key=lambda own: _distance(own, target, scales))
    return list(point.params)


def _distance(params: AllParams, target: AllParams, scales: AllParams) -> float:
    gaps = flatten(params, target) - flatten(target, target)
    return float(np.log1p(abs(gaps) / (flatten(scales, target) + 1e-300)).sum())
