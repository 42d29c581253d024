"""Quasi-Newton jumps, for long runs of a model that knows its gradient.

Where components overlap much, the maximum lies at the end of a long and curved ridge. Anderson's
method overshoots there and must forget its history. BFGS shortens the jump, and remembers.
"""

from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from emstep.arrays import Array
from emstep.engine.problem import Point, Problem
from emstep.kernels.bfgs import newton_step
from emstep.trees import flatten, unflatten

# From parameters and their statistics, the objective's gradient in the shape of the parameters.
Gradient: TypeAlias = Callable[[Any, Any], Any]

_MEMORY = 100
_MOST_CELLS = 2**20  # Of the memory's steps times the parameters.
_TRIES = 5
_MOST_STRETCH = 30


class _Place(NamedTuple):
    params: Array
    gradient: Array
    em_step: Array


class BFGS:
    """Remembers steps and gradients. A jump stands only if the objective does not fall."""

    def __init__(self, problem: Problem, gradient: Gradient, start: Any) -> None:
        self._problem, self._gradient = problem, gradient
        size = len(flatten(start, start))
        self._history = np.empty((np.clip(_MOST_CELLS // size, 5, _MEMORY), 3, size))
        self._stretches: list[float] = []  # How far EM's step fell short, at each one remembered.
        self._last: _Place | None = None
        self._length = 1.0  # Of the next jump, in Newton's steps.
        self._was_feeble = False

    def jump(self, old: Point, update: Any) -> Point | None:
        """Return a point to take in place of `update`, the plain step from `old`, or None."""
        params, gradient = flatten(old.params, update), self._gradient(old.params, old.stats)
        here = _Place(params, flatten(gradient, update), flatten(update, update) - params)
        if self._last:
            self._learn(self._last, here)
        self._last, was_feeble, self._was_feeble = here, self._was_feeble, False
        if was_feeble or (not self._stretches and self._length == 1):
            return None
        stretch = min(max(median(self._stretches[-8:] or [1]), 1), _MOST_STRETCH)
        history = self._history[: len(self._stretches)]
        way = newton_step(history, here.gradient, here.em_step, float(stretch))
        if not (new := self._along(way, here, old, update)):
            self._stretches, self._length = [], 1.0
            return None
        # Small gains end a run, so they must not come from jumps that do worse than EM would.
        self._was_feeble = new.objective - old.objective < here.gradient @ here.em_step / 4
        return new

    def _learn(self, last: _Place, here: _Place) -> None:
        step = here.params - last.params
        fall, em_fall = last.gradient - here.gradient, last.em_step - here.em_step
        curvature, slope = step @ fall, step @ last.gradient
        self._length = 2 * self._length if curvature < slope / 10 else 1.0
        if curvature > 1e-3 * abs(slope):
            if len(self._stretches) == len(self._history):
                self._history[:-1] = self._history[1:]
                del self._stretches[0]
            self._history[len(self._stretches)] = step, fall, em_fall
            self._stretches.append(curvature / max(fall @ em_fall, curvature / _MOST_STRETCH))

    def _along(self, way: Array, here: _Place, old: Point, update: Any) -> Point | None:
        """Shorten a jump until it gains, each time to the top of a parabola."""
        slope = here.gradient @ way
        for _ in range(_TRIES if slope > 0 else 0):
            new = self._problem.attempt(unflatten(here.params + self._length * way, update), update)
            if new and new.objective >= old.objective:
                return new
            hoped = slope * self._length
            self._length *= (
                max(hoped / (hoped + old.objective - new.objective) / 2, 0.1) if new else 1 / 3
            )
        return None
