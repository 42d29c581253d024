"""Which test comes when, and which step it blames.

A nearly right step passes the inequalities of the proof, so the equalities are tested too:
∇L = ∇Q where the E-step was taken, and ∇Q = 0 where the M-step ends.
"""

import copy
import math
from contextlib import suppress
from typing import Any

import numpy as np

from emstep.engine.problem import Meter, Point, Problem
from emstep.engine.run import Run, Settings
from emstep.errors import AscentError
from emstep.executors.threads import InMemory, Workers
from emstep.inference.check.misses import Miss, limit_miss, q_miss, score_miss
from emstep.inference.local.summit import polished
from emstep.inference.local.terms import objective
from emstep.models.composite import Composite
from emstep.trees import flatten

_POINTS = 3
_STEPS = 30


def check_steps(problem: Problem, start: Any) -> None:
    """The gradients are tested where M-steps end, since those points obey any constraints."""
    path = [problem.evaluate(problem.model.project(start, start) if problem.can_project else start)]
    if not math.isfinite(path[0].objective):
        raise ValueError("The log-likelihood at the start is not finite.")
    for _ in range(_POINTS):
        path.append(_stepped(problem, path[-1]))
        _check_repeatable(problem, path[-1])
    if problem.has_q or isinstance(problem.model, Composite):
        for point in path[1:]:
            if miss := score_miss(problem, point):
                raise AscentError(_blame_for_score(problem, path, miss))
    if problem.has_q:
        for point in path[1:]:
            _check_m_step(problem, point)
    verify = hasattr(problem.model, "delta_h")
    run = Run(problem, path[1].params, Settings(accelerate=False, verify=verify))
    run.advance(0, _STEPS)
    if not problem.has_q and (miss := limit_miss(problem, run.point.params)):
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
        if problem.has_q and (miss := score_miss(problem, point)):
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
    if problem.has_q and q_miss(problem, path[1], _updated(problem, path[1])):
        blind = Problem(problem.model, problem.executor, problem.meter)
        blind.has_q = False
        with suppress(AscentError):
            if not limit_miss(blind, path[-1].params):
                return (
                    "The method q is wrong: its gradient differs from the log-likelihood's "
                    f"{miss}, although the two steps lead to a maximum. It must leave out any "
                    "log prior."
                )
    return _wrong_e_step(miss)


def _check_m_step(problem: Problem, point: Point) -> None:
    update = _updated(problem, point)
    if not (miss := q_miss(problem, point, update)):
        return
    is_partial = isinstance(problem.model, Composite)
    is_partial |= getattr(problem.model, "only_raises_q", False)
    climb = Problem(_Frozen(problem, point.stats), InMemory([None], Workers(1)), Meter())
    try:
        last_miss = q_miss(problem, point, polished(climb, point.params).point.params)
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
