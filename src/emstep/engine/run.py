"""The EM loop. There is no other."""

import math
from dataclasses import dataclass
from enum import StrEnum
from numbers import Integral, Real
from typing import Any

from emstep.engine.acceleration import Accelerator
from emstep.engine.ascent import Step, plain_step
from emstep.engine.problem import Point, Problem
from emstep.engine.quasi_newton import BFGS, Gradient
from emstep.engine.stopping import distance_to_limit, is_at_rest

_CRAWL = 24  # Steps. A run that ends sooner is better off with Anderson's cheaper jumps.


class Status(StrEnum):
    """How a run ended. Each member equals its value as a string."""

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    DEGENERATE = "degenerate"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Settings:
    tol: float = 1e-3
    max_iter: int = 10_000
    accelerate: bool = True
    verify: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"tol must be a number, 0 or more, not {self.tol!r}.")
        if not (isinstance(self.max_iter, Integral) and self.max_iter >= 0):
            raise ValueError(f"max_iter must be a whole number, 0 or more, not {self.max_iter!r}.")


class Run:
    """EM from one start. It can be paused and taken further, and `point` is always whole.

    With a `gradient`, a run that does not end soon goes over to quasi-Newton jumps.
    """

    def __init__(
        self, problem: Problem, start: Any, settings: Settings, gradient: Gradient | None = None
    ) -> None:
        self.problem, self.settings, self._gradient = problem, settings, gradient
        self.point = problem.evaluate(start)
        self.steps: list[Step] = []
        self.distance = math.inf  # To the limit, estimated, in total log-likelihood.
        self._accelerator: Accelerator | BFGS | None = None
        self._judged: tuple[Point | None, str | None] = None, None

    @property
    def flaw(self) -> str | None:
        """Why the present point is no sound optimum, if it is not."""
        if self._judged[0] is not self.point:
            self._judged = self.point, self.problem.flaw(self.point)
        return self._judged[1]

    @property
    def is_valid(self) -> bool:
        return math.isfinite(self.point.objective)

    @property
    def is_spent(self) -> bool:
        return len(self.steps) >= self.settings.max_iter

    def advance(self, tol: float, steps: float = math.inf) -> None:
        """Step until the limit is within `tol`, `steps` are taken, or the run is spent."""
        last = min(len(self.steps) + steps, self.settings.max_iter)
        while not self.distance < tol and len(self.steps) < last:
            old = self.point
            update = self.problem.m_step(old)
            if new := self._jump(old, update):
                step = Step(
                    "jump", new.log_likelihood, new.objective, new.objective - old.objective
                )
            else:
                new, step = plain_step(self.problem, old, update, self.settings.verify)
            self.point = new
            self.steps.append(step)
            self.distance = distance_to_limit(self.steps, self.settings.accelerate)

    def _jump(self, old: Point, update: Any) -> Point | None:
        problem, steps = self.problem, self.steps
        if not (self.settings.accelerate and steps):
            return None
        if self._gradient and len(steps) == _CRAWL:
            self._accelerator = BFGS(problem, self._gradient, update)
        if is_at_rest(steps[-1]):
            return None
        self._accelerator = self._accelerator or Accelerator(problem)
        return self._accelerator.jump(old, problem.leap(old.stats, old.params, update))
