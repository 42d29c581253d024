"""Runs from many starts on one problem, each taken only as far as it has a chance."""

import math
from dataclasses import dataclass
from typing import Any

from emstep.engine.problem import Problem
from emstep.engine.run import Run, Settings

_BURST = 4  # Steps between looks at a run.
_LONG = 50 * _BURST
_HOPE = 12  # A run is dropped when this many bursts at its present pace would not catch up.
_SAME = 2e-3  # Optima closer than this, or than twice the tolerance, count as one.


@dataclass
class Optimum:
    """The best of the `hits` runs that ended at one value."""

    run: Run
    flaw: str | None
    merit: float | None
    hits: int = 1

    @property
    def value(self) -> float:
        return self.run.point.objective

    @property
    def rank(self) -> tuple[bool, float]:
        """Larger is better: an optimum that owes its height to a flaw comes after all others."""
        return (False, self.value) if self.merit is None else (True, self.merit)


class Race:
    def __init__(self, problem: Problem, settings: Settings, tol: float) -> None:
        self.problem, self.settings, self.tol = problem, settings, tol
        self.optima: list[Optimum] = []  # The best first.
        self.dropped: list[float] = []  # Where each run that fell behind had got to.
        self.running: Run | None = None
        self.n_runs = self.n_steps = 0
        self._same = max(_SAME, 2 * tol)

    @property
    def best(self) -> Optimum:
        return self.optima[0]

    def enter(self, start: Any) -> bool:
        """Race a start, which may be None for a failed one. Say whether it beat the best."""
        self.n_steps += 2  # Making it took about that long.
        if start is None or not (run := Run(self.problem, start, self.settings)).is_valid:
            return False
        self.running = run
        self.n_runs += 1
        before = self.best.rank if self.optima else (False, -math.inf)
        if self._keeps_up(run):
            self._record(run)
        self.running = None
        self.n_steps += len(run.steps)
        return bool(self.optima) and self.best.rank > (before[0], before[1] + self._same)

    def polish(self, tol: float) -> None:
        """Take the best run to within `tol` of its limit. If it proves flawed, take the next."""
        self.tol = tol
        while self.optima and not ((best := self.best).run.distance < tol or best.run.is_spent):
            if self._is_lost(best.run):
                return
            best.run.advance(tol, _LONG - len(best.run.steps) % _LONG)
            best.flaw, best.merit = self._judge(best.run)
            self._sort()

    def _keeps_up(self, run: Run) -> bool:
        leader = self.best if self.optima else None
        pace, flawed = 0.0, False
        while True:
            before = run.point.objective
            run.advance(self.tol, _BURST)
            if run.distance < self.tol or run.is_spent:
                return True
            if self._is_lost(run):
                return True
            if leader is None:
                continue
            (has_merit, bar), gain = leader.rank, run.point.objective - before
            if abs(leader.value - run.point.objective) < self._same / 2 and gain < 10 * self._same:
                return True
            if (gap := bar - run.point.objective) < 0 or not has_merit:
                flaw, merit = self._judge(run)
                is_void = merit is None or (bool(flaw) and has_merit and merit + gain < bar)
                flawed, was_flawed = is_void, flawed
                if flawed and was_flawed and has_merit:
                    return False
            if gain <= pace and gap > _HOPE * gain and (flawed or has_merit):
                self.dropped.append(run.point.objective)
                return gain < self._same
            pace = gain

    def _judge(self, run: Run) -> tuple[str | None, float | None]:
        flaw = self.problem.flaw(run.point)
        return flaw, self.problem.merit(run.point, flaw)

    def _is_lost(self, run: Run) -> bool:
        """A collapse may creep on for ever, to no limit that is worth reaching."""
        is_due = self.tol > 0 and len(run.steps) % _LONG == 0 and len(run.steps) > 0
        return is_due and bool(self.problem.flaw(run.point))

    def _record(self, run: Run) -> None:
        found = Optimum(run, *self._judge(run))
        for known in self.optima:
            if abs(known.value - found.value) < self._same and bool(known.flaw) == bool(found.flaw):
                known.hits += 1
                if found.value > known.value + self._same / 4:
                    known.run, known.merit = run, found.merit
                return
        self.optima.append(found)
        self._sort()

    def _sort(self) -> None:
        self.optima.sort(key=lambda optimum: optimum.rank, reverse=True)
