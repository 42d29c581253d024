"""A model bound to its data: the only place that calls a model's methods."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from emstep.engine.journal import Journal
from emstep.executors.base import Executor
from emstep.trees import tree_map

_DOUBT = 10.0  # By how much a flawed optimum, once relaxed, must beat a sound one.


class Model(Protocol):
    """The two methods that a model must have. `Problem` names the optional ones."""

    def e_step(self, params: Any, data: Any, /) -> tuple[float, Any]:
        """Return the log-likelihood at `params` and the expected statistics, which add up."""

    def m_step(self, stats: Any, params: Any, /) -> Any:
        """Return parameters that maximise Q, or at least raise it."""


class Point(NamedTuple):
    """Parameters with the result of their E-step. The objective adds the log prior to L."""

    params: Any
    stats: Any
    log_likelihood: float
    objective: float


@dataclass
class Meter:
    """Counts passes over the data for a whole fit, and tells a listener of each."""

    passes: float = 0.0
    listener: Callable[[float, float], None] | None = None  # (passes, log-likelihood)
    journal: Journal | None = None  # Of the passes over the whole data.


class Problem:
    """A model and an executor, which holds a `share` of the whole data.

    A model's optional members are:

    - `q(params, stats)`: Q, for the check of each half of the proof.
    - `log_prior(params)`.
    - `delta_h(old, new, data)`: ΔH, from the two posteriors.
    - `may_overshoot`: true if the M-step gives only a direction, as Newton's method does.
    - `project(params, anchor)`: valid parameters near `params`, or None. `anchor` is valid.
    - `prepare(params)`: what `e_step` takes in place of them, worked out once for all chunks;
      None if they are not valid.
    - `scales(params)`: a typical size for the error of each parameter.
    - `leap(stats, params, update)`: a bolder update than EM's with the same fixed points, for
      acceleration to build on.
    - `rounding(params, stats)`: how far rounding may move L or Q, where it is unusually far.
    - `flaw(params, stats)`: why this is not a sound optimum, or None.
    - `relaxed(params, stats)`: flawed parameters without their flaw, or None. A flawed optimum
      can beat a sound one only by the objective of these.
    """

    def __init__(self, model: Model, executor: Executor, meter: Meter, share: float = 1.0) -> None:
        self.model: Any = model
        self.executor, self.meter, self.share = executor, meter, share
        self.may_overshoot: bool = getattr(model, "may_overshoot", False)
        self.has_q = hasattr(model, "q") and not self.may_overshoot
        self.can_project = hasattr(model, "project")
        self._prepare = getattr(model, "prepare", lambda params: params)
        self.leap = getattr(model, "leap", lambda stats, params, update: update)
        self.log_prior = getattr(model, "log_prior", lambda params: 0.0)
        self.rounding = getattr(model, "rounding", lambda params, stats: 0.0)

    def evaluate(self, params: Any) -> Point:
        """Make one pass. The objective is NaN where the parameters are not valid."""
        prepared = self._prepare(params)
        if prepared is None:
            return Point(params, None, math.nan, math.nan)
        meter, e_step = self.meter, partial(self.model.e_step, prepared)
        if meter.journal and self.share == 1:
            compute = partial(self.executor.total, e_step)
            value, stats = meter.journal.result(self.model, params, compute)
        else:
            value, stats = self.executor.total(e_step)
        value = float(value)
        meter.passes += self.share
        if meter.listener:
            meter.listener(meter.passes, value / self.share)
        return Point(params, stats, value, value + float(self.log_prior(params)))

    def m_step(self, point: Point) -> Any:
        stats, params = point.stats, point.params
        if not self.can_project:  # A model written in haste may write to its arguments.
            stats, params = tree_map(copy.copy, (stats, params))
        return self.model.m_step(stats, params)

    @np.errstate(all="ignore")
    def attempt(self, params: Any, anchor: Any, *, settle: bool = False) -> Point | None:
        """Evaluate parameters that no M-step made, and so may lie outside the model's space.

        With `settle`, a model that cannot project them takes a step from there, back into it.
        """
        try:
            if self.can_project:
                params = self.model.project(params, anchor)
            point = None if params is None else self.evaluate(params)
            if point and settle and not self.can_project and math.isfinite(point.objective):
                point = self.evaluate(self.m_step(point))
        except (ArithmeticError, ValueError):  # Such as math.log(-1), or NumPy's LinAlgError.
            return None
        return point if point and math.isfinite(point.objective) else None

    def q(self, params: Any, stats: Any) -> float:
        """Return Q plus the log prior."""
        return float(self.model.q(params, stats) + self.log_prior(params))

    def delta_h(self, old: Any, new: Any) -> float:
        self.meter.passes += self.share
        delta_h = partial(self.model.delta_h, self._prepare(old), self._prepare(new))
        return float(self.executor.total(delta_h))

    def flaw(self, point: Point) -> str | None:
        return self.model.flaw(point.params, point.stats) if hasattr(self.model, "flaw") else None

    def merit(self, point: Point, flaw: str | None) -> float | None:
        """Return the objective that a point can claim without the help of its flaw, if any."""
        if not flaw:
            return point.objective
        params = hasattr(self.model, "relaxed") and self.model.relaxed(point.params, point.stats)
        relaxed = self.attempt(params, params) if params else None
        return None if relaxed is None else relaxed.objective - _DOUBT
