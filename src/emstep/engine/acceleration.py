"""Anderson acceleration: jump to where the recent EM steps say that their limit is."""

from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.engine.problem import Point, Problem
from emstep.kernels.secant import secant_step, shift_up
from emstep.trees import flatten, unflatten

_MEMORY = 20
_MANY = 30_000  # With more parameters than this, a long memory costs more than the pass.
_TRIES = 3


class Accelerator:
    """Remembers EM updates. A jump stands only if it is valid and the objective does not fall."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._history: Array | None = None  # Updates, and their residuals.
        self._count = 0
        self._scales = np.empty(0)

    def jump(self, old: Point, update: Any) -> Point | None:
        """Return a point to take in place of `update`, the plain step from `old`, or None."""
        target = flatten(update, update)
        updates, residuals = self._remember(target, target - flatten(old.params, update))
        if len(updates) < 2:
            return None
        problem, way = self._problem, np.empty(len(target))
        if not hasattr(problem.model, "scales"):
            self._scales = abs(residuals).max(0) + 1e-9 * abs(target)
        elif len(updates) % 6 == 2:
            self._scales = flatten(problem.model.scales(update), update)
        secant_step(updates, residuals, self._scales, way)
        if not problem.can_project:
            way *= _room(updates, way)
        for _ in range(_TRIES):
            if new := problem.attempt(unflatten(target + way, update), update, settle=True):
                if new.objective >= old.objective:
                    return new
                break
            way /= 2
        # The history misled, so begin it again from this step.
        updates[0], residuals[0], self._count = updates[-1], residuals[-1], 1
        return None

    def _remember(self, update: Array, residual: Array) -> tuple[Array, Array]:
        if self._history is None:
            self._history = np.empty((2, _MEMORY if len(update) < _MANY else 5, len(update)))
        if self._count == (memory := self._history.shape[1]):
            shift_up(self._history)
        self._count = min(self._count + 1, memory)
        updates, residuals = self._history[0, : self._count], self._history[1, : self._count]
        updates[-1], residuals[-1] = update, residual
        return updates, residuals


def _room(updates: Array, way: Array) -> float:
    """Shorten a jump in an unknown space, so that it crosses no -1, 0 or 1 before EM does."""
    bounds = np.array([[-1.0], [0.0], [1.0]])
    with np.errstate(all="ignore"):
        reach = (bounds - updates[-1]) / way
    return float(min(1, 0.9 * reach[reach > 0].min(initial=np.inf)))
