"""A plain EM step, with the proof checked: ΔQ ≥ 0 and ΔH ≤ 0, so ΔL = ΔQ − ΔH ≥ 0."""

import math
from typing import Any, NamedTuple

from emstep.engine.problem import Point, Problem
from emstep.errors import AscentError
from emstep.trees import tree_map

_MAX_HALVINGS = 40


class Step(NamedTuple):
    """A row of the trace. With a prior, ΔL and ΔQ include its change. NaN is "not measured"."""

    kind: str
    log_likelihood: float
    objective: float
    delta_l: float
    delta_q: float = math.nan
    delta_h: float = math.nan


def plain_step(problem: Problem, old: Point, params: Any, verify: bool) -> tuple[Point, Step]:
    """Move from `old` to `params`, the result of its M-step, or raise `AscentError`."""
    delta_q = delta_h = math.nan
    size = abs(old.objective)
    if problem.may_overshoot:
        new, delta_h = _shorten(problem, old, params)
        delta_q = new.objective - old.objective + delta_h
    else:
        new = problem.evaluate(params)
    if not math.isfinite(new.objective):
        raise AscentError(
            f"The M-step returned parameters at which the log-likelihood is {new.objective}. "
            "They lie outside the model's space, or the likelihood has no upper bound there."
        )
    delta_l = new.objective - old.objective
    if problem.has_q:
        before = problem.q(old.params, old.stats)
        delta_q, size = problem.q(params, old.stats) - before, max(size, abs(before))
        delta_h = delta_q - delta_l
    if verify and not problem.may_overshoot:
        delta_h = problem.delta_h(old.params, params)
    step = Step("em", new.log_likelihood, new.objective, delta_l, delta_q, delta_h)
    if _fault(step, _slack(size)) and (
        fault := _fault(step, _slack(size) + _rounding(problem, old, new))
    ):
        raise AscentError(fault)
    return new, step


def _slack(size: float) -> float:
    return 1e-9 + 1e-11 * size


def _rounding(problem: Problem, old: Point, new: Point) -> float:
    pairs = (old.params, old.stats), (new.params, old.stats), (new.params, new.stats)
    return float(sum(problem.rounding(*pair) for pair in pairs))


def _fault(step: Step, slack: float) -> str | None:
    """Name the part of the proof that failed. A comparison with NaN is false, and so passes."""
    if step.delta_q < -slack:
        return (
            f"The M-step lowered Q: ΔQ = {step.delta_q:.6g}, where the proof needs ΔQ ≥ 0 "
            f"(ΔL = {step.delta_l:.6g}). The M-step does not maximise Q for these statistics."
        )
    if step.delta_h > slack:
        return (
            f"H rose: ΔH = {step.delta_h:.6g}, where Jensen's inequality gives ΔH ≤ 0 "
            f"(ΔQ = {step.delta_q:.6g}, ΔL = {step.delta_l:.6g}). The E-step is wrong: its "
            "statistics are not expectations under the posterior, or its log-likelihood is not "
            "that of the model in Q."
        )
    if step.delta_l < -slack:
        return (
            f"A plain EM step lowered the log-likelihood: ΔL = {step.delta_l:.6g}. The E-step or "
            "the M-step is wrong; a q(params, stats) method on the model would show which."
        )
    if abs(step.delta_l - (step.delta_q - step.delta_h)) > slack + 1e-9 * abs(step.delta_q):
        return (
            f"ΔL = {step.delta_l:.9g} differs from ΔQ − ΔH = {step.delta_q:.9g} − "
            f"({step.delta_h:.9g}). The E-step's statistics, its log-likelihood and the "
            "posteriors do not come from one model."
        )
    return None


def _shorten(problem: Problem, old: Point, params: Any) -> tuple[Point, float]:
    """Halve a step until it does not lower Q. Return where it ends, and its ΔH."""
    slack = _slack(abs(old.objective)) / 100
    for _ in range(_MAX_HALVINGS):
        new = problem.attempt(params, old.params)
        if new and new.objective >= old.objective - slack:
            delta_h = problem.delta_h(old.params, new.params)
            if new.objective - old.objective + delta_h >= -slack:
                return new, delta_h
        params = tree_map(lambda start, end: (start + end) / 2, old.params, params)
    return old, 0.0
