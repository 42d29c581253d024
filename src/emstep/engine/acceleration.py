"""Anderson acceleration: jump to where the recent EM steps say that their limit is."""

from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.engine.problem import Point, Problem
from emstep.kernels.secant import secant_step
from emstep.trees import flatten, unflatten

_MEMORY = 20
_MANY = 30_000  # With more parameters than this, a long memory costs more than the pass.
_TRIES = 3
_RESCALE = 6  # Jumps that share one set of scales.


class Accelerator:
    """Remembers EM updates. A jump stands only if it is valid and the objective does not fall."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._history = self._scales = np.empty(0)  # A ring of updates, each with its residual.
        self._count = 0

    def jump(self, old: Point, update: Any) -> Point | None:
        """Return a point to take in place of `update`, the plain step from `old`, or None."""
        problem, target = self._problem, flatten(update, update)
        if not self._count:
            self._history = np.empty((_MEMORY if len(target) < _MANY else 5, 2, len(target)))
        latest = self._history[self._count % len(self._history)]
        latest[0], latest[1] = target, target - flatten(old.params, update)
        self._count += 1
        if self._count < 2:
            return None
        if not hasattr(problem.model, "scales"):
            self._scales = abs(self._history[: self._count, 1]).max(0) + 1e-9 * abs(target)
        elif self._count % _RESCALE == 2:
            self._scales = flatten(problem.model.scales(update), update)
        secant_step(self._history, self._count, self._scales, way := np.empty(len(target)))
        if not problem.can_project:
            way *= _room(target, way)
        for _ in range(_TRIES):
            if new := problem.attempt(unflatten(target + way, update), update, settle=True):
                if new.objective >= old.objective:
                    return new
                break
            way /= 2
        # The history misled, so begin it again from this step.
        self._history[0], self._count = latest, 1
        return None


@np.errstate(all="ignore")
def _room(update: Array, way: Array) -> float:
    """Shorten a jump in an unknown space, so that it crosses no -1, 0 or 1 before EM does."""
    reach = (np.array([[-1.0], [0.0], [1.0]]) - update) / way
    return float(min(1, 0.9 * reach[reach > 0].min(initial=np.inf)))
