"""Runs from many starts on one problem, each taken only as far as it has a chance."""

import math
from dataclasses import dataclass, field
from typing import Any

from emstep.engine.problem import Problem
from emstep.engine.quasi_newton import Gradient
from emstep.engine.run import Run, Settings

_BURST = 4  # Steps between looks at a run.
_LONG = 50 * _BURST
_HOPE = 12  # A run is dropped when this many bursts at its present pace would not catch up.
_HEAT_STEPS = 5  # A run in a heat costs about as much as this many steps on its own.
_SAME = 2e-3, 0.04  # Optima count as one within twice the tolerance, but within these bounds.


@dataclass
class Optimum:
    """The best of the `hits` runs that ended at one value."""

    run: Run
    flaw: str | None
    merit: float | None  # The objective without the help of the flaw, if any is left.
    hits: int = 1
    is_promoted: bool = False  # To a larger sample.

    @property
    def params(self) -> Any:
        return self.run.point.params

    @property
    def value(self) -> float:
        return self.run.point.objective

    @property
    def rank(self) -> tuple[bool, float]:
        """Larger is better: an optimum that owes its height to a flaw comes after all others."""
        return (False, self.value) if self.merit is None else (True, self.merit)


@dataclass
class Heat:
    """What came of many starts that a model ran at once, each for a few steps."""

    n_runs: int
    hits: int = 0  # On the best optimum.
    dropped: list[float] = field(default_factory=list)
    entrants: list[Any] = field(default_factory=list)  # The starts that may still beat the best.


class Race:
    """A run ends within `tol` of its limit, unless it falls behind the best before that."""

    def __init__(
        self, problem: Problem, settings: Settings, tol: float, gradient: Gradient | None = None
    ) -> None:
        self.problem, self.settings, self.tol = problem, settings, tol
        self.optima: list[Optimum] = []  # The best first.
        self.dropped: list[float] = []  # Where each run that fell behind had got to.
        self.running: Run | None = None
        self.n_runs = self.n_steps = 0
        self._gradient = gradient

    @property
    def best(self) -> Optimum:
        return self.optima[0]

    def enter(self, start: Any, pause: float = math.inf) -> bool:
        """Race a start, which may be None for a failed one. Say whether it beat the best.

        After `pause` steps, a run waits for the next `tighten`.
        """
        self.n_steps += 2  # Making it took about that long.
        if start is None or not (run := self._run(start)).is_valid:
            return False
        self.running = run
        self.n_runs += 1
        has_merit, before = self.best.rank if self.optima else (False, -math.inf)
        if self._keeps_up(run, pause):
            self._record(Optimum(run, *self._judge(run)))
        self.running = None
        return bool(self.optima) and self.best.rank > (has_merit, before + self._same)

    def enter_heat(self, heat: Heat) -> bool:
        """Count a heat's runs, and race its entrants. Say whether one beat the best."""
        self.n_runs += heat.n_runs - len(heat.entrants)
        self.n_steps += _HEAT_STEPS * heat.n_runs
        self.best.hits += heat.hits
        self.dropped += heat.dropped
        return sum(map(self.enter, heat.entrants)) > 0

    def tighten(self, tol: float) -> None:
        """Race the runs that have ended further, if `tol` is less than the tolerance so far."""
        if not tol < self.tol:
            return
        self.tol, waiting, self.optima = tol, self.optima, []
        for optimum in waiting:
            self.running = run = optimum.run
            if self._has_ended(run):
                self._record(optimum)
            elif self._keeps_up(run):
                optimum.flaw, optimum.merit = self._judge(run)
                self._record(optimum)
        self.running = None

    def polish(self, tol: float) -> None:
        """Take the best run to within `tol` of its limit. If it proves flawed, take the next."""
        self.tighten(tol)
        while self.optima and not self._has_ended((best := self.best).run):
            self.n_steps += self._burst(best.run)
            if self._has_ended(best.run):
                best.flaw, best.merit = self._judge(best.run)
                self._sort()

    @property
    def _same(self) -> float:
        return min(max(2 * self.tol, _SAME[0]), _SAME[1])

    def _run(self, start: Any) -> Run:
        return Run(self.problem, start, self.settings, self._gradient)

    def _keeps_up(self, run: Run, pause: float = math.inf) -> bool:
        """Advance a run until it ends or falls behind. Say whether it counts as an optimum."""
        leader = self.best if self.optima else None
        pace, was_void = sum(step.delta_l for step in run.steps[-_BURST:]), False
        while True:
            before = run.point.objective
            self.n_steps += self._burst(run)
            if self._has_ended(run) or len(run.steps) >= pause:
                return True
            if leader is None:
                continue
            (has_merit, bar), gain = leader.rank, run.point.objective - before
            if abs(leader.value - run.point.objective) < self._same / 2 and gain < 10 * self._same:
                return True
            if (gap := bar - run.point.objective) < 0 or not has_merit:
                flaw, merit = self._judge(run)
                is_void = merit is None or (bool(flaw) and has_merit and merit + gain < bar)
                if is_void and was_void and has_merit:
                    return False
                was_void = is_void
            if gain <= pace and gap > _HOPE * gain and (was_void or has_merit):
                self.dropped.append(run.point.objective)
                return gain < self._same
            pace = gain

    def _burst(self, run: Run) -> int:
        """Take a few steps, and return how many."""
        before = len(run.steps)
        run.advance(self.tol, _BURST - before % _BURST)
        return len(run.steps) - before

    def _has_ended(self, run: Run) -> bool:
        """A collapse may creep on for ever, to no limit that is worth reaching."""
        is_due = self.tol > 0 and len(run.steps) % _LONG == 0 and len(run.steps) > 0
        is_lost = is_due and bool(run.flaw)
        return run.distance < self.tol or run.is_spent or is_lost

    def _judge(self, run: Run) -> tuple[str | None, float | None]:
        return run.flaw, self.problem.merit(run.point, run.flaw)

    def _record(self, found: Optimum) -> None:
        for known in self.optima:
            if abs(known.value - found.value) < self._same and bool(known.flaw) == bool(found.flaw):
                known.hits += found.hits
                if found.value > known.value + self._same / 4:
                    known.run, known.merit = found.run, found.merit
                return
        self.optima.append(found)
        self._sort()

    def _sort(self) -> None:
        self.optima.sort(key=lambda optimum: optimum.rank, reverse=True)
