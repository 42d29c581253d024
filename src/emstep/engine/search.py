"""The search for the best optimum: starts and moves on a sample, then the finalists on all rows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from emstep.arrays import Random
from emstep.engine.outcome import Outcome
from emstep.engine.problem import Problem
from emstep.engine.race import Race
from emstep.engine.run import Run, Settings
from emstep.engine.task import Task

_PATIENCE = 7  # Attempts in a row that must fail to improve on the best.
_PATIENCE_PER_RIVAL = 5
_ENOUGH_HITS = 6  # Past this many, each further hit on the best shortens the search.
_STEP_WORK = 1e5  # What a step costs in Python, in the units of `Stage.work`.
_BUDGET = 1500  # Steps on the smallest problems, and on the largest:
_LEAST_BUDGET = 600
_FINALISTS = 4
_SAMPLE_TOL = 0.02


class Search:
    """Call `enter` or `explore`, then `finish`. `outcome` is the best so far, at any time."""

    def __init__(self, task: Task, settings: Settings, rng: Random) -> None:
        self.task, self.settings, self.rng = task, settings, rng
        self._races: list[Race] = []
        self._starts: Iterator[Any] | None = None
        self._looks_further = False

    @property
    def leader(self) -> Any:
        """The best parameters on the first stage, or None."""
        return self._first.best.run.point.params if self._first.optima else None

    @property
    def estimate(self) -> float:
        """The leader's objective, scaled up to the whole data."""
        return self._first.best.value / self._first.problem.share

    @property
    def unearned(self) -> float | None:
        """How much of the best objective is owed to a flaw, or None if nothing is left of it."""
        best = self._races[-1].optima[:1]
        return best[0].value - best[0].merit if best and best[0].merit is not None else None

    def run_once(self, start: Any) -> None:
        """Make one run, on the whole data."""
        self._races = [Race(self.task.whole, self.settings, self.settings.tol)]
        self._races[0].enter(start)

    def enter(self, starts: Iterable[Any]) -> bool:
        """Race given starts on the first stage. Say whether one beat the best."""
        return sum(map(self._first.enter, starts)) > 0

    def try_starts(self, count: int) -> None:
        self.enter(islice(self.fresh_starts(), count))

    def fresh_starts(self) -> Iterator[Any]:
        self._starts = self._starts or self.task.starts(self.rng)
        return self._starts

    def explore(self) -> None:
        """Try starts and moves until neither helps. The more optima rival the best, the longer."""
        race, stage = self._first, self.task.stages[0]
        self._looks_further = True
        for _ in range(3):
            self.try_starts(1)
            if race.optima and self._is_clear():
                return
        budget = race.n_steps + _LEAST_BUDGET + _BUDGET / (1 + stage.work / _STEP_WORK / 4)
        moves, failures, spent = None, 0, race.n_steps
        while failures < self._patience(race):
            if failures % 2 == 0 and race.optima:
                moves = moves or self.task.moves(self.leader, self.rng)
                start = next(moves, None)
            else:
                start = next(self.fresh_starts(), None)
            before = race.best.value if race.optima else -math.inf
            if race.enter(start):
                moves, failures = None, 0
                if race.best.value - before > self._margin:
                    budget += race.n_steps - spent  # Real progress is never cut short.
                spent = race.n_steps
            else:
                failures += 1
            if race.n_steps > budget and failures >= _PATIENCE / 2:
                break

    def finish(self, tol: float | None = None) -> None:
        """Take the best optima up through the stages, to within `tol` on the whole data."""
        tol = self.settings.tol if tol is None else tol
        if self._first.problem is not self.task.whole:
            del self._races[1:]
            for stage in self.task.stages[1:]:
                self._promote(
                    stage.problem, tol if stage.problem is self.task.whole else _SAMPLE_TOL
                )
        self._races[-1].polish(tol)

    def outcome(self, interrupted: bool = False) -> Outcome | None:
        """Return the best fit to the whole data, or None if no start was valid."""
        for race in reversed(self._races):
            runs = [optimum.run for optimum in race.optima[:1]]
            if race.running and not (runs and race.problem.flaw(race.running.point)):
                runs.append(race.running)
            if runs:
                run = max(runs, key=lambda run: run.point.objective)
                if race.problem is not self.task.whole:
                    run = Run(self.task.whole, run.point.params, self.settings)
                return Outcome.of(run, self._races[0], race.tol, interrupted)
        return None

    @property
    def _first(self) -> Race:
        if not self._races:
            stages = self.task.stages
            tol = self.settings.tol if len(stages) == 1 else max(self.settings.tol, _SAMPLE_TOL)
            self._races.append(Race(stages[0].problem, self.settings, tol))
        return self._races[0]

    @property
    def _margin(self) -> float:
        """About how far chance alone can move one optimum against another."""
        return 10 + self.task.n_parameters / 2

    def _is_clear(self) -> bool:
        return (self.task.size == 1 or not self._first.best.flaw) and self.task.is_clear(
            self.leader
        )

    def _patience(self, race: Race) -> float:
        """Return how many attempts in a row must fail. Rivals add to it, and hits take from it."""
        if not race.optima or race.best.flaw:
            return _PATIENCE + 4 * _PATIENCE_PER_RIVAL
        ends = [optimum.value for optimum in race.optima[1:]] + race.dropped
        gaps = (abs(race.best.value - value) for value in ends)
        rivals = len({round(4 * math.log(gap)) for gap in gaps if 0.01 < gap < self._margin})
        patience = _PATIENCE + _PATIENCE_PER_RIVAL * rivals * min(_ENOUGH_HITS / race.best.hits, 2)
        return float(patience * self.task.ruggedness(self.leader))

    def _promote(self, problem: Problem, tol: float) -> None:
        """Race the last stage's best optima on a larger one."""
        last = self._races[-1]
        near = [o for o in last.optima if abs(last.best.value - o.value) < self._margin]
        finalists = [optimum.run.point.params for optimum in near[:_FINALISTS]]
        self._races.append(race := Race(problem, self.settings, tol))
        # A component on a rare cluster goes first: a finalist without it may crawl for long.
        while finalists and problem is self.task.whole and self._looks_further:
            if (better := self._with_overlooked(finalists[0])) is None:
                break
            finalists.insert(0, better)
            if len(finalists) > self.task.size + _FINALISTS:
                break
        for params in finalists:
            race.enter(params)
        if self._looks_further and problem is self.task.whole:
            self._look_closer(race)

    def _look_closer(self, race: Race) -> None:
        """Make moves on more rows than the first sample, while those help a rare component."""
        for _ in range(2 * self.task.size if race.optima else 0):
            if not (found := self.task.closer_look(*race.best.run.point[:2], self.rng)):
                return
            trial = Race(found.problem, replace(self.settings, max_iter=24), 1.0)
            trial.enter(race.best.run.point.params)
            moves = islice(found.starts, 4)
            if not (any(map(trial.enter, moves)) and race.enter(trial.best.run.point.params)):
                return

    def _with_overlooked(self, params: Any) -> Any:
        if not (found := self.task.overlooked(params, self.rng)):
            return None
        problem, starts = found
        trial = Race(problem, replace(self.settings, max_iter=30), 1.0)
        trial.enter(params)
        if not trial.optima:
            return None
        before = trial.best.value
        is_better = trial.enter(next(starts)) and trial.best.value > before + self._margin
        return trial.best.run.point.params if is_better else None
